import ctrlrt
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually
from examples import fleet_sync
from examples.fleet_sync import FleetSync, FleetSyncSpec


async def test_it_copies_sums_up_and_cleans_up_a_member_that_returns(
    start, client, namespace, second_plane, second_client, member_proxy
):
    proxies = {"east": await member_proxy(second_plane), "west": await member_proxy()}
    for name, proxy in proxies.items():
        metadata = ObjectMeta(name=name, namespace=namespace, labels={"fleet.example.com/member": "", "tier": "a"})
        await client.create(Secret(metadata=metadata, string_data={"kubeconfig": proxy.kubeconfig.read_text()}))
    await start(fleet_sync.setup, under_role=True)
    spec = FleetSyncSpec(selector={"tier": "a"}, data={"colour": "red"})
    sync = await client.create(FleetSync(metadata=ObjectMeta(name="s", namespace=namespace), spec=spec))

    async def reports(selected, ready, text):
        status = (await client.get(FleetSync, "s", namespace=namespace)).status
        assert (status.selected, status.ready) == (selected, ready), status
        assert text in ctrlrt.find_condition(status.conditions, "Ready").message, status
        return True

    await eventually(lambda: reports(2, 2, "All children are ready"))
    assert (await second_client.get(ConfigMap, "s", namespace=namespace)).data == {"colour": "red"}

    await client.patch(sync, {"spec": {"image": "app:1"}}, guarded=False)
    await eventually(lambda: reports(2, 0, f"Cluster {namespace}/east: Deployment s"))
    deployment = await second_client.get(Deployment, "s", namespace=namespace)
    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    await second_client.patch_status(deployment, {"status": {"observedGeneration": 1, **counts}})
    await eventually(lambda: reports(2, 1, f"Cluster {namespace}/west: Deployment s"))

    async def is_gone(client, kind):
        return await client.find(kind, "s", namespace=namespace) is None

    async with proxies["east"].refusing_connections():
        await client.delete(sync)
        await eventually(lambda: is_gone(client, Deployment))
        await eventually(lambda: reports(2, 1, f"Cluster {namespace}/east: unavailable"))
    await eventually(lambda: is_gone(client, FleetSync))
    assert await is_gone(second_client, ConfigMap)
    assert await is_gone(second_client, Deployment)
