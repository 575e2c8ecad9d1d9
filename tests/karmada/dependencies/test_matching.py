import pytest

from ctrlrt import Unstructured
from ctrlrt_karmada.dependencies.matching import (
    Candidate,
    dependency_term,
    matches,
    object_terms,
    recorded_dependencies,
)
from ctrlrt_karmada.dependencies.names import DEPENDENCIES_ANNOTATION
from ctrlrt_karmada.dependencies.triggers import specification
from ctrlrt_karmada.interpreter import Dependency

OBJECT = Candidate("v1", "Secret", "shop", "a", {"app": "web", "tier": "db"})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"name": "a"}, True),
        ({"name": "b"}, False),
        ({"name": "a", "namespace": "bank"}, False),
        ({"name": "a", "namespace": ""}, False),
        ({"name": "a", "kind": "ConfigMap"}, False),
        ({"name": "a", "api_version": "example.com/v1"}, False),
        ({"name": "a", "label_selector": {"matchLabels": {"app": "other"}}}, True),
        ({"name": "b", "label_selector": {}}, False),
        ({"label_selector": {}}, True),
        ({"label_selector": {"matchLabels": {"tier": "db", "app": "web"}}}, True),
        ({"label_selector": {"matchLabels": {"app": "web", "tier": "cache"}}}, False),
        ({"label_selector": {"matchExpressions": [{"key": "zone", "operator": "DoesNotExist"}]}}, True),
    ],
)
def test_matching_and_the_index_agree(fields, expected):
    dependency = Dependency(**{"api_version": "v1", "kind": "Secret", "namespace": "shop", **fields})
    assert matches(dependency, OBJECT) == expected
    assert dependency_term(dependency) in object_terms(OBJECT) or not expected


@pytest.mark.parametrize("text", ["", "null", "[]", "{", "{}", "7", '[{"name":"a"}]', "[null]", "[" * 100_000])
def test_an_unreadable_annotation_lists_nothing(text):
    assert recorded_dependencies({DEPENDENCIES_ANNOTATION: text}) == []


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        ({"status": {"phase": "Bound"}}, False),
        ({"metadata": {"name": "a", "resourceVersion": "2", "managedFields": [{"manager": "m"}]}}, False),
        ({"metadata": {"name": "a", "finalizers": ["example.com/hold"]}}, True),
        ({"data": {"k": "v"}}, True),
    ],
)
def test_what_counts_as_a_change(change, counts):
    before = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "resourceVersion": "1"}}
    old, new = Unstructured.from_dict(before), Unstructured.from_dict(before | change)
    assert (specification(old) != specification(new)) == counts
