"""A controller, once it is wired."""

import contextvars
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic, TypeVar, overload

import anyio

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope
from ctrlrt._clusters.clusters import Clusters, clusters_internals
from ctrlrt._clusters.member import Member
from ctrlrt._controller.channel import Channel
from ctrlrt._controller.event import Event, Handler, Predicate, Replayed, is_resync, summarize
from ctrlrt._controller.member_watches import MembersSubscription
from ctrlrt._controller.owners import for_object
from ctrlrt._controller.pipeline import Pipeline
from ctrlrt._controller.placing import note_watch
from ctrlrt._controller.result import check_seconds
from ctrlrt._controller.scheduler import Scheduler
from ctrlrt._controller.subscriptions import (
    ChannelSubscription,
    Function,
    FunctionSubscription,
    KindSubscription,
    Subscription,
)
from ctrlrt._controller.watch import Watch, WatchInternals
from ctrlrt._controller.wiring import READ, Permission, Runtime, WatchSpec, checked_predicates, wired_on
from ctrlrt._controller.workers import Workers
from ctrlrt._objects.kind_view import Kind, KindView, view_of
from ctrlrt._objects.request import ClusterRequest, Request
from ctrlrt.errors import WiringError
from ctrlrt.workqueue import LOW_PRIORITY
from ctrlrt.workqueue._delayed import DelayedKeys

K = TypeVar("K", bound=Hashable)
Source = Kind | Channel[Any] | Function[Any]

# Of the keys that one event or one loop of `enqueue` calls wakes, only so many have the ordinary priority. The rest
# give way to other edits, but still go before the keys of a first list or a resync.
_FAN_OUT, _FAN_OUT_PRIORITY = 10, LOW_PRIORITY // 2
# Calls of `enqueue` that are closer together than this count as one loop.
_LOOP_SECONDS = 0.001
# How long a key from another replica waits for this one to hear of its namespace or member.
_EARLY_SECONDS = 600


class ControllerInternals(Generic[K]):
    """Passes the keys from its watches to its scheduler. The manager runs it, and users get a `Controller`."""

    def __init__(self, name: str, key: type[K], runtime: Runtime, scheduler: Scheduler[K], workers: Workers[K]) -> None:
        self.name = name
        self.key, self.runtime, self.scheduler, self.workers = key, runtime, scheduler, workers
        self.watches: list[WatchInternals] = []
        self.plannable = False
        #: The cluster and the view of its primary kind, if it has one.
        self.primary: tuple[Cluster, KindView] | None = None
        #: The members that its keys are in, if they are.
        self.members: Clusters | None = None
        self._enqueued_at, self._enqueued = 0.0, 0
        self._early = DelayedKeys[K](runtime.clock, lambda key, priority: None)
        self._start: Callable[[Callable[[], Coroutine[Any, Any, None]]], object] | None = None

    def enqueue(self, key: K, *, after: float = 0) -> None:
        self._check(key)
        check_seconds(after, "after")
        now = time.monotonic()
        self._enqueued = self._enqueued + 1 if now - self._enqueued_at < _LOOP_SECONDS else 0
        self._enqueued_at = now
        self.scheduler.wake(key, "enqueue", _priority_at(self._enqueued), after)

    def receive(self, key: K) -> None:
        """Take a key from another replica, whose view may be ahead of ours."""
        if self.scheduler.in_view is None or self.scheduler.in_view(key):
            self.enqueue(key)
        else:
            self._early.pop(key)
            self._early.put(key, 0, _EARLY_SECONDS)

    def note_join(self) -> None:
        """A namespace or cluster has come into view."""
        scheduler = self.scheduler
        while scheduler.awaiting_view:
            scheduler.wake(scheduler.awaiting_view.pop(), "retry")
        for key in list(filter(scheduler.in_view, self._early)):
            self._early.pop(key)
            self.enqueue(key)

    def add(self, spec: WatchSpec, *, owned: bool = False) -> WatchInternals:
        if isinstance(spec.source, KindView) and isinstance(spec.cluster, Cluster):
            parent = self.primary if owned else None
            note_watch(self.name, self.scheduler, spec.cluster, spec.source, spec.handler, parent)
        return self.attach(self._subscription(spec))

    def attach(self, subscription: Subscription) -> WatchInternals:
        watch = WatchInternals(subscription, self.watches.remove)
        self.watches.append(watch)
        if self._start is not None:
            self._start(watch.run)
        return watch

    def _subscription(self, spec: WatchSpec) -> Subscription:
        if isinstance(spec.source, Function):
            return FunctionSubscription(spec.source, partial(self.enqueue, after=spec.delay))
        deliver = partial(self.deliver, spec.delay)
        pipeline = partial(Pipeline, self.name, spec.predicates, spec.handler, deliver, self.runtime)
        if isinstance(spec.source, Channel):
            return ChannelSubscription(spec.source, pipeline())
        informers = cluster_internals(wired_on(spec.cluster)).informers
        informers.wired.add(spec.source)
        if spec.optional:
            informers.optional.add(spec.source)
        if isinstance(spec.cluster, Clusters):
            return MembersSubscription(
                clusters_internals(spec.cluster).roster,
                lambda each: KindSubscription(cluster_internals(each).informers, spec.source, pipeline()),
            )
        subscription = KindSubscription(informers, spec.source, pipeline())
        subscription.cluster = spec.cluster.name if isinstance(spec.cluster, Member) else ""
        return subscription

    def deliver(self, delay: float, key: K, event: Event[Any], position: int) -> None:
        if type(key) is not self.key:
            self._check(key)
        if isinstance(event, Replayed) and self.scheduler.shard(key) not in event.shards:
            return
        priority = LOW_PRIORITY if event.initial or is_resync(event) else _priority_at(position)
        self.scheduler.wake(key, summarize(event), priority, delay)

    def _check(self, key: object) -> None:
        if not isinstance(key, self.key):
            raise TypeError(f"the keys of {self.name} are of type {self.key.__name__}, not {type(key).__name__}")

    async def run_watches(self) -> None:
        # A watch that a reconcile adds must not inherit that reconcile's log fields or guard.
        context = contextvars.copy_context()
        async with anyio.create_task_group() as tasks:
            self._start = lambda run: context.run(tasks.start_soon, run)
            try:
                for watch in self.watches:
                    tasks.start_soon(watch.run)
                with self._following_recoveries():
                    await self._follow_view()
            finally:
                self._start = None
                self._early.clear()

    def _following_recoveries(self) -> ExitStack:
        """Any controller may use a member, whether or not it watches one."""

        def note(member: Member) -> None:
            self.workers.note_recovery(self._may_have_recovered)

        def changed(member: Member) -> None:
            if member.problem is None:
                note(member)

        stack = ExitStack()
        for fleet in self.runtime.fleets:
            stack.enter_context(fleet.roster.followed(note, note))
            fleet.on_change.append(changed)
            stack.callback(fleet.on_change.remove, changed)
        return stack

    def _may_have_recovered(self, key: K) -> bool:
        return True

    async def _follow_view(self) -> None:
        """For ever. Work on the keys of a namespace ends when the primary kind's cache loses it."""
        scope = cluster_internals(self.primary[0]).informers.scope_of(self.primary[1]) if self.primary else Scope()
        if not isinstance(scope.namespaces, Roster):
            return await anyio.sleep_forever()

        def in_view(key: Any) -> bool:
            return scope.covers(key.namespace)

        self.scheduler.in_view = in_view
        with scope.namespaces.followed(lambda _: None, lambda _: self.workers.release(lambda key: not in_view(key))):
            return await anyio.sleep_forever()

    def replay(self, shards: frozenset[int]) -> None:
        for watch in self.watches:
            watch.subscription.replay(shards)
        self.scheduler.unpark()


class Controller(Generic[K]):
    """Returned by `complete` and `complete_with_object`."""

    def __init__(self, internals: ControllerInternals[K]) -> None:
        self.name = internals.name
        self._internals = internals

    def enqueue(self, key: K, *, after: float = 0) -> None:
        """Have the key reconciled, now or in `after` seconds. Call it on the event loop."""
        self._internals.enqueue(key, after=after)

    @overload
    async def watch(
        self,
        source: Source,
        handler: Handler[Any, K] | None = None,
        *,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Cluster | Clusters | None = None,
        metadata_only: bool = False,
        optional: bool = False,
        delay: float = 0,
    ) -> Watch: ...
    @overload
    async def watch(
        self: "Controller[ClusterRequest]",
        source: Kind,
        handler: Handler[Any, Request],
        *,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Clusters,
        metadata_only: bool = False,
        optional: bool = False,
        delay: float = 0,
    ) -> Watch: ...
    async def watch(
        self,
        source: Source,
        handler: Handler[Any, Any] | None = None,
        *,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Cluster | Clusters | None = None,
        metadata_only: bool = False,
        optional: bool = False,
        delay: float = 0,
    ) -> Watch:
        """As the builder's `watches`, but while running. It does not wait for the source to sync."""
        runtime, key, members = self._internals.runtime, self._internals.key, self._internals.members
        spec = specify(runtime, key, members, source, handler, predicates, cluster, metadata_only, optional, delay)
        return Watch(self._internals.add(spec))


def _priority_at(position: int) -> int:
    return 0 if position < _FAN_OUT else _FAN_OUT_PRIORITY


def specify(
    runtime: Runtime,
    key: type[Any],
    members: Clusters | None,
    source: Source,
    handler: Handler[Any, Any] | None,
    predicates: Iterable[Predicate[Any]],
    cluster: Cluster | Clusters | None,
    metadata_only: bool,
    optional: bool,
    delay: float,
) -> WatchSpec:
    """Check the arguments of `watches`, and note what they need. `members` are those that the controller runs in."""
    checked = checked_predicates(predicates)
    if isinstance(source, Function):
        if handler is not None or checked:
            raise WiringError("a function source yields its own keys, so it takes no handler and no predicates")
    elif handler is None and members is not None:
        if cluster is not members or isinstance(source, Channel):
            raise WiringError(
                "this controller's keys name a member: watch a kind in its members, with cluster=members, "
                "or give a handler that returns ClusterRequests"
            )
    elif handler is None and not issubclass(Request, key):
        raise WiringError(f"with keys of type {key.__name__}, each watch needs a handler that makes them")
    if handler is not None and not callable(handler):
        raise WiringError(f"a handler must be a function of an Event, not a {type(handler).__name__}")
    if not delay >= 0:
        raise WiringError(f"delay must be a number of seconds from 0 up, not {delay}")
    cluster = runtime.cluster if cluster is None else cluster
    if isinstance(source, Channel | Function):
        return WatchSpec(source, handler or for_object, checked, cluster, optional, delay)
    view: KindView = view_of(source, metadata_only)
    cluster_internals(wired_on(cluster)).view_users.note_use(view)
    if (needed := Permission(source, READ, "", wired_on(cluster), metadata_only)) not in runtime.permissions:
        runtime.permissions.append(needed)
    return WatchSpec(view, handler or for_object, checked, cluster, optional, delay)
