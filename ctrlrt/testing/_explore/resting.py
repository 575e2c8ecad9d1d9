"""Brings an operator to rest, skipping the waits of its retries and short requeues.

Unlike `settled`, this accepts a reconcile that keeps failing, as the next step may be what mends it, and a watch that
is held back.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.partition import Partition
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt.testing._explore.journal import Journal
from ctrlrt.testing._explore.skipping import SkippingClock
from ctrlrt.testing._settling import _has_caught_up

#: A requeue up to this many seconds is part of the work. A longer one is a safety net, which must not hide a bug.
SOON = 60.0
# After so many rounds of retries and requeues that change nothing, more would not either.
_QUIET_ROUNDS = 5
# An operator may poll for ever, and note the time at each poll.
_MOST_ROUNDS = 30
# Only a hang takes this many seconds without one finished reconcile, even on a loaded machine.
PATIENCE = 90.0
_PAUSE = 0.005


class Unsettled(Exception):
    """The operator does not come to rest, or has stopped."""


@dataclass
class Rest:
    manager: Manager
    clock: SkippingClock
    journal: Journal
    #: Waits for the garbage collector and the workloads.
    cluster_settled: Callable[[], Awaitable[None]]
    #: The plural of the kind whose watch is held back.
    lagging: str

    async def reach(self) -> bool:
        """Returns whether the operator still changes something at each poll. Raises `Unsettled`."""
        quiet, until = 0, self.clock.monotonic() + SOON
        await self._quiet()
        for _ in range(_MOST_ROUNDS):
            changes = len(self.journal.changes)
            if quiet == _QUIET_ROUNDS or not await self._skip_a_wait(until):
                return False
            await self._quiet()
            quiet += 1
            if len(self.journal.changes) > changes:
                quiet, until = 0, self.clock.monotonic() + SOON
        return True

    def failures(self) -> list[str]:
        return [
            f"{controller.name} keeps failing on {key}: {error}"
            for controller in self._controllers
            for key, error in controller.workers.failing.items()
        ]

    @property
    def _controllers(self) -> list[ControllerInternals[Any]]:
        return manager_internals(self.manager).lifecycle.controllers

    async def _skip_a_wait(self, until: float) -> bool:
        """Run each key that waits for a retry, or else those whose timer is next. False if there is none."""
        waits, retried = [], False
        for controller in self._controllers:
            queue = controller.scheduler.queue
            for key in list(controller.scheduler.causes):
                if key in controller.workers.failing or (due := queue.due(key)) is None:
                    queue.add(key)
                    retried = True
                elif self.clock.monotonic() + due <= until:
                    waits.append(due)
        if waits:
            self.clock.skip(min(waits))
            await anyio.sleep(_PAUSE)
        return retried or bool(waits)

    async def _quiet(self) -> None:
        """Wait until the operator has heard of everything, and each of its keys is done or waits for a timer."""
        began, progress = time.monotonic(), self._progress()
        while True:
            if self.journal.runaway:
                raise Unsettled(self.journal.runaway)
            if not (problem := self._busy()):
                before = self._progress()
                await self.cluster_settled()
                problem = self._busy() or await self._behind() or self._busy()
                if not problem and self._progress() == before:
                    return
            if len(self.journal.changes) != progress[0]:
                began, progress = time.monotonic(), self._progress()
            if time.monotonic() - began > PATIENCE:
                raise Unsettled(
                    f"It did not come to rest within {PATIENCE:g} s: {problem or 'reconciles keep running'}"
                )
            await anyio.sleep(_PAUSE)

    def _progress(self) -> tuple[int, int]:
        """Reconciles alone do not count, or a key that polls faster than the server answers would never be quiet."""
        return len(self.journal.changes), self.journal.events

    def _busy(self) -> str:
        for controller in self._controllers:
            for watch in controller.watches:
                if not (watch.synced and watch.subscription.idle):
                    obstacle = watch.subscription.obstacle() or "a source or a handler"
                    return f"{controller.name} is waiting for {obstacle}"
            queue = controller.scheduler.queue
            for key, causes in controller.scheduler.causes.items():
                # The scheduler holds back echoes and hot loops in real time, outside the queue.
                if causes != ["timer"] and queue.due(key) is None:
                    queue.add(key)
            if not queue.idle:
                return f"{controller.name} is still reconciling {', '.join(map(str, controller.workers.running))}"
        return ""

    async def _behind(self) -> str:
        behind: list[str] = []

        async def check(partition: Partition) -> None:
            if not await _has_caught_up(partition):
                behind.append(f"the watch of {partition.collection.resource.gvk} is behind the server")

        async with anyio.create_task_group() as tasks:
            for cluster in manager_internals(self.manager).lifecycle.clusters:
                for informer in cluster_internals(cluster).informers:
                    for partition in informer.partitions:
                        if partition.collection.resource.plural != self.lagging:
                            tasks.start_soon(check, partition)
        return behind[0] if behind else ""
