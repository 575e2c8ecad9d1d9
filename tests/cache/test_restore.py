"""etcd goes back to a real snapshot under running managers."""

import anyio.to_thread
import pytest

import ctrlrt
from ctrlrt import predicates
from ctrlrt._cache.partition import Partition
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import ControlPlane, eventually, settled
from tests.calling import is_ready, probe
from tests.clocks import FastClock
from tests.kinds import Gadget, Spy, config_map, gadget, names

MAPS = "*/configmaps"


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="module")
def gadgets(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Gadget)])


async def write(client, namespace, times):
    """Uses up resourceVersions."""
    obj = await client.create(Secret(metadata=ObjectMeta(generate_name="s", namespace=namespace)))
    for number in range(times):
        obj = await client.patch(obj, {"metadata": {"labels": {"n": str(number)}}})


async def colors(manager):
    return {each.metadata.name: each.data["color"] for each in await manager.client.list(ConfigMap)}


@pytest.mark.parametrize("overtaken", [False, True], ids=["behind the cache", "past the cache already"])
async def test_every_cache_is_rebuilt_on_a_standby_too(observed, proxy, control_plane, client, namespace, overtaken):
    proxy.when("POST", "*/leases").answer(503)
    election = ctrlrt.LeaderElection(id="lock", namespace=namespace)
    working, standby, spy = (
        observed(clock=FastClock(20)),
        observed(clock=FastClock(20), leader_election=election),
        Spy(),
    )
    spy.watch(working, ConfigMap)
    Spy().watch(standby, ConfigMap)
    edited, deleted = [await client.create(config_map(namespace, name, color="good")) for name in ("a", "deleted")]
    snapshot = control_plane.snapshot()
    async with working, standby:
        await write(client, namespace, 150)
        await working.client.delete(deleted)
        await working.client.create(config_map(namespace, "lost", color="bad"))
        await working.client.patch(edited, {"data": {"color": "bad"}})
        for manager in (working, standby):
            await eventually(lambda manager=manager: holds(manager, {"a": "bad", "lost": "bad"}))
        with proxy.when(path=MAPS).delay():
            await anyio.to_thread.run_sync(control_plane.restore, snapshot)
            await write(client, namespace, 200 if overtaken else 0)
        await client.create(config_map(namespace, "new", color="good"))
        for manager in (working, standby):
            await eventually(lambda manager=manager: holds(manager, dict.fromkeys(["a", "deleted", "new"], "good")))
        await eventually(lambda: "new" in spy.names and ("delete", "lost") in spy.history)


async def holds(manager, expected):
    return await colors(manager) == expected


async def test_until_the_rebuild_is_done_nothing_is_read_and_then_all_is_reconciled(
    observed, proxy, control_plane, client, namespace, monkeypatch
):
    manager, reconciled, delays = observed(clock=FastClock(20)), [], []
    forget_history = Partition.forget_history

    async def forget_and_delay_the_list(partition):
        delays.append(proxy.when(path="*/gadgets").delay())
        await forget_history(partition)

    monkeypatch.setattr(Partition, "forget_history", forget_and_delay_the_list)

    async def reconcile(obj):
        reconciled.append(obj.metadata.name)

    manager.controller(Gadget, predicates=[predicates.generation_changed]).complete_with_object(reconcile)
    obj = await client.create(gadget(namespace))
    snapshot = control_plane.snapshot()
    async with manager:
        await write(client, namespace, 100)
        await client.patch(obj, {"metadata": {"labels": {"a": "b"}}})
        await settled(manager)
        reconciled.clear()
        await anyio.to_thread.run_sync(control_plane.restore, snapshot)
        await eventually(lambda: delays, timeout=60)
        with delays[0]:
            assert f"{Gadget.gvk} is failing" in (await probe(manager))[1]
            with anyio.move_on_after(0.2) as waiting:
                await manager.client.list(Gadget)
            assert waiting.cancelled_caught
        await eventually(lambda: reconciled)
        assert not (await manager.client.get(Gadget, "g", namespace=namespace)).metadata.labels


async def test_a_watch_that_lags_behind_our_writes_and_others_is_no_rewind(observed, proxy, client, namespace):
    manager, spy = observed(), Spy()
    spy.watch(manager, ConfigMap)
    newest = await client.create(config_map(namespace, "a"))
    async with manager:
        await client.patch(newest, {"data": {"color": "seen"}})
        await settled(manager)
        proxy.requests.clear()
        with proxy.when(watch=True).hold():
            await client.delete(newest)
            await manager.client.create(config_map(namespace, "ours"))
            proxy.reset_connections()
            await eventually(lambda: [each.status for each in proxy.seen("GET", MAPS, watch=False)] == [200, 200])
        await eventually(lambda: "ours" in spy.names)
        assert names(await manager.client.list(ConfigMap)) == ["ours"] and await is_ready(manager)
    assert all("fieldSelector" in each.query for each in proxy.seen("GET", MAPS, watch=False))
    assert spy.history[2:] == [("delete", "a"), ("create", "ours")]


@pytest.mark.parametrize("overtaken", [False, True], ids=["behind the cache", "past the cache already"])
async def test_a_new_leader_notices_a_rewind_before_its_watch_is_back(
    observed, proxy, control_plane, client, namespace, overtaken
):
    refusal, seen = proxy.when("POST", "*/leases").answer(503), []
    manager = observed(leader_election=ctrlrt.LeaderElection(id="lock", namespace=namespace))

    async def reconcile(obj):
        seen.append(obj.data["color"])

    manager.controller(ConfigMap).complete_with_object(reconcile)
    edited, _ = [await client.create(config_map(namespace, name, color="good")) for name in "ab"]
    snapshot = control_plane.snapshot()
    async with manager:
        await write(client, namespace, 60)
        await client.patch(edited, {"data": {"color": "bad"}})
        await eventually(lambda: holds(manager, {"a": "bad", "b": "good"}))
        with refusal:
            proxy.when(path=MAPS, watch=True, times=1).delay()
            await anyio.to_thread.run_sync(control_plane.restore, snapshot)
            await write(client, namespace, 100 if overtaken else 0)
        await eventually(lambda: len(seen) >= 2, timeout=60)
    assert set(seen) == {"good"}
