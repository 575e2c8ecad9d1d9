"""The work queue.

A key is queued at most once, either ready or delayed, and is held by at most one worker. A key that is added while
held keeps its place, but is passed over until `done`. The queue belongs to one event loop, and needs no lock or task.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import Error
from ctrlrt.workqueue._delayed import DelayedKeys
from ctrlrt.workqueue._limiters import ExponentialBackoff, RateLimiter
from ctrlrt.workqueue._metrics import QueueMetrics
from ctrlrt.workqueue._ready import ReadyKeys

K = TypeVar("K", bound=Hashable)

LOW_PRIORITY = -100
"""For keys that probably need no work, such as those of an initial list. Ordinary priority is 0."""

# A worker that finds a backlog and never has to wait would starve the event loop, so `get` yields this often.
# It is measured in real time, even if the queue was given another clock.
_TIME_SLICE = 0.001


class ShutDown(Error):
    """The queue has been shut down."""


class WorkQueue(Generic[K]):
    """Hands keys to workers: higher priority first, then in the order that they became ready.

    No key starves: one with n older keys ready starts within 10 * (n + 1) turns, whatever arrives later.
    """

    def __init__(
        self,
        *,
        name: str = "",
        rate_limiter: RateLimiter[K] | None = None,
        clock: Clock | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        self._limiter: RateLimiter[K] = ExponentialBackoff() if rate_limiter is None else rate_limiter
        self._clock = clock or Clock()
        self._ready: ReadyKeys[K] = ReadyKeys()
        self._delayed: DelayedKeys[K] = DelayedKeys(self._clock, self._make_ready)
        self._held: dict[K, float] = {}
        self._failed: set[K] = set()
        self._getters: deque[asyncio.Future[None]] = deque()
        self._slice_ends = self._last_wait = 0.0
        self._shut_down = False
        self._metrics = QueueMetrics(lambda: self._ready.depths(), self._held_for)
        if metrics is not None:
            self._metrics.register(metrics, name)

    def __len__(self) -> int:
        """The number of ready keys."""
        return len(self._ready)

    @property
    def idle(self) -> bool:
        """Whether no key is ready or held. Some may be delayed."""
        return not self._ready and not self._held

    def due(self, key: K) -> float | None:
        """Seconds until the key is ready: 0 if it is, None if it is not queued."""
        return 0.0 if key in self._ready else self._delayed.remaining(key)

    def add(self, key: K, *, priority: int = 0) -> None:
        """Make the key ready, ending any delay. A key that is already queued keeps the higher priority."""
        if self._shut_down:
            return
        delayed_priority = self._delayed.pop(key)
        self._make_ready(key, priority if delayed_priority is None else max(priority, delayed_priority))

    def add_after(self, key: K, seconds: float, *, priority: int = 0) -> None:
        """Make the key ready in `seconds`, unless it is due sooner. Raises `ValueError` for nan."""
        if math.isnan(seconds):
            raise ValueError("a delay must be a number of seconds, not nan")
        if self._shut_down:
            return
        if seconds > 0:
            self._metrics.retries += 1
        if seconds <= 0 or key in self._ready:
            self.add(key, priority=priority)
        else:
            self._delayed.put(key, priority, seconds)

    def add_rate_limited(self, key: K, *, priority: int = 0) -> float:
        """Count a failure and add the key after the rate limiter's delay, which is returned."""
        seconds = self._limiter.when(key)
        self._failed.add(key)
        self.add_after(key, seconds, priority=priority)
        return seconds

    def forget(self, key: K) -> None:
        """Reset the key's failures. It stays queued."""
        self._limiter.forget(key)
        if self._failed:
            self._failed.discard(key)

    def failures(self, key: K) -> int:
        """How often the key has been added with `add_rate_limited` since `forget`, as the rate limiter counts it."""
        return self._limiter.failures(key)

    def discard(self, key: K) -> None:
        """Remove the key, ready or delayed. Its failures stay counted, and a worker that holds it must call `done`."""
        self._ready.discard(key)
        self._delayed.pop(key)

    async def get(self) -> tuple[K, int]:
        """Wait for a key and hold it until `done`. Returns the key and its priority, or raises `ShutDown`.

        A key is taken only after the last await, so a cancelled call has taken none.
        """
        if self._ready and time.monotonic() > self._slice_ends:
            await asyncio.sleep(0)
            self._slice_ends = time.monotonic() + _TIME_SLICE
        while (taken := self._ready.take(self._held)) is None:
            if self._shut_down:
                raise ShutDown("the work queue has been shut down")
            await self._wait()
        key, priority, since = taken
        self._held[key] = now = self._clock.monotonic()
        self._last_wait = now - since
        self._metrics.waited.observe(self._last_wait)
        return key, priority

    def done(self, key: K) -> None:
        """Release a key that `get` returned. If it was added again meanwhile, another worker can now get it."""
        since = self._held.pop(key, None)
        if since is None:
            return
        self._metrics.worked.observe(self._clock.monotonic() - since)
        if key in self._ready:
            self._wake_one()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[tuple[K, int]]:
        """`get` on entering the block, and `done` on leaving it."""
        key, priority = await self.get()
        try:
            yield key, priority
        finally:
            self.done(key)

    def shut_down(self) -> None:
        """Abandon the queued keys and ignore later adds. Every `get`, waiting or yet to come, raises ShutDown."""
        self._shut_down = True
        self._ready.clear()
        self._delayed.clear()
        while self._getters:
            self._wake_one()

    def _make_ready(self, key: K, priority: int) -> None:
        if self._ready.put(key, priority, self._clock.monotonic()):
            self._metrics.adds += 1
            if self._getters and key not in self._held:
                self._wake_one()

    async def _wait(self) -> None:
        getter = asyncio.get_running_loop().create_future()
        self._getters.append(getter)
        try:
            await getter
        except asyncio.CancelledError:
            if getter in self._getters:
                self._getters.remove(getter)
            elif not getter.cancelled():
                self._wake_one()  # it was woken for a key, which another worker must now take
            raise
        self._slice_ends = time.monotonic() + _TIME_SLICE

    def _wake_one(self) -> None:
        while self._getters:
            getter = self._getters.popleft()
            if not getter.cancelled():
                getter.set_result(None)
                return

    def _held_for(self) -> list[float]:
        now = self._clock.monotonic()
        return [now - since for since in self._held.copy().values()]


def known_keys(queue: WorkQueue[K]) -> set[K]:
    """Those that are ready or delayed, or whose failures are still counted."""
    return {*queue._ready, *queue._delayed, *queue._failed}  # noqa: SLF001 - for controllers, and not part of the API


def last_wait(queue: WorkQueue[K]) -> float:
    """How many seconds the key that was taken last had waited in the queue."""
    return queue._last_wait  # noqa: SLF001 - for the controllers' history, and not part of the queue's API
