"""What a reader gets when a load, a catch-up, a compaction or a refusal comes at the worst moment."""

import asyncio
import json

import anyio
import pytest

import ctrlrt
from ctrlrt._cache import informer as informer_module
from ctrlrt._cache import partition as partition_module
from ctrlrt._cache import reading
from ctrlrt._cache.sweeping import Sweeper
from ctrlrt._client.ensure.memory import Memory
from ctrlrt._objects.envelope import identity_of, parts_of
from ctrlrt.api.core.v1 import ConfigMap, Namespace
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually, settled
from tests.cache.replicas import name_in, start_replica
from tests.kinds import Spy, config_map


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture
def replica(proxy, start, spy):
    def setup(manager):
        manager.cache.configure(ConfigMap, sharded=True)
        manager.controller(ConfigMap).complete(spy.reconcile)

    return lambda **options: start_replica(start, proxy, setup, **options)


@pytest.fixture
async def one(replica, client, namespace):
    """A replica that holds shard 0, which has the objects `a…` and `b…`."""
    for prefix in "ab":
        await client.create(config_map(namespace, name_in(0, namespace, prefix)))
    one = await replica()
    await one.gain(0)
    await settled(one.manager)
    return one


async def listed(partition):
    await partition.widen()
    return *await partition.collection.fetch(partition.entry_for), partition.known_so_far()


@pytest.fixture
async def unwatched(one):
    """A partition with no watch, so that it gets only the events that a test gives it."""
    informer = one.informer(ConfigMap)
    partition = informer._new_partition(informer.partitions[0].collection)
    await partition.replace(*await listed(partition))
    return partition


async def catch_up(partition):
    partition.doubt()
    await partition.settle()


def compact(one):
    Sweeper(one.shards.leased, [one.informer(ConfigMap)], Memory())._compact()


async def test_a_late_event_hides_nothing_from_a_load_that_follows_a_catch_up(one, unwatched, client, namespace):
    late = await client.create(config_map(namespace, name := name_in(1, namespace)))
    await client.create(config_map(namespace, name_in(2, namespace)))
    await catch_up(unwatched)
    one.win(1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(unwatched.load)
        while 1 not in unwatched.taking:
            await asyncio.sleep(0)
        parts = parts_of(json.dumps(late.to_dict()).encode())
        unwatched.apply("ADDED", parts, identity_of(parts))
    assert unwatched.store.get(namespace, name) is not None


async def test_a_catch_up_hides_nothing_of_a_shard_that_a_relist_brings(one, unwatched, client, namespace, monkeypatch):
    await client.create(config_map(namespace, name := name_in(1, namespace)))
    await unwatched.replace(*await listed(unwatched))
    one.win(1)
    relist = await listed(unwatched)
    await client.create(config_map(namespace, name_in(2, namespace)))
    readers = []

    async def with_a_reader_meanwhile(held, entries):
        readers.append(asyncio.create_task(catch_up(unwatched)))
        await eventually(lambda: readers[0].done() or unwatched._catching_up.statistics().tasks_waiting)
        return []

    monkeypatch.setattr(partition_module, "_missing", with_a_reader_meanwhile)
    await unwatched.replace(*relist)
    await readers[0]
    assert unwatched.store.get(namespace, name) is not None


async def test_an_index_look_up_that_waited_through_a_compaction_is_current(one, namespace):
    informer = one.informer(ConfigMap)
    [reflector], index = informer.reflectors.values(), ("all", lambda entry: ("any",))
    reflector.readable = False
    look_up = asyncio.create_task(reading._current_index(informer, reflector.partition, *index))
    await asyncio.sleep(0)
    compact(one)
    await one.client.create(config_map(namespace, name := name_in(0, namespace, "new")))
    reflector.readable = True
    informer._note_change()
    assert (namespace, name) in (await look_up).keys("any")


async def test_a_resync_goes_on_after_a_compaction(one, monkeypatch):
    monkeypatch.setattr(informer_module, "BATCH", 1)
    informer, heard = one.informer(ConfigMap), []
    informer.subscribers.append(lambda old, new, listed: heard.append(new.name))
    resync = asyncio.create_task(informer._announce_again())
    await asyncio.sleep(0)
    compact(one)
    await resync
    assert sorted(heard) == sorted(one.holds(ConfigMap))


async def test_a_namespace_that_has_become_forbidden_holds_up_no_shard(replica, spy, proxy, client, namespace):
    other = (await client.create(Namespace(metadata=ObjectMeta(name=f"{namespace}-other")))).metadata.name
    here, there = [ctrlrt.Request(namespace=each, name=name_in(1, each)) for each in (namespace, other)]
    for key in (here, there):
        await client.create(config_map(key.namespace, key.name))
    one = await replica(namespaces=[namespace, other])
    await one.gain(0)
    with proxy.when("GET", f"*/{other}/configmaps").answer(403):
        await one.gain(1)
        await eventually(lambda: here in spy.keys)
        with pytest.raises(ctrlrt.Forbidden):
            await one.client.find(ConfigMap, there.name, namespace=other)
        assert one.informer(ConfigMap).forbidden_namespaces == [other]
    await eventually(lambda: there in spy.keys)
