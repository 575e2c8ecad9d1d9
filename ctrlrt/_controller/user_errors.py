"""Tells bugs in user code from cancellation and passing faults."""

import asyncio
import math
from collections.abc import Awaitable, Callable

import anyio

from ctrlrt.errors import Error

#: Exceptions that most likely mean a bug. Metrics count them where Go counts panics.
BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError, RecursionError, TypeError)


def is_cancelled() -> bool:
    """Whether a `CancelledError` is meant for this task. Awaiting a task that was cancelled raises one too."""
    task = asyncio.current_task()
    return anyio.current_effective_deadline() == -math.inf or (task is not None and task.cancelling() > 0)


def stray_cancellation(role: str) -> Error:
    return Error(f"{role} awaited something that had been cancelled")


async def run_task(function: Callable[[], Awaitable[object]], role: str) -> None:
    """Await user code, and turn a `CancelledError` that was not meant for this task into an error.

    Otherwise the task group would silently cancel its other tasks.
    """
    try:
        await function()
    except asyncio.CancelledError:
        if is_cancelled():
            raise
        raise stray_cancellation(role) from None
