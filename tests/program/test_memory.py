"""Faults must not leave memory waiting for the garbage collector, which counts objects and not bytes."""

import asyncio
import gc
import platform
import weakref

import psutil
import pytest

from ctrlrt._http.connection import Connection
from ctrlrt._program import collector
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


async def test_cycles_are_collected_again_and_again_however_few_objects_are_made(monkeypatch, no_collections):
    class Cycle:
        def __init__(self):
            self.itself = self

    monkeypatch.setattr(collector, "PERIOD", 0.2)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(gc, "set_threshold", lambda _: None)
    collector.tune_collector(asyncio.get_running_loop())
    for _ in range(2):
        await eventually(lambda garbage=weakref.ref(Cycle()): garbage() is None)  # noqa: B008


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps them")
def test_the_pages_of_freed_buffers_go_back_to_the_system():
    blocks = [bytes([number % 255 + 1]) * 100_000 for number in range(1000)]
    del blocks[1::2]
    before = psutil.Process().memory_info().rss
    collector._return_free_pages()
    assert before - psutil.Process().memory_info().rss > 20 * 2**20
