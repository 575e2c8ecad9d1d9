import asyncio
import math
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from ctrlrt.testing import ManualClock


async def test_timers_fire_in_order_each_at_its_own_time():
    start = datetime(2030, 1, 1, tzinfo=UTC)
    clock, fired = ManualClock(start), []
    for seconds in (3, 1, 9):
        clock.call_later(seconds, lambda: fired.append(clock.monotonic()))
    clock.call_later(2, lambda: fired.append("cancelled")).cancel()
    await clock.advance(5)
    assert (fired, clock.timers, clock.now()) == ([1, 3], [4], start + timedelta(seconds=5))


async def test_a_task_that_sleeps_again_is_woken_again_with_no_rounding_error():
    clock, ticks = ManualClock(), []

    async def tick():
        for _ in range(10):
            await clock.sleep(0.1)
            ticks.append(clock.monotonic())

    task = asyncio.create_task(tick())
    await clock.advance(1)
    assert task.done()
    assert ticks[-1] == 1


async def test_a_test_can_wait_for_a_short_enough_timeout_and_then_expire_it():
    clock = ManualClock()
    clock.call_later(math.inf, pytest.fail)

    async def wait():
        with clock.move_on_after(7) as scope:
            await anyio.sleep_forever()
        return scope.cancelled_caught

    task = asyncio.create_task(wait())
    assert await clock.wait_for_timer(within=10) == 7
    await clock.advance(7)
    assert task.result()


@pytest.mark.parametrize("seconds", [-1, math.inf, math.nan])
async def test_time_only_moves_forward(seconds):
    with pytest.raises(ValueError, match="finite"):
        await ManualClock().advance(seconds)
