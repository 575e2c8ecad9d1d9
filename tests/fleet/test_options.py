import json

import pytest

import ctrlrt
from ctrlrt_fleet.bundle.errors import BundleError
from ctrlrt_fleet.bundle.render.programs import Program
from ctrlrt_fleet.bundle.staging import Stager
from ctrlrt_fleet.bundle.targets import select
from tests.fleet.objects import bundle, candidate

NO_HELM = Program("helm", "no-such-helm", 1, ctrlrt.Clock())


async def options_for(base, target=None, labels=None):
    spec = bundle(**base, targets=[{"clusterName": "a", **(target or {})}]).spec
    (staged,) = await Stager(NO_HELM).stage(spec, "s", select(spec, [candidate(labels=labels)], []))
    options = json.loads(staged.options)
    assert options.pop("ignore") == {}
    return options


def values(values):
    return {"helm": {"values": values}}


@pytest.mark.parametrize(
    ("base", "target", "expected"),
    [
        ({"namespace": "a", "serviceAccount": "a"}, {"namespace": "b"}, {"namespace": "b", "serviceAccount": "a"}),
        (*(dict.fromkeys(("namespace", "defaultNamespace", "serviceAccount"), text) for text in "a-"), {}),
        ({"namespace": "-"}, {}, {"namespace": "-"}),
        ({"forceSyncGeneration": 3}, {"forceSyncGeneration": -1}, {"forceSyncGeneration": 3}),
        ({"helm": {"timeoutSeconds": 3}}, {"helm": {"timeoutSeconds": -1}}, {"helm": {}}),
        ({"helm": {"timeoutSeconds": 3}}, {"helm": {"timeoutSeconds": 0}}, {"helm": {"timeoutSeconds": 3}}),
        (
            {},
            {"helm": {}, "kustomize": {}, "diff": {}, "yaml": {}},
            {"helm": {}, "kustomize": {}, "diff": {}, "yaml": {}},
        ),
        ({"correctDrift": {"enabled": True}}, {"correctDrift": {}}, {"correctDrift": {}}),
        (
            {},
            {
                "deleteCRDResources": True,
                "ignore": {"conditions": [{"type": "X"}]},
                "helm": {"maxHistory": 2, "valuesFiles": ["f"], "skipSchemaValidation": True},
            },
            {"helm": {}},
        ),
        (
            {"namespaceLabels": {"a": "1", "b": "1"}},
            {"namespaceLabels": {"b": "2"}, "namespaceAnnotations": {"c": ""}},
            {"namespaceLabels": {"a": "1", "b": "2"}, "namespaceAnnotations": {"c": ""}},
        ),
        (
            values({"a": {"x": 1, "y": 1}, "b": {"x": 1}, "c": 1}),
            values({"a": {"y": None}, "b": None, "c": {"z": 0}}),
            values({"a": {"x": 1, "y": None}, "b": None, "c": {"z": 0}}),
        ),
    ],
)
async def test_a_target_is_laid_over_the_bundle(base, target, expected):
    assert await options_for(base, target) == expected


@pytest.mark.parametrize(
    ("labels", "base", "expected"),
    [
        ({}, {}, {}),
        ({"x.cattle.io/a": "1", "kubectl.kubernetes.io/a": "1"}, {}, {}),
        ({"a": "1"}, {}, {"helm": {}}),
        ({"management.cattle.io/a": "1"}, {"helm": {}}, values({})),
        ({}, {"helm": {}}, {"helm": {}}),
    ],
)
async def test_only_a_visible_label_adds_empty_objects(labels, base, expected):
    assert await options_for(base, labels=labels) == expected


async def test_label_references_are_replaced_in_maps_and_lists():
    prefix = "global.fleet.clusterLabels."
    base = values({"a": [f"{prefix}env", [f"{prefix}env"]], "b": f"{prefix}x.cattle.io/y", f"{prefix}env": 1})
    options = await options_for(base, labels={"env": "dev", "x.cattle.io/y": "hidden"})
    assert options == values({"a": ["dev", ["dev"]], "b": "", f"{prefix}env": 1})


async def test_clusters_share_options_only_if_the_named_labels_agree():
    spec = bundle(**values({"v": "global.fleet.clusterLabels.env"})).spec
    labels = [{"env": "x", "other": "1"}, {"env": "x", "other": "2"}, {"env": "y"}, {}]
    clusters = [candidate(f"c{index}", labels=each) for index, each in enumerate(labels)]
    staged = await Stager(NO_HELM).stage(spec, "s", select(spec, clusters, []))
    assert [json.loads(each.options)["helm"]["values"]["v"] for each in staged] == ["x", "x", "y", ""]
    assert staged[0] is staged[1]


async def test_values_may_be_fifty_maps_deep():
    nested = {"v": "global.fleet.clusterLabels.env"}
    for _ in range(50):
        nested = {"n": nested}
    assert '"v": "dev"' in json.dumps(await options_for(values(nested), labels={"env": "dev"}))
    with pytest.raises(BundleError, match="maximum recursion depth of 50 exceeded"):
        await options_for(values({"n": nested}))


async def test_a_missing_helm_concerns_only_templates():
    raw = {"helm": {"values": {"v": "${ .ClusterName }"}, "disablePreProcess": True}}
    assert await options_for(raw) == raw
    with pytest.raises(BundleError, match=r"install helm .* --helm-binary"):
        await options_for(values({"v": "${ .ClusterName }"}))
