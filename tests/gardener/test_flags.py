"""Each flag, against the real server."""

import pydantic
import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt.api.core.v1 import Secret
from ctrlrt.testing import ControlPlane, eventually
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import Settings, markers, setup
from tests.gardener.scene import CONFIG_MAP, FINALIZER, SECRET, SERVICE


async def test_objects_go_to_the_target_cluster_and_nothing_else_does(scene):
    path = f"/api/v1/namespaces/{scene.namespace}/configmaps"
    with ControlPlane() as target:
        target.request("POST", "/api/v1/namespaces", {"metadata": {"name": scene.namespace}})
        await scene.manage(scene.manifest(CONFIG_MAP, "a"))
        async with scene.running(target_kubeconfig=target.kubeconfig):
            await scene.reaches("ResourcesHealthy")
            deleted = target.request("DELETE", f"{path}/a")["details"]["uid"]
            await eventually(lambda: target.request("GET", f"{path}/a")["metadata"]["uid"] != deleted)
            await scene.delete(ManagedResource, "mr")
            await scene.is_gone(ManagedResource, "mr")
        assert target.request("GET", path)["items"] == []
    assert not scene.proxy.seen(path="*/configmaps*")


async def test_a_missing_target_kubeconfig_is_named(scene, tmp_path):
    with pytest.raises(ctrlrt.ConfigError, match="nowhere"):
        async with scene.running(target_kubeconfig=tmp_path / "nowhere"):
            pass


async def test_namespace_limits_the_managed_resources_but_not_their_objects(scene, control_plane):
    other = control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"generateName": "t-"}})["metadata"][
        "name"
    ]
    outside = await scene.create(scene.manifest(ManagedResource.gvk, "mr", {"namespace": other}))
    await scene.manage(scene.manifest(CONFIG_MAP, "a", {"namespace": other}))
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
    assert await scene.client.find(CONFIG_MAP, "a", namespace=other)
    assert await scene.client.get(ManagedResource.gvk, "mr", namespace=other) == outside


async def test_resource_class(scene):
    default = await scene.create(scene.manifest(ManagedResource.gvk, "default", spec={"secretRefs": []}))
    await scene.manage(**{"class": "seed"})
    async with scene.running(resource_class="seed"):
        await scene.reaches("ResourcesHealthy")
    assert (await scene.resource()).metadata.finalizers == [f"{FINALIZER}-seed"]
    assert await scene.find(ManagedResource.gvk, "default") == default


async def test_waiting_for_the_finalizer_of_another_class_is_logged(scene):
    await scene.manage(metadata={"finalizers": ["example.com/other", FINALIZER]}, **{"class": "seed"})
    with capture_logs() as logs:
        async with scene.running(resource_class="seed"):
            await eventually(lambda: any(entry.get("finalizers") == [FINALIZER] for entry in logs))
            assert scene.proxy.writes() == []
            await scene.patch(ManagedResource, "mr", {"metadata": {"finalizers": [f"{FINALIZER}-seed"]}})
            await scene.reaches("ApplySucceeded")


async def test_every_class_is_handled_under_one_finalizer_and_a_new_class_deletes_nothing(scene):
    held = scene.manifest(ManagedResource.gvk, "held", {"finalizers": [f"{FINALIZER}-seed"]}, spec={"secretRefs": []})
    held = await scene.create(held)
    await scene.manage(scene.manifest(CONFIG_MAP, "a"), **{"class": "seed"})
    async with scene.running(resource_class="*"):
        await scene.reaches("ResourcesHealthy")
        await scene.patch(ManagedResource, "mr", {"spec": {"class": None}})
        await scene.holds(ManagedResource, "mr", lambda mr: mr.status.observed_generation == 2)
        assert await scene.find(ManagedResource.gvk, "held") == held
        await scene.patch(ManagedResource, "held", {"metadata": {"finalizers": None}})
        await scene.carries(ManagedResource, "held", [FINALIZER])
    assert (await scene.resource()).metadata.finalizers == [FINALIZER]
    assert scene.proxy.seen("DELETE") == []


async def test_target_namespace_needs_no_access_to_other_namespaces(scene):
    role = ctrlrt.GroupVersionKind("rbac.authorization.k8s.io", "v1", "ClusterRole")
    inside = [scene.deployment("web"), scene.manifest(role, scene.namespace, {"namespace": "ignored"})]
    await scene.manage(*inside, scene.manifest(CONFIG_MAP, "outside", {"namespace": None}))
    async with scene.running(target_namespace=[scene.namespace, "kube-public"]):
        await scene.reaches("ApplyFailed", "--target-namespace does not include 'default'")
        assert sorted(await scene.listed()) == sorted(["web", scene.namespace])
        await scene.store(*inside)
        await scene.reaches("DeploymentUnhealthy")
        await eventually(lambda: scene.proxy.seen(path=f"*/{scene.namespace}/deployments", watch=True))
        await scene.delete(ManagedResource, "mr")
        await eventually(lambda: scene.proxy.seen("DELETE", "*/clusterroles/*"))
    for path in ("*/namespaces/default/*", "/apis/apps/v1/deployments", "/apis/autoscaling/v?/horizontalpod*"):
        assert scene.proxy.seen(path=path) == []


async def test_a_listed_object_outside_the_target_namespaces_is_kept_and_can_be_released(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
    before = await scene.find(CONFIG_MAP, "a")
    await scene.store()
    async with scene.running(target_namespace=["kube-public"]):
        await scene.reaches("DeletionPending", f"{markers.MODE}: Ignore")
        await scene.store(scene.manifest(CONFIG_MAP, "a", {"annotations": {markers.MODE: "Ignore"}}))
        await scene.reaches("ApplySucceeded")
    assert (await scene.listed(), await scene.find(CONFIG_MAP, "a")) == ([], before)


async def test_a_deletion_that_is_stuck_outside_the_target_namespaces_advises_keep_objects(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
    await scene.delete(ManagedResource, "mr")
    async with scene.running(target_namespace=["kube-public"]):
        pending = await scene.reaches("DeletionPending", "--target-namespace does not include")
        assert "spec.keepObjects" in pending.message
        assert "Ignore" not in pending.message
        await scene.patch(ManagedResource, "mr", {"spec": {"keepObjects": True}})
        await scene.is_gone(ManagedResource, "mr")
    assert await scene.find(CONFIG_MAP, "a")


def test_a_target_namespace_that_is_no_name_is_refused():
    with pytest.raises(ctrlrt.WiringError, match="not a namespace's name"):
        setup(ctrlrt.Manager(), Settings(target_namespace=[""]))


async def test_cluster_id(scene):
    async def prefix_with(cluster_id):
        await scene.client.delete(CONFIG_MAP, "a", namespace=scene.namespace, missing_ok=True)
        async with scene.running(cluster_id=cluster_id):
            created = await eventually(lambda: scene.find(CONFIG_MAP, "a"))
        return created.metadata.annotations[markers.ORIGIN].removesuffix(f"{scene.namespace}/mr")

    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    assert [await prefix_with("garden"), await prefix_with("<default>")] == ["garden:", ""]
    with pytest.raises(ctrlrt.ConfigError, match="kube-system/cluster-identity"):
        await prefix_with("<cluster>")
    place, data = {"namespace": "kube-system"}, {"cluster-identity": "seed-1"}
    identity = await scene.create(scene.manifest(CONFIG_MAP, "cluster-identity", place, data=data))
    assert [await prefix_with("<cluster>"), await prefix_with("<default>")] == ["seed-1:", "seed-1:"]
    await scene.client.delete(identity)


async def test_sync_period_reverts_an_edit(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a", data={"k": "v"}))
    async with scene.running(sync_period="20ms"):
        await scene.reaches("ResourcesHealthy")
        await scene.reconciles(3)
        await scene.patch(CONFIG_MAP, "a", {"data": {"k": "edited"}})
        await scene.holds(CONFIG_MAP, "a", lambda obj: obj["data"] == {"k": "v"})


async def test_health_sync_period_covers_a_kind_that_cannot_be_watched(scene):
    scene.proxy.when("GET", "/api/v1/configmaps").answer(403)
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running(health_sync_period="20ms"):
        await scene.reaches("ResourcesHealthy")
        await scene.reconciles(20, "managed-resource-health")
        await scene.delete(CONFIG_MAP, "a")
        await eventually(lambda: scene.find(CONFIG_MAP, "a"))


async def test_always_update(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running(always_update=True, sync_period="20ms"):
        await eventually(lambda: len(scene.proxy.seen("PUT", "*/configmaps/a")) >= 5)


@pytest.mark.parametrize("keep", [False, True])
async def test_keep_garbage_collectable(scene, keep):
    labels = {"labels": {markers.GARBAGE_COLLECTABLE: "true"}}
    kinds = [(CONFIG_MAP, "labelled"), (SECRET, "labelled"), (SERVICE, "labelled"), (CONFIG_MAP, "plain")]
    await scene.manage(
        scene.manifest(CONFIG_MAP, "labelled", labels),
        scene.manifest(SECRET, "labelled", labels),
        scene.manifest(SERVICE, "labelled", labels, spec={"ports": [{"port": 80}]}),
        scene.manifest(CONFIG_MAP, "plain"),
    )
    async with scene.running(keep_garbage_collectable=keep):
        await scene.reaches("ApplySucceeded")
        await scene.delete(ManagedResource, "mr")
        await scene.is_gone(ManagedResource, "mr")
    assert [bool(await scene.find(kind, name)) for kind, name in kinds] == [keep, keep, False, False]


async def test_managed_by_label_comes_and_goes_with_its_flag(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    for value, labels in (("gardener", {markers.MANAGED_BY: "gardener"}), ("", {})):
        async with scene.running(managed_by_label_value=value):
            await scene.holds(
                ManagedResource, "mr", lambda mr, want=labels: [e.labels for e in mr.status.resources] == [want]
            )
            await scene.holds(CONFIG_MAP, "a", lambda obj, want=labels: obj.metadata.labels == want)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [10, 10]),
        ({"max_concurrent_workers": 1, "health_max_concurrent_workers": 2}, [1, 2]),
    ],
)
async def test_workers(scene, flags, expected):
    async with scene.running(**flags):
        sample, series = scene.manager.metrics.get_sample_value, "controller_runtime_max_concurrent_reconciles"
        workers = [sample(series, {"controller": f"managed-resource{loop}"}) for loop in ("", "-health")]
    assert workers == expected


@pytest.mark.parametrize(
    "flags",
    [
        {"resource_class": "seed-*"},
        {"resource_class": "c" * 38},
        {"sync_period": "0s"},
        {"health_sync_period": "-1m"},
        {"max_concurrent_workers": 0},
        {"managed_by_label_value": "two words"},
    ],
)
def test_values_that_cannot_work_are_refused(flags):
    with pytest.raises(pydantic.ValidationError, match=next(iter(flags))):
        Settings(**flags)


def test_setup_needs_no_cluster_and_no_event_loop_and_asks_for_little_beside_a_target_kubeconfig():
    def kinds_needed_in_the_source(**settings):
        manager = ctrlrt.Manager()
        setup(manager, Settings(**settings))
        return {need.kind for need in manager._runtime.permissions if need.cluster is manager.cluster}

    assert "*.*" in kinds_needed_in_the_source()
    assert kinds_needed_in_the_source(target_kubeconfig="elsewhere") == {ManagedResource, Secret}
