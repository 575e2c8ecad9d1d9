"""Retrying a read-modify-write that lost a race."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from ctrlrt.errors import Conflict

T = TypeVar("T")


async def retry_on_conflict(attempt: Callable[[], Awaitable[T]], *, tries: int = 5) -> T:
    """Call `attempt` until it raises no `Conflict`, about 10 ms apart. Each call must read the object afresh.

    `manager.client` will do for that: after a conflict, it reads that object from the server.
    """
    try:
        return await attempt()
    except Conflict:
        if tries <= 1:
            raise
    import tenacity  # Most programs never get here, and need not pay for the import.

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(Conflict),
        stop=tenacity.stop_after_attempt(tries - 1),
        wait=tenacity.wait_random(0.010, 0.011),
        reraise=True,
    )

    async def call() -> T:  # tenacity awaits only coroutine functions, and `attempt` may be a lambda.
        return await attempt()

    return await retrying(call)
