"""A controller whose objects are in member clusters: one queue, and a `Completion` for each member."""

import asyncio
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from ctrlrt._cache.roster import Roster
from ctrlrt._clusters.clusters import Clusters, clusters_internals
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt._controller.completions import Completion
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.error_kinds import is_unavailable
from ctrlrt._controller.event import Event, Introduced
from ctrlrt._controller.failure_events import record_failure
from ctrlrt._controller.member_watches import MembersSubscription
from ctrlrt._controller.owners import for_object
from ctrlrt._controller.pipeline import Pipeline
from ctrlrt._controller.references import Referrers
from ctrlrt._controller.result import Result
from ctrlrt._controller.scheduler import Scheduler
from ctrlrt._controller.subscriptions import KindSubscription, Subscription
from ctrlrt._controller.triggers import Cause
from ctrlrt._controller.wiring import Runtime, WatchSpec
from ctrlrt._controller.workers import Workers
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import ClusterRequest, Request, cluster_of, located
from ctrlrt._telemetry.reconciliation import Reconciliation
from ctrlrt.errors import OutOfView, WiringError

# Weak, since timers and connections keep a copy of the context that they were made in.
_member: ContextVar[weakref.ref[Member]] = ContextVar("member")


def current_member() -> Member:
    """The member that the running reconcile, clean-up or task works in.

    Raises `WiringError` unless its controller has `cluster=members`.
    """
    if (reference := _member.get(None)) is None:
        raise WiringError(
            "current_member works only in a reconciler or task of a controller with cluster=members; "
            "in a handler, use members[event.cluster]"
        )
    if (member := reference()) is None:
        raise OutOfView("the cluster that this task was started for has left")
    return member


class MemberController(ControllerInternals[ClusterRequest]):
    """`complete` binds the wiring to a member, and `new_workers` is given the reconciler and `show_failure`."""

    def __init__(
        self,
        name: str,
        runtime: Runtime,
        scheduler: Scheduler[ClusterRequest],
        new_workers: Callable[..., Workers[ClusterRequest]],
        members: Clusters,
        view: KindView | None,
        complete: Callable[[Member], Completion],
    ) -> None:
        workers = new_workers(self._reconcile, None if view is None else partial(self._show_failure, view))
        super().__init__(name, ClusterRequest, runtime, scheduler, workers)
        self.members, self._fleet, self._complete = members, clusters_internals(members), complete
        #: The members that this replica has keys of, and so watches.
        self.served = Roster[Member]()
        self._completions: dict[Member, Completion] = {}
        self._newcomers: set[str] = set()

    def wire(self, completion: Completion) -> None:
        """`completion` is that of the members' template, which shows what each member's will be like."""
        if completion.is_quiet is not None:
            self.scheduler.is_quiet = self._is_quiet
        for position, spec in enumerate(completion.specs):
            if self._is_within(spec):
                self.attach(self._within(spec.source, partial(self._spec_in, position)))
            elif isinstance(spec.handler, Referrers):
                self.add(replace(spec, handler=partial(self._referrers_everywhere, position)))
            else:
                self.add(spec)
        for position in range(len(completion.departures)):
            self.attach(MembersSubscription(self.served, partial(self._departures_in, position)))

    def deliver(self, delay: float, key: ClusterRequest, event: Event[Any], position: int) -> None:
        if type(key) is Request:
            raise TypeError(
                f"the keys of {self.name} name a member, and this event comes from none of its members: "
                "the handler must return ctrlrt.ClusterRequest(cluster=..., namespace=..., name=...)"
            )
        self._check(key)
        if not isinstance(event, Introduced) or key.cluster in event.members:
            super().deliver(delay, key, event, position)

    def _subscription(self, spec: WatchSpec) -> Subscription:
        if not self._is_within(spec):
            return super()._subscription(spec)
        return self._within(spec.source, lambda member: spec)

    def _is_within(self, spec: WatchSpec) -> bool:
        return spec.cluster is self.members and isinstance(spec.source, KindView)

    def _within(self, view: KindView, spec_in: Callable[[Member], WatchSpec]) -> Subscription:
        def subscribe(member: Member) -> KindSubscription:
            spec = spec_in(member)
            deliver = partial(self._deliver_within, spec.delay)
            pipeline = Pipeline(self.name, spec.predicates, spec.handler, deliver, self.runtime)
            return KindSubscription(member_internals(member).informers, view, pipeline)

        return MembersSubscription(self.served, subscribe)

    def _spec_in(self, position: int, member: Member) -> WatchSpec:
        return self._completion(member).specs[position]

    def _departures_in(self, position: int, member: Member) -> KindSubscription:
        departures, runtime = self._completion(member).departures[position], replace(self.runtime, history=None)
        deliver = partial(self._deliver_within, 0)
        return departures.subscription(Pipeline(self.name, [departures.wakes], for_object, deliver, runtime))

    def _deliver_within(self, delay: float, key: Any, event: Event[Any], position: int) -> None:
        """A `Request` means the member that the event comes from."""
        key = located(key, event.cluster) if type(key) is Request else key
        super().deliver(delay, key, event, position)

    async def _referrers_everywhere(self, position: int, event: Event[Any]) -> list[Request]:
        keys: list[Request] = []
        for member in self.served:
            if member in self.served and (not isinstance(event, Introduced) or member.name in event.members):
                referrers: Any = self._spec_in(position, member).handler
                keys += (located(key, member.name) for key in await referrers(event))
        return keys

    def _completion(self, member: Member) -> Completion:
        if (completion := self._completions.get(member)) is None:
            completion = self._completions[member] = self._complete(member)
            completion.attach(self)
        return completion

    async def _reconcile(self, key: ClusterRequest) -> Result | None:
        token = _member.set(weakref.ref(member := self._fleet.by_name[key.cluster]))
        try:
            return await self._completion(member).reconcile(key)
        finally:
            _member.reset(token)

    def _is_quiet(self, key: ClusterRequest, cause: Cause) -> bool:
        is_quiet = self._completion(self._fleet.by_name[key.cluster]).is_quiet if self._in_view(key) else None
        return is_quiet is not None and is_quiet(key, cause)

    def _show_failure(self, view: KindView, reconciliation: Reconciliation, error: Exception, retried: bool) -> None:
        assert isinstance(reconciliation.key, ClusterRequest)
        member = self._fleet.by_name.get(reconciliation.key.cluster)
        if member is not None and not (member.problem and is_unavailable(error)):
            record_failure(member, view, reconciliation, error, retried)

    def _in_view(self, key: ClusterRequest) -> bool:
        return key.cluster in self._fleet.by_name

    def _may_have_recovered(self, key: ClusterRequest) -> bool:
        return self._in_view(key) and self._fleet.by_name[key.cluster].problem is None

    async def _follow_view(self) -> None:
        self.scheduler.in_view = self._in_view
        with self._following_members():
            await self.served.run_each(_use)

    @contextmanager
    def _following_members(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self._fleet.roster.followed(self._joined, self._left))
            # The first events of the other watches are yet to come.
            self._newcomers.clear()
            self._fleet.on_relabel.append(self._relabelled)
            stack.callback(self._fleet.on_relabel.remove, self._relabelled)
            if self.runtime.shards is not None:
                stack.enter_context(self.runtime.shards.held.followed(self._reshard, self._reshard))
            yield

    def _joined(self, member: Member) -> None:
        # Even if another replica has its keys: a parent's `Ready` waits for all of its controllers' verdicts.
        self._completion(member)
        if self._serves(member):
            self.served.join(member)
            self._introduce_soon(member)

    def _relabelled(self, member: Member) -> None:
        """Reconciles may read its labels, and handlers may select by them."""
        if member in self.served:
            self._introduce_soon(member)
            for watch in self.watches:
                if within := self._as_within(watch.subscription):
                    within.repeat(member)

    def _left(self, member: Member) -> None:
        self.served.leave(member)
        self._completions.pop(member, None)
        for peers in [each for each in self.runtime.reporters if each[0] is member]:
            del self.runtime.reporters[peers]
        has_new_credentials = member.name in self._fleet.by_name
        (self.workers.restart if has_new_credentials else self.workers.release)(lambda key: key.cluster == member.name)

    def _reshard(self, _: int) -> None:
        gone = set()
        for member in self._fleet.roster:
            if self._serves(member):
                self.served.join(member)
            elif member in self.served:
                self.served.leave(member)
                gone.add(member.name)
        if gone:
            self.workers.release(lambda key: key.cluster in gone)

    def _serves(self, member: Member) -> bool:
        """A shard key of the user's may put a member's keys in any shard."""
        if (shards := self.runtime.shards) is None:
            return True
        if self.scheduler.shard_key in (cluster_of, None):
            return self.scheduler.shard(ClusterRequest(cluster=member.name, name="")) in shards.held
        return bool([*shards.held])

    def _introduce_soon(self, member: Member) -> None:
        """All that change in one snapshot share one pass over the other clusters' objects."""
        if not self._newcomers:
            asyncio.get_running_loop().call_soon(self._introduce)
        self._newcomers.add(member.name)

    def _introduce(self) -> None:
        """A handler of another cluster's objects could not name these members before, so it is asked again."""
        if newcomers := frozenset(self._newcomers):
            self._newcomers.clear()
            for watch in self.watches:
                if not self._as_within(watch.subscription):
                    watch.subscription.introduce(newcomers)

    def _as_within(self, subscription: Subscription) -> MembersSubscription | None:
        """The subscription, if it watches the members that the keys are in."""
        if isinstance(subscription, MembersSubscription) and subscription.roster is self.served:
            return subscription
        return None


async def _use(member: Member) -> None:
    """Even without a watch of the member, its reconciles may read it. What they have cached goes when its keys do."""
    async with member_internals(member).in_use():
        await anyio.sleep_forever()
