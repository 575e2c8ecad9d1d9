"""What a replica does when it gains, gives up or loses a shard."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import anyio
import structlog
from anyio.abc import TaskGroup, TaskStatus

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.shards import Shards
from ctrlrt._controller.user_errors import run_task
from ctrlrt._http.guard import write_guard
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import LeaseLost

Runnable = Callable[[], Awaitable[object]]
Guard = Callable[[], None]

# How long a new holder waits for all caches to catch up. After that, only reads of the slow kinds wait.
_CATCH_UP_SECONDS = 1

log = structlog.get_logger()


class LeaderCallbacks:
    """Runnables that need a Lease, and controllers that are not sharded, go with shard 0."""

    def __init__(
        self,
        shards: Shards | None,
        clusters: Sequence[Cluster],
        members: Callable[[], Iterable[Cluster]],
        controllers: Sequence[ControllerInternals[Any]],
        fail: Callable[[Exception], None],
        clock: Clock,
        grace: float,
    ) -> None:
        shards = shards or Shards(1)
        self._guards, self._held, self._leased = shards.guards, shards.held, shards.leased
        self._clusters, self._controllers, self._fail = clusters, controllers, fail
        self._members, self._clock, self._grace = members, clock, grace
        self._gained: dict[int, Guard] = {}
        # Whether a shard has left since the controllers last forgot the keys of those that are not ours.
        self._shard_left = False
        self._runnables: list[Runnable] = []
        # How many of the runnables have been started in this term, and those that have not ended.
        self._started = 0
        self._running: set[anyio.CancelScope] = set()
        self._news, self._one_ended = asyncio.Event(), asyncio.Event()
        shards.on_loaded = self._news.set

    def add_runnable(self, runnable: Runnable) -> None:
        self._runnables.append(runnable)
        self._news.set()

    def gained(self, shard: int, guard: Guard) -> None:
        self._gained[shard] = guard
        self._leased.join(shard)
        self._news.set()

    async def drain(self, shard: int) -> None:
        """No other key of the shard is served meanwhile, so a reconcile that hangs is cancelled in the end."""
        self._close(shard)
        with self._clock.move_on_after(self._grace) as limit:
            await self._reconciles_ended(shard)
        if limit.cancelled_caught:
            log.warning("Cancelling reconciles that outlasted the grace period of a hand-over", shard=shard)
        self.lost(shard)
        await self._reconciles_ended(shard)
        while shard == 0 and self._running:
            await self._one_ended.wait()

    def lost(self, shard: int) -> None:
        self._close(shard)
        for controller in self._controllers:
            controller.workers.cancel(shard)
        self._held.leave(shard)
        self._leased.leave(shard)
        self._shard_left = True
        self._news.set()
        if shard == 0:
            self._cancel_runnables()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                await self._news.wait()
                self._news.clear()
                if self._shard_left:
                    self._shard_left = False
                    for controller in self._controllers:
                        self._forget_others_keys(controller)
                if loaded := {shard: guard for shard, guard in self._gained.items() if self._has_loaded(shard)}:
                    await self._open(loaded, tasks)
                last_term_has_ended = self._started or not self._running
                if (guard := self._guards.get(0)) is not None and last_term_has_ended:
                    for runnable in self._runnables[self._started :]:
                        self._running.add(scope := anyio.CancelScope())
                        tasks.start_soon(self._lead, runnable, guard, scope)
                    self._started = len(self._runnables)

    def _has_loaded(self, shard: int) -> bool:
        return all(cluster_internals(cluster).informers.has_loaded(shard) for cluster in self._clusters)

    def _forget_others_keys(self, controller: ControllerInternals[Any]) -> None:
        """A generic key stays queued, so that its delay is waited out. It is passed on when its turn comes."""
        scheduler = controller.scheduler
        controller.workers.release(
            lambda key: key not in scheduler.generic.unfinished and scheduler.shard(key) not in self._leased
        )

    async def _open(self, gained: dict[int, Guard], tasks: TaskGroup) -> None:
        """The last holder's writes must show before any work is based on the cache."""
        for member in self._members():
            # A member may be slow, so only those who read it wait for it.
            cluster_internals(member).informers.doubt()
        caught_up = [await tasks.start(_catch_up, cluster) for cluster in self._clusters]
        with self._clock.move_on_after(_CATCH_UP_SECONDS):
            for each in caught_up:
                await each.wait()
        if still_held := [shard for shard, guard in gained.items() if self._gained.get(shard) is guard]:
            for shard in still_held:
                self._guards[shard] = self._gained.pop(shard)
                self._held.join(shard)
            for controller in self._controllers:
                controller.replay(frozenset(still_held))

    async def _lead(self, runnable: Runnable, guard: Guard, scope: anyio.CancelScope) -> None:
        write_guard.set(guard)
        try:
            with scope:
                if not scope.cancel_called:
                    await run_task(runnable, "a runnable")
        except* LeaseLost:
            pass  # The coordinator is about to say so itself.
        except* Exception as errors:
            self._fail(errors)
        finally:
            self._running.discard(scope)
            self._one_ended.set()
            self._one_ended.clear()
            self._news.set()

    async def _reconciles_ended(self, shard: int) -> None:
        for controller in self._controllers:
            await controller.workers.drained(shard)

    def _close(self, shard: int) -> None:
        self._gained.pop(shard, None)
        self._guards.pop(shard, None)

    def _cancel_runnables(self) -> None:
        self._started = 0
        for scope in self._running:
            scope.cancel()


async def _catch_up(cluster: Cluster, *, task_status: TaskStatus[anyio.Event]) -> None:
    """Before the starter resumes, `catch_up` has made every read wait for a consistent one."""
    task_status.started(ended := anyio.Event())
    await cluster_internals(cluster).informers.catch_up()
    ended.set()
