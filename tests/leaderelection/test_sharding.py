"""Sharding at the default timings, on the real server and a manual clock.

In all of them, a replica that gains a shard asserts that no other can still write for it.
"""

import anyio
import pytest


def shares(*replicas):
    return [len(replica.shards) for replica in replicas]


async def balanced(group, count, shards):
    replicas = [await group.start(shards=shards) for _ in range(count)]
    assert await group.time_until(lambda: shares(*replicas) == [shards // count] * count, limit=4) is not None
    for replica in replicas:
        replica.history.clear()
    return replicas


async def test_replicas_even_out_their_shares_and_move_no_more_than_they_must(group):
    first, second = await balanced(group, 2, shards=12)
    third = await group.start(shards=12)
    await group.run_for(6)

    assert shares(first, second, third) == [4, 4, 4]
    assert sorted(first.had("drained") + second.had("drained")) == sorted(third.had("gained")) == sorted(third.shards)
    assert first.had("gained") == second.had("gained") == []
    assert 0 in first.shards
    for replica in (first, second, third):
        held = {shard for shard in range(12) if replica.metric("master_status", f"demo-shard-{shard}")}
        assert held == replica.shards == {row["shard"] for row in replica.coordinator.held()}


async def test_the_stored_format(group):
    replica = await group.start(shards=2)
    identity = replica.coordinator.held()[0]["holder"]
    own = f"demo-replica-{identity.rpartition('_')[2]}"

    assert group.holders() == dict.fromkeys([own, "demo-shard-0", "demo-shard-1"], identity)
    for name, more in ((own, {"ctrlrt.dev/accepting": "true"}), ("demo-shard-1", {})):
        metadata = group.lease(name)["metadata"]
        assert metadata["labels"] == {"ctrlrt.dev/election": "demo"}
        assert metadata["annotations"] == {"ctrlrt.dev/shards": "2", **more}
    await replica.terminate()
    assert group.holders() == {"demo-shard-0": "", "demo-shard-1": ""}


async def test_replicas_that_start_together_agree(group):
    replicas = [await group.prepare(shards=12) for _ in range(3)]
    for replica in replicas:
        replica.start()

    assert await group.time_until(lambda: shares(*replicas) == [4, 4, 4]) <= 4


async def test_many_shards_take_few_connections(group):
    replica = await group.start(shards=40)
    assert len(replica.shards) == 40
    await group.run_for(2)

    assert replica.wire.most_waiting <= 16


async def test_a_spare_replica_stands_by(group):
    holder, spare = await group.start(shards=1), await group.start(shards=1)
    await group.run_for(4)
    assert shares(holder, spare) == [1, 0]

    await holder.terminate()
    assert await group.time_until(spare.may_write) <= 1


async def test_a_shard_is_renewed_while_it_drains_and_released_only_then(group):
    busy = await group.start(shards=2)
    busy.work_ends = anyio.Event()
    newcomer = await group.start(shards=2)
    await group.run_for(18)
    assert (busy.had("draining"), busy.shards, newcomer.shards) == ([1], {0, 1}, set())

    busy.work_ends.set()
    assert await group.time_until(lambda: newcomer.shards == {1}) == 0
    assert busy.had("lost") == []


async def test_a_terminated_replicas_shards_are_taken_at_once(group):
    leaving, *others = await balanced(group, 3, shards=6)
    await leaving.terminate()

    assert await group.time_until(lambda: shares(*others) == [3, 3]) == 0
    assert [replica.had("draining") for replica in others] == [[], []]


async def test_a_killed_replicas_shards_are_taken_when_they_expire_and_its_own_lease_is_deleted(group):
    killed, *others = await balanced(group, 3, shards=6)
    identity = killed.coordinator.held()[0]["holder"]
    await killed.kill()

    assert 13 <= await group.time_until(lambda: shares(*others) == [3, 3]) <= 15
    await group.run_for(2)
    assert len(group.holders()) == 6 + 2
    assert identity not in group.holders().values()
    assert [replica.had("draining") for replica in others] == [[], []]


async def test_a_lease_that_has_our_label_but_not_one_of_our_names_is_never_deleted(group):
    group.write("POST", "", {"metadata": {"name": "7", "labels": {"ctrlrt.dev/election": "demo"}}})
    await group.start(shards=1)
    await group.run_for(4)

    assert group.lease("7")


async def test_a_stopping_replica_is_left_no_shards(group):
    stopping, leaving, staying = await balanced(group, 3, shards=6)
    stopping.coordinator.stop_campaigning()
    await group.settle()
    await leaving.terminate()

    assert await group.time_until(lambda: shares(stopping, staying) == [2, 4]) == 0
    assert stopping.history == []


async def test_a_replica_that_is_cut_off_cancels_its_work_and_later_joins_again(group):
    other, cut_off = await balanced(group, 2, shards=4)
    old_guards = dict(cut_off.guards)
    with cut_off.proxy.when().reset():
        assert await group.time_until(lambda: sorted(cut_off.had("lost")) == [2, 3]) <= 10
        assert await group.time_until(lambda: len(other.shards) == 4) == 5
        await group.run_for(4)

    assert await group.time_until(lambda: shares(other, cut_off) == [2, 2]) <= 6
    cut_off.guards = old_guards
    assert cut_off.shards == set()


async def test_losing_one_shard_leaves_the_others_alone(group):
    replica = await group.start(shards=3)
    group.write("PATCH", "demo-shard-1", {"spec": {"holderIdentity": "usurper"}})

    assert await group.time_until(lambda: replica.shards == {0, 2}) == 2
    assert await group.time_until(lambda: replica.shards == {0, 1, 2}) == 13
    assert replica.had("lost") == [1]


async def test_a_shard_lost_while_it_drains_is_cancelled(group):
    busy = await group.start(shards=2)
    busy.work_ends = anyio.Event()
    newcomer = await group.start(shards=2)
    busy.proxy.when(path="*/demo-shard-1").answer(500)

    assert await group.time_until(lambda: busy.had("lost") == [1]) == 10
    assert await group.time_until(lambda: newcomer.shards == {1}) == 5


async def test_shards_end_with_the_replicas_own_lease(group):
    replica = await group.start(shards=2)
    with replica.proxy.when(path="*/demo-replica-*").answer(500):
        assert await group.time_until(lambda: sorted(replica.had("lost")) == [0, 1]) == 10

    assert await group.time_until(lambda: replica.shards == {0, 1}) <= 4


async def test_a_replica_that_cannot_see_the_leases_is_left_no_shards(group):
    seeing, blind, leaving = await balanced(group, 3, shards=6)
    blind.wire.deaf = True
    blind.proxy.when(watch=True).reset()
    blind.proxy.when("GET", "*/leases").answer(500)
    await leaving.terminate()

    assert await group.time_until(lambda: shares(seeing, blind) == [4, 2]) <= 17


async def test_deleted_leases_come_back_without_a_hand_over(group):
    replicas = await balanced(group, 2, shards=4)
    before = group.holders()
    for name in ("demo-shard-0", "demo-shard-3"):
        group.delete(name)
    await group.run_for(4)

    assert group.holders() == before
    assert [replica.history for replica in replicas] == [[], []]


async def test_a_lease_without_the_label_is_respected_and_then_taken(group):
    spec = {"holderIdentity": "earlier", "leaseDurationSeconds": 6}
    group.write("POST", "", {"metadata": {"name": "demo-shard-0"}, "spec": spec})
    replica = await group.start(shards=1)

    assert await group.time_until(replica.may_write) == 6


@pytest.mark.parametrize(("running", "starting"), [(4, 3), (4, None), (None, 4), (1, None)])
async def test_a_replica_that_disagrees_on_the_shards_waits_without_a_lease_and_then_works(group, running, starting):
    incumbent = await group.start(shards=running)
    before = group.holders()
    incumbent.history.clear()
    newcomer = await group.start(shards=starting)
    await group.run_for(18)

    assert newcomer.history == incumbent.history == []
    assert {name: holder for name, holder in group.holders().items() if holder} == before
    await incumbent.terminate()
    assert await group.time_until(lambda: newcomer.shards == set(range(starting or 1))) <= 4


async def test_a_waiting_replica_does_not_keep_the_old_ones_from_restarting(group):
    old, waiting = await group.start(shards=2), await group.start(shards=3)
    restarted = await group.start(shards=2)

    assert await group.time_until(lambda: shares(old, restarted, waiting) == [1, 1, 0]) <= 4


async def test_of_those_that_disagree_and_start_together_exactly_one_works(group):
    replicas = [await group.prepare(shards=count) for count in (2, 3, None)]
    for replica in replicas:
        replica.start()

    assert await group.time_until(lambda: any(shares(*replicas))) is not None
    await group.run_for(4)
    assert sum(bool(replica.history) for replica in replicas) == 1


@pytest.mark.parametrize(("earlier", "later"), [(4, 2), (2, None), (None, 2)])
async def test_the_number_of_shards_can_change_once_the_old_replicas_are_dead(group, earlier, later):
    await (await group.start(shards=earlier)).kill()
    replica = await group.start(shards=later)

    assert 15 <= await group.time_until(lambda: replica.shards) <= 18
    await group.run_for(2)
    await replica.terminate()
    if later:
        assert group.holders().keys() - {"demo"} == {"demo-shard-0", "demo-shard-1"}
    assert (await group.start(shards=later)).shards == set(range(later or 1))
