import json

import pytest
import structlog.testing

import ctrlrt
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt.api.core.v1 import ConfigMap, Event, Namespace
from ctrlrt.testing import ManualClock, eventually, settled
from tests.kinds import Gadget, Spy, StrictGadget, config_map, gadget, names


def informers(manager):
    return [(informer.gvk.kind, informer.metadata_only) for informer in cluster_internals(manager.cluster).informers]


async def test_a_read_is_a_private_copy_without_managed_fields(proxied, client, namespace):
    await client.create(config_map(namespace, a="b"))
    async with proxied:
        first = await proxied.client.get(ConfigMap, "c", namespace=namespace)
        first.data["a"] = "spoilt"
        second = await proxied.client.get(ConfigMap, ctrlrt.Request(namespace=namespace, name="c"))
    assert (second.data, second.kind, second.metadata.managed_fields) == ({"a": "b"}, "ConfigMap", [])


async def test_managed_fields_can_be_kept(proxied, client, namespace):
    await client.create(config_map(namespace, a="b"))
    proxied.cache.configure(ConfigMap, managed_fields=True)
    async with proxied:
        (obj,) = await proxied.client.list(ConfigMap)
    assert [entry.manager for entry in obj.metadata.managed_fields] == ["test"]


async def test_lists_select_by_label_field_and_index_in_order_of_name(proxied, client, namespace):
    for name, color in (("c", "red"), ("a", "red"), ("b", "blue")):
        await client.create(gadget(namespace, name, labels={"name": name}, color=color))
    async with proxied:
        cached = proxied.client
        assert names(await cached.list(Gadget, labels="name in (c,b)")) == ["b", "c"]
        assert names(await cached.list(Gadget, fields="spec.color=red")) == ["a", "c"]
        with pytest.raises(ctrlrt.WiringError, match="no index 'letters'"):
            await cached.list(Gadget, index=("letters", "e"))
        proxied.cache.add_index(Gadget, "letters", lambda obj: list(obj.spec.color))
        assert names(await cached.list(Gadget, index=("letters", "e"))) == ["a", "b", "c"]
        assert names(await cached.list(Gadget, index=("letters", "r"), labels={"name": "c"})) == ["c"]
        with pytest.raises(TypeError, match="None is not a selector"):
            await cached.list(Gadget, labels=None)


async def test_a_list_by_field_agrees_with_the_server_or_is_refused(manager, client, namespace):
    head = {"metadata": {"name": "it", "namespace": namespace}}
    spec = {"containers": [{"name": "c", "image": "c"}], "restartPolicy": "Never"}
    job = {"apiVersion": "batch/v1", "kind": "Job", **head, "spec": {"template": {"spec": spec}}}
    pod = {"apiVersion": "v1", "kind": "Pod", **head, "spec": spec}
    async with manager:
        for document, fields in ((pod, "spec.hostNetwork=false"), (job, "status.successful=0")):
            kind = (await client.create(ctrlrt.Unstructured.from_dict(document))).gvk
            for reader in (client, manager.client):
                assert names(await reader.list(kind, namespace=namespace, fields=fields)) == ["it"]
        await client.create(config_map(namespace, a="b"))
        assert names(await manager.client.list(ConfigMap, metadata_only=True, fields="metadata.name=c")) == ["c"]
        with pytest.raises(ValueError, match=r"cannot select by data\.a"):
            await manager.client.list(ConfigMap, metadata_only=True, fields="data.a=b")


async def test_models_share_a_watch_unless_their_scopes_differ(proxied, client, namespace):
    class Red(Gadget):
        pass

    await client.create(gadget(namespace))
    proxied.cache.configure(Red, labels="red")
    async with proxied:
        for kind in (Gadget, StrictGadget, Gadget.gvk):
            assert names(await proxied.client.list(kind)) == ["g"]
        (bare,) = await proxied.client.list(Gadget, metadata_only=True)
        assert (informers(proxied), set(bare.to_dict())) == ([("Gadget", False)], {"apiVersion", "kind", "metadata"})
        assert await proxied.client.list(Red) == []
        assert len(informers(proxied)) == 2


async def test_a_metadata_only_watch_gets_no_bodies(proxied, proxy, client, namespace):
    spy = Spy()
    spy.watch(proxied, ConfigMap, metadata_only=True)
    async with proxied:
        await client.create(config_map(namespace, secret="body"))
        await settled(proxied)
    assert spy.events[0].object.kind == "ConfigMap" and b"body" not in spy.events[0]._entry.raw
    assert all("PartialObjectMetadata" in r.headers["Accept"] for r in proxy.seen("GET", "*/configmaps"))


async def test_namespaces_limit_each_kind_and_other_ones_are_an_error(config, client, control_plane, namespace):
    second, third = (
        control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"generateName": "n-"}})["metadata"]["name"]
        for _ in range(2)
    )
    for each in (namespace, second, third):
        await client.create(config_map(each, labels={"test": namespace}))
    manager = ctrlrt.Manager(config, namespaces=[namespace, second])
    manager.cache.configure(ConfigMap.gvk, all_namespaces=True, labels={"test": namespace})
    async with manager:
        assert {obj.metadata.namespace for obj in await manager.client.list(ConfigMap)} == {namespace, second}
        assert len(await manager.client.list(ConfigMap, namespace=second)) == 1
        assert len(await manager.client.list(ConfigMap.gvk)) == 3
        assert await manager.client.find(Namespace, third)
        with pytest.raises(ctrlrt.WiringError, match=f"not in '{third}'"):
            await manager.client.find(ConfigMap, "c", namespace=third)


async def test_a_transformed_object_can_be_patched_but_not_updated(proxied, client, namespace):
    await client.create(config_map(namespace, big="x"))
    proxied.cache.configure(ConfigMap, transform=lambda document: {"data": {}})
    async with proxied:
        obj = await proxied.client.get(ConfigMap, "c", namespace=namespace)
        assert obj.data == {}
        obj.data["small"] = "y"
        with pytest.raises(ctrlrt.WiringError, match="would erase"):
            await proxied.client.update(obj)
        await proxied.client.patch(obj)
        assert (await proxied.client.get(ConfigMap, "c", namespace=namespace)).data == {}
    assert (await client.get(ConfigMap, "c", namespace=namespace)).data == {"big": "x", "small": "y"}


async def test_a_transform_that_fails_loses_no_object(proxied, client, namespace):
    await client.create(config_map(namespace, a="b"))
    proxied.cache.configure(ConfigMap, transform=lambda document: document["absent"])
    async with proxied:
        assert [obj.data for obj in await proxied.client.list(ConfigMap)] == [{"a": "b"}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "other"}, "two different settings"),
        ({"namespaces": "abc"}, "a list of names"),
        ({"namespaces": []}, "at least one"),
        ({"namespaces": [""]}, "not a namespace's name"),
        ({"resync": -1}, "resync must be"),
    ],
)
def test_bad_or_conflicting_settings_are_refused(options, message):
    cache = ctrlrt.Manager().cache
    for _ in range(2):
        cache.configure(ConfigMap, labels="first")
    with pytest.raises(ctrlrt.WiringError, match=message):
        cache.configure(ConfigMap, **options)


async def test_the_cache_refuses_reads_before_the_start_and_settings_after_a_read(manager):
    with pytest.raises(ctrlrt.WiringError, match="not running"):
        await manager.client.list(ConfigMap)
    async with manager:
        await manager.client.list(ConfigMap)
        with pytest.raises(ctrlrt.WiringError, match="cached already"):
            manager.cache.configure(ConfigMap, labels="late")


async def test_an_object_that_does_not_fit_fails_only_its_readers(proxied, client, namespace):
    await client.create(gadget(namespace, "good", size=1, color="red"))
    bad = await client.create(gadget(namespace, "bad", size="hunter2", color="red"))
    cached, skipped = proxied.client, []
    proxied.cache.add_index(StrictGadget, "color", lambda obj: [obj.spec.color])
    with structlog.testing.capture_logs() as logs:
        async with proxied:
            assert (await cached.get(StrictGadget, "good", namespace=namespace)).spec.size == 1
            for options in ({}, {"index": ("color", "red")}):
                with pytest.raises(ctrlrt.DecodeError, match=r"/bad does not fit its model: spec\.size") as caught:
                    await cached.list(StrictGadget, **options)
                assert caught.value.__context__ is None
                assert names(await cached.list(StrictGadget, on_invalid=skipped.append, **options)) == ["good"]
            assert [error.name for error in skipped] == ["bad", "bad"]
            (event,) = await eventually(lambda: client.list(Event, namespace=namespace))
            assert (event.type, event.involved_object.name, event.count) == ("Warning", "bad", 1)
            await cached.patch(bad, {"spec": {"size": 2}})
            assert names(await cached.list(StrictGadget, index=("color", "red"))) == ["bad", "good"]
    assert "hunter2" not in json.dumps(logs, default=str) + event.message + str(caught.value)


async def test_an_index_function_that_raises_never_shortens_a_look_up_silently(proxied, client, namespace):
    await client.create(gadget(namespace))
    proxied.cache.add_index(Gadget, "team", lambda obj: [obj.metadata.labels["team"]])
    async with proxied:
        with pytest.raises(ctrlrt.DecodeError, match="the index team raised KeyError"):
            await proxied.client.list(Gadget, index=("team", "a"))


async def test_informers_come_and_go_while_running(proxied, client, namespace):
    spy = Spy()
    controller = spy.watch(proxied, ConfigMap)
    await client.create(gadget(namespace))
    async with proxied:
        await proxied.client.list(Gadget)
        watch = await controller.watch(Gadget, spy.handle)
        await watch.wait_synced()
        assert watch.synced and spy.history == [("create", "g")] and spy.events[0].initial
        with pytest.raises(ctrlrt.WiringError, match="stop that watch first"):
            proxied.cache.remove(Gadget)
        watch.stop()
        await eventually(lambda: informers(proxied) == [("ConfigMap", False)])
        await client.create(gadget(namespace, "unheard"))
        assert names(await proxied.client.list(Gadget)) == ["g", "unheard"]
        proxied.cache.remove(Gadget)
        assert (len(informers(proxied)), len(spy.events)) == (1, 1)


async def test_a_resync_announces_every_object_again_without_a_request(proxy, client, namespace):
    clock, spy = ManualClock(), Spy()
    manager = ctrlrt.Manager(ctrlrt.Config.load(proxy.kubeconfig), namespaces=[namespace], clock=clock)
    manager.cache.configure(ConfigMap, resync=100)
    spy.watch(manager, ConfigMap)
    await client.create(config_map(namespace))
    async with manager:
        await settled(manager)
        asked = len(proxy.seen(watch=False))
        await clock.advance(111)
        assert spy.history == [("create", "c"), ("update", "c")] and len(proxy.seen(watch=False)) == asked


async def test_an_optional_kind_is_empty_until_it_is_served(manager, control_plane, namespace):
    class Late(ctrlrt.Resource, api_version=f"{namespace}.example.com/v1"):
        pass

    spy = Spy()
    spy.watch(manager, Late, optional=True)
    async with manager:
        await settled(manager)
        assert (await manager.client.list(Late), await manager.client.find(Late, "a", namespace=namespace)) == (
            [],
            None,
        )
        with pytest.raises(ctrlrt.NoKindMatch):
            await manager.client.list(Late.gvk)
        control_plane.install_crds([ctrlrt.crd_for(Late)])
        manager.client.discovery.forget(Late.gvk)
        await manager.client.create(Late(metadata={"name": "a", "namespace": namespace}))
        assert names(await manager.client.list(Late)) == ["a"]
        await eventually(lambda: spy.names == ["a"])


async def test_a_read_of_a_kind_that_is_not_served_leaves_no_informer(manager):
    async with manager:
        with pytest.raises(ctrlrt.NoKindMatch, match="install its CRD"):
            await manager.client.list(ctrlrt.GroupVersionKind("absent.example.com", "v1", "Absent"))
        assert informers(manager) == []
