"""Writes and keys that the cache's selectors or namespaces do not cover."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import settled
from tests.kinds import config_map, names


@pytest.fixture
def elsewhere(control_plane):
    return control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"generateName": "n-"}})["metadata"]["name"]


@pytest.fixture(params=["ensure", "create_or_update"])
def write(request, manager):
    if request.param == "ensure":
        return manager.client.ensure
    return lambda obj: manager.client.create_or_update(obj, lambda _: None)


async def test_an_object_outside_the_label_selector_is_refused_before_writing(manager, write, client, namespace):
    manager.cache.configure(ConfigMap, labels="mine=yes")
    async with manager:
        with pytest.raises(ctrlrt.WiringError, match=r"give it metadata\.labels that match mine=yes"):
            await write(config_map(namespace))
        assert await client.list(ConfigMap, namespace=namespace) == []
        await write(config_map(namespace, labels={"mine": "yes"}))
        assert names(await manager.client.list(ConfigMap)) == ["c"]


async def test_a_field_selector_is_judged_with_the_servers_defaults(manager, write, client, namespace):
    manager.cache.configure(Secret, fields="type=Opaque")
    async with manager:
        with pytest.raises(ctrlrt.WiringError, match="set its fields to match type=Opaque"):
            await write(Secret(metadata=ObjectMeta(name="other", namespace=namespace), type="example.com/other"))
        await write(Secret(metadata=ObjectMeta(name="plain", namespace=namespace)))
    assert names(await client.list(Secret, namespace=namespace)) == ["plain"]


async def test_another_writers_label_counts_but_ours_cannot_be_dropped(manager, client, namespace):
    await client.create(config_map(namespace, "theirs", labels={"mine": "yes"}))
    manager.cache.configure(ConfigMap, labels="mine")
    async with manager:
        assert (await manager.client.ensure(config_map(namespace, "theirs", a="b"))).data == {"a": "b"}
        await manager.client.ensure(config_map(namespace, "ours", labels={"mine": "yes"}))
        with pytest.raises(ctrlrt.WiringError, match="was not written"):
            await manager.client.ensure(config_map(namespace, "ours"))
        with pytest.raises(ctrlrt.WiringError, match="was not written"):
            await manager.client.create_or_update(config_map(namespace, "ours"), lambda o: o.metadata.labels.clear())
    assert names(await client.list(ConfigMap, namespace=namespace, labels="mine")) == ["ours", "theirs"]


async def test_a_model_of_ones_own_is_not_held_to_the_selector(manager, namespace):
    class AnyConfigMap(ConfigMap):
        pass

    manager.cache.configure(ConfigMap, labels="mine")
    async with manager:
        await manager.client.ensure(AnyConfigMap(metadata=ObjectMeta(name="c", namespace=namespace)))
        assert names(await manager.client.list(AnyConfigMap)) == ["c"]


async def test_a_key_outside_the_cached_namespaces_fails_once(manager, elsewhere):
    tries = []

    async def reconcile(request):
        tries.append(request)
        await manager.client.find(ConfigMap, request)

    controller = manager.controller(ConfigMap).complete(reconcile)
    async with manager:
        controller.enqueue(ctrlrt.Request(namespace=elsewhere, name="c"))
        await settled(manager, timeout=10)
    assert len(tries) == 1


async def test_a_list_raises_rather_than_miss_a_write_elsewhere(manager, write, client, namespace, elsewhere):
    manager.cache.add_index(ConfigMap, "keys", lambda obj: obj.data)
    async with manager:
        cached, obj = manager.client, config_map(elsewhere, labels={"app": "x"}, a="b")
        await write(obj)
        for options in ({"namespace": elsewhere}, {"fields": {"metadata.namespace": elsewhere}}):
            with pytest.raises(ctrlrt.WiringError, match=f"not in '{elsewhere}'"):
                await cached.list(ConfigMap, **options)
        for options in ({}, {"labels": "app=x"}, {"index": ("keys", "a")}):
            with pytest.raises(ctrlrt.WiringError, match=f"would miss ConfigMap {elsewhere}/c"):
                await cached.list(ConfigMap, **options)
        for options in ({"namespace": namespace}, {"labels": "app=y"}, {"index": ("keys", "z")}):
            assert await cached.list(ConfigMap, **options) == []
        await client.delete(obj)
        assert await cached.list(ConfigMap) == []
