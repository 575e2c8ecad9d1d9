import asyncio
import math
import random

import pytest

from ctrlrt import Metrics, WiringError
from ctrlrt.testing import ManualClock
from ctrlrt.workqueue import LOW_PRIORITY, ShutDown, WorkQueue


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def queue(clock):
    return WorkQueue(clock=clock)


async def drain(queue):
    keys = []
    while len(queue):
        async with queue.hold() as (key, _):
            keys.append(key)
    return keys


async def test_a_key_added_while_held_runs_once_more_and_others_pass_it(queue, clock):
    queue.add("a")
    await queue.get()
    for key in "aaab":
        queue.add(key)
    assert await queue.get() == ("b", 0)
    waiter = asyncio.create_task(queue.get())
    await clock.advance(1)
    assert not waiter.done()
    queue.done("a")
    assert await waiter == ("a", 0)
    queue.done("a")
    queue.done("b")
    assert queue.idle


async def test_a_raised_key_goes_to_the_back_of_its_new_level_and_is_never_lowered(queue):
    queue.add("raised", priority=LOW_PRIORITY)
    queue.add("low", priority=LOW_PRIORITY)
    queue.add("first")
    queue.add("raised")
    queue.add("last")
    queue.add("first", priority=LOW_PRIORITY)
    assert await drain(queue) == ["first", "raised", "last", "low"]


async def test_an_immediate_add_replaces_a_timer_which_then_never_fires(queue, clock):
    queue.add_after("a", 5, priority=3)
    assert (len(queue), queue.due("a")) == (0, 5)
    queue.add("a")
    assert await queue.get() == ("a", 3)
    queue.done("a")
    assert clock.timers == []
    await clock.advance(10)
    assert queue.due("a") is None


async def test_the_shorter_of_a_delay_and_a_backoff_wins(queue):
    queue.add_after("a", 60)
    assert queue.add_rate_limited("a") == 0.005
    queue.add_after("a", 30)
    assert queue.due("a") == 0.005


async def test_forgetting_resets_the_backoff_and_leaves_the_key_queued(queue):
    assert [queue.add_rate_limited("a") for _ in range(3)] == [0.005, 0.01, 0.02]
    assert queue.failures("a") == 3
    queue.forget("a")
    assert (queue.failures("a"), queue.due("a")) == (0, 0.005)


async def test_odd_delays(queue, clock):
    queue.add_after("now", -1)
    queue.add_after("never", math.inf)
    with pytest.raises(ValueError, match="nan"):
        queue.add_after("bad", math.nan)
    await clock.advance(1e9)
    assert await drain(queue) == ["now"]


async def test_delays_run_on_the_real_clock():
    queue = WorkQueue()
    queue.add_after("far", 1e300)
    queue.add_after("second", 0.02)
    queue.add_after("first", 0.001)
    assert {await queue.get(), await queue.get()} == {("first", 0), ("second", 0)}
    queue.shut_down()


async def test_moving_a_delay_again_and_again_takes_no_more_memory(queue, clock):
    for seconds in range(5000, 0, -1):
        queue.add_after("a", seconds)
    assert len(queue._delayed._heap) <= 2
    assert clock.timers == [1]


async def test_hold_lets_go_when_the_work_fails(queue):
    queue.add("a")
    with pytest.raises(ZeroDivisionError):
        async with queue.hold():
            raise ZeroDivisionError
    assert queue.idle


async def test_with_one_saturated_worker_every_initial_key_runs_within_ten_turns_each(queue):
    for number in range(50):
        queue.add(number, priority=LOW_PRIORITY)
    started = {}
    for turn in range(1, 501):
        queue.add(f"busy-{turn}")
        queue.add(f"urgent-{turn}", priority=turn)
        async with queue.hold() as (key, _):
            started[key] = turn
    assert [started[number] for number in range(50)] == list(range(10, 501, 10))


async def test_a_backlog_does_not_starve_the_event_loop(queue):
    other = asyncio.create_task(asyncio.sleep(0))
    while not other.done():
        queue.add("again")
        async with queue.hold():
            pass
    assert queue.idle


async def test_shutting_down_wakes_every_worker_and_abandons_the_keys(queue, clock):
    waiters = [asyncio.create_task(queue.get()) for _ in range(3)]
    await clock.advance(0)
    queue.add("ready")
    queue.add_after("delayed", 1)
    queue.shut_down()
    queue.add("late")
    queue.add_after("later", 1)
    outcomes = await asyncio.gather(*waiters, queue.get(), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [ShutDown] * 4
    assert (len(queue), clock.timers) == (0, [])


async def test_a_worker_cancelled_after_being_woken_passes_the_key_on(queue, clock):
    first, second = asyncio.create_task(queue.get()), asyncio.create_task(queue.get())
    await clock.advance(0)
    queue.add("a")
    first.cancel()
    await clock.advance(0)
    assert second.result() == ("a", 0)


@pytest.mark.parametrize("seed", range(40))
async def test_cancelling_or_shutting_down_at_random_points_ends_every_worker_and_loses_no_key(queue, clock, seed):
    chance = random.Random(seed)
    owed, running = set(), set()

    async def work():
        while True:
            async with queue.hold() as (key, _):
                assert key not in running
                owed.discard(key)
                running.add(key)
                try:
                    for _ in range(key % 3):
                        await asyncio.sleep(0)
                finally:
                    running.remove(key)

    workers = [asyncio.create_task(work()) for _ in range(12)]
    cancelled = chance.sample(workers, 11)
    victims = list(cancelled)
    for _ in range(chance.randrange(20, 120)):
        key = chance.randrange(8)
        owed.add(key)
        queue.add(key, priority=chance.randrange(3))
        if victims and chance.random() < 0.15:
            victims.pop().cancel()
        for _ in range(chance.choice([0, 0, 1, 2, 9])):
            await asyncio.sleep(0)
    if seed % 2:
        for _ in range(10):
            await clock.advance(0)
        assert not owed
        assert queue.idle
    queue.shut_down()
    await clock.advance(0)
    assert all(worker.cancelled() or isinstance(worker.exception(), ShutDown) for worker in workers)
    assert queue.idle


async def test_metrics_have_client_gos_names(clock):
    metrics = Metrics()
    queue = WorkQueue(name="web", clock=clock, metrics=metrics)
    WorkQueue(name="other", metrics=metrics)

    def value(name, **labels):
        return metrics.get_sample_value(f"workqueue_{name}", {"name": "web", "controller": "web", **labels})

    assert (value("depth", priority="0"), value("adds_total"), value("retries_total")) == (0, 0, 0)
    for key in "aab":
        queue.add(key)
    queue.add("c", priority=LOW_PRIORITY)
    queue.add_after("d", 100)
    assert (value("depth", priority="0"), value("depth", priority="-100")) == (2, 1)
    assert (value("adds_total"), value("retries_total")) == (3, 1)
    for _ in range(3):
        await clock.advance(2)
        await queue.get()
    assert (value("unfinished_work_seconds"), value("longest_running_processor_seconds")) == (6, 4)
    assert (value("queue_duration_seconds_sum"), value("depth", priority="-100")) == (12, 0)
    queue.done("a")
    assert [value("work_duration_seconds_bucket", le=bound) for bound in ("1.0", "10.0", "+Inf")] == [0, 1, 1]
    for priority in range(1, 31):
        queue.add(priority, priority=priority)
    assert value("depth", priority="exceeded_cardinality_limit") == 7
    with pytest.raises(WiringError, match="web"):
        WorkQueue(name="web", metrics=metrics)
