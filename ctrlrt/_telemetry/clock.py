"""The one source of time, so that tests can replace it."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Protocol

import anyio


class Timer(Protocol):
    """A scheduled call, as `Clock.call_later` returns it."""

    def cancel(self) -> None:
        """Prevent the call. Does nothing if it has already been made."""


class Clock:
    """Real time. A replacement overrides `monotonic`, `now` and `call_later`."""

    def monotonic(self) -> float:
        """Seconds since an arbitrary start."""
        return time.monotonic()

    def now(self) -> datetime:
        """The time of day, for timestamps only."""
        return datetime.now(UTC)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        """Have the event loop call `callback` in `seconds`, unless the returned timer is cancelled first."""
        return asyncio.get_running_loop().call_later(seconds, callback)

    async def sleep(self, seconds: float) -> None:
        """Wait for `seconds`, as this clock measures them."""
        with self.move_on_after(seconds):
            await anyio.sleep_forever()

    @contextmanager
    def move_on_after(self, seconds: float) -> Iterator[anyio.CancelScope]:
        """Cancel the block after `seconds`; the scope's `cancelled_caught` tells whether that happened."""
        with anyio.CancelScope() as scope:
            timer = self.call_later(seconds, scope.cancel)
            try:
                yield scope
            finally:
                timer.cancel()


class Alarm:
    """One timer that can be moved. It calls `ring(now)`, which returns when to ring next, or infinity for never."""

    def __init__(self, clock: Clock, ring: Callable[[float], float]) -> None:
        self._clock, self._ring = clock, ring
        self._timer: Timer | None = None
        self._due = math.inf

    def ring_by(self, due: float) -> None:
        """Ring at the monotonic time `due`, unless the alarm is already set for an earlier one."""
        if due < self._due:
            self.cancel()
            self._due, self._timer = due, self._clock.call_later(due - self._clock.monotonic(), self._fire)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._due, self._timer = math.inf, None

    def _fire(self) -> None:
        # Event loops round their timers, and may fire a little early.
        now = max(self._clock.monotonic(), self._due)
        self.cancel()
        self.ring_by(self._ring(now))
