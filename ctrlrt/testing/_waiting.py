"""Waiting for a controller to act, without guessing how long it takes."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeVar, overload

import anyio

from ctrlrt.errors import NotFound

T = TypeVar("T")


@overload
async def eventually(check: Callable[[], Awaitable[T | None]], *, timeout: float = 30) -> T: ...
@overload
async def eventually(check: Callable[[], T | None], *, timeout: float = 30) -> T: ...
async def eventually(check: Callable[[], object], *, timeout: float = 30) -> object:
    """Call `check` until it returns something true, and return that. It may be async.

    `AssertionError` and `NotFound` mean "not yet", so a check made of assertions ends with `return True`.
    After `timeout` seconds this fails with the last problem.
    """
    __tracebackhide__ = True
    problem, cause, pause = "it never returned", None, 0.005
    with anyio.move_on_after(timeout):
        while True:
            try:
                value = check()
                if inspect.isawaitable(value):
                    value = await value
                if value:
                    return value
                problem, cause = f"it returned {value!r}", None
            except (AssertionError, NotFound) as error:
                problem, cause = f"{type(error).__name__}: {error}", error
            await anyio.sleep(pause)
            pause = min(pause * 2, 0.1)
    raise AssertionError(f"the check did not hold within {timeout:g} s: {problem}") from cause
