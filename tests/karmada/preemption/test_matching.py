import re

import pytest

from ctrlrt import GroupVersionKind
from ctrlrt_karmada.preemption.matching import Specificity, specificity
from ctrlrt_karmada.preemption.skipping import is_skipped_kind, is_skipped_object
from tests.karmada.preemption.objects import cpp, pp, selector, template


def expression(operator, *values):
    return {"matchExpressions": [{"key": "app", "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (selector(), Specificity.KIND),
        (selector(namespace="shop"), Specificity.KIND),
        (selector(namespace="bank"), Specificity.NO_MATCH),
        (selector(apiVersion="v2"), Specificity.NO_MATCH),
        (selector(kind="Secret"), Specificity.NO_MATCH),
        (selector(name="a", labelSelector={"matchLabels": {"never": "there"}}), Specificity.NAME),
        (selector(name="b", labelSelector={}), Specificity.NO_MATCH),
        (selector(labelSelector={}), Specificity.LABELS),
        (selector(labelSelector=expression("In", "web", "db")), Specificity.LABELS),
        (selector(labelSelector=expression("NotIn", "web")), Specificity.NO_MATCH),
        (selector(labelSelector=expression("NotIn")), Specificity.NO_MATCH),
        (selector(labelSelector=expression("Exists", "web")), Specificity.NO_MATCH),
        (selector(labelSelector=expression("Resembles", "web")), Specificity.NO_MATCH),
    ],
)
@pytest.mark.parametrize("policy", [pp, cpp])
def test_specificity(policy, entry, expected):
    assert specificity(policy("p", entry), template({"labels": {"app": "web"}})) == expected


@pytest.mark.parametrize("namespace", ["", "bank"])
def test_a_namespaced_policy_stays_in_its_namespace(namespace):
    policy = pp("p", selector(), selector(namespace=namespace, name="a"))
    assert specificity(policy, template({"namespace": namespace})) == Specificity.NO_MATCH


@pytest.mark.parametrize(
    ("api_version", "kind", "skipped"),
    [
        ("v1", "Event", True),
        ("events.k8s.io/v1", "Event", True),
        ("example.com/v1", "Event", False),
        ("coordination.k8s.io/v1", "Lease", True),
        ("coordination.k8s.io/v1beta1", "LeaseCandidate", False),
        ("remedy.karmada.io/v1alpha1", "Remedy", True),
        ("search.karmada.io/v1alpha1", "ResourceRegistry", False),
        ("apps/v1", "Deployment", False),
    ],
)
def test_skipped_kinds(api_version, kind, skipped):
    assert is_skipped_kind(GroupVersionKind.parse(api_version, kind)) == skipped


@pytest.mark.parametrize(
    ("namespace", "name", "pattern", "skipped"),
    [
        ("karmada-system", "a", "x", True),
        ("karmada-cluster", "a", "x", True),
        ("karmada-es-east", "a", "x", True),
        ("karmada-other", "a", "x", False),
        ("kube-public", "a", "kube-.*", True),
        ("my-kube-x", "a", "kube-.*", False),
        ("testing", "a", "test|dev", False),
        ("kube-system", "a", "x", False),
        ("kube-system", "extension-apiserver-authentication", "x", True),
        ("", "a", ".*", False),
    ],
)
def test_skipped_objects(namespace, name, pattern, skipped):
    config_map = GroupVersionKind("", "v1", "ConfigMap")
    assert is_skipped_object(config_map, namespace, name, [re.compile(pattern)]) == skipped
