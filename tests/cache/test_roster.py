"""The mechanism behind namespaces, clusters and shards that come and go."""

import asyncio
from functools import partial

import anyio

from ctrlrt._cache.roster import Roster, Stays
from ctrlrt.testing import eventually


def test_a_follower_hears_of_those_present_and_of_each_change_once():
    roster, heard = Roster(["a"]), []
    with roster.followed(lambda name: heard.append(f"+{name}"), lambda name: heard.append(f"-{name}")):
        for change in (roster.join, roster.join, roster.leave, roster.leave):
            change("b")
    roster.leave("a")
    assert heard == ["+a", "+b", "-b"]


async def test_a_task_runs_from_joining_to_leaving():
    roster, running = Roster(["a"]), set()

    async def run(name):
        running.add(name)
        try:
            await anyio.sleep_forever()
        finally:
            running.remove(name)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(roster.run_each, run)
        await eventually(lambda: running == {"a"})
        roster.join("b")
        roster.leave("a")
        await eventually(lambda: running == {"b"})
        tasks.cancel_scope.cancel()
    assert not running


async def test_only_the_latest_task_follows_one_that_is_slow_to_end():
    stays, steps, may_end = Stays(), [], asyncio.Event()

    async def run(number):
        steps.append(f"start {number}")
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await may_end.wait()
            steps.append(f"end {number}")

    async with stays.running():
        stays.begin("a", partial(run, 1))
        await eventually(lambda: steps)
        stays.begin("a", partial(run, 2))
        stays.begin("a", partial(run, 3))
        await anyio.wait_all_tasks_blocked()
        assert steps == ["start 1"]
        may_end.set()
        await eventually(lambda: "start 3" in steps)
        stays.end("a")
        await stays.ended("a")
        assert steps == ["start 1", "end 1", "start 3", "end 3"]
        assert list(stays) == []
