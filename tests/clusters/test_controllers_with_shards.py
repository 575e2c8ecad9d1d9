"""Which replica works on a member, and watches it."""

import pytest

from ctrlrt import ClusterRequest, LeaderElection, Manager, Result
from ctrlrt._clusters.member import member_internals
from ctrlrt._controller.shards import shard_of
from ctrlrt._leaderelection.shard_keys import shard_keys_digest
from ctrlrt._manager.manager import manager_internals
from ctrlrt.api.core.v1 import Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually, settled
from tests.cache.replicas import SHARDS, start_replica
from tests.children.reported import Shop
from tests.clusters.conftest import DrivenProvider

#: A member in each shard.
NAMES = [next(name for n in range(100) if shard_of(name := f"m{n}", SHARDS) == shard) for shard in range(SHARDS)]


def watched(members):
    return {member.name for member in members if [*member_internals(member).informers]}


@pytest.fixture
async def replica_with(start, proxy, provider, config, client, namespace):
    await client.create(Secret(metadata=ObjectMeta(name="one", namespace=namespace)))
    provider.given = dict.fromkeys(NAMES, config)

    async def replica_with(**options):
        keys, wired = [], []

        async def reconcile(key):
            keys.append(key.cluster)
            return Result(requeue_after=1000)

        def setup(manager):
            wired.append(members := manager.clusters(provider, namespaces=[namespace]))
            wired.append(manager.controller(Secret, cluster=members, **options).complete(reconcile)._internals)

        return await start_replica(start, proxy, setup), *wired, keys

    return replica_with


async def test_a_member_is_watched_only_while_its_shard_is_held(replica_with):
    replica, members, controller, keys = await replica_with()
    await settled(replica.manager)
    assert not watched(members)
    await replica.gain(1, 2)
    await settled(replica.manager)
    assert watched(members) == set(keys) == {NAMES[1], NAMES[2]}
    replica.lose(1)
    await eventually(lambda: watched(members) == {NAMES[2]})
    assert [key.cluster for key in controller.scheduler.known_keys()] == [NAMES[2]]
    keys.clear()
    await replica.gain(1)
    await settled(replica.manager)
    assert keys == [NAMES[1]]


async def test_an_unsharded_controller_has_all_members_with_the_first_shard(replica_with):
    replica, members, _, keys = await replica_with(sharded=False)
    await replica.gain(1)
    await settled(replica.manager)
    assert not watched(members)
    await replica.gain(0)
    await settled(replica.manager)
    assert watched(members) == set(keys) == set(NAMES)


async def test_a_custom_shard_key_needs_every_member(replica_with):
    replica, members, _, keys = await replica_with(shard_key=lambda key: NAMES[3 if key.cluster == NAMES[0] else 2])
    await replica.gain(3)
    await settled(replica.manager)
    assert watched(members) == set(NAMES) and keys == [NAMES[0]]
    await replica.gain(2)
    await settled(replica.manager)
    assert sorted(keys) == sorted(NAMES)
    replica.lose(2, 3)
    await eventually(lambda: not watched(members))


async def test_a_key_that_no_replay_would_bring_is_passed_on_when_its_shard_leaves(replica_with):
    replica, _, controller, _ = await replica_with()
    await replica.gain(1)
    controller.enqueue(key := ClusterRequest(cluster=NAMES[1], name="no-object"), after=1000)
    replica.lose(1)
    assert controller.scheduler.generic.parked_in(1) == [key]


async def test_a_parents_controllers_know_of_each_other_wherever_they_run(start, proxy, provider, config):
    async def reconcile(parent, children):
        pass

    def setup(manager):
        members = manager.clusters(provider)
        for name, sharded in ("first", False), ("second", True):
            builder = manager.controller(Shop, name=name, cluster=members, sharded=sharded)
            builder.owns(Secret).complete_with_children(reconcile)

    provider.given = {NAMES[1]: config}
    replica = await start_replica(start, proxy, setup)
    await replica.gain(1)
    reporters = manager_internals(replica.manager).runtime.reporters
    assert [len(peers) for peers in await eventually(lambda: [*reporters.values()])] == [2]


async def test_two_replicas_divide_the_members_and_forward_keys(config, namespace):
    def replica():
        election = LeaderElection(id="fleet", namespace=namespace, shards=SHARDS, retry_period=0.2)
        manager, provider, keys = Manager(config, leader_election=election), DrivenProvider(), []
        provider.given = dict.fromkeys(NAMES, config)
        members = manager.clusters(provider, namespaces=[namespace])

        async def reconcile(key):
            keys.append(key)

        return manager, members, manager.controller(Secret, cluster=members).complete(reconcile), keys, provider

    first, ours, controller, our_keys, _ = replica()
    second, theirs, _, their_keys, their_provider = replica()
    async with first, second:
        await eventually(lambda: len(watched(ours)) == len(watched(theirs)) == 2 and watched(ours) != watched(theirs))
        assert watched(ours) | watched(theirs) == set(NAMES)
        controller.enqueue(key := ClusterRequest(cluster=min(watched(theirs)), name="no-object"))
        await eventually(lambda: their_keys == [key])

        # A key that arrives before the receiver's provider has named its member waits for that.
        early, in_time = (ClusterRequest(cluster=name, name="later") for name in sorted(watched(theirs)))
        await their_provider.remove(early.cluster)
        controller.enqueue(early)
        await eventually(lambda: not controller._internals.scheduler.generic)
        controller.enqueue(in_time)
        await eventually(lambda: in_time in their_keys)
        await their_provider.put(early.cluster, config)
        await eventually(lambda: early in their_keys)
    assert not our_keys


def test_only_a_custom_shard_key_shows_in_the_digest(config, provider):
    async def reconcile(key):
        pass

    manager = Manager(config)
    members, controllers = manager.clusters(provider), manager_internals(manager).lifecycle.controllers
    manager.controller(Secret, name="hub").complete(reconcile)
    manager.controller(Secret, name="default", cluster=members).complete(reconcile)
    assert shard_keys_digest(controllers) == ""
    manager.controller(Secret, name="by-object", cluster=members, shard_key=str).complete(reconcile)
    assert shard_keys_digest(controllers) != ""
