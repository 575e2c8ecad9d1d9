"""The API server restarts, forgets its history, and gains and loses kinds, under a running manager."""

import anyio.to_thread
import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.errors import NotFound
from ctrlrt.testing import ControlPlane, eventually, settled
from tests.calling import is_ready, probe
from tests.clocks import FastClock
from tests.kinds import Gadget, Spy, config_map, gadget, names

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@pytest.fixture(scope="module")
def control_plane():
    """Its own, as a restart would disturb other tests' garbage collector."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="module")
def gadgets(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Gadget)])


@pytest.mark.parametrize("upset", ["restart_api_server", "compact_history"])
async def test_no_change_or_deletion_is_missed_and_none_is_made_up(
    observed, proxy, control_plane, client, namespace, upset
):
    manager, spies = observed(clock=FastClock(20)), {gadget: Spy(), config_map: Spy()}
    spies[gadget].watch(manager, Gadget, "gadgets", optional=True)
    spies[config_map].watch(manager, ConfigMap, "maps")
    made = {
        (new, name): await client.create(new(namespace, name)) for new in spies for name in ("same", "edited", "gone")
    }
    async with manager:
        await settled(manager)
        with proxy.when(watch=True).hold():
            for new, spy in spies.items():
                spy.events.clear()
                await client.patch(made[new, "edited"], {"metadata": {"labels": {"a": "b"}}})
                await client.delete(made[new, "gone"])
                await client.create(new(namespace, "new"))
            await anyio.to_thread.run_sync(getattr(control_plane, upset))
            assert not any(spy.events for spy in spies.values())
            proxy.reset_connections()
        await eventually(lambda: all(len(spy.events) >= 3 for spy in spies.values()), timeout=90)
        await settled(manager)
        assert names(await manager.client.list(Gadget)) == ["edited", "new", "same"]
    for spy in spies.values():
        assert sorted(spy.history) == [("create", "new"), ("delete", "gone"), ("update", "edited")]


async def test_a_crd_can_be_installed_removed_and_installed_again(observed, proxy, control_plane, namespace):
    class Late(ctrlrt.Resource, api_version=f"{namespace}.example.com/v1"):
        pass

    crd = ctrlrt.crd_for(Late)
    strict, lenient = (observed(clock=FastClock(10), cache_sync_timeout=1000) for _ in range(2))
    spies = {strict: Spy(), lenient: Spy()}
    for manager, spy in spies.items():
        spy.watch(manager, Late, optional=manager is lenient)

    async def install_and_use(name):
        await anyio.to_thread.run_sync(control_plane.install_crds, [crd])
        path = f"/apis/{Late.gvk.api_version}/namespaces/{namespace}/{crd['spec']['names']['plural']}"
        body = {"apiVersion": Late.gvk.api_version, "kind": "Late", "metadata": {"name": name}}
        await anyio.to_thread.run_sync(control_plane.request, "POST", path, body)
        await eventually(lambda: all(name in spy.names for spy in spies.values()))
        assert [names(await manager.client.list(Late)) for manager in spies] == [[name], [name]]

    def is_removed():
        try:
            control_plane.request("DELETE", f"{CRDS}/{crd['metadata']['name']}")
        except NotFound:
            return True
        return False

    async def only_the_strict_one_minds():
        return f"{Late.gvk} is not served" in (await probe(strict))[1] and await is_ready(lenient)

    async with strict, lenient:
        await install_and_use("first")
        await eventually(is_removed)
        await eventually(only_the_strict_one_minds)
        assert await lenient.client.list(Late) == []
        await install_and_use("second")

        # This time it is back, under another path, before the managers have looked.
        with proxy.when(path="*/lates").delay():
            await eventually(is_removed)
            crd["spec"]["names"]["plural"], crd["metadata"]["name"] = "latecomers", f"latecomers.{Late.gvk.group}"
            await anyio.to_thread.run_sync(control_plane.install_crds, [crd])
        await install_and_use("third")
    for spy in spies.values():
        assert [each for each in spy.history if each[0] != "update"] == [
            ("create", "first"),
            ("delete", "first"),
            ("create", "second"),
            ("delete", "second"),
            ("create", "third"),
        ]
