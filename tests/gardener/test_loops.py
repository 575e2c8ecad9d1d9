"""The rules that need a server, and that no end-to-end scenario covers."""

import base64
import re

import brotli
import pytest

import ctrlrt
from ctrlrt.testing import eventually
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import markers
from ctrlrt_gardener.managed_resource.autoscalers import HPA, HVPA
from tests.gardener.scene import CONFIG_MAP, DEPLOYMENT, FINALIZER, SECRET, SERVICE, crd

POD = ctrlrt.GroupVersionKind("", "v1", "Pod")
EVENT = ctrlrt.GroupVersionKind("", "v1", "Event")
NAMESPACE = ctrlrt.GroupVersionKind("", "v1", "Namespace")


def target(name, api_version="apps/v1"):
    return {"apiVersion": api_version, "kind": "Deployment", "name": name}


def size_of(deployment):
    spec = deployment["spec"]
    return spec["replicas"], spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"]


async def test_an_hvpa_keeps_replicas_and_resources_even_if_its_kind_comes_late(scene, control_plane):
    hvpas = {
        "both": {"hpa": {"deploy": True}, "vpa": {"deploy": True}, "targetRef": target("both", "extensions/v1beta1")},
        "horizontal": {"hpa": {"deploy": True}, "vpa": {"deploy": False}, "targetRef": target("horizontal")},
        "vertical": {"vpa": {"deploy": True}, "targetRef": target("vertical")},
        "malformed": {"hpa": {"deploy": True}, "targetRef": target("malformed", "too/many/parts")},
        "shapeless": {"hpa": {"deploy": True}, "targetRef": target("shapeless", 1)},
    }
    async with scene.running():
        await scene.manage(*map(scene.deployment, hvpas))
        await scene.reaches("ApplySucceeded")
        control_plane.install_crds([crd(HVPA, "hvpas")])
        for name, spec in hvpas.items():
            await scene.create(scene.manifest(HVPA, name, spec=spec))
            await scene.patch(DEPLOYMENT, name, scene.deployment(name, replicas=5, cpu="3"))
        await scene.ask_for_a_pass()
        await scene.holds(DEPLOYMENT, "vertical", lambda obj: size_of(obj) == (1, "3"))
    sizes = [size_of(await scene.find(DEPLOYMENT, name)) for name in hvpas]
    assert sizes == [(5, "3"), (5, "1"), (1, "3"), (1, "1"), (1, "1")]


async def test_an_hpa_counts_before_the_cache_has_it_and_until_it_is_gone(scene):
    await scene.manage(scene.deployment("web"))
    async with scene.running(sync_period="20ms"):
        await scene.reaches("ApplySucceeded")
        with scene.proxy.when(path="*/horizontalpodautoscalers", watch=True).hold():
            await scene.create(scene.manifest(HPA, "h", spec={"maxReplicas": 9, "scaleTargetRef": target("web")}))
            await scene.patch(DEPLOYMENT, "web", scene.deployment("web", replicas=5, cpu="3"))
            await scene.holds(DEPLOYMENT, "web", lambda obj: size_of(obj) == (5, "1"))
        await scene.reconciles(5)
        await scene.delete(HPA, "h")
        await scene.holds(DEPLOYMENT, "web", lambda obj: size_of(obj) == (1, "1"))


async def test_nothing_is_applied_while_autoscalers_cannot_be_listed(scene):
    scene.proxy.when(path="*/horizontalpodautoscalers").answer(403)
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running():
        await scene.reaches("ApplyFailed", "error listing the autoscalers")
    assert await scene.find(CONFIG_MAP, "a") is None


async def test_wait_for_state_suspends_passes_until_restore(scene):
    waiting = {"annotations": {markers.OPERATION: "wait-for-state"}}
    async with scene.running():
        await scene.manage(scene.manifest(CONFIG_MAP, "a"), metadata=waiting)
        await eventually(scene.reconciled)
        assert scene.proxy.writes("*/managedresources/*") == []
        await scene.annotate({markers.OPERATION: "restore"})
        await scene.reaches("ApplySucceeded")
    assert (await scene.resource()).metadata.annotations == {markers.OPERATION: "restore"}


async def test_a_terminating_resource_says_so_even_if_it_was_never_applied(scene):
    await scene.manage(metadata={"finalizers": [f"{FINALIZER}-seed"]})
    await scene.delete(ManagedResource, "mr")
    async with scene.running():
        await scene.reaches("DeletionPending")
    states = [(each.type, each.status) for each in (await scene.resource()).status.conditions]
    assert states == [("ResourcesHealthy", "False"), ("ResourcesProgressing", "True")]


async def test_a_manifest_past_a_limit_prunes_nothing(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    bomb = base64.b64encode(brotli.compress(b"#" * 2**26, quality=1)).decode()
    async with scene.running():
        await scene.reaches("ApplySucceeded")
        await scene.patch(SECRET, "s", {"data": {"objects.json": None, "objects.json.br": bomb}})
        await scene.reaches("DecodingFailed", "decompresses to more than 16 MiB")
    assert (await scene.listed(), scene.proxy.seen("DELETE")) == (["a"], [])


async def test_foreign_conditions_are_kept(scene):
    times = dict.fromkeys(["lastTransitionTime", "lastUpdateTime"], "2020-01-01T00:00:00Z")
    foreign = {"type": "Other", "status": "True", "reason": "R", "message": "", "codes": ["X"], **times}
    await scene.manage()
    await scene.client.patch_status(await scene.resource(), {"status": {"conditions": [foreign]}})
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
    assert (await scene.resource()).status.conditions[0].to_dict() == foreign


async def test_a_deployment_progresses_while_its_pods_are_too_few_or_too_many(scene):
    def pod(name, app):
        return scene.manifest(POD, name, {"labels": {"app": app}}, spec={"containers": [{"name": "c", "image": "i"}]})

    await scene.manage(scene.deployment("web"))
    async with scene.running():
        await scene.reaches("DeploymentProgressing", "generation")
        assert not scene.proxy.seen(path="*/pods")
        done = {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}
        status = {"observedGeneration": 1, "conditions": [done]}
        await scene.client.patch_status(await scene.find(DEPLOYMENT, "web"), {"status": status})
        await scene.create(pod("stranger", "other"))
        await scene.reaches("DeploymentProgressing", "0 live pod(s) for 1")
        await scene.create(pod("new", "web"))
        await scene.reaches("ResourcesRolledOut")
        old = await scene.create(pod("old", "web"))
        await scene.reaches("DeploymentProgressing", "2 live pod(s) for 1")
        await scene.client.patch_status(old, {"status": {"phase": "Failed"}})
        await scene.reaches("ResourcesRolledOut")


async def test_a_services_warnings_explain_its_health_and_its_deletion(scene):
    def event(name, about, type):
        subject = {"apiVersion": "v1", "kind": "Service", "namespace": scene.namespace, "name": about, "uid": "other"}
        return scene.manifest(EVENT, name, involvedObject=subject, type=type, message=name, source={"component": "lb"})

    spec = {"type": "LoadBalancer", "ports": [{"port": 80}]}
    await scene.manage(scene.manifest(SERVICE, "lb", {"finalizers": ["example.com/hold"]}, spec=spec))
    paragraph = "\n\n-> Events:\n* lb reported <unknown> ago: quota"
    async with scene.running():
        await scene.reaches("ServiceUnhealthy")
        for details in (("fine", "lb", "Normal"), ("elsewhere", "other", "Warning"), ("quota", "lb", "Warning")):
            await scene.create(event(*details))
        message = (await scene.reaches("ServiceUnhealthy", "quota")).message
        # Now and then the API server itself warns about a new Service.
        assert re.sub(r"\n\* ipallocator-repair-controller .*", "", message).endswith(f"ingress status{paragraph}")
        await scene.delete(ManagedResource, "mr")
        await scene.reaches("DeletionPending", f"is still pending{paragraph}")


async def test_an_entry_of_an_unknown_kind_is_missing_and_needs_no_deletion(scene):
    entry = {"apiVersion": "gone.example.com/v1", "kind": "Relic", "namespace": "n", "name": "r"}
    await scene.manage()
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
        await scene.annotate({markers.OPERATION: "wait-for-state"})
        await scene.client.patch_status(await scene.resource(), {"status": {"resources": [entry]}})
        await scene.reaches("RelicMissing", "gone.example.com/v1/Relic/n/r")
        await scene.annotate({markers.OPERATION: None})
        await scene.reaches("ResourcesHealthy")
    assert await scene.listed() == []


async def test_a_kind_is_no_longer_watched_once_nothing_lists_it(scene):
    def is_watched():
        return any(exchange.request.path == "/api/v1/configmaps" for exchange in scene.proxy._open_watches)

    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running():
        await eventually(is_watched)
        await scene.store()
        await scene.is_gone(CONFIG_MAP, "a")
        await scene.ask_for_a_pass()
        await scene.reaches("ResourcesHealthy")
        await eventually(lambda: not is_watched())


async def test_an_overdue_namespace_loses_both_kinds_of_finalizer(scene):
    name = f"{scene.namespace}-stuck"
    metadata = {"finalizers": ["example.com/hold"], "annotations": {markers.FINALIZE_DELETION_AFTER: "1ms"}}
    await scene.manage(scene.manifest(NAMESPACE, name, metadata, spec={"finalizers": ["example.com/hold"]}))
    async with scene.running():
        await scene.reaches("ApplySucceeded")
        await scene.store()
        await scene.is_gone(NAMESPACE, name)


async def test_a_grace_period_that_is_no_duration_is_reported(scene):
    metadata = {"finalizers": ["example.com/hold"], "annotations": {markers.FINALIZE_DELETION_AFTER: "1 day"}}
    await scene.manage(scene.manifest(CONFIG_MAP, "a", metadata))
    async with scene.running():
        await scene.reaches("ApplySucceeded")
        await scene.store()
        await scene.reaches("DeletionPending")
        await scene.ask_for_a_pass()
        await scene.reaches("DeletionPending", "finalize-deletion-after is not a duration")


@pytest.mark.parametrize(("policy", "sent"), [(None, "Background"), ("Orphan", "Orphan")])
async def test_an_immutable_secret_is_replaced_with_the_chosen_propagation(scene, policy, sent):
    def frozen(value):
        metadata = {"annotations": {markers.DELETION_PROPAGATION: policy}}
        return scene.manifest(SECRET, "frozen", metadata, immutable=True, data={"k": value})

    await scene.manage(frozen("YQ=="))
    async with scene.running():
        await scene.reaches("ApplySucceeded")
        await scene.store(frozen("Yg=="))
        await scene.holds(SECRET, "frozen", lambda obj: obj["data"] == {"k": "Yg=="})
    assert [request.json()["propagationPolicy"] for request in scene.proxy.seen("DELETE")] == [sent]


@pytest.mark.parametrize(
    ("metadata", "saying"),
    [({"labels": {"bad key": "x"}}, "bad key"), ({"annotations": {markers.DELETION_PROPAGATION: "x"}}, "is none of")],
)
async def test_an_immutable_object_stays_if_its_replacement_is_faulty(scene, metadata, saying):
    await scene.create(scene.manifest(CONFIG_MAP, "frozen", immutable=True))
    await scene.manage(scene.manifest(CONFIG_MAP, "frozen", metadata, immutable=True, data={"k": "v"}))
    async with scene.running():
        await scene.reaches("ApplyFailed", saying)
    assert scene.proxy.seen("DELETE") == []


async def test_owners_follow_the_manifest(scene):
    async def owned_by(name):
        uid = (await scene.create(scene.manifest(CONFIG_MAP, name))).metadata.uid
        return {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid}]}

    async def has_owners(*names):
        await scene.holds(CONFIG_MAP, "a", lambda obj: tuple(o.name for o in obj.metadata.owner_references) == names)

    first, second = await owned_by("first"), await owned_by("second")
    await scene.manage(scene.manifest(CONFIG_MAP, "a", first))
    async with scene.running(sync_period="20ms"):
        await has_owners("first")
        await scene.store(scene.manifest(CONFIG_MAP, "a", second))
        await has_owners("second")
        await scene.patch(CONFIG_MAP, "a", {"metadata": first})
        await has_owners("second")
        await scene.store(scene.manifest(CONFIG_MAP, "a", {"ownerReferences": "first"}))
        await scene.reaches("ApplyFailed", "ownerReferences")
        await has_owners("second")
        await scene.store(scene.manifest(CONFIG_MAP, "a"))
        await has_owners()
