"""Task groups wrap even a single error in a group, which an `except` for that error would miss."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio

T = TypeVar("T")


def sole(error: BaseException) -> BaseException:
    """The only error in a group, however deeply nested. A group of several stays a group."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


async def side_by_side(functions: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
    """Their results, in order. The first error cancels the others, and is raised as it is."""
    results: dict[int, T] = {}

    async def run(number: int) -> None:
        results[number] = await functions[number]()

    try:
        async with anyio.create_task_group() as tasks:
            for number in range(len(functions)):
                tasks.start_soon(run, number)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
    return [results[number] for number in range(len(functions))]
