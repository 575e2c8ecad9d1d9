"""What an update takes from the manifest, and what from the live object."""

import copy

import pytest

from ctrlrt_gardener.managed_resource import markers
from ctrlrt_gardener.managed_resource.merge import MergeRules, Scaling, body_to_create, body_to_update
from ctrlrt_gardener.managed_resource.trees import ShapeError

STAMPS = {markers.ORIGIN: "ns/mr", markers.DESCRIPTION: markers.DESCRIPTION_TEXT}


def obj(kind="v1 ConfigMap", metadata=None, **rest):
    api_version, kind = kind.split()
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", **(metadata or {})}, **rest}


def merged(manifest, live, **rules):
    before = copy.deepcopy(live)
    body = body_to_update(copy.deepcopy(manifest), live, MergeRules("ns/mr", **rules))
    assert live == before
    return body


def test_only_creation_takes_finalizers_and_status_from_the_manifest():
    manifest = obj(metadata={"finalizers": ["x/y"], "resourceVersion": "1"}, status={"a": 1}, data={"k": "new"})
    created = body_to_create(copy.deepcopy(manifest), MergeRules("ns/mr"))
    assert created == obj(metadata={"finalizers": ["x/y"], "annotations": STAMPS}, status={"a": 1}, data={"k": "new"})
    live = obj(metadata={"resourceVersion": "7"}, data={"old": "x"})
    assert merged(manifest, live) == obj(metadata={"resourceVersion": "7", "annotations": STAMPS}, data={"k": "new"})
    assert merged(manifest, live | {"status": {"b": 2}})["status"] == {"b": 2}


@pytest.mark.parametrize("part", ["labels", "annotations"])
def test_labels_and_annotations_merge_three_ways(part):
    manifest = obj(metadata={part: {"stays": "a"}})
    live = obj(metadata={part: {"stays": "x", "leaves": "a", "edited": "x", "foreign": "x"}})
    applied = {f"applied_{part}": {"stays": "a", "leaves": "a", "edited": "a"}}
    stamps = STAMPS if part == "annotations" else {}
    assert merged(manifest, live, **applied)["metadata"][part] == {
        "stays": "a",
        "edited": "x",
        "foreign": "x",
        **stamps,
    }
    assert merged(manifest, live, **{f"overwrite_{part}": True})["metadata"][part] == {"stays": "a", **stamps}


def test_reference_annotations_go_and_openstack_ones_stay():
    reference, openstack = "reference.resources.gardener.cloud/", "loadbalancer.openstack.org/id"
    live = {"annotations": {f"{reference}old": "x", openstack: "1"}}
    wanted = {"annotations": {f"{reference}new": "y"}}
    expected = {f"{reference}new": "y", openstack: "1", **STAMPS}
    assert merged(obj(metadata=wanted), obj(metadata=live))["metadata"]["annotations"] == expected
    service = merged(obj("v1 Service", wanted), obj("v1 Service", live), overwrite_annotations=True)
    assert service["metadata"]["annotations"] == expected


def test_an_ignored_manifest_is_created_as_written_and_then_only_loses_its_description():
    manifest = obj(metadata={"annotations": {markers.IGNORE: "1"}}, data={"k": "new"})
    assert body_to_create(copy.deepcopy(manifest), MergeRules("ns/mr", {"team": "a"})) == manifest
    live = obj(metadata={"annotations": STAMPS}, data={"k": "old"})
    assert merged(manifest, live) == obj(metadata={"annotations": {markers.ORIGIN: "ns/mr"}}, data={"k": "old"})


def test_labels_are_injected_into_the_templates_of_any_kind():
    rules, labelled = MergeRules("ns/mr", {"team": "a"}), {"metadata": {"labels": {"team": "a"}}}
    spec = {"template": {"metadata": {"labels": {"team": "own"}}}, "volumeClaimTemplates": [{}]}
    body = body_to_create(obj("x.io/v1 Thing", spec=spec), rules)
    assert body["spec"] == {"template": labelled, "volumeClaimTemplates": [labelled]}
    for spec in ({"volumeClaimTemplates": ["text"]}, {"template": "text"}):
        with pytest.raises(ShapeError, match=f"spec.{next(iter(spec))}"):
            body_to_create(obj("x.io/v1 Thing", spec=spec), rules)


@pytest.mark.parametrize("kind", ["apps/v1 Deployment", "apps/v1 StatefulSet"])
@pytest.mark.parametrize(
    ("spec", "preserve", "scaling", "expected"),
    [
        ({"replicas": 2}, "", Scaling.NONE, 2),
        ({"replicas": 2}, "True", Scaling.VERTICAL, 2),
        ({"replicas": 2}, "true", Scaling.NONE, 0),
        ({"replicas": 2}, "", Scaling.HORIZONTAL, 0),
        ({}, "", Scaling.NONE, 0),
    ],
)
def test_replicas(kind, spec, preserve, scaling, expected):
    manifest = obj(kind, {"annotations": {markers.PRESERVE_REPLICAS: preserve}}, spec=spec)
    assert merged(manifest, obj(kind, spec={"replicas": 0}), scaling=scaling)["spec"]["replicas"] == expected


@pytest.mark.parametrize(
    "kind", ["apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet", "batch/v1 Job", "batch/v1 CronJob"]
)
def test_cpu_memory_and_restarts_survive_in_every_workload(kind):
    def workload(containers, **metadata):
        spec = {"template": {"metadata": {"labels": {"a": "b"}, **metadata}, "spec": {"containers": containers}}}
        return obj(kind, spec={"jobTemplate": {"spec": spec}} if "Cron" in kind else spec)

    restarted = {"kubectl.kubernetes.io/restartedAt": "now"}
    resources = {"requests": {"cpu": "3"}, "limits": {"memory": "2Gi"}}
    live_resources = resources | {"limits": {"memory": "2Gi", "ephemeral-storage": "1Gi"}}
    live = workload([{"name": "main", "resources": live_resources}], annotations=restarted)
    plain = [{"name": "new"}, {"name": "main"}]
    assert merged(workload(plain), live)["spec"] == workload(plain, annotations=restarted)["spec"]
    kept = workload([{"name": "new"}, {"name": "main", "resources": resources}], annotations=restarted)
    assert merged(workload(plain), live, scaling=Scaling.VERTICAL)["spec"] == kept["spec"]


def test_a_job_always_keeps_its_selector():
    live = obj("batch/v1 Job", spec={"selector": {"a": 1}, "template": {"metadata": {"labels": {"a": "1", "b": "1"}}}})
    manifest = obj("batch/v1 Job", spec={"selector": {"b": 2}, "template": {"metadata": {"labels": {"b": "2"}}}})
    expected = {"selector": {"a": 1}, "template": {"metadata": {"labels": {"a": "1", "b": "2"}}}}
    assert merged(manifest, live)["spec"] == expected


def service(wanted, live):
    return merged(obj("v1 Service", spec=wanted), obj("v1 Service", spec=live))["spec"]


@pytest.mark.parametrize(
    ("wanted", "live_type", "expected"),
    [
        ({"clusterIP": "10.0.0.9"}, "ClusterIP", "10.0.0.1"),
        ({"clusterIP": "None"}, "ClusterIP", "None"),
        ({"type": "ExternalName"}, "ClusterIP", None),
        ({"clusterIP": "10.0.0.9"}, "ExternalName", "10.0.0.9"),
    ],
)
def test_cluster_ip(wanted, live_type, expected):
    assert service(wanted, {"type": live_type, "clusterIP": "10.0.0.1"}).get("clusterIP") == expected


@pytest.mark.parametrize(
    ("ports", "expected"),
    [
        ([{"name": "udp", "port": 53, "protocol": "UDP"}, {"name": "tcp", "port": 53}], [2, 1]),
        ([{"name": "x", "port": 53, "protocol": "UDP"}, {"name": "y", "port": 53}], [2, 1]),
        ([{"name": "x", "port": 53}, {"name": "tcp", "port": 54}], [2, 1]),
        ([{"name": "tcp", "port": 53, "nodePort": 9}, {"name": "new", "port": 80}], [9, None]),
        ([{"name": "tcp", "port": 80}, {"name": "new", "port": 81, "nodePort": 1}], [None, 1]),
    ],
)
def test_node_ports_go_by_name_then_by_number_and_protocol(ports, expected):
    live = [
        {"name": "tcp", "port": 53, "protocol": "TCP", "nodePort": 1},
        {"name": "udp", "port": 53, "protocol": "UDP", "nodePort": 2},
    ]
    spec = service({"type": "NodePort", "ports": ports}, {"type": "NodePort", "ports": live})
    assert [port.get("nodePort") for port in spec["ports"]] == expected


def test_the_health_check_port_needs_local_traffic_on_both_sides():
    local = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
    live = local | {"healthCheckNodePort": 7}
    assert service(local, live) == live
    assert service({"type": "LoadBalancer"}, live) == {"type": "LoadBalancer"}
