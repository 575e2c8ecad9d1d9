"""Rate limiters decide how long a key waits after a failure. All times are in seconds."""

import math
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

from ctrlrt._telemetry.clock import Clock

K = TypeVar("K", bound=Hashable, contravariant=True)


class RateLimiter(Protocol[K]):
    """Decides how long a key waits before it is tried again."""

    def when(self, key: K) -> float:
        """Count a failure of `key`, and return the seconds that it must wait."""

    def forget(self, key: K) -> None:
        """Reset the count of failures of `key`."""

    def failures(self, key: K) -> int:
        """How often `key` has failed since it was last forgotten."""


class _PerKey:
    def __init__(self) -> None:
        self._failures: dict[Hashable, int] = {}

    def forget(self, key: Hashable) -> None:
        """Reset the count of failures of `key`."""
        self._failures.pop(key, None)

    def failures(self, key: Hashable) -> int:
        """How often `key` has failed since it was last forgotten."""
        return self._failures.get(key, 0)

    def _count_failure(self, key: Hashable) -> int:
        self._failures[key] = count = self.failures(key) + 1
        return count


class ExponentialBackoff(_PerKey):
    """A key waits `base` seconds, doubled with each further failure up to `maximum`. This is a queue's default.

    Raises `ValueError` for a negative or infinite argument.
    """

    def __init__(self, base: float = 0.005, maximum: float = 1000.0) -> None:
        super().__init__()
        _check_not_negative(base=base, maximum=maximum)
        self._base, self._maximum = base, maximum

    def when(self, key: Hashable) -> float:
        """Count a failure of `key`, and return the seconds that it must wait."""
        doublings = min(self._count_failure(key) - 1, 1000)  # a larger power overflows a float
        return min(self._base * 2.0**doublings, self._maximum)


class FastSlow(_PerKey):
    """A key waits `fast` seconds after each of its first `fast_attempts` failures, and `slow` seconds after that.

    Raises `ValueError` for a negative or infinite argument.
    """

    def __init__(self, fast: float, slow: float, fast_attempts: int) -> None:
        super().__init__()
        _check_not_negative(fast=fast, slow=slow, fast_attempts=fast_attempts)
        self._fast, self._slow, self._fast_attempts = fast, slow, fast_attempts

    def when(self, key: Hashable) -> float:
        """Count a failure of `key`, and return the seconds that it must wait."""
        return self._fast if self._count_failure(key) <= self._fast_attempts else self._slow


class TokenBucket:
    """Limits the retries of all keys together: `burst` at once, and then `rate` a second.

    Raises `ValueError` for a negative or infinite argument, or a `rate` of zero.
    """

    def __init__(self, rate: float = 10.0, burst: int = 100, *, clock: Clock | None = None) -> None:
        _check_not_negative(rate=rate, burst=burst)
        if rate == 0:
            raise ValueError("rate must be above zero")
        self._rate, self._burst, self._clock = rate, burst, clock or Clock()
        self._tokens, self._counted_at = float(burst), self._clock.monotonic()

    def when(self, key: Hashable) -> float:
        """Take a token, and return the seconds until it is available."""
        now = self._clock.monotonic()
        # A negative count means that future tokens are already reserved for waiting keys.
        self._tokens = min(self._tokens + (now - self._counted_at) * self._rate, self._burst) - 1
        self._counted_at = now
        return max(0.0, -self._tokens / self._rate)

    def forget(self, key: Hashable) -> None:
        """Do nothing, since the bucket keeps no state for a key."""

    def failures(self, key: Hashable) -> int:
        """Always 0, since the bucket counts no failures."""
        return 0


class MaxOf(Generic[K]):
    """The longest wait that any of the limiters asks for."""

    def __init__(self, first: RateLimiter[K], *others: RateLimiter[K]) -> None:
        self._limiters = (first, *others)

    def when(self, key: K) -> float:
        """Count a failure with every limiter, and return the longest wait."""
        return max(limiter.when(key) for limiter in self._limiters)

    def forget(self, key: K) -> None:
        """Reset the count of failures of `key` in every limiter."""
        for limiter in self._limiters:
            limiter.forget(key)

    def failures(self, key: K) -> int:
        """The highest count of failures that any limiter has for `key`."""
        return max(limiter.failures(key) for limiter in self._limiters)


class Capped(Generic[K]):
    """The wait that `limiter` asks for, but at most `maximum`."""

    def __init__(self, limiter: RateLimiter[K], maximum: float) -> None:
        _check_not_negative(maximum=maximum)
        self._limiter, self._maximum = limiter, maximum

    def when(self, key: K) -> float:
        """Count a failure of `key`, and return the limiter's wait or `maximum`, whichever is shorter."""
        return min(self._limiter.when(key), self._maximum)

    def forget(self, key: K) -> None:
        """Reset the count of failures of `key`."""
        self._limiter.forget(key)

    def failures(self, key: K) -> int:
        """How often `key` has failed since it was last forgotten."""
        return self._limiter.failures(key)


def _check_not_negative(**arguments: float) -> None:
    for name, value in arguments.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, but is {value}")
