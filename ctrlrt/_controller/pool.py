"""How many of a controller's keys run at once."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import anyio
from structlog.contextvars import bind_contextvars, clear_contextvars, get_contextvars

from ctrlrt._telemetry.member_waits import on_member_wait
from ctrlrt._telemetry.reconciliation import current_reconciliation
from ctrlrt.workqueue import ShutDown, WorkQueue
from ctrlrt.workqueue._lanes import LanedQueue

K = TypeVar("K", bound=Hashable)

#: A reconcile that has waited this many seconds for a member gives its place to another. It is real time whatever the
#: clock, as the member's answer takes real time too.
PATIENCE = 0.1
#: The most reconciles of one controller that run without a place.
MAX_REPLACED = 256
# With lanes, a worker that finds this many others waiting for a key ends.
_SPARE = 2


@dataclass(slots=True)
class _Worker:
    #: Another has taken its place, so it ends with its reconcile.
    replaced: bool = False


class Pool(Generic[K]):
    """Runs `count` workers, each of which passes one key at a time to `take`.

    A `LanedQueue` sets the limit itself, for each lane. There the pool has as many workers as keys can run.
    """

    def __init__(
        self,
        queue: WorkQueue[K],
        count: int,
        take: Callable[[K, int, anyio.CancelScope, "asyncio.Task[object]"], Awaitable[None]],
    ) -> None:
        self._queue, self._count, self._take = queue, count, take
        self._laned = isinstance(queue, LanedQueue)
        self._idle = self._replaced = 0
        # For each member, how many waits for it have outlasted the patience and are still going on.
        self._overdue = Counter[str]()

    async def run(self) -> None:
        """Returns once the queue is shut down and every running reconcile has ended."""
        # A worker that a reconcile starts must not inherit that reconcile's log fields or guard.
        self._context = contextvars.copy_context()
        async with anyio.create_task_group() as self._tasks:
            for _ in range(1 if self._laned else self._count):
                self._add_worker()

    def _add_worker(self) -> None:
        self._idle += 1
        self._context.run(self._tasks.start_soon, self._work)

    async def _work(self) -> None:
        """It reuses its cancel scope until that is cancelled, as a new one for each key is costly."""
        queue, log_fields, task, worker = self._queue, get_contextvars(), asyncio.current_task(), _Worker()
        assert task is not None
        on_member_wait.set(None if self._laned else lambda member: self._waiting(worker, member))
        while not worker.replaced:
            with anyio.CancelScope() as scope:
                while not (scope.cancel_called or worker.replaced):
                    try:
                        key, priority = await queue.get()
                    except ShutDown:
                        return
                    self._idle -= 1
                    if self._laned and not self._idle:
                        self._add_worker()
                    try:
                        await self._take(key, priority, scope, task)
                    finally:
                        if worker.replaced:
                            self._replaced -= 1
                        elif self._laned and self._idle >= _SPARE:
                            worker.replaced = True
                        else:
                            self._idle += 1
                    # What one reconcile has bound must not show in the next one's log lines.
                    if get_contextvars() != log_fields:
                        clear_contextvars()
                        bind_contextvars(**log_fields)

    @contextmanager
    def _waiting(self, worker: _Worker, member: str) -> Iterator[None]:
        """Once a member is known to be slow, the next reconciles that wait for it lose no time finding that out."""
        # A task that a reconcile has started may outlive it, and then holds no place.
        reconciliation, overdue = current_reconciliation.get(), False

        def give_way() -> None:
            nonlocal overdue
            overdue = True
            self._overdue[member] += 1
            running = reconciliation is not None and reconciliation.ensured is not None
            if running and not worker.replaced and self._replaced < MAX_REPLACED:
                worker.replaced = True
                self._replaced += 1
                self._add_worker()

        timer = asyncio.get_running_loop().call_later(0 if member in self._overdue else PATIENCE, give_way)
        try:
            yield
        finally:
            timer.cancel()
            if overdue:
                self._overdue[member] -= 1
                if not self._overdue[member]:
                    del self._overdue[member]
