"""Faults must not leave memory waiting for the garbage collector, which counts objects and not bytes."""

import gc
import weakref

import pytest

from ctrlrt._http.connection import Connection
from ctrlrt.testing import eventually
from tests.kinds import Gadget, gadget


@pytest.fixture
def no_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("status", [None, 409, 500], ids=["reply lost", "conflict", "server error"])
async def test_a_failed_reconcile_frees_its_objects_and_connections_at_once(
    observed, proxy, client, namespace, status, no_collections
):
    manager, read = observed(), []

    async def reconcile(obj):
        read.append(weakref.ref(obj))
        obj.status.note = str(len(read))
        if len(read) <= 5:
            await manager.client.patch_status(obj)

    def dead_connections():
        return [each for each in gc.get_objects() if type(each) is Connection and each.error is not None]

    manager.controller(Gadget).complete_with_object(reconcile)
    async with manager:
        earlier, writes = dead_connections(), proxy.when("PATCH")
        with writes.drop_reply() if status is None else writes.answer(status):
            await client.create(gadget(namespace))
            await eventually(lambda: len(read) > 5)
        assert [each() for each in read[:5]] == [None] * 5
        assert [each for each in dead_connections() if each not in earlier] == []
