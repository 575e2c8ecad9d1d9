"""Pruning while the cache is behind the server."""

import asyncio
import contextlib

import pytest

from ctrlrt.testing import eventually, settled
from tests.children.family import PLACES, everywhere


@contextlib.contextmanager
def lagging(proxy, *resources):
    with contextlib.ExitStack() as stack:
        for resource in resources:
            stack.enter_context(proxy.when("GET", f"*/{resource}", watch=True).hold())
        yield


async def test_an_old_spec_does_not_prune_what_another_replica_made_for_the_new_one(scene, operator, config, proxy):
    await scene.grown(everywhere("a"))
    await settled(operator)

    def other_replica(manager):
        scene.wire(manager, name="family").complete_with_children(scene.declare)

    with lagging(proxy, "families"):
        await scene.edit(everywhere("a", "b"))
        async with scene.operator(config, other_replica):
            await scene.holds(everywhere("a", "b"))
        await scene.two_more_passes()
    await settled(operator)
    assert proxy.seen("DELETE") == []


async def test_an_edit_that_is_undone_during_the_pass_costs_no_child(scene, operator, proxy):
    before = await scene.grown(everywhere("a"))
    reached, undone = asyncio.Event(), asyncio.Event()

    async def slow(family, children):
        await scene.name_all(family, children)
        if not family.spec.children:
            reached.set()
            await undone.wait()
        await children.prune()

    scene.reconcile = slow
    await scene.edit([])
    await eventually(reached.is_set)
    with lagging(proxy, "families"):
        await scene.edit(everywhere("a"))
        undone.set()
        await scene.two_more_passes()
    await scene.ready()
    assert await scene.uids() == before


async def test_a_parent_that_is_gone_does_not_touch_its_successors_children(scene, operator, config, proxy):
    await scene.grown([])
    await settled(operator)

    def other_replica(manager):
        scene.wire(manager, name="family").complete_with_children(scene.declare)

    with lagging(proxy, "families"):
        await scene.delete()
        async with scene.operator(config, other_replica):
            await scene.gone()
            await scene.grown(everywhere("a"))
        await scene.two_more_passes()
    await settled(operator)
    assert proxy.seen("DELETE") == []


@pytest.mark.parametrize("ending", ["edit", "delete"])
async def test_a_stranger_that_the_cache_takes_for_our_child_survives(scene, operator, proxy, ending):
    await scene.grown(everywhere("a"))
    await settled(operator)
    with lagging(proxy, "configmaps", "clusterroles"):
        for entry, obj in (await scene.objects()).items():
            await scene.client.delete(obj)
            await scene.client.create(scene.child(entry, "theirs"))
        theirs = await scene.uids()
        proxy.requests.clear()
        await (scene.edit([]) if ending == "edit" else scene.delete())
        await eventually(lambda: any(request.status for request in proxy.writes()))
    await settled(operator)
    assert await scene.uids() == theirs


async def test_a_child_that_the_cache_has_not_seen_become_kept_survives(scene, operator, config, proxy):
    before = await scene.grown(everywhere("a"))
    await settled(operator)

    def other_replica(manager):
        scene.wire(manager, name="family").complete_with_children(scene.declare)

    with lagging(proxy, "configmaps", "clusterroles"):
        with lagging(proxy, "families"):
            await scene.edit(everywhere("a"), kept=sorted(everywhere("a")))
            async with scene.operator(config, other_replica):
                await scene.ready()
            await scene.edit([])
        await scene.two_more_passes()
    await settled(operator)
    assert await scene.uids() == before


async def test_children_that_the_watch_has_not_yet_shown_are_pruned(scene, operator, proxy):
    await settled(operator)
    with lagging(proxy, "configmaps", "clusterroles"):
        await scene.create(everywhere("a"))
        await scene.holds(everywhere("a"))
        await scene.edit([])
        await scene.two_more_passes()
    await scene.holds([])
    await scene.ready()


@pytest.mark.parametrize("place", PLACES)
async def test_a_child_whose_creation_was_never_confirmed_goes_with_the_parent(scene, operator, proxy, place):
    await scene.grown([])
    with lagging(proxy, "configmaps", "clusterroles"), proxy.when("PATCH", "*[/.]unseen").drop_reply():
        await scene.edit([f"{place}/unseen"])
        await scene.holds([f"{place}/unseen"])
        await scene.delete()
        with proxy.when("PATCH", "*[/.]unseen").answer(403):
            await scene.gone()
    await scene.holds([])


async def test_children_that_only_another_replica_has_seen_go_with_the_parent(scene, operator, config, proxy):
    await settled(operator)

    def other_replica(manager):
        scene.wire(manager, name="family").complete_with_children(scene.declare)

    with lagging(proxy, "configmaps", "clusterroles"):
        scene.reconcile = lambda family, children: asyncio.sleep(0)
        async with scene.operator(config, other_replica):
            await scene.create(everywhere("a"))
            await scene.holds(everywhere("a"))
        await scene.delete()
        await scene.gone()
    await scene.holds([])
