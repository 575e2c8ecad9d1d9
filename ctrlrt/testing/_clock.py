"""A clock that moves only when a test says so."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import anyio

from ctrlrt._telemetry.clock import Clock, Timer

_NANOS = 10**9
# Enough turns of the event loop for a woken task to wake others and sleep again. It does not cover I/O.
_SETTLING_TURNS = 20


@dataclass(eq=False)
class _ManualTimer:
    due: float
    callback: Callable[[], object]
    pending: "dict[_ManualTimer, None]"

    def cancel(self) -> None:
        self.pending.pop(self, None)


class ManualClock(Clock):
    """Stands still between calls of `advance`. The time of day begins at `start`, by default the real one."""

    def __init__(self, start: datetime | None = None) -> None:
        self._start = start or datetime.now(UTC)
        # Whole nanoseconds, so that ten steps of 0.1 make exactly one second.
        self._elapsed: float = 0
        self._pending: dict[_ManualTimer, None] = {}
        self._timer_set: anyio.Event | None = None

    def monotonic(self) -> float:
        """The seconds by which it has been advanced."""
        return self._elapsed / _NANOS

    def now(self) -> datetime:
        """`start`, plus the time by which it has been advanced."""
        return self._start + timedelta(seconds=self.monotonic())

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        """Call `callback` once the clock has advanced by `seconds`. If that is 0 or less, it needs no `advance`."""
        if seconds <= 0:
            return asyncio.get_running_loop().call_soon(callback)
        due = self._elapsed + round(seconds * _NANOS) if math.isfinite(seconds) else math.inf
        timer = _ManualTimer(due, callback, self._pending)
        self._pending[timer] = None
        if self._timer_set is not None:
            self._timer_set.set()
            self._timer_set = None
        return timer

    @property
    def timers(self) -> list[float]:
        """The seconds left on each timer, sleep and timeout, soonest first."""
        return sorted((timer.due - self._elapsed) / _NANOS for timer in self._pending)

    async def wait_for_timer(self, within: float = math.inf) -> float:
        """Wait until somebody sleeps or sets a timer that ends within so many seconds. Gives the seconds left on it."""
        while not self._pending or self.timers[0] > within:
            self._timer_set = self._timer_set or anyio.Event()
            await self._timer_set.wait()
        return self.timers[0]

    async def advance(self, seconds: float) -> None:
        """Move time on, firing timers in order, each at its own time, and letting tasks run between them.

        Raises `ValueError` if `seconds` is negative or not finite.
        """
        if not 0 <= seconds < math.inf:
            raise ValueError(f"a clock advances by a finite time that is not negative, not by {seconds}")
        target = self._elapsed + round(seconds * _NANOS)
        await _settle()
        while (timer := min(self._pending, key=lambda timer: timer.due, default=None)) and timer.due <= target:
            self._elapsed = timer.due
            timer.cancel()
            timer.callback()
            await _settle()
        self._elapsed = max(self._elapsed, target)


async def _settle() -> None:
    for _ in range(_SETTLING_TURNS):
        await asyncio.sleep(0)
