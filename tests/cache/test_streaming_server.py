"""Streaming lists from a real API server."""

import anyio.to_thread
import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import ControlPlane, eventually, settled
from tests.cache.recent_etcd import folder_with_recent_etcd
from tests.clocks import FastClock
from tests.kinds import Spy, config_map, names


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    folder = folder_with_recent_etcd(tmp_path_factory.mktemp("etcd"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ctrlrt.testing._controlplane.program_path", _preferring(folder))
        with ControlPlane() as plane:
            yield plane


def _preferring(folder):
    return lambda name: folder / name if name == "etcd" else ctrlrt.testing.program_path(name)


@pytest.fixture
def spied(proxy, namespace):
    manager, spy = (
        ctrlrt.Manager(ctrlrt.Config.load(proxy.kubeconfig), namespaces=[namespace], clock=FastClock(20)),
        Spy(),
    )
    spy.watch(manager, ConfigMap)
    return manager, spy


def steps(proxy):
    whole = [each for each in proxy.seen("GET", "*/configmaps") if "fieldSelector" not in each.query]
    return ["stream" if "sendInitialEvents" in each.query else "watch" if each.watch else "list" for each in whole]


async def test_one_request_is_the_list_and_the_watch_and_a_relist_tells_what_changed(spied, proxy, client, namespace):
    manager, spy = spied
    made = {name: await client.create(config_map(namespace, name)) for name in ("same", "edited", "gone")}
    async with manager:
        assert names(await manager.client.list(ConfigMap)) == sorted(made)
        await client.create(config_map(namespace, "later"))
        await eventually(lambda: "later" in spy.names)
        assert [each.initial for each in spy.events] == [True, True, True, False]
        assert steps(proxy) == ["stream"]
        spy.events.clear()
        with proxy.when(watch=True).delay():
            proxy.when(watch=True, times=1).expire()
            await client.patch(made["edited"], {"data": {"a": "b"}})
            await client.delete(made["gone"])
        await eventually(lambda: len(spy.events) >= 2)
        assert steps(proxy) == ["stream", "stream"]
    assert sorted(spy.history) == [("delete", "gone"), ("update", "edited")]


async def test_a_restore_is_noticed_where_consistent_reads_come_from_the_servers_cache(
    spied, proxy, control_plane, client, namespace
):
    manager, spy = spied
    kept = await client.create(config_map(namespace, "kept"))
    snapshot = control_plane.snapshot()
    async with manager:
        for number in range(100):
            await client.create(config_map(namespace, f"lost-{number}"))
        await client.delete(kept)
        await settled(manager)
        proxy.requests.clear()
        await anyio.to_thread.run_sync(control_plane.restore, snapshot)
        await eventually(lambda: spy.history[-1] == ("create", "kept"), timeout=90)
        assert names(await manager.client.list(ConfigMap)) == ["kept"]
        assert "stream" in steps(proxy)
