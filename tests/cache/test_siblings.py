"""Two informers of one kind have a watch each. A reconcile that one of them wakes must not read the other's past."""

import pytest

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually, settled
from ctrlrt.testing._faults import Selection
from tests.kinds import Gadget, Spy, config_map, gadget, names


def watches_of_whole_objects(proxy):
    def chosen(request):
        return request.matches("GET", "*/configmaps", True) and "PartialObjectMetadata" not in request.headers["Accept"]

    return Selection(chosen, None, proxy._add)


@pytest.mark.parametrize("drift", ["edit", "delete"])
async def test_ensure_repairs_what_only_a_metadata_watch_has_heard_of(proxied, proxy, client, namespace, drift):
    async def reconcile(owner):
        await proxied.client.ensure(ConfigMap(metadata=ObjectMeta(name="c"), data={"a": "wanted"}), owner=owner)

    async def repaired():
        return (await client.get(ConfigMap, "c", namespace=namespace)).data == {"a": "wanted"}

    proxied.controller(Gadget).owns(ConfigMap, metadata_only=True).complete_with_object(reconcile)
    async with proxied:
        await client.create(gadget(namespace))
        await settled(proxied)
        with watches_of_whole_objects(proxy).hold():
            obj = await client.get(ConfigMap, "c", namespace=namespace)
            await (client.patch(obj, {"data": {"a": "drift"}}) if drift == "edit" else client.delete(obj))
            await eventually(repaired, timeout=10)


async def test_a_narrow_view_asks_the_server_only_about_what_it_would_hold(proxied, proxy, client, namespace):
    spy = Spy()
    spy.watch(proxied, ConfigMap, metadata_only=True)
    proxied.cache.configure(ConfigMap, labels="mine")
    leaving = await client.create(config_map(namespace, "leaving", {"mine": ""}))
    async with proxied:
        assert names(await proxied.client.list(ConfigMap)) == ["leaving"]
        with watches_of_whole_objects(proxy).hold():
            await client.patch(leaving, {"metadata": {"labels": None}})
            await client.create(config_map(namespace, "coming", {"mine": ""}))
            await client.create(config_map(namespace, "other"))
            await eventually(lambda: "other" in spy.names)
            proxy.requests.clear()
            assert names(await proxied.client.list(ConfigMap)) == ["coming"]
            asked = [request.query["fieldSelector"] for request in proxy.seen("GET", watch=False)]
    assert asked == ["metadata.name=coming", "metadata.name=leaving"]


async def test_a_change_that_only_a_new_list_revealed_counts_too(proxied, proxy, client, namespace):
    spy = Spy()
    spy.watch(proxied, ConfigMap, metadata_only=True)
    gone = await client.create(config_map(namespace, "gone"))
    async with proxied:
        assert names(await proxied.client.list(ConfigMap)) == ["gone"]
        with watches_of_whole_objects(proxy).hold():
            metadata, _ = cluster_internals(proxied.cluster).informers
            (partition,) = metadata.partitions
            with proxy.when(watch=True).hold():
                await client.delete(gone)
                await client.create(config_map(namespace, "new"))
                known = partition.known_so_far()
                await partition.replace(*await partition.collection.fetch(partition.entry_for), known)
                assert names(await proxied.client.list(ConfigMap)) == ["new"]
