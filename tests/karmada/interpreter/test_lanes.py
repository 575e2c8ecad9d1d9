import anyio
import pytest

from ctrlrt.testing import ManualClock
from ctrlrt_karmada.interpreter import InterpreterBusy, InterpreterError
from ctrlrt_karmada.interpreter.lanes import PATIENCE, Lanes


class Bench:
    """Lanes of width 2, in which a call takes as many seconds as its question says."""

    def __init__(self):
        self.clock = ManualClock()
        self.lanes = Lanes(self.clock, width=2)
        self.calls = []

    async def __aenter__(self):
        self.tasks = await anyio.create_task_group().__aenter__()
        self.tasks.start_soon(self.lanes.run)
        return self

    async def __aexit__(self, *details):
        self.tasks.cancel_scope.cancel()
        await self.tasks.__aexit__(*details)

    async def work(self, name, seconds):
        self.calls.append(name)
        if seconds:
            await self.clock.sleep(seconds)
        if name == "bad":
            raise InterpreterError("no")
        return name

    async def ask(self, name, seconds, lane="slow"):
        """The answer or the error, and for how long the asker was held."""
        outcome, began = [], self.clock.monotonic()

        async def ask():
            try:
                outcome.append(await self.lanes.ask(lane, self.work, name, seconds))
            except (InterpreterBusy, InterpreterError) as error:
                outcome.append(error)

        self.tasks.start_soon(ask)
        await self.clock.advance(0)
        if not outcome:
            await self.clock.advance(PATIENCE)
        return outcome[0], self.clock.monotonic() - began


async def test_quick_answers_and_errors_come_at_once_and_are_not_remembered():
    async with Bench() as bench:
        for _ in range(2):
            assert await bench.ask("a", 0) == ("a", 0)
            assert isinstance((await bench.ask("bad", 0))[0], InterpreterError)
        assert bench.calls == ["a", "bad", "a", "bad"]
        assert not bench.clock.timers


async def test_a_slow_lane_holds_one_asker_for_a_moment_and_other_lanes_not_at_all():
    async with Bench() as bench:
        outcomes = [await bench.ask(name, 10) for name in "abcd"]
        assert [(type(busy), held) for busy, held in outcomes] == [
            (InterpreterBusy, PATIENCE),
            *[(InterpreterBusy, 0)] * 3,
        ]
        assert await bench.ask("other", 0, lane="quick") == ("other", 0)
        assert bench.calls == ["a", "b", "other"]

        await bench.clock.advance(21)
        assert [(await bench.ask(name, 10))[0] for name in "abcd"] == list("abcd")
        assert bench.calls == ["a", "b", "other", "c", "d"]


async def test_a_lane_recovers():
    async with Bench() as bench:
        await bench.ask("a", 1)
        await bench.clock.advance(1)
        assert isinstance((await bench.ask("b", 0))[0], InterpreterBusy)
        assert await bench.ask("c", 0) == ("c", 0)


async def test_an_asker_comes_back_ever_more_rarely():
    async with Bench() as bench:
        visits = 0
        while isinstance(busy := (await bench.ask("a", 600))[0], InterpreterBusy):
            visits += 1
            await bench.clock.advance(busy.retry_after)
        assert bench.calls == ["a"]
        assert visits < 50
        assert bench.clock.monotonic() <= 660


async def test_a_slow_failure_is_reported_once_and_then_tried_afresh():
    async with Bench() as bench:
        for _ in range(2):
            assert isinstance((await bench.ask("bad", 1))[0], InterpreterBusy)
            await bench.clock.advance(1)
            assert isinstance((await bench.ask("bad", 1))[0], InterpreterError)
        assert bench.calls == ["bad", "bad"]


async def test_a_question_that_nobody_comes_back_for_is_dropped():
    async with Bench() as bench:
        for name in "abc":
            await bench.ask(name, 1000)
        await bench.clock.advance(2000)
        assert not bench.clock.timers
        bench.calls.clear()
        assert isinstance((await bench.ask("a", 1000))[0], InterpreterBusy)
        assert bench.calls == ["a"]


@pytest.mark.parametrize("changed", [("b", 1), ("a", 2)])
async def test_a_changed_question_never_gets_the_old_answer(changed):
    async with Bench() as bench:
        await bench.ask("a", 1)
        await bench.clock.advance(1)
        assert isinstance((await bench.ask(*changed))[0], InterpreterBusy)
