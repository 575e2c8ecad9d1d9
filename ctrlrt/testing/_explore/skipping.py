"""A clock that runs in real time, and can also jump."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ctrlrt._telemetry.clock import Clock, Timer


@dataclass(eq=False)
class _Timer:
    due: float
    callback: Callable[[], object]
    pending: dict["_Timer", asyncio.TimerHandle]

    def cancel(self) -> None:
        if handle := self.pending.pop(self, None):
            handle.cancel()

    def ring_in(self, seconds: float) -> None:
        self.cancel()
        self.pending[self] = asyncio.get_running_loop().call_later(seconds, self._ring)

    def _ring(self) -> None:
        del self.pending[self]
        self.callback()


class SkippingClock(Clock):
    def __init__(self, skipped: float) -> None:
        #: By how many seconds it is ahead.
        self.skipped = skipped
        self._pending: dict[_Timer, asyncio.TimerHandle] = {}

    def monotonic(self) -> float:
        return time.monotonic() + self.skipped

    def now(self) -> datetime:
        return datetime.now(UTC) + timedelta(seconds=self.skipped)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = _Timer(self.monotonic() + seconds, callback, self._pending)
        timer.ring_in(seconds)
        return timer

    def skip(self, seconds: float) -> None:
        self.skipped += seconds
        for timer in list(self._pending):
            timer.ring_in(timer.due - self.monotonic())

    def stop(self) -> None:
        """Drop the timers, as a process's end does."""
        for timer in list(self._pending):
            timer.cancel()
