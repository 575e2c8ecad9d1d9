"""Doubts are settled without downloading a kind again."""

from contextlib import asynccontextmanager

import pytest

import ctrlrt
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing._faults import Selection
from tests.kinds import config_map, names

REWOUND = {"metadata": {"resourceVersion": "1"}, "items": []}


def downloads(proxy):
    """Lists that may be of any size, even if of metadata alone."""
    lists = proxy.seen("GET", "*/configmaps", watch=False)
    return [each for each in lists if "fieldSelector" not in each.query and each.query.get("limit") != "1"]


def is_replay(request):
    return request.watch and request.query["timeoutSeconds"] == "3"


@asynccontextmanager
async def lagging(proxied, proxy, client, namespace):
    """A manager that has cached a, b and c, and whose own watch then brings nothing more."""
    for name in "abc":
        await client.create(config_map(namespace, name, labels={"name": name}))
    async with proxied:
        await proxied.client.list(ConfigMap)
        with Selection(lambda each: each.watch and not is_replay(each), None, proxy._add).hold():
            proxy.requests.clear()
            yield


async def contents(client, namespace):
    listed = await client.list(ConfigMap, namespace=namespace)
    return [(each.metadata.name, each.metadata.resource_version, each.data) for each in listed]


async def change_much(client, namespace):
    await client.patch(await client.get(ConfigMap, "a", namespace=namespace), {"data": {"new": "yes"}})
    await client.delete(ConfigMap, "b", namespace=namespace)
    await client.create(config_map(namespace, "d"))
    await write_another_kind(client, namespace)


async def write_another_kind(client, namespace):
    """So that no event of ConfigMaps reaches the server's version."""
    await client.create(Secret(metadata=ObjectMeta(name="other", namespace=namespace)))


@pytest.mark.parametrize("changed", [False, True])
async def test_a_new_leader_replays_only_what_changed(proxied, proxy, client, namespace, changed):
    async with lagging(proxied, proxy, client, namespace):
        await (change_much if changed else write_another_kind)(client, namespace)
        await cluster_internals(proxied.cluster).informers.catch_up()
        assert await contents(proxied.client, namespace) == await contents(client, namespace)
        assert len(proxy.seen("GET", "*/configmaps", watch=False)) == 2 and not downloads(proxy)


async def test_without_a_replay_only_the_objects_that_differ_are_read(proxied, proxy, client, namespace):
    async with lagging(proxied, proxy, client, namespace):
        await change_much(client, namespace)
        with Selection(is_replay, None, proxy._add).answer(410):
            await cluster_internals(proxied.cluster).informers.catch_up()
        assert await contents(proxied.client, namespace) == await contents(client, namespace)
        by_name = [each.query["fieldSelector"] for each in proxy.requests if "fieldSelector" in each.query]
        # The first is the newest cached object, by which the server's history is checked.
        assert by_name == ["metadata.name=c", "metadata.name=a", "metadata.name=d"]
        assert ["PartialObjectMetadataList" in each.headers["Accept"] for each in downloads(proxy)] == [True]


async def test_many_failed_writes_cost_one_replay_and_bounded_memory(proxied, proxy, client, namespace):
    async with lagging(proxied, proxy, client, namespace):
        with proxy.when("POST").drop_reply(), pytest.raises(ctrlrt.TransportError):
            await proxied.client.create(config_map(namespace, "landed"))
        with proxy.when("POST").answer(500):
            for number in range(1100):
                with pytest.raises(ctrlrt.ApiError):
                    await proxied.client.create(config_map(namespace, f"refused-{number}"))
        (partition,) = (
            each for informer in cluster_internals(proxied.cluster).informers for each in informer.partitions
        )
        assert len(partition.doubts) < 1024
        assert names(await proxied.client.list(ConfigMap)) == ["a", "b", "c", "landed"]
        assert len(proxy.seen("GET", "*/configmaps", watch=False)) == 2 and not downloads(proxy)


async def test_delete_all_reads_again_only_what_matched(proxied, proxy, client, namespace):
    async with lagging(proxied, proxy, client, namespace):
        await proxied.client.delete_all(ConfigMap, namespace=namespace, labels="name=none")
        assert names(await proxied.client.list(ConfigMap)) == ["a", "b", "c"]
        assert not proxy.seen("GET", "*/configmaps", watch=False)
        await client.add_finalizer(await client.get(ConfigMap, "a", namespace=namespace), "example.com/held")
        await client.delete(ConfigMap, "b", namespace=namespace)
        await proxied.client.delete_all(ConfigMap, namespace=namespace, labels="name in (a, b)")
        held, spared = await proxied.client.list(ConfigMap)
        assert (held.metadata.name, spared.metadata.name) == ("a", "c") and held.metadata.deletion_timestamp
        assert not downloads(proxy)


async def test_a_refused_delete_all_may_have_deleted_some_so_reads_catch_up(proxied, proxy, client, namespace):
    async with lagging(proxied, proxy, client, namespace):
        await client.delete(ConfigMap, "a", namespace=namespace)
        with proxy.when("DELETE").answer(403), pytest.raises(ctrlrt.Forbidden):
            await proxied.client.delete_all(ConfigMap, namespace=namespace, everything=True)
        assert names(await proxied.client.list(ConfigMap)) == ["b", "c"]
        assert not downloads(proxy)


async def test_a_new_leader_does_not_take_a_cache_from_an_undone_history_for_current(proxied, proxy, client, namespace):
    async with lagging(proxied, proxy, client, namespace):
        with proxy.when("GET", "*/configmaps", watch=False, times=1).answer(200, REWOUND):
            await cluster_internals(proxied.cluster).informers.catch_up()
            assert names(await proxied.client.list(ConfigMap)) == ["a", "b", "c"] and len(downloads(proxy)) == 1


async def test_a_rewind_of_one_kind_makes_readers_of_the_others_ask_the_server(proxied, proxy, client, namespace):
    async with lagging(proxied, proxy, client, namespace):
        await proxied.client.list(Secret)
        (secrets,) = (each for each in cluster_internals(proxied.cluster).informers if each.gvk.kind == "Secret")
        await secrets.partitions[0].forget_history()
        proxy.when("GET", "*/configmaps", watch=False, times=1).answer(200, REWOUND)
        await proxied.client.get(ConfigMap, "a", namespace=namespace)
        assert len(downloads(proxy)) == 1
