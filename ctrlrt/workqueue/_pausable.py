"""A rate limiter for work that can end in neither success nor failure."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from ctrlrt.workqueue._limiters import RateLimiter

K = TypeVar("K", bound=Hashable)


class Pausable(Generic[K]):
    """The waits of `limiter`, but a key can keep its count of failures while it waits for something slow.

    A controller takes `requeue_after` for a success and resets the count. So a key that polls for an answer and then
    fails would be retried at the shortest delay for ever, unless its reconciler calls `pause` before each requeue.
    """

    def __init__(self, limiter: RateLimiter[K]) -> None:
        self._limiter = limiter
        self._paused: set[K] = set()

    def pause(self, key: K) -> None:
        """Keep the count of `key` even if the attempt that is under way succeeds."""
        self._paused.add(key)

    def when(self, key: K) -> float:
        """Count a failure of `key`, and say how long it must wait."""
        self._paused.discard(key)
        return self._limiter.when(key)

    def forget(self, key: K) -> None:
        """Reset the count of `key`, unless this attempt was paused."""
        if key in self._paused:
            self._paused.remove(key)
        else:
            self._limiter.forget(key)

    def failures(self, key: K) -> int:
        """How often `key` has failed since its count was last reset."""
        return self._limiter.failures(key)
