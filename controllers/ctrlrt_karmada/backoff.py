"""Keeps a key's count of failures while it waits for the interpreter."""

from ctrlrt import Request, Result
from ctrlrt.workqueue import RateLimiter
from ctrlrt_karmada.interpreter import InterpreterBusy


class Backoff:
    """A controller's rate limiter. A requeue counts as a success, so under a plain one a key that fails after each
    slow answer would be retried at the shortest delay for ever.
    """

    def __init__(self, limiter: RateLimiter[Request]) -> None:
        self._limiter = limiter
        self._waiting: set[Request] = set()

    def come_back(self, key: Request, busy: InterpreterBusy) -> Result:
        """What the reconciler returns when the interpreter is busy."""
        self._waiting.add(key)
        return Result(requeue_after=busy.retry_after)

    def when(self, key: Request) -> float:
        return self._limiter.when(key)

    def forget(self, key: Request) -> None:
        if key in self._waiting:
            self._waiting.remove(key)
        else:
            self._limiter.forget(key)

    def failures(self, key: Request) -> int:
        return self._limiter.failures(key)
