"""Children in another namespace, which `--namespace-selector` can take out of view."""

import json

import pytest

import ctrlrt
from ctrlrt._controller.children.cleanup import Cleanup
from ctrlrt.api.core.v1 import ConfigMap, Namespace
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually
from tests.children.family import Family


@pytest.fixture
async def select(scene, start):
    """Starts the operator in both of the scene's namespaces. The function takes one out, or puts it back."""

    async def label(namespace, selected):
        labels = {"scene": scene.home if selected else None}
        await scene.client.patch(Namespace(metadata=ObjectMeta(name=namespace)), {"metadata": {"labels": labels}})

    async def select(namespace, selected):
        await label(namespace, selected)
        await eventually(lambda: manager.cluster.covers(namespace) == selected)

    def setup(manager):
        manager.controller(Family, name="family").owns(ConfigMap).complete_with_children(scene.run_pass)

    for namespace in scene.namespaces:
        await label(namespace, True)
    manager = await start(setup, namespace_selector={"scene": scene.home})
    return select


async def recorded(scene):
    return json.loads((await scene.family()).metadata.annotations["places.ctrlrt.dev/family"]).get("namespaces", [])


async def awaits_namespace(scene):
    ready = ctrlrt.find_condition((await scene.family()).status.conditions, "Ready")
    return f"Namespace {scene.away} may hold children, and is no longer selected" in ready.message


async def test_a_deletion_waits_for_a_namespace_that_has_left(scene, select):
    before = await scene.grown(["away/a"])
    await select(scene.away, False)
    await scene.edit([])
    await scene.ready()
    await scene.delete()
    await eventually(lambda: awaits_namespace(scene))
    assert await scene.uids() == before
    await select(scene.away, True)
    await scene.gone()
    await scene.holds([])


async def test_a_namespace_that_was_emptied_is_not_waited_for(scene, select):
    await scene.grown(["away/a"])
    assert await recorded(scene) == [scene.away]
    await scene.edit(["home/a"])
    await scene.ready()
    assert await recorded(scene) == []
    await select(scene.away, False)
    await scene.delete()
    await scene.gone()


async def test_a_namespace_that_was_deleted_is_not_waited_for(scene, select, control_plane):
    await scene.grown(["away/a"])
    await select(scene.away, False)
    await scene.client.delete(Namespace, scene.away)
    path = f"/api/v1/namespaces/{scene.away}"
    control_plane.request("PUT", f"{path}/finalize", {"metadata": {"name": scene.away}, "spec": {"finalizers": []}})
    await scene.delete()
    await scene.gone()


async def test_nothing_is_kept_of_a_parent_whose_namespace_has_left(scene, monkeypatch, start):
    cleanups, notes = set(), Cleanup.notes_orphaning
    monkeypatch.setattr(Cleanup, "notes_orphaning", lambda self, event: cleanups.add(self) or notes(self, event))
    home = Namespace(metadata=ObjectMeta(name=scene.home))
    await scene.client.patch(home, {"metadata": {"labels": {"scene": scene.home}}})
    await start(scene.setup, namespace_selector={"scene": scene.home})
    await scene.client.add_finalizer(await scene.create([]), "example.com/stay")
    await scene.delete(propagation="Orphan")
    await eventually(lambda: any(each._orphaning for each in cleanups))
    await scene.client.patch(home, {"metadata": {"labels": {"scene": None}}}, guarded=False)
    await eventually(lambda: not any(each._orphaning for each in cleanups))
