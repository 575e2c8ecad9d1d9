"""One call on behalf of many callers."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """Callers that overlap share one call's result or error. If the one making it is cancelled, the next takes over."""

    _outcome: T | Exception

    def __init__(self) -> None:
        self.under_way = False
        self._lock = anyio.Lock()
        self._finished = 0

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        finished = self._finished
        async with self._lock:
            if self._finished == finished:
                self.under_way = True
                try:
                    self._outcome = await function()
                except Exception as error:
                    self._outcome = error
                finally:
                    self.under_way = False
                self._finished += 1
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome
