"""A reconcile's thread outlasts its timeout."""

import threading

import anyio.to_thread

from ctrlrt.testing import eventually
from tests.kinds import Gadget, gadget


async def test_a_retry_waits_for_the_thread_of_a_reconcile_that_timed_out(manager, client, namespace, gadgets):
    steps, retried = [], threading.Event()

    def slow():
        retried.wait(0.5)
        steps.append("thread ended")

    async def reconcile(request):
        steps.append("began")
        if len(steps) == 1:
            await anyio.to_thread.run_sync(slow)
            await anyio.sleep_forever()
        retried.set()

    manager.controller(Gadget, timeout=0.1).complete(reconcile)
    async with manager:
        await client.create(gadget(namespace))
        await eventually(retried.is_set)
    assert steps == ["began", "thread ended", "began"]
