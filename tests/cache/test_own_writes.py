"""After a write returns, the cache shows it or something newer, however far behind the watch is."""

import pytest

import ctrlrt
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.autoscaling.v1 import Scale
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import settled
from tests.kinds import Gadget, GadgetV2, Spy, config_map, gadget, names


def lists(proxy):
    return proxy.seen("GET", "*/namespaces/*", watch=False)


async def test_gets_lists_and_indexes_show_each_write_without_asking_the_server(proxied, proxy, namespace):
    client, spy = proxied.client, Spy()
    proxied.cache.add_index(Gadget, "color", lambda obj: [obj.spec.color])
    spy.watch(proxied, Gadget)

    async def by_color(color):
        return names(await client.list(Gadget, index=("color", color)))

    async with proxied:
        with proxy.when(watch=True).hold():
            proxy.requests.clear()
            obj = await client.create(gadget(namespace, color="red"))
            assert (await client.get(Gadget, "g", namespace=namespace)).spec == obj.spec
            assert await by_color("red") == ["g"]
            obj.spec.color, obj.status.note = "blue", "seen"
            await client.patch(obj)
            await client.patch_status(obj)
            assert await client.list(Gadget) == [await client.get(Gadget, "g", namespace=namespace)]
            assert (await client.list(Gadget))[0].status.note == "seen"
            assert (await by_color("red"), await by_color("blue")) == ([], ["g"])
            await client.delete(obj)
            assert (await client.find(Gadget, "g", namespace=namespace), await by_color("blue")) == (None, [])
            again = await client.create(gadget(namespace))
            assert (await client.get(Gadget, "g", namespace=namespace)).metadata.uid == again.metadata.uid
            assert not lists(proxy) and not spy.events
        await settled(proxied)
        assert [kind for kind, _ in spy.history] == ["create", "update", "update", "delete", "create"]
        assert spy.events[1].old.spec.color == "red"
        assert not any(p.store.masks for i in cluster_internals(proxied.cluster).informers for p in i.partitions)


async def test_a_write_that_leaves_the_selector_hides_the_object(proxied, proxy, namespace):
    client = proxied.client
    proxied.cache.configure(ConfigMap, labels={"keep": "yes"})
    async with proxied:
        obj = await client.create(config_map(namespace, labels={"keep": "yes"}))
        assert names(await client.list(ConfigMap)) == ["c"]
        with proxy.when(watch=True).hold():
            await client.patch(obj, {"metadata": {"labels": {"keep": "no"}}})
            await client.create(config_map(namespace, "outside"))
            assert await client.list(ConfigMap) == []


async def test_a_write_is_checked_against_a_field_selector_by_the_server(proxied, proxy, namespace):
    client = proxied.client
    proxied.cache.configure(ConfigMap, fields={"metadata.name": "in"})
    async with proxied:
        await client.list(ConfigMap)
        with proxy.when(watch=True).hold():
            for name in ("in", "out"):
                await client.create(config_map(namespace, name))
            assert names(await client.list(ConfigMap)) == ["in"]


async def test_a_dry_run_shows_nowhere(proxied, namespace):
    client = proxied.client
    async with proxied:
        kept = await client.create(config_map(namespace, "kept"))
        await client.list(ConfigMap)
        await client.create(config_map(namespace), dry_run=True)
        await client.delete(kept, dry_run=True)
        assert names(await client.list(ConfigMap)) == ["kept"]


async def test_a_terminating_object_stays_until_its_last_finalizer_is_removed(proxied, proxy, namespace):
    client = proxied.client
    async with proxied:
        await client.list(Gadget)
        with proxy.when(watch=True).hold():
            await client.delete(await client.create(gadget(namespace, finalizers=["example.com/a", "example.com/b"])))
            for finalizer in ("example.com/a", "example.com/b"):
                obj = await client.get(Gadget, "g", namespace=namespace)
                assert obj.metadata.deletion_timestamp is not None
                await client.remove_finalizer(obj, finalizer)
            assert await client.list(Gadget) == []


async def test_a_write_shows_in_other_versions_and_forms(proxied, proxy, namespace):
    client = proxied.client
    async with proxied:
        await client.list(GadgetV2), await client.list(Gadget, metadata_only=True)
        with proxy.when(watch=True).hold():
            await client.create(gadget(namespace, color="red"))
            other = await client.get(GadgetV2, "g", namespace=namespace)
            assert (other.api_version, other.spec.color) == ("runtime.example.com/v2", "red")
            (bare,) = await client.list(Gadget, metadata_only=True)
            assert "spec" not in bare.to_dict()
            asked = len(lists(proxy))
            await client.list(GadgetV2)
            assert len(lists(proxy)) == asked


async def test_a_scale_shows_in_its_parent(proxied, proxy, namespace):
    client, labels = proxied.client, {"app": "a"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    async with proxied:
        obj = await client.create(
            Deployment.from_dict({"metadata": {"name": "d", "namespace": namespace}, "spec": spec})
        )
        await client.list(Deployment)
        with proxy.when(watch=True).hold():
            await client.patch_subresource(obj, "scale", Scale, {"spec": {"replicas": 7}})
            assert (await client.get(Deployment, "d", namespace=namespace)).spec.replicas == 7


async def test_delete_all_hides_even_objects_whose_creation_is_yet_to_be_heard_of(proxied, proxy, client, namespace):
    seen = []

    async def look(event):
        seen.append(names(await proxied.client.list(ConfigMap)))
        return []

    proxied.controller(None, name="look").watches(ConfigMap, look).complete(Spy().reconcile)
    async with proxied:
        with proxy.when(watch=True).hold():
            await client.create(config_map(namespace, "doomed", labels={"a": "b"}))
            await proxied.client.create(config_map(namespace, "spared"))
            await proxied.client.delete_all(ConfigMap, namespace=namespace, labels="a")
            assert names(await proxied.client.list(ConfigMap)) == ["spared"]
        await settled(proxied)
    assert seen == [["spared"]] * 3


async def test_after_a_conflict_the_next_read_is_fresh(proxied, proxy, client, namespace):
    async def increment():
        obj = await proxied.client.get(Gadget, "g", namespace=namespace)
        obj.spec.size += 1
        return await proxied.client.patch(obj)

    obj = await client.create(gadget(namespace, size=1))
    async with proxied:
        await proxied.client.list(Gadget)
        with proxy.when(watch=True).hold():
            await client.patch(obj, {"spec": {"size": 10}})
            assert (await ctrlrt.retry_on_conflict(increment)).spec.size == 11
    assert [request.status for request in proxy.writes()] == [409, 200]


async def test_a_write_whose_reply_was_lost_shows(proxied, proxy, namespace):
    client = proxied.client
    async with proxied:
        await client.list(Gadget)
        with proxy.when(watch=True).hold(), proxy.when("POST").drop_reply():
            with pytest.raises(ctrlrt.TransportError):
                await client.create(gadget(namespace))
            assert names(await client.list(Gadget)) == ["g"]


async def test_a_first_list_is_no_older_than_the_last_write(proxied, proxy, namespace):
    async with proxied:
        await proxied.client.create(gadget(namespace))
        assert names(await proxied.client.list(Gadget)) == ["g"]
    assert all("resourceVersion" not in request.query for request in lists(proxy))


async def test_ensure_is_quiet_and_forgets_objects_that_are_gone(proxied, proxy, client, namespace):
    Spy().watch(proxied, ConfigMap)
    async with proxied:
        with proxy.when(watch=True).hold():
            for _ in range(3):
                await proxied.client.ensure(config_map(namespace, a="b"))
        assert len(proxy.writes()) == 1
        await client.delete(ConfigMap, "c", namespace=namespace)
        await settled(proxied)
        assert proxied.client._parts.ensured.settled == {"ctrlrt": {}}


async def test_ensure_sees_the_owner_of_an_object_that_the_cache_leaves_out(proxied, client, namespace):
    first, second = [await client.create(gadget(namespace, name)) for name in "ab"]
    await client.ensure(config_map(namespace), owner=first, field_manager="ctrlrt")
    proxied.cache.configure(ConfigMap, labels="unused")
    async with proxied:
        with pytest.raises(ctrlrt.AlreadyOwned):
            await proxied.client.ensure(config_map(namespace), owner=second)


async def test_a_reply_that_is_cut_short_but_ends_cleanly_is_a_transport_error(proxied, proxy, namespace):
    async with proxied:
        await proxied.client.list(Gadget)
        with proxy.when(watch=True).hold():
            with proxy.when("POST").cut(cleanly=True), pytest.raises(ctrlrt.TransportError):
                await proxied.client.create(gadget(namespace))
            assert names(await proxied.client.list(Gadget)) == ["g"]
            for options in ({}, {"metadata_only": True}):
                with proxy.when("GET", "*/gadgets/g").cut(cleanly=True), pytest.raises(ctrlrt.TransportError):
                    await proxied.api_reader.get(Gadget, "g", namespace=namespace, **options)
