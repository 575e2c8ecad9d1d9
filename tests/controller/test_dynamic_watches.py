import asyncio

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import eventually
from tests.kinds import Gadget, Spy, gadget

pytestmark = pytest.mark.usefixtures("gadgets")


def wire(manager):
    spy, started = Spy(), []
    controller = manager.controller(None, name="dynamic").watches(ctrlrt.Channel()).complete(spy.reconcile)

    async def start(gvk):
        await asyncio.sleep(0)
        started.append(await controller.watch(gvk, spy.handle, optional=True))
        return started[-1]

    return ctrlrt.DynamicWatches(manager.cluster, start, manager.clock), spy, started


async def test_keys_share_a_watch_until_the_last_is_released(manager, client, namespace):
    watches, spy, started = wire(manager)
    async with manager:
        await asyncio.gather(*(watches.need(Gadget.gvk, by=key) for key in "ab"))
        await watches.wait_synced(Gadget.gvk, timeout=30)
        assert len(started) == 1 and watches.reader(Gadget.gvk) is manager.client
        watches.release("a")
        await client.create(gadget(namespace))
        await eventually(lambda: spy.names == ["g"])

        await watches.need(ConfigMap.gvk, by="b")
        watches.release("b", keep=[ConfigMap.gvk])
        assert watches.kinds == {ConfigMap.gvk} and not started[0].synced
        assert watches.reader(Gadget.gvk) is manager.api_reader

        await watches.need(Gadget.gvk)
        watches.release("b")
        await watches.wait_synced(Gadget.gvk, timeout=30)
        assert watches.kinds == {Gadget.gvk} and spy.history == [("create", "g")] * 2


async def test_a_forbidden_kind_is_reported_and_syncs_once_it_is_allowed(proxied, proxy, namespace):
    watches, _, _ = wire(proxied)
    async with proxied:
        with proxy.when("GET", "*/gadgets").answer(403):
            await watches.need(Gadget.gvk)
            with pytest.raises(TimeoutError, match=r"Gadget.* has not synced"):
                await watches.wait_synced(Gadget.gvk, timeout=0.1)
            assert watches.syncing_for(Gadget.gvk) > 0
            with pytest.raises(ctrlrt.Forbidden):
                await watches.reader(Gadget.gvk).list(Gadget.gvk, namespace=namespace)
        await watches.wait_synced(Gadget.gvk, timeout=30)
        assert watches.syncing_for(Gadget.gvk) is None


async def test_no_watch_starts_for_a_kind_that_is_unknown_or_cannot_be_watched(manager):
    watches, _, started = wire(manager)
    unwatchable = ctrlrt.GroupVersionKind("", "v1", "ComponentStatus")
    async with manager:
        with pytest.raises(ctrlrt.NoKindMatch):
            await watches.need(ctrlrt.GroupVersionKind("", "v1", "Misspelt"))
        await watches.need(unwatchable)
        with pytest.raises(ctrlrt.WiringError, match="is not watched"):
            await watches.wait_synced(unwatchable, timeout=30)
        assert started == [] and watches.reader(unwatchable) is manager.api_reader
