"""Objects that look like a parent's children, and are not."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Namespace
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import eventually, settled
from tests.children.family import PLACES, Family, everywhere, is_ready


async def copy_marks(scene, original, entry):
    copy = scene.child(entry)
    copy.metadata.labels, copy.metadata.annotations = original.metadata.labels, original.metadata.annotations
    return (await scene.client.create(copy)).metadata.uid


async def test_copies_of_a_childs_labels_and_annotations_make_no_child(scene, operator):
    await scene.grown(everywhere("a"))
    copies = {}
    for entry, original in (await scene.objects()).items():
        for place in PLACES:
            copy = f"{place}/from-{entry.replace('/', '-')}"
            copies[copy] = await copy_marks(scene, original, copy)
    await settled(operator)

    await scene.edit([])
    await scene.ready()
    assert await scene.uids() == copies

    await scene.delete()
    await scene.gone()
    assert await scene.uids() == copies


@pytest.mark.parametrize(("ours", "theirs"), [("home/a", "away/a"), ("away/a", "home/a")])
async def test_a_namesake_copied_to_another_namespace_is_no_child(scene, operator, ours, theirs):
    await scene.grown([ours])
    uid = await copy_marks(scene, (await scene.objects())[ours], theirs)
    await settled(operator)
    await scene.edit([])
    await scene.ready()
    assert await scene.uids() == {theirs: uid}


async def test_what_a_stranger_made_under_a_wanted_name_is_neither_changed_nor_deleted(scene, operator, proxy):
    for entry in everywhere("a"):
        await scene.client.create(scene.child(entry, "theirs"))
    before = await scene.objects()
    await scene.create([])

    for entry in before:
        await scene.edit([entry])
        await scene.two_more_passes()
        assert not is_ready(await scene.family())
    await scene.edit([])
    await scene.ready()
    await scene.delete()
    await scene.gone()
    assert await scene.objects() == before


async def replace(scene, entry):
    await scene.client.delete((await scene.objects())[entry])
    await scene.client.create(scene.child(entry, "theirs"))


async def disown(scene, entry):
    bare = {"ownerReferences": None, "annotations": None, "labels": None}
    obj = await scene.client.patch((await scene.objects())[entry], {"metadata": bare})
    await scene.client.patch(obj, {"metadata": {"labels": {"value": "theirs"}}})


@pytest.mark.parametrize("take", [replace, disown])
@pytest.mark.parametrize("place", PLACES)
async def test_a_child_that_is_taken_while_its_delete_is_on_the_way_survives(scene, operator, proxy, place, take):
    await scene.grown([f"{place}/a"])
    with proxy.when("DELETE").delay() as fault:
        await scene.edit([])
        await eventually(lambda: fault.hits)
        await take(scene, f"{place}/a")
        theirs = await scene.uids()
    await scene.ready()
    await settled(operator)
    assert await scene.uids() == theirs


async def test_an_object_that_only_shares_the_owner_is_left_alone(scene, operator):
    await scene.grown(["home/a"])
    family, theirs = await scene.family(), scene.child("home/theirs")
    ctrlrt.set_owner_reference(theirs, family)
    await scene.client.create(theirs)
    await settled(operator)
    await scene.edit([])
    await scene.ready()
    assert set(await scene.uids()) == {"home/theirs"}


async def test_two_parents_that_want_one_child_do_not_take_it_from_each_other(scene, operator):
    before = await scene.grown(everywhere("a"), "first")
    await scene.create([])
    for entry in before:
        await scene.edit([entry])
        await scene.two_more_passes()
    await scene.edit([])
    await scene.ready()
    await scene.delete()
    await scene.gone()
    assert await scene.uids() == before


async def test_a_parents_namesake_in_another_namespace_has_its_own_children(scene, operator):
    before = await scene.grown(everywhere("a"))
    namesake = await scene.client.create(Family(metadata=scene.child("away/f").metadata))
    await settled(operator)
    await scene.client.delete(namesake)
    await settled(operator)
    assert await scene.uids() == before


async def test_a_parent_that_is_deleted_with_orphaning_leaves_all_its_children(scene, operator):
    before = await scene.grown(everywhere("a"))
    await scene.delete(propagation="Orphan")
    await scene.gone()
    await settled(operator)
    assert await scene.uids() == before


async def test_two_controllers_of_one_parent_have_separate_sets(scene, start, faulty, proxy):
    def setup(manager):
        manager.crds(Family)
        for name in ("left", "right"):

            async def declare(family, children, name=name):
                for entry in family.spec.children:
                    if entry.endswith(name):
                        await children.ensure(scene.child(entry))
                await children.prune()

            scene.wire(manager, name=name).complete_with_children(declare)

    manager = await start(setup, config=faulty, namespaces=scene.namespaces)
    await scene.create(everywhere("left", "right"))
    await settled(manager)
    before = await scene.uids()
    assert (set(before), proxy.seen("DELETE")) == (everywhere("left", "right"), [])

    await scene.edit(everywhere("right"))
    await settled(manager)
    assert await scene.uids() == {entry: before[entry] for entry in everywhere("right")}

    await scene.edit(everywhere("left", "right"))
    await settled(manager)
    await scene.delete()
    await scene.gone()
    await scene.holds([])


@pytest.mark.parametrize("verb", ["ensure", "create_once"])
async def test_children_from_client_ensure_join_when_named_and_are_otherwise_left_alone(scene, config, start, verb):
    def earlier_setup(manager):
        async def reconcile(family):
            for entry in family.spec.children:
                await manager.client.ensure(scene.child(entry), owner=family)

        manager.crds(Family)
        manager.controller(Family).owns(ConfigMap).owns(ClusterRole).complete_with_object(reconcile)

    async def declare(family, children):
        for entry in family.spec.children:
            await getattr(children, verb)(scene.child(entry))
        await children.prune()

    async with scene.operator(config, earlier_setup):
        await scene.create(["home/named", "home/forgotten"])
        await scene.holds(["home/named", "home/forgotten"])
    before = await scene.uids()
    await scene.edit(["home/named"])

    scene.reconcile = declare
    await start(scene.setup, namespaces=scene.namespaces)
    await scene.ready()
    assert await scene.uids() == before

    await scene.edit([])
    await scene.ready()
    assert await scene.uids() == {"home/forgotten": before["home/forgotten"]}


@pytest.mark.parametrize("ending", ["edit", "delete"])
async def test_a_copy_under_the_childs_own_name_is_neither_changed_nor_deleted(scene, config, ending):
    async with scene.operator(config):
        await scene.grown(everywhere("a"))
    for entry, original in (await scene.objects()).items():
        await scene.client.delete(original)
        await copy_marks(scene, original, entry)
    theirs = await scene.objects()

    async with scene.operator(config):
        for entry in theirs:
            await scene.edit([entry], value="second")
            await scene.two_more_passes()
        assert "made by somebody else" in (await scene.family()).status.conditions[0].message
        await (scene.edit([]) if ending == "edit" else scene.delete())
        await (scene.ready() if ending == "edit" else scene.gone())
    assert await scene.objects() == theirs


async def test_a_released_child_does_not_make_a_foreground_deletion_look_like_orphaning(scene, config):
    async def wait(family):
        await scene.holds(["home/released", "away/a"])

    def setup(manager):
        finalizer = ctrlrt.Finalizer("example.com/wait", wait)
        scene.wire(manager).complete_with_children(scene.run_pass, finalizer=finalizer)

    async with scene.operator(config, setup):
        await scene.grown(["home/a", "home/released", "away/a"])
    await scene.client.patch((await scene.objects())["home/released"], {"metadata": {"ownerReferences": None}})
    await scene.edit(["home/a", "away/a"])
    async with scene.operator(config, setup):
        await scene.ready()
        await scene.delete(propagation="Foreground")
        await scene.gone()
    assert set(await scene.objects()) == {"home/released"}


async def test_a_kept_child_is_refused_in_a_namespace_that_goes_with_the_parent(client, namespace):
    parent = await client.create(ClusterRole(metadata={"name": namespace}))
    home = Namespace(metadata={"name": f"{namespace}-tenant"})
    data = ConfigMap(metadata={"name": "data", "namespace": home.metadata.name})

    async def run(keep):
        children = ctrlrt.Children(client, parent, owns=[Namespace, ConfigMap])
        await children.ensure(home, keep=keep)
        return await children.ensure(data, keep=True)

    with pytest.raises(ctrlrt.WiringError, match="keep=True for the Namespace too"):
        await run(False)
    await run(True)
    assert not (await client.get(Namespace, home.metadata.name)).metadata.owner_references
