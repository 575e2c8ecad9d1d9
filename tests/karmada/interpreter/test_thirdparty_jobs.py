"""How the outcomes of third-party jobs add up, whatever the order of the members."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

from ctrlrt_karmada.interpreter.thirdparty import status
from tests.karmada.interpreter.reports import items, template

NOW = datetime(2030, 1, 1, tzinfo=UTC)
MPI, TENSORFLOW, VOLCANO = "kubeflow.org/v2beta1 MPIJob", "kubeflow.org/v1 TFJob", "batch.volcano.sh/v1alpha1 Job"


def holding(*names, at="2029-01-01T00:00:00Z"):
    return {"conditions": [{"type": name, "status": "True", "lastTransitionTime": at} for name in names]}


def last_condition(result):
    return result.get("conditions", [{}])[-1].get("type")


def aggregated(kind, *reports, old=None, now=NOW):
    return status.aggregate(template(kind, old), items(*reports), now) or {}


# For each kind: a report of a state, the state of a result, and the names of success, failure and the states between.
JOBS = [
    (
        "apps.kruise.io/v1alpha1 BroadcastJob",
        lambda name: holding(name.replace("Completed", "Complete")),
        last_condition,
        "Completed Failed Paused",
    ),
    ("kubeflow.org/v1 PyTorchJob", holding, last_condition, "Succeeded Failed Created Running"),
    (TENSORFLOW, holding, last_condition, "Succeeded Failed Created Running"),
    (
        VOLCANO,
        lambda name: {"state": {"phase": name}},
        lambda result: result.get("state", {}).get("phase"),
        "Completed Failed Running Terminated",
    ),
    (
        "sparkoperator.k8s.io/v1beta2 SparkApplication",
        lambda name: {"applicationState": {"state": name}},
        lambda result: result.get("applicationState", {}).get("state"),
        "COMPLETED FAILED SUBMITTED PENDING_RERUN UNKNOWN RUNNING ADDED_LATER",
    ),
    (
        "ray.io/v1 RayJob",
        lambda name: {"jobStatus": name},
        lambda result: result.get("jobStatus"),
        "SUCCEEDED FAILED PENDING RUNNING STOPPED",
    ),
    (
        "ray.io/v1 RayJob",
        lambda name: {"jobDeploymentStatus": name},
        lambda result: result.get("jobDeploymentStatus"),
        "Complete Failed Retrying Running ValidationFailed",
    ),
]


@pytest.mark.parametrize(("kind", "report", "read", "states"), JOBS)
def test_one_failure_fails_a_job_and_success_needs_every_member(kind, report, read, states):
    success, failure, *between = states.split()
    assert read(aggregated(kind, report(success), report(success))) == success
    assert read(aggregated(kind)) != success
    for other in (None, {}, *map(report, between)):
        for reports in permutations([report(success), other]):
            assert read(aggregated(kind, *reports)) != success
        for reports in permutations([report(success), report(failure), other]):
            assert read(aggregated(kind, *reports)) == failure


@pytest.mark.parametrize(
    "failed", [holding("Created", "Failed"), {"conditions": [{"type": "Failed", "status": "True"}]}]
)
def test_an_mpi_job_ends_with_its_failure(failed):
    later = "2029-06-01T00:00:00Z"
    not_failed = {"conditions": [{"type": "Failed", "status": "False", "lastUpdateTime": later}]}
    for reports in permutations([failed, holding("Created", "Running", "Succeeded", at=later), not_failed]):
        assert aggregated(MPI, *reports)["conditions"][-1] == failed["conditions"][-1]


@pytest.mark.parametrize("kind", [TENSORFLOW, "kubeflow.org/v1 PyTorchJob"])
def test_a_member_with_both_outcomes_has_failed(kind):
    assert [each["type"] for each in aggregated(kind, holding("Failed", "Succeeded"))["conditions"]] == ["Failed"]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (TENSORFLOW, holding("Succeeded"), holding("Failed")),
        (VOLCANO, {"state": {"phase": "Completed"}}, {"state": {"phase": "Aborted"}}),
        ("kubeflow.org/v1 Notebook", {"containerState": {"running": {}}}, {"containerState": {}}),
    ],
)
def test_times_move_only_when_the_outcome_does(kind, good, bad):
    first, later = aggregated(kind, good, good), NOW + timedelta(days=1)
    assert "2030-01-01T00:00:00Z" in str(first)
    assert aggregated(kind, good, good, old=first, now=later) == first
    assert "2030-01-02T00:00:00Z" in str(aggregated(kind, good, bad, old=first, now=later))
