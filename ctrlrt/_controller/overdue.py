"""Logs where a slow reconcile is waiting, and cancels it at its timeout."""

import asyncio
import math
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

import anyio
import structlog

from ctrlrt._telemetry.clock import Alarm, Clock
from ctrlrt._telemetry.reconciliation import Reconciliation
from ctrlrt.errors import Error

#: Seconds after which a reconcile's stack is logged.
SLOW = 60.0
_FRAMES = 25

log = structlog.get_logger()


class TimedOut(Error):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the reconcile was cancelled after its timeout of {seconds:g} s")


@dataclass(slots=True)
class Run:
    """A running reconcile. `scope` and `task` are its worker's."""

    reconciliation: Reconciliation
    shard: int
    scope: anyio.CancelScope
    task: "asyncio.Task[Any]"
    started: float
    logged: bool = False
    timed_out: bool = False
    #: Its key has been released, so nothing of this run may be remembered.
    released: bool = False


class Overdue:
    """One timer serves all of a controller's reconciles. It is set for the earliest deadline, and lapses when idle."""

    def __init__(self, clock: Clock, timeout: float | None, running: Mapping[Any, Run]) -> None:
        self._running = running
        self.timeout = math.inf if timeout is None else timeout
        self._alarm = Alarm(clock, self._check_all)

    def watch(self, run: Run) -> None:
        self._alarm.ring_by(run.started + min(SLOW, self.timeout))

    def stop(self) -> None:
        self._alarm.cancel()

    def _check_all(self, now: float) -> float:
        return min((self._check(run, now) for run in self._running.values()), default=math.inf)

    def _check(self, run: Run, now: float) -> float:
        """Returns the time at which the reconcile must be checked again."""
        if not run.scope.cancel_called and now >= run.started + self.timeout:
            _log_stack("A reconcile has timed out, and is being cancelled", run, now)
            run.timed_out = True
            run.scope.cancel()
        if not run.logged and now >= run.started + SLOW:
            run.logged = True
            _log_stack("A reconcile is still running", run, now)
        return min(
            math.inf if run.logged else run.started + SLOW,
            math.inf if run.scope.cancel_called else run.started + self.timeout,
        )


def _log_stack(text: str, run: Run, now: float) -> None:
    log.warning(text, **run.reconciliation.log_fields(), seconds=round(now - run.started), stack=stack_of(run.task))


def stack_of(task: "asyncio.Task[Any]") -> str:
    """It has source lines and no local variables, which may hold a Secret's data."""
    frames = list(awaiting(task.get_coro()))[-_FRAMES:]
    return "".join(traceback.StackSummary.extract(iter(frames)).format())


def awaiting(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    """`Task.get_stack` gives only the outermost frame of a suspended task."""
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
