"""The one source of time, so that tests can replace it."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Protocol

import anyio


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """Real time. A replacement overrides `monotonic`, `now` and `call_later`."""

    def monotonic(self) -> float:
        """Seconds since an arbitrary start."""
        return time.monotonic()

    def now(self) -> datetime:
        """The time of day, for timestamps only."""
        return datetime.now(UTC)

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, callback)

    async def sleep(self, seconds: float) -> None:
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
