"""Children in another namespace, which `--namespace-selector` can take out of view."""

import json

import pytest

import ctrlrt
from ctrlrt._controller.children.cleanup import Cleanup
from ctrlrt.api.core.v1 import ConfigMap, Event, Namespace, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually
from tests.children.family import Family


async def label(scene, namespace, selected):
    labels = {"scene": scene.home if selected else None}
    await scene.client.patch(Namespace(metadata=ObjectMeta(name=namespace)), {"metadata": {"labels": labels}})


@pytest.fixture
async def select(scene, start):
    """Starts the operator in both of the scene's namespaces. The function takes one out, or puts it back."""

    async def select(namespace, selected):
        await label(scene, namespace, selected)
        await eventually(lambda: manager.cluster.covers(namespace) == selected)

    def setup(manager):
        manager.controller(Family, name="family").owns(ConfigMap).complete_with_children(scene.run_pass)

    for namespace in scene.namespaces:
        await label(scene, namespace, True)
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


async def test_a_parent_is_not_ready_while_a_childs_namespace_is_out_of_view(scene, select):
    async def says_so():
        ready = ctrlrt.find_condition((await scene.family()).status.conditions, "Ready")
        return ready.status == "False" and f"{scene.away!r} does not match --namespace-selector" in ready.message

    before = await scene.grown(["home/a", "away/a"])
    await select(scene.away, False)
    await eventually(says_so, timeout=15)
    await select(scene.away, True)
    await scene.ready()
    assert await scene.uids() == before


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
    await label(scene, scene.home, True)
    await start(scene.setup, namespace_selector={"scene": scene.home})
    await scene.client.add_finalizer(await scene.create([]), "example.com/stay")
    await scene.delete(propagation="Orphan")
    await eventually(lambda: any(each._orphaning for each in cleanups))
    await label(scene, scene.home, False)
    await eventually(lambda: not any(each._orphaning for each in cleanups))


@pytest.mark.parametrize("absence", ["begins during the pass", "is not on record"])
async def test_a_namespace_that_joins_during_a_pass_is_not_pruned(scene, select, absence):
    before, passes = await scene.grown(["away/a"]), []

    async def reconcile(family, children):
        if not passes:
            await select(scene.away, False)
            await select(scene.away, True)
            await children.client.get(ConfigMap, "a", namespace=scene.away)
            passes.append("passed it over")
            await children.prune()
        else:
            await scene.declare(family, children)
            passes.append("named it")

    async def idle(family, children):
        pass

    if absence == "is not on record":
        scene.reconcile = idle
        await select(scene.away, False)
        await scene.client.patch(await scene.family(), {"metadata": {"annotations": None}}, guarded=False)
    scene.reconcile = reconcile
    await scene.edit(["away/a"], value="second")
    await eventually(lambda: "named it" in passes)
    assert await scene.uids() == before


async def test_a_parent_without_conditions_says_in_an_event_what_its_deletion_waits_for(scene, start):
    async def reconcile(parent, children):
        await children.ensure(scene.child("away/a"))
        await children.prune()

    def setup(manager):
        manager.controller(Secret).owns(ConfigMap).complete_with_children(reconcile)

    async def blocked():
        events = await scene.client.list(Event, namespace=scene.home, fields={"reason": "CleanupBlocked"})
        return [each.message for each in events]

    for namespace in scene.namespaces:
        await label(scene, namespace, True)
    manager = await start(setup, namespace_selector={"scene": scene.home})
    parent = await scene.client.create(Secret(metadata=ObjectMeta(name="p", namespace=scene.home)))
    await scene.holds(["away/a"])
    await label(scene, scene.away, False)
    await eventually(lambda: not manager.cluster.covers(scene.away))
    await scene.client.delete(parent)
    [message] = await eventually(blocked)
    assert f"Namespace {scene.away} may hold children" in message and "remove the finalizer" in message
