"""Retrying a read-modify-write that lost a race."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

from ctrlrt.errors import Conflict

T = TypeVar("T")


async def retry_on_conflict(attempt: Callable[[], Awaitable[T]], *, tries: int = 5) -> T:
    """Call `attempt` until it raises no `Conflict`, about 10 ms apart. Each call must read the object afresh.

    `manager.client` will do for that: after a conflict, it reads that object from the server.
    Raises the last `Conflict` after `tries` calls.
    """
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(Conflict),
        stop=tenacity.stop_after_attempt(tries),
        wait=tenacity.wait_random(0.010, 0.011),
        reraise=True,
    )

    async def call() -> T:  # tenacity awaits only coroutine functions, and `attempt` may be a lambda.
        return await attempt()

    return await retrying(call)
