"""`client.watch` when its requests end. Informers are in test_recovery.py."""

import anyio
import pytest

from ctrlrt._client import watching
from ctrlrt.testing import ManualClock, eventually
from tests.clocks import Impatient
from tests.kinds import Gadget, gadget


class Paused(Impatient):
    """Time passes only in sleeps, however slowly the server answers."""

    def monotonic(self):
        return self._skipped


@pytest.fixture
def pace(monkeypatch):
    clock = Paused()
    monkeypatch.setattr(watching, "Clock", lambda: clock)
    return clock


@pytest.mark.parametrize("bookmark", [False, True])
async def test_watches_that_end_at_once_are_paced_and_lose_nothing(observed, proxy, client, namespace, pace, bookmark):
    version, seen = (await client.create(gadget(namespace, "before"))).metadata.resource_version, []
    body = f'{{"type":"BOOKMARK","object":{{"metadata":{{"resourceVersion":"{version}"}}}}}}\n' if bookmark else ""

    async def note(changes):
        async for change, found in changes:
            seen.append((change, found.metadata.name))

    async with (
        observed() as manager,
        manager.client.watch(Gadget, namespace=namespace) as changes,
        anyio.create_task_group() as tasks,
    ):
        with proxy.when(watch=True).answer(200, body) as fault:
            tasks.start_soon(note, changes)
            await eventually(lambda: fault.hits >= 5)
            assert fault.hits <= pace.monotonic() + 1
            await client.create(gadget(namespace, "during"))
        await eventually(lambda: len(seen) >= 2)
        tasks.cancel_scope.cancel()
    assert seen == [("ADDED", "before"), ("ADDED", "during")]


async def test_a_watch_that_lasted_is_resumed_without_a_pause(observed, proxy, client, namespace, pace):
    async def end_late(held):
        await eventually(lambda: held.hits)
        pace.skip(25)
        held.end()

    async with (
        observed() as manager,
        manager.client.watch(Gadget, namespace=namespace) as changes,
        anyio.create_task_group() as tasks,
    ):
        await client.create(gadget(namespace, "later"))
        with proxy.when(watch=True).delay() as held, proxy.when(watch=True, times=1).answer(200, "") as ended:
            tasks.start_soon(end_late, held)
            _, found = await anext(changes)
    assert (found.metadata.name, ended.hits, pace.sleeps) == ("later", 1, [])


async def test_a_watch_is_resumed_while_a_manual_clock_stands_still(observed, proxy, client, namespace):
    async with observed(clock=ManualClock()) as manager, manager.client.watch(Gadget, namespace=namespace) as changes:
        await client.create(gadget(namespace, "later"))
        with proxy.when(watch=True, times=1).answer(200, "") as ended, anyio.fail_after(30):
            _, found = await anext(changes)
    assert (found.metadata.name, ended.hits) == ("later", 1)
