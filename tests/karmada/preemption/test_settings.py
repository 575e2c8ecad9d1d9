import pytest

from ctrlrt import Manager
from ctrlrt_karmada.preemption import Settings, setup
from ctrlrt_karmada.preemption.decision import Rules


@pytest.mark.parametrize(
    ("given", "rules"),
    [
        ({}, Rules(preemption=True, claiming=True)),
        ({"feature_gates": {"Failover": False}}, Rules(preemption=True, claiming=True)),
        ({"feature_gates": {"PropagationPolicyPreemption": False}}, Rules(preemption=False, claiming=True)),
        ({"feature_gates": {"ControllerPriorityQueue": True, "WorkloadAffinity": False}}, Rules()),
        ({"preemption_only": True}, Rules(preemption=True, claiming=False)),
    ],
)
def test_rules(given, rules):
    assert Settings(**given).rules() == rules


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"feature_gates": {"PolicyPreemption": False}}, "unknown feature gate PolicyPreemption"),
        ({"skipped_propagating_namespaces": ["kube-("]}, "is not a regular expression"),
    ],
)
def test_mistakes_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        Settings(**given)


def test_setup_needs_no_cluster_and_no_event_loop():
    setup(manager := Manager(), Settings())
    assert manager.metrics.get_sample_value("policy_preemption_total", {"result": "error"}) == 0
