"""Keys that wait for their time, on one timer."""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from ctrlrt._telemetry.clock import Alarm, Clock

K = TypeVar("K", bound=Hashable)


class DelayedKeys(Generic[K]):
    """Calls `release(key, priority)` for each key when it is due."""

    def __init__(self, clock: Clock, release: Callable[[K, int], None]) -> None:
        self._clock, self._release = clock, release
        # An item is (due time, serial number, key). The heap also holds superseded items, at most as many as live ones.
        self._live: dict[K, tuple[tuple[float, int, K], int]] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._serial = itertools.count()
        self._alarm = Alarm(clock, self._release_due)

    def __iter__(self) -> Iterator[K]:
        return iter(self._live)

    def put(self, key: K, priority: int, seconds: float) -> None:
        """A key that already waits keeps the earlier time and the higher priority."""
        due = self._clock.monotonic() + seconds
        if key in self._live:
            item, known_priority = self._live[key]
            priority = max(priority, known_priority)
            if item[0] <= due:
                self._live[key] = item, priority
                return
        item = due, next(self._serial), key
        self._live[key] = item, priority
        heapq.heappush(self._heap, item)
        self._compact()
        self._alarm.ring_by(due)

    def pop(self, key: K) -> int | None:
        """Stop waiting for the key, and give its priority if it was waiting."""
        known = self._live.pop(key, None)
        if known is None:
            return None
        if self._live:
            self._compact()
        else:
            self.clear()
        return known[1]

    def remaining(self, key: K) -> float | None:
        known = self._live.get(key)
        return None if known is None else max(0.0, known[0][0] - self._clock.monotonic())

    def clear(self) -> None:
        self._live.clear()
        self._heap.clear()
        self._alarm.cancel()

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._live):
            self._heap = [item for item, _ in self._live.values()]
            heapq.heapify(self._heap)

    def _release_due(self, now: float) -> float:
        while self._heap and self._heap[0][0] <= now:
            item = heapq.heappop(self._heap)
            known = self._live.get(item[2])
            if known is not None and known[0] is item:
                del self._live[item[2]]
                self._release(item[2], known[1])
        return self._heap[0][0] if self._heap else math.inf
