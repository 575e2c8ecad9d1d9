"""Which of a controller's keys have a task, and when each task begins and ends."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import anyio
import structlog

from ctrlrt._cache.roster import Stays
from ctrlrt._controller.overdue import stack_of
from ctrlrt._telemetry.clock import Clock, Timer

K = TypeVar("K", bound=Hashable)

# Seconds after its cancellation at which a task that still runs has its stack logged.
_SLOW_TO_END = 10.0
# After so many starts in a row within `_SPACING` seconds of the last, a key's tasks start only that often. As for other
# hot loops it is real time, whatever the clock.
_QUICK_STARTS, _SPACING = 20, 1.0

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class KeyTask:
    #: What it was started for.
    stamp: object
    not_before: float
    quick_starts: int = 0
    #: Its last error, while it waits out a backoff.
    error: str = ""
    overdue: Timer | None = None


class KeyTasks(Generic[K]):
    def __init__(self, controller: str, clock: Clock) -> None:
        self._controller, self._clock, self._stays = controller, clock, Stays[K]()
        self.running = self._stays.running
        # A task that has returned stays wanted, so that it does not start again. A cancelled one may still be active.
        self._wanted: dict[K, KeyTask] = {}
        self.active: dict[K, tuple[KeyTask, asyncio.Task[Any]]] = {}

    def __iter__(self) -> Iterator[K]:
        """The keys that have a task, even one that has yet to start or to end."""
        return iter(self._stays)

    def changing(self) -> Iterator[K]:
        """The keys whose task has yet to start or to end."""
        return (key for key in self if key not in self.active or self.active[key][0] is not self._wanted.get(key))

    def started(self) -> set[K]:
        """The keys that have a task, or whose task has ended and does not start again as it is."""
        return {*self, *self._wanted}

    def failing(self) -> dict[K, str]:
        return {key: task.error for key, task in self._wanted.items() if task.error}

    def ensure(self, key: K, stamp: object, job: Callable[[KeyTask], Awaitable[object]]) -> None:
        """Make `job` the key's task, unless it has one with that stamp. It runs in the caller's context."""
        if (earlier := self._wanted.get(key)) is None or earlier.stamp != stamp:
            self.end(key)
            task = self._wanted[key] = _after(earlier, stamp)
            self._stays.begin(key, partial(self._run, key, task, job))

    def withdraw(self, key: K, task: KeyTask) -> None:
        """The task could not do what it was started for, so the next `ensure` starts one whatever the stamp."""
        if self._wanted.get(key) is task:
            del self._wanted[key]

    def end(self, key: K) -> None:
        self._wanted.pop(key, None)
        self._stays.end(key)
        if key in self.active and (task := self.active[key][0]).overdue is None:
            task.overdue = self._clock.call_later(_SLOW_TO_END, partial(self._report_overdue, key))

    def end_all(self, leaving: Callable[[K], bool]) -> None:
        for key in list(filter(leaving, self._wanted)):
            self.end(key)

    async def drain(self, leaving: Callable[[K], bool]) -> None:
        """Cancel the tasks of these keys, and wait until they have ended."""
        self.end_all(leaving)
        for key in filter(leaving, self):
            await self._stays.ended(key)

    async def _run(self, key: K, task: KeyTask, job: Callable[[KeyTask], Awaitable[object]]) -> None:
        if (wait := task.not_before - time.monotonic()) > 0:
            await anyio.sleep(wait)
        current = asyncio.current_task()
        assert current is not None
        self.active[key] = task, current
        try:
            await job(task)
        finally:
            del self.active[key]
            if task.overdue is not None:
                task.overdue.cancel()

    def _report_overdue(self, key: K) -> None:
        log.warning(
            "A cancelled task is still running, and holds up its next start or its hand-over",
            controller=self._controller,
            key=str(key),
            stack=stack_of(self.active[key][1]),
        )


def _after(earlier: KeyTask | None, stamp: object) -> KeyTask:
    """A task that edits its own object at each start would otherwise start afresh at full speed, for ever."""
    now = time.monotonic()
    if earlier is None or now >= earlier.not_before + _SPACING:
        return KeyTask(stamp, now)
    if (quick_starts := earlier.quick_starts + 1) < _QUICK_STARTS:
        return KeyTask(stamp, now, quick_starts)
    if quick_starts == _QUICK_STARTS:
        log.warning("Hot loop: the object keeps changing, so its task keeps starting afresh")
    # One that replaces a waiting task takes over its turn, so that steady edits cannot put off the start for good.
    return KeyTask(stamp, earlier.not_before + (_SPACING if now >= earlier.not_before else 0), quick_starts)
