"""The order in which a manager starts and stops.

Start: servers, connections, CRDs, caches, start functions, runnables and workers, the election.
Stop: running reconciles finish, then runnables end, the Lease is released, and the rest goes in reverse.
"""

import asyncio
import contextvars
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Any

import anyio
import structlog
from anyio.abc import TaskStatus

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.roster import Roster
from ctrlrt._clusters.clusters import ClustersInternals
from ctrlrt._clusters.member import Member
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.user_errors import run_task
from ctrlrt._controller.watch import WatchInternals
from ctrlrt._controller.wiring import Runtime
from ctrlrt._leaderelection import coordinator_for
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt._leaderelection.shard_keys import shard_keys_digest
from ctrlrt._manager.leader_callbacks import LeaderCallbacks, Runnable
from ctrlrt._objects.resource import Resource
from ctrlrt._telemetry.clock import Clock, Timer
from ctrlrt._telemetry.logs import configure_logging, hide_local_variables
from ctrlrt._telemetry.tasks import sole
from ctrlrt.errors import Error, WiringError

log = structlog.get_logger()


class Lifecycle:
    def __init__(
        self, runtime: Runtime, election: LeaderElection | None, install_crds: bool, sync_timeout: float, grace: float
    ) -> None:
        self.clusters = [runtime.cluster]
        #: One for each call of `manager.clusters`. Unlike `clusters`, members hold up neither the start nor readiness.
        self.fleets = runtime.fleets
        #: Keeps the roster of the main cluster's namespaces, if they are selected by label. It is filled once entered.
        self.selection: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
        self.controllers: list[ControllerInternals[Any]] = []
        self.crds: list[type[Resource]] = []
        #: The group and name of each kind that has a conversion webhook.
        self.converted: Callable[[], Collection[tuple[str, str]]] = tuple
        self.hooks: list[Runnable] = []
        #: Called, perhaps more than once, when the manager begins to stop or loses its Lease.
        self.ending: Callable[[], None] = lambda: None
        #: Entered first and left last, on every replica.
        self.servers: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        #: Whether all the servers have started.
        self.serving = False
        #: Whether one of them serves webhooks.
        self.has_webhooks: Callable[[], bool] = lambda: False
        #: Whether the start functions have run.
        self.prepared = False
        #: Set once every controller's sources have synced.
        self.synced = asyncio.Event()
        self.caches_running = asyncio.Event()
        self._runtime, self._install_crds, self._sync_timeout = runtime, install_crds, sync_timeout
        self.grace = math.inf if grace < 0 else grace
        self._callbacks = LeaderCallbacks(
            runtime.shards, self.clusters, self.members, self.controllers, self.fail, runtime.clock, self.grace
        )
        self.coordinator = (
            coordinator_for(
                election, cluster_internals(runtime.cluster).rest, runtime.clock, runtime.metrics, self._callbacks
            )
            if election
            else None
        )
        if self.coordinator and runtime.shards and election and election.shards:
            self.coordinator.forward_keys(runtime.shards, self.controllers)
        self._names: dict[str, bool] = {}
        self.barriers: dict[str, list[WatchInternals]] = {}
        self.runnables: list[Runnable] = []
        self.stopping = asyncio.Event()
        self.failure: Exception | None = None
        self._starting: anyio.CancelScope | None = None
        self.has_run = False
        self._start_watches: Callable[[Runnable], object] | None = None
        self._start_work: Callable[[Runnable], object] | None = None

    def members(self) -> list[Member]:
        return [member for fleet in self.fleets for member in fleet.roster]

    def wired(self) -> list[Cluster]:
        """The fixed clusters, and the templates from which members take their settings."""
        return [*self.clusters, *(fleet.template for fleet in self.fleets)]

    def reserve(self, name: str) -> None:
        if name in self._names:
            raise WiringError(f"two controllers are named {name!r}: give one another name, with name=")
        self._names[name] = False

    def add_controller(self, controller: ControllerInternals[Any]) -> None:
        self._names[controller.name] = True
        self.barriers[controller.name] = controller.watches.copy()
        self.controllers.append(controller)
        if self._start_watches is not None:
            self._start_watches(controller.run_watches)
        if self._start_work is not None:
            self._start_work(partial(self._run_workers, controller))

    def add_runnable(self, runnable: Runnable, needs_lease: bool) -> None:
        if needs_lease and self.coordinator is not None:
            self._callbacks.add_runnable(runnable)
        elif self._start_work is not None:
            self._start_work(runnable)
        else:
            self.runnables.append(runnable)

    def check_not_started(self, call: str) -> None:
        if self.has_run:
            raise WiringError(f"{call} must be called in setup, before the manager starts")

    def check(self) -> None:
        """Find the mistakes that show only once all the wiring is done."""
        for name, complete in self._names.items():
            if not complete:
                raise WiringError(f"the controller {name} has no reconciler: end its wiring with .complete(reconcile)")
        for cluster in self.wired():
            cluster_internals(cluster).view_users.check()

    def stop(self) -> None:
        self.ending()
        self.stopping.set()
        if self._starting is not None:
            self._starting.cancel()

    @asynccontextmanager
    async def in_background(self) -> AsyncIterator[None]:
        try:
            async with anyio.create_task_group() as tasks:
                await tasks.start(self.run)
                yield
                self.stop()
        except BaseExceptionGroup as group:
            error = sole(group)
        else:
            return
        raise error

    def begin(self) -> None:
        """End the wiring, for a run or for a plan."""
        if self.has_run:
            raise WiringError("a manager runs only once: create a new Manager")
        self.check()
        self.has_run = True
        if structlog.is_configured():
            hide_local_variables()
        else:
            configure_logging()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        self.begin()
        if self.coordinator is not None and self.coordinator.forwarder is not None:
            # Not later: controllers that are added while it runs may differ between replicas of one release.
            self.coordinator.shard_keys = shard_keys_digest(self.controllers)
        started = False
        try:
            with anyio.CancelScope() as self._starting:
                async with AsyncExitStack() as stack:
                    if not self.stopping.is_set():
                        await self._prepare(stack)
                        self._starting, started = None, True
                        await self._work(task_status)
        except BaseExceptionGroup as group:
            error: BaseException | None = sole(group)
        else:
            error = self.failure
        if error is not None:
            raise error
        if not started:
            task_status.started()

    async def _prepare(self, stack: AsyncExitStack) -> None:
        for server in self.servers:
            await stack.enter_async_context(server())
        self.serving = True
        for cluster in self.clusters:
            await stack.enter_async_context(cluster_internals(cluster).connected())
        if self._install_crds and self.crds:
            from ctrlrt._manager.installing import install_crds

            await install_crds(self._runtime.cluster, self.crds, self.converted())
        await self.run_caches(stack)
        self._start_watches = await stack.enter_async_context(self._tasks())
        for controller in self.controllers:
            self._start_watches(controller.run_watches)
        await self._first_lists()
        for hook in self.hooks:
            await run_task(hook, "a start function")
        self.prepared = True

    async def run_caches(self, stack: AsyncExitStack) -> None:
        """Until `stack` ends. The namespaces and members are known on return, so no reconcile takes them for none."""
        for cluster in self.clusters:
            await stack.enter_async_context(cluster_internals(cluster).informers.running())
        await stack.enter_async_context(self.selection())
        main = cluster_internals(self._runtime.cluster)
        for fleet in self.fleets:
            await stack.enter_async_context(fleet.running(main.events))
            if shards := self._runtime.shards:
                stack.enter_context(shards.held.followed(lambda _: None, fleet.release_unwatched))
        # A provider's first list may need one of our webhooks.
        self.caches_running.set()
        for fleet in self.fleets:
            await self._wait_for_sync(fleet.known.wait, partial(self._no_members, fleet))
        namespaces = main.informers.default.namespaces
        rosters: list[Roster[Any]] = [namespaces] if isinstance(namespaces, Roster) else []
        for roster in (*rosters, *(fleet.roster for fleet in self.fleets)):
            stack.enter_context(roster.followed(self._joined, self._view_changed))

    def _no_members(self, fleet: ClustersInternals) -> str:
        informers = cluster_internals(self._runtime.cluster).informers
        failures = "; ".join(f"{each.gvk}: {each.failure}" for each in informers if each.failure and not each.synced)
        reason = fleet.last_failure or failures or "it must yield even an empty mapping; or raise --cache-sync-timeout"
        return f"the provider of member clusters named none within {self._sync_timeout:g} s: {reason}"

    def _joined(self, newcomer: object) -> None:
        self._view_changed(newcomer)
        for controller in self.controllers:
            controller.note_join()

    def _view_changed(self, _: object) -> None:
        self._runtime.view_changes.count += 1

    async def _first_lists(self) -> None:
        pending = [informer for cluster in self.clusters for informer in cluster_internals(cluster).informers]

        async def attempted() -> None:
            while pending:
                await pending[0].attempted()
                del pending[0]

        await self._wait_for_sync(
            attempted,
            lambda: f"{pending[0].gvk} could not be listed within {self._sync_timeout:g} s: raise --cache-sync-timeout",
        )

    async def _wait_for_sync(self, synced: Callable[[], Awaitable[object]], complaint: Callable[[], str]) -> None:
        """Wait for `synced`, and raise if it stalls.

        A process that serves webhooks logs the error and goes on waiting, since its exit would fail every request that
        needs them.
        """
        with _move_on_if_stalled(self._sync_timeout, self.clusters, self._runtime.clock):
            await synced()
            return
        if not self.has_webhooks():
            raise Error(complaint())
        log.error("Still waiting for the cache, and serving webhooks meanwhile", error=complaint())
        await synced()

    async def _work(self, task_status: TaskStatus[None]) -> None:
        """The Lease is renewed until all work has ended, and released only if none had to be cut short."""
        async with anyio.create_task_group() as election:
            election.start_soon(self._campaign)
            async with self._tasks() as self._start_work:
                for runnable in self.runnables:
                    self._start_work(runnable)
                for controller in self.controllers:
                    self._start_work(partial(self._run_workers, controller))
                if self.coordinator is not None:
                    self._start_work(self._callbacks.run)
                task_status.started()
                await self.stopping.wait()
                drained = await self._drain()
            election.cancel_scope.cancel()
        if not drained:
            self.fail(Error(f"reconciles were still running after the grace period of {self.grace:g} s"))
        elif self.coordinator is not None:
            await self.coordinator.release()
        if self.coordinator is not None and self.coordinator.forwarder is not None:
            await self.coordinator.forwarder.flush()

    async def _campaign(self) -> None:
        """Join the election once all sources have synced: a replica that cannot sync must not keep out one that can."""
        for barrier in list(self.barriers.values()):
            for watch in barrier:
                await watch.wait_synced()
        self.synced.set()
        log.info("manager started", controllers=[controller.name for controller in self.controllers])
        if self.coordinator is not None and not self.stopping.is_set():
            try:
                await self.coordinator.run()
            finally:
                self.ending()

    async def _run_workers(self, controller: ControllerInternals[Any]) -> None:
        barrier = self.barriers[controller.name]
        for watch in barrier:
            if obstacle := watch.subscription.obstacle():
                log.warning("A controller is waiting for a kind", controller=controller.name, error=obstacle)

        async def synced() -> None:
            for watch in barrier:
                await watch.wait_synced()

        def complaint() -> str:
            obstacles = filter(None, (watch.subscription.obstacle() for watch in barrier))
            reasons = "; ".join(obstacles) or "its first lists or their handlers are slow; raise --cache-sync-timeout"
            return f"the controller {controller.name} could not sync within {self._sync_timeout:g} s: {reasons}"

        await self._wait_for_sync(synced, complaint)
        await controller.workers.run()

    async def _drain(self) -> bool:
        log.info("manager stopping")
        if self.coordinator is not None:
            self.coordinator.stop_campaigning()
        for controller in self.controllers:
            controller.scheduler.queue.shut_down()
        if any(controller.workers.running or [*controller.workers.tasks] for controller in self.controllers):
            with self._runtime.clock.move_on_after(self.grace) as limit:
                for controller in self.controllers:
                    await controller.workers.drained()
            return not limit.cancelled_caught
        return True

    @asynccontextmanager
    async def _tasks(self) -> AsyncIterator[Callable[[Runnable], object]]:
        """Tasks that are cancelled when the block ends. An error in one stops the manager in good order."""
        context, open_ = contextvars.copy_context(), True

        async def supervise(function: Callable[[], Awaitable[object]]) -> None:
            try:
                await run_task(function, "a runnable")
            except Exception as error:
                self.fail(error)

        async with anyio.create_task_group() as tasks:
            try:
                yield lambda function: open_ and context.run(tasks.start_soon, supervise, function)
            finally:
                open_ = False
                tasks.cancel_scope.cancel()

    def fail(self, error: Exception) -> None:
        if self.failure is None:
            cause = sole(error)
            self.failure = cause if isinstance(cause, Exception) else error
        else:
            log.error("Another error while stopping", error=str(sole(error)))
        self.stop()


@contextmanager
def _move_on_if_stalled(seconds: float, clusters: Sequence[Cluster], clock: Clock) -> Iterator[anyio.CancelScope]:
    """Cancel the block once no cache's list has made progress for `seconds`. A restart would only begin them again."""
    timer: Timer

    def check() -> None:
        nonlocal timer
        informers = (informer for cluster in clusters for informer in cluster_internals(cluster).informers)
        moments = (partition.collection.progress.at for informer in informers for partition in informer.partitions)
        if (left := max(moments, default=-math.inf) + seconds - clock.monotonic()) > 0:
            timer = clock.call_later(left, check)
        else:
            scope.cancel()

    with anyio.CancelScope() as scope:
        timer = clock.call_later(seconds, check)
        try:
            yield scope
        finally:
            timer.cancel()
