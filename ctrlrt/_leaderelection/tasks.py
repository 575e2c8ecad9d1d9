"""Two small tools for loops that wait."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.tasks import sole

#: Timers may fire early by their resolution. A loop that waits out the rest must not spin.
MIN_WAIT = 0.001


class Signal:
    """Wakes the tasks that wait for it. Set while none does, it ends the next wait at once."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._event = clock, anyio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, at_most: float) -> None:
        with self._clock.move_on_after(max(at_most, 0)):
            await self._event.wait()
        if self._event.is_set():
            self._event = anyio.Event()


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """Tasks that are cancelled when the block ends. A single error comes out as itself, not in a group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        error = sole(group)
    else:
        return
    raise error
