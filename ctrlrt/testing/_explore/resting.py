"""Brings an operator to rest, skipping the waits of its retries and short requeues.

Unlike `settled`, this accepts a reconcile that keeps failing, as the next step may be what mends it, and a watch that
is held back.
"""

import time
from typing import Any

import anyio

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.partition import Partition
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt.testing._busy_tasks import busy_task, task_sleeps
from ctrlrt.testing._explore.journal import Journal
from ctrlrt.testing._explore.skipping import SkippingClock
from ctrlrt.testing._explore.surroundings import Surroundings
from ctrlrt.testing._explore.tap import Line
from ctrlrt.testing._settling import available_clusters, lag_of, undecided

#: A requeue up to this many seconds is part of the work. A longer one is a safety net, which must not hide a bug.
SOON = 60.0
# After so many rounds of retries and requeues that change nothing, more would not either.
_QUIET_ROUNDS = 5
# An operator may poll for ever, and note the time at each poll.
_MOST_ROUNDS = 30
# Only a hang takes this many seconds without a write, even on a loaded machine.
PATIENCE = 90.0
_PAUSE = 0.01


class Unsettled(Exception):
    """The operator does not come to rest, or has stopped."""


class Resting:
    """Make it just before the manager starts."""

    def __init__(
        self, manager: Manager, clock: SkippingClock, line: Line, journal: Journal, surroundings: Surroundings
    ) -> None:
        self._manager, self._clock, self._journal, self._surroundings = manager, clock, journal, surroundings
        self._line, self._lifecycle = line, manager_internals(manager).lifecycle
        #: The plural of the kind whose watch is held back.
        self.lagging = ""
        # The number of moves when the caches were last known to be current, as they are after their first lists.
        self._current_at = journal.moves if surroundings.calm else -1

    async def reach(self) -> bool:
        """Returns whether the operator still changes something at each poll. Raises `Unsettled`."""
        quiet, until = 0, self._clock.monotonic() + SOON
        await self._quiet()
        for _ in range(_MOST_ROUNDS):
            changes = len(self._journal.changes)
            if quiet == _QUIET_ROUNDS or not await self._skip_a_wait(until):
                return False
            await self._quiet()
            quiet += 1
            if len(self._journal.changes) > changes:
                quiet, until = 0, self._clock.monotonic() + SOON
        return True

    def failures(self) -> list[str]:
        return [
            f"{controller.name} keeps failing on {key}: {error}"
            for controller in self._controllers
            for key, error in (controller.workers.failing | controller.workers.tasks.failing()).items()
        ]

    @property
    def _controllers(self) -> list[ControllerInternals[Any]]:
        return self._lifecycle.controllers

    async def _skip_a_wait(self, until: float) -> bool:
        """Run each key that waits for a retry, or else those whose timer is next. False if there is none."""
        waits, retried = [], False
        for controller in self._controllers:
            waits += [each for each in task_sleeps(controller) if self._clock.monotonic() + each <= until]
            queue = controller.scheduler.queue
            for key in list(controller.scheduler.causes):
                if key in controller.workers.failing or (due := queue.due(key)) is None:
                    queue.add(key)
                    retried = True
                elif self._clock.monotonic() + due <= until:
                    waits.append(due)
        if waits:
            self._clock.skip(min(waits))
        return retried or bool(waits)

    async def _quiet(self) -> None:
        """Wait until the operator has heard of everything, and each of its keys is done or waits for a timer."""
        journal, began = self._journal, time.monotonic()
        while True:
            moves, events = journal.moves, journal.events
            await anyio.sleep(_PAUSE)
            if journal.runaway:
                raise Unsettled(journal.runaway)
            # The server is asked last, and only when all looks still.
            problem = self._busy() or ("objects keep changing" if journal.events != events else "")
            problem = problem or await self._surroundings.pending() or self._busy() or await self._behind()
            problem = problem or self._busy()
            if journal.moves != moves:
                began = time.monotonic()
            elif not problem:
                return
            elif time.monotonic() - began > PATIENCE:
                raise Unsettled(f"It did not come to rest within {PATIENCE:g} s: {problem}")

    def _busy(self) -> str:
        for controller in self._controllers:
            for watch in controller.watches:
                if not (watch.synced and watch.subscription.idle):
                    return f"{controller.name} is waiting for {watch.subscription.awaited() or 'its start'}"
            queue = controller.scheduler.queue
            for key, causes in controller.scheduler.causes.items():
                # The scheduler holds back echoes and hot loops in real time, outside the queue.
                if causes != ["timer"] and queue.due(key) is None:
                    queue.add(key)
            if problem := busy_task(controller):
                return problem
            if not queue.idle:
                return f"{controller.name} is still reconciling {', '.join(map(str, controller.workers.running))}"
        # A key may be polling for the result of a runnable or a source, which no queue shows.
        return "a background task is still waiting for the server" if self._line.asking else undecided(self._manager)

    async def _behind(self) -> str:
        behind: list[str] = []
        # The journal does not know of writes to members.
        if (moves := self._journal.moves) == self._current_at and not self._lifecycle.fleets:
            return ""

        async def check(cluster: Cluster, partition: Partition) -> None:
            if problem := await lag_of(cluster, partition):
                behind.append(problem)

        async with anyio.create_task_group() as tasks:
            for cluster in available_clusters(self._manager):
                for informer in cluster_internals(cluster).informers:
                    for partition in informer.partitions:
                        if partition.collection.resource.plural != self.lagging:
                            tasks.start_soon(check, cluster, partition)
        if behind:
            return behind[0]
        self._current_at = -1 if self.lagging else moves
        return ""
