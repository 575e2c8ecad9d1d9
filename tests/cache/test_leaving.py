"""What has left the cache neither fails a reader nor stays in memory."""

import asyncio
import gc
import weakref

import pytest

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.rewinds import Checkpoint
from ctrlrt._cache.store import Store
from ctrlrt._objects.kind_view import view_of
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import eventually
from tests.kinds import Spy, config_map
from tests.selecting import Tenants


@pytest.fixture
def tenants(control_plane):
    return Tenants(control_plane)


async def test_a_look_up_of_children_outlasts_another_namespace_leaving(start, client, tenants):
    for _ in range(2):
        await client.create(config_map(tenants.create(), "a"))
    manager = await start(lambda manager: Spy().watch(manager, ConfigMap), namespace_selector=tenants.selector)
    cluster, view = cluster_internals(manager.cluster), view_of(ConfigMap)
    informer = cluster.informers.get(view)
    await eventually(lambda: informer.synced)
    (staying, leaving), roster = informer.reflectors, informer.scope.namespaces
    informer.reflectors[leaving].readable = False  # As during a relist.
    # While a namespace is yet to be listed, the look-up goes through the others one by one.
    roster.join(tenants.create(selected=False))
    asyncio.get_running_loop().call_soon(roster.leave, leaving)

    found = await cluster.reads.indexed(view, lambda entry: (entry.name,), "a", fresh=False)

    assert [entry.namespace for entry in found] == [staying]


async def test_a_resync_keeps_no_namespace_that_has_left(start, client, tenants, clock):
    spy, namespace = Spy(), tenants.create()
    await client.create(config_map(namespace, "a"))

    def setup(manager):
        manager.cache.configure(ConfigMap, resync=10)
        spy.watch(manager, ConfigMap)

    manager = await start(setup, namespace_selector=tenants.selector, clock=clock)
    await eventually(lambda: ("create", "a") in spy.history)
    partition = weakref.ref(cluster_internals(manager.cluster).informers.get(view_of(ConfigMap)).partition(namespace))
    await clock.advance(11)
    await eventually(lambda: ("update", "a") in spy.history)

    tenants.unselect(namespace)

    await eventually(lambda: gc.collect() >= 0 and partition() is None)


def test_a_checkpoint_keeps_no_object():
    class Content(bytearray):
        pass

    store, content = Store(), Content(b"{}")
    store.follow(("a", "b"), Entry("a", "b", "uid", "1", content))
    checkpoint, held = Checkpoint(None, store), weakref.ref(content)
    store.follow(("a", "b"), None)
    del content
    assert checkpoint._witness.uid == "uid" and held() is None
