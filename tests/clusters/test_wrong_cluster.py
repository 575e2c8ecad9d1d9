"""An object of one cluster, given to the client of another."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import FakeClient, FaultProxy, settled
from tests.kinds import config_map, gadget

REFUSED = "was read from another cluster than this client's"


def child():
    return Secret(metadata=ObjectMeta(name="child"))


async def test_an_owner_from_another_cluster_is_refused(
    manager, provider, client, second_client, second_config, namespace
):
    provider.given["edge"] = second_config
    members, added = manager.clusters(provider), manager.add_cluster(second_config)
    given = []

    async def reconcile(obj):
        given.append(obj)

    manager.controller(ConfigMap, cluster=members).complete_with_object(reconcile)
    await client.create(config_map(namespace))
    await second_client.create(config_map(namespace))
    async with manager:
        await settled(manager)
        hub, edge = manager.cluster, members["edge"]
        with pytest.raises(ctrlrt.WiringError, match=REFUSED):
            await hub.client.ensure(child(), owner=next(obj for obj in given if obj.metadata.namespace == namespace))
        for home, other in ((edge, hub), (hub, edge), (added, hub), (hub, added)):
            cached = await home.client.get(ConfigMap, "c", namespace=namespace)
            patched = await home.client.get(ConfigMap, "c", namespace=namespace)
            created = ConfigMap(metadata=ObjectMeta(generate_name="made-", namespace=namespace))
            for owner in (
                cached,
                cached.model_copy(deep=True),
                await home.api_reader.get(ConfigMap, "c", namespace=namespace, metadata_only=True),
                *await home.api_reader.list(ConfigMap, namespace=namespace),
                await home.client.patch(patched, {"data": {"a": "b"}}),
                patched,
                await home.client.create(created),
                created,
                await home.client.wait_until(created),
            ):
                with pytest.raises(ctrlrt.WiringError, match=REFUSED):
                    await other.client.ensure(child(), owner=owner)
    assert await client.list(Secret, namespace=namespace) == await second_client.list(Secret, namespace=namespace) == []


async def test_an_owner_whose_kind_the_cluster_lacks_is_refused(client, second_client, namespace, gadgets):
    with pytest.raises(ctrlrt.WiringError, match=REFUSED):
        await second_client.ensure(child(), owner=await client.create(gadget(namespace)))


async def test_another_address_of_the_same_server_is_checked_once(control_plane, client, namespace):
    owner = await client.create(config_map(namespace))
    async with FaultProxy(control_plane) as proxy, ctrlrt.Client(ctrlrt.Config.load(proxy.kubeconfig)) as other:
        own = (await other.list(ConfigMap, namespace=namespace))[0]
        await other.ensure(child(), owner=own)
        assert not proxy.seen("GET", "*/configmaps/c")
        with proxy.when("GET", "*/configmaps/c").answer(403), pytest.raises(ctrlrt.WiringError, match="may not get it"):
            await other.ensure(child(), owner=owner)
        for _ in range(2):
            assert ctrlrt.is_controlled_by(await other.ensure(child(), owner=owner), owner)
        assert len(proxy.seen("GET", "*/configmaps/c")) == 2


async def test_a_write_through_the_wrong_client_names_the_cause(client, second_client, namespace):
    theirs = await second_client.create(config_map(namespace))
    theirs.data = {"a": "b"}
    for error in (ctrlrt.NotFound, ctrlrt.Conflict):
        for write in (client.patch, client.update, client.delete):
            with pytest.raises(error, match="read from another server"):
                await write(theirs)
        ours = await client.apply(config_map(namespace))
    await client.delete(ours)
    with pytest.raises(ctrlrt.NotFound, match=r"not found$"):
        await client.delete(ours)


async def test_a_client_is_no_cluster():
    client = FakeClient(config_map("default"))
    parent = await client.get(ConfigMap, "c", namespace="default")
    with pytest.raises(TypeError, match="not a FakeClient"):
        await ctrlrt.Children(client, parent, owns=[Secret]).ensure(child(), cluster=FakeClient())
    with pytest.raises(TypeError, match="not a FakeClient"):
        ctrlrt.Children(client, parent, owns=[(Secret, FakeClient())])
