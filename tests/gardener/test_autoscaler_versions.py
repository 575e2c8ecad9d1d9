"""An autoscaler counts even when the version that is asked for first is switched off."""

import pytest

import ctrlrt
from ctrlrt.testing import eventually
from ctrlrt_gardener.managed_resource import autoscalers
from tests.gardener.scene import DEPLOYMENT, crd

CRD = ctrlrt.GroupVersionKind("apiextensions.k8s.io", "v1", "CustomResourceDefinition")


@pytest.fixture
async def serve(scene, control_plane, monkeypatch):
    """Sets the served versions of an Hvpa that has scaled `web` to 5. Its group is its own, to spare other tests."""
    kind = autoscalers.HVPA._replace(group=f"{scene.namespace}.example.com")
    monkeypatch.setattr(autoscalers, "HVPA", kind)
    definition = crd(kind, "hvpas")
    control_plane.install_crds([definition])
    spec = {"hpa": {"deploy": True}, "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    await scene.create(scene.manifest(kind, "h", spec=spec))
    await scene.create(scene.deployment("web", replicas=5))
    await scene.manage(scene.deployment("web"))

    def is_served(version):
        try:
            return bool(control_plane.request("GET", f"/apis/{kind.group}/{version}")["resources"])
        except ctrlrt.NotFound:
            return False

    async def serve(*served):
        (first,), names = definition["spec"]["versions"], (kind.version, "v1alpha2")
        versions = [first | {"name": name, "served": name in served, "storage": name == kind.version} for name in names]
        stored = await scene.client.get(CRD, definition["metadata"]["name"])
        await scene.client.patch(stored, {"spec": {"versions": versions}}, guarded=False)
        await eventually(lambda: tuple(filter(is_served, names)) == served)

    yield serve
    await serve(kind.version)
    await scene.client.delete(CRD, definition["metadata"]["name"])


async def test_another_version_is_read_when_one_is_switched_off(scene, serve):
    async def replicas_after_an_update(cpu):
        await scene.store(scene.deployment("web", cpu=cpu))
        updated = await scene.holds(
            DEPLOYMENT,
            "web",
            lambda obj: obj["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] == cpu,
        )
        return updated["spec"]["replicas"]

    async with scene.running():
        await scene.reaches("ApplySucceeded")
        await serve("v1alpha2")
        assert await replicas_after_an_update("2") == 5
    async with scene.running():
        assert await replicas_after_an_update("3") == 5
        with scene.proxy.when(path="*/hvpas", watch=True).hold():
            hvpa = autoscalers.HVPA._replace(version="v1alpha2")
            spec = (await scene.find(hvpa, "h"))["spec"]
            spec["targetRef"]["name"] = "late"
            await scene.create(scene.manifest(hvpa, "late", spec=spec))
            await scene.create(scene.deployment("late", replicas=7))
            await scene.store(scene.deployment("web"), scene.deployment("late"))
            late = await scene.holds(DEPLOYMENT, "late", lambda obj: obj.metadata.annotations)
    assert late["spec"]["replicas"] == 7


async def test_replicas_are_not_reset_while_no_version_is_served(scene, serve):
    await serve()
    async with scene.running():
        await scene.reaches("ApplyFailed", "no version of it is served")
    assert (await scene.find(DEPLOYMENT, "web"))["spec"]["replicas"] == 5
