"""What pruning deletes, and when it must delete nothing."""

import asyncio
import contextlib

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import eventually, settled
from tests.children.family import PLACES, Family, everywhere, is_ready


async def test_exactly_the_children_that_are_no_longer_named_go(scene, operator, proxy):
    before = await scene.grown(everywhere("a", "b"))

    await scene.edit(everywhere("a", "c"))
    await scene.ready()

    after = await scene.uids()
    assert set(after) == everywhere("a", "c")
    assert all(after[entry] == before[entry] for entry in everywhere("a"))
    preconditions = [request.json()["preconditions"]["uid"] for request in proxy.seen("DELETE")]
    assert sorted(preconditions) == sorted(before[entry] for entry in everywhere("b"))


async def test_a_pass_that_names_nothing_prunes_everything(scene, operator):
    await scene.grown(everywhere("a"))
    await scene.edit([])
    await scene.ready()
    assert await scene.uids() == {}


async def test_a_deleted_parent_takes_its_own_children_and_no_other_parents(scene, operator):
    await scene.grown(everywhere("a"))
    await scene.grown(everywhere("b"), "other")
    await scene.delete()
    await scene.gone()
    await scene.holds(everywhere("b"))


async def returns_early(scene, family, children):
    await children.ensure(scene.child("home/a"))


async def asks_to_be_called_later(scene, family, children):
    return ctrlrt.Result(requeue_after=60)


async def raises(scene, family, children):
    await children.ensure(scene.child("home/a"))
    raise RuntimeError("the next child could not be built")


async def gives_up(scene, family, children):
    raise ctrlrt.TerminalError("the spec makes no sense")


async def hides_a_refusal(scene, family, children):
    with contextlib.suppress(ctrlrt.Invalid):
        await children.ensure(scene.child("home/a", value="not a label value"))
    await children.prune()


async def hides_a_refusal_to_create(scene, family, children):
    with contextlib.suppress(ctrlrt.Invalid):
        await children.create_once(scene.child("home/Not a name"))
    await children.prune()


async def hides_a_refusal_in_gather(scene, family, children):
    await asyncio.gather(children.ensure(scene.child("home/Not a name")), return_exceptions=True)
    await children.prune()


async def hides_a_wiring_mistake(scene, family, children):
    with contextlib.suppress(ctrlrt.WiringError):
        await children.ensure(Secret(metadata=scene.child("home/a").metadata))
    await children.prune()


async def cancels_an_ensure(scene, family, children):
    ensuring = asyncio.create_task(children.ensure(scene.child("home/new")))
    await asyncio.sleep(0)
    ensuring.cancel()
    await asyncio.wait([ensuring])
    await children.prune()


async def prunes_in_finally(scene, family, children):
    try:
        await children.ensure(scene.child("home/Not a name"))
        await scene.name_all(family, children)
    finally:
        await children.prune()


@pytest.mark.parametrize(
    "unfinished",
    [
        returns_early,
        asks_to_be_called_later,
        raises,
        gives_up,
        hides_a_refusal,
        hides_a_refusal_to_create,
        hides_a_refusal_in_gather,
        hides_a_wiring_mistake,
        cancels_an_ensure,
        prunes_in_finally,
    ],
)
async def test_an_unfinished_pass_deletes_nothing_and_forgets_nothing(scene, operator, proxy, unfinished):
    await scene.grown(everywhere("a", "b"))

    scene.reconcile = lambda family, children: unfinished(scene, family, children)
    await scene.edit(everywhere("a"))
    await scene.two_more_passes()
    assert proxy.seen("DELETE") == []
    assert not is_ready(await scene.family())

    scene.reconcile = scene.declare
    await scene.two_more_passes()
    await scene.holds(everywhere("a"))


async def test_a_caught_server_error_deletes_nothing(scene, operator, proxy):
    await scene.grown(everywhere("a", "b"))

    async def carries_on(family, children):
        with contextlib.suppress(ctrlrt.Error):
            await scene.name_all(family, children)
        await children.prune()

    scene.reconcile = carries_on
    fault = proxy.when("PATCH", "*/configmaps/a").answer(403)
    await scene.edit(everywhere("a", "b"), value="second")
    await eventually(lambda: fault.hits)
    await scene.two_more_passes()
    assert proxy.seen("DELETE") == []


@pytest.mark.parametrize("ending", ["timeout", "kill"])
@pytest.mark.parametrize("prunes_on_the_way_out", [False, True])
async def test_a_cancelled_pass_deletes_nothing(scene, config, faulty, proxy, ending, prunes_on_the_way_out):
    async with scene.operator(config):
        await scene.grown(everywhere("a", "b"))
    hanging = asyncio.Event()

    async def hangs(family, children):
        try:
            hanging.set()
            await asyncio.Event().wait()
        finally:
            if prunes_on_the_way_out:
                await children.prune()

    def setup(manager):
        manager.crds(Family)
        scene.wire(manager, timeout=0.05 if ending == "timeout" else None).complete_with_children(scene.run_pass)

    scene.reconcile, scene.passes = hangs, 0
    async with scene.operator(faulty, setup):
        await eventually(hanging.is_set if ending == "kill" else lambda: scene.passes >= 2)
    assert proxy.seen("DELETE") == []


async def test_children_that_are_still_being_ensured_are_not_pruned(scene, operator, proxy):
    await scene.grown(everywhere("a"))

    async def all_at_once(family, children):
        ensuring = [children.ensure(scene.child(entry, family.spec.value)) for entry in family.spec.children]
        await asyncio.gather(*ensuring, children.prune(), return_exceptions=True)

    scene.reconcile = all_at_once
    await scene.edit(everywhere("a"), value="second")
    await scene.two_more_passes()
    assert proxy.seen("DELETE") == []


@pytest.mark.parametrize("cleanly", [False, True])
async def test_a_shortened_list_of_wanted_children_deletes_nothing(scene, operator, proxy, cleanly):
    async def one_for_each_parent(family, children):
        for other in await operator.api_reader.list(Family, namespace=scene.home):
            await children.ensure(scene.child(f"away/{family.metadata.name}-{other.metadata.name}"))
        await children.prune()

    scene.reconcile = one_for_each_parent
    await scene.grown([], "other")
    await scene.grown([])
    with proxy.when("GET", "*/families", watch=False, times=1).cut(cleanly=cleanly) as fault:
        await scene.two_more_passes()
    assert fault.hits
    assert proxy.seen("DELETE") == []


@pytest.mark.parametrize("cleanly", [False, True])
async def test_a_shortened_list_of_existing_children_orphans_nothing(scene, config, faulty, proxy, cleanly):
    async with scene.operator(config):
        await scene.grown(everywhere("a", "b", "c"))
    await scene.delete()

    faults = [proxy.when("GET", path, times=1).cut(cleanly=cleanly) for path in ("*/configmaps", "*/clusterroles")]
    async with scene.operator(faulty):
        await scene.gone()
    assert all(fault.hits for fault in faults)
    await scene.holds([])


@pytest.mark.parametrize("place", PLACES)
async def test_a_child_whose_delete_failed_stays_a_member(scene, config, faulty, proxy, place):
    async with scene.operator(faulty):
        await scene.grown([f"{place}/a"])
        fault = proxy.when("DELETE").answer(403)
        await scene.edit([])
        await eventually(lambda: fault.hits >= 2)
        assert not is_ready(await scene.family())

    async with scene.operator(config):
        await scene.ready()
        assert await scene.uids() == {}


async def test_one_failed_delete_does_not_shield_the_others(scene, operator, proxy):
    await scene.grown(everywhere("a", "b"))
    with proxy.when("DELETE", "*[/.]a").answer(403):
        await scene.edit([])
        await scene.holds(everywhere("a"))
    await scene.holds([])


async def test_a_parent_stays_until_the_children_that_it_cannot_own_are_deleted(scene, operator, proxy):
    await scene.grown(everywhere("a"))
    with proxy.when("DELETE").answer(403) as fault:
        await scene.delete()
        await eventually(lambda: fault.hits >= 4)
        assert await scene.family() is not None
    await scene.gone()
    await scene.holds([])


async def test_a_delete_whose_reply_is_lost_does_no_harm(scene, operator, proxy):
    before = await scene.grown(everywhere("a", "b"))
    fault = proxy.when("DELETE", times=3).drop_reply()
    await scene.edit(everywhere("a"))
    await scene.ready()
    assert fault.hits == 3
    assert await scene.uids() == {entry: before[entry] for entry in everywhere("a")}


async def test_a_child_that_is_wanted_again_while_it_terminates_is_made_anew(scene, operator):
    await scene.grown(["away/a"])
    held = await scene.client.add_finalizer((await scene.objects())["away/a"], "example.com/hold")
    await scene.edit([])

    async def is_terminating():
        return (await scene.objects())["away/a"].metadata.deletion_timestamp

    await eventually(is_terminating)
    await scene.edit(["away/a"])
    await scene.two_more_passes()
    assert not is_ready(await scene.family())

    await scene.client.remove_finalizer((await scene.objects())["away/a"], "example.com/hold")
    await scene.ready()
    assert (await scene.uids())["away/a"] != held.metadata.uid


class NumericSpec(ctrlrt.Model):
    value: int


class Misread(Family):
    """A later model, which no stored parent fits."""

    spec: NumericSpec


async def test_a_parent_that_cannot_be_decoded_keeps_its_children_until_it_is_deleted(scene, config, start):
    async with scene.operator(config):
        before = await scene.grown(everywhere("a"))

    def setup(manager):
        builder = manager.controller(Misread, name="family").owns(ConfigMap).owns(ClusterRole)
        builder.complete_with_children(lambda family, children: children.prune())

    manager = await start(setup, namespaces=scene.namespaces)
    with contextlib.suppress(AssertionError):
        await settled(manager, timeout=1)
    assert await scene.uids() == before

    await scene.delete()
    await scene.gone()
    await scene.holds([])


async def test_kept_children_outlive_pruning_and_the_parent(scene, operator):
    kept = everywhere("dropped", "named")
    before = await scene.grown(kept | everywhere("plain"), kept=sorted(kept))

    await scene.edit(everywhere("named", "plain"))
    await scene.ready()
    assert await scene.uids() == before

    await scene.delete()
    await scene.gone()
    await scene.holds(kept)
    assert not any(obj.metadata.owner_references for obj in (await scene.objects()).values())


@pytest.mark.parametrize("verb", ["ensure", "create_once"])
async def test_a_child_can_become_a_kept_one(scene, operator, verb):
    async def declare(family, children):
        for entry in family.spec.children:
            await getattr(children, verb)(scene.child(entry), keep=entry in family.spec.kept)
        await children.prune()

    scene.reconcile = declare
    await scene.grown(everywhere("a", "plain"))
    await scene.edit(everywhere("a", "plain"), kept=sorted(everywhere("a")))
    await scene.ready()

    await scene.delete()
    await scene.gone()
    await scene.holds(everywhere("a"))
    assert not any(obj.metadata.owner_references for obj in (await scene.objects()).values())


async def test_a_child_can_stop_being_a_kept_one(scene, operator):
    await scene.grown(everywhere("a"), kept=sorted(everywhere("a")))
    await scene.edit(everywhere("a"), kept=[])
    await scene.ready()
    await scene.edit([])
    await scene.holds([])


async def test_children_that_were_created_once_are_pruned_like_any_other(scene, operator):
    async def declare(family, children):
        for entry in family.spec.children:
            await children.create_once(scene.child(entry, family.spec.value))
        await children.prune()

    scene.reconcile = declare
    before = await scene.grown(everywhere("a", "b"))
    await scene.edit(everywhere("a"), value="second")
    await scene.ready()
    assert await scene.uids() == {entry: before[entry] for entry in everywhere("a")}
