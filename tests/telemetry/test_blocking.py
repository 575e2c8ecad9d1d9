import asyncio
import threading

import pytest
from structlog.testing import capture_logs

from ctrlrt.testing import eventually
from tests.calling import value
from tests.kinds import Gadget, gadget


@pytest.mark.parametrize("in_a_child_task", [False, True])
async def test_a_reconciler_that_blocks_the_loop_is_reported_meanwhile_with_its_stack_and_key(
    observed, client, namespace, in_a_child_task
):
    manager, ended, pause = observed(), [], threading.Event()

    def reports():
        return [line for line in lines if "is blocked" in line["event"] and line.get("controller") == "gadget"]

    async def call_a_slow_library():
        password = "".join(reversed("2retnuh"))
        for _ in range(600):
            if reports() or pause.wait(0.05):
                break
        pause.wait(0.6)  # Long enough for a second report, which must not come.
        ended.append(password)

    async def reconcile(request):
        await (asyncio.create_task(call_a_slow_library()) if in_a_child_task else call_a_slow_library())

    async def lag_shows():
        return await value(manager, "ctrlrt_event_loop_lag_seconds_sum") > 1

    manager.controller(Gadget).complete(reconcile)
    with capture_logs() as lines:
        async with manager:
            await client.create(gadget(namespace, "slow"))
            await eventually(lambda: ended, timeout=60)
            await eventually(lag_shows)
            assert await value(manager, "ctrlrt_event_loop_blocks_total", controller="gadget") == 1
    (report,) = reports()
    assert (report["namespace"], report["name"]) == (namespace, "slow")
    assert "in call_a_slow_library" in report["stack"] and "hunter2" not in report["stack"]
    assert "ctrlrt-watchdog" not in [thread.name for thread in threading.enumerate()]
