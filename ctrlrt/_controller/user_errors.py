"""Telling a slip in users' code from trouble around it."""

import asyncio
import math
from collections.abc import Awaitable, Callable

import anyio

from ctrlrt.errors import Error

#: Python's nearest to Go's panics.
BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError, RecursionError, TypeError)


def is_cancelled() -> bool:
    """Whether a `CancelledError` is meant for this task. Awaiting a task that was cancelled raises one too."""
    task = asyncio.current_task()
    return anyio.current_effective_deadline() == -math.inf or (task is not None and task.cancelling() > 0)


def stray_cancellation(role: str) -> Error:
    return Error(f"{role} awaited something that had been cancelled")


async def run_task(function: Callable[[], Awaitable[object]], role: str) -> None:
    """A stray `CancelledError` becomes an error: a task group would end its other tasks for it, without a word."""
    try:
        await function()
    except asyncio.CancelledError:
        if is_cancelled():
            raise
        raise stray_cancellation(role) from None
