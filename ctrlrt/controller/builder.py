"""Wires a controller: `manager.controller(Kind).owns(Other).complete(reconcile)`."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, Generic, Self, TypeVar, overload

from ctrlrt.cache.cluster import Cluster
from ctrlrt.controller.channel import Channel
from ctrlrt.controller.controller import Controller, Source, specify
from ctrlrt.controller.departures import Departures
from ctrlrt.controller.event import Handler, Predicate
from ctrlrt.controller.failure_events import record_failure
from ctrlrt.controller.feeds import Function
from ctrlrt.controller.finalizer import Finalizer, with_object
from ctrlrt.controller.hot_loops import HotLoops
from ctrlrt.controller.owners import for_object, for_owner
from ctrlrt.controller.pipeline import Pipeline
from ctrlrt.controller.result import Result
from ctrlrt.controller.scheduler import Scheduler
from ctrlrt.controller.wiring import Host, Permission, WatchSpec, check_async
from ctrlrt.controller.workers import Reconciler, Workers
from ctrlrt.crds.built_in import built_in_model
from ctrlrt.errors import NoKindMatch, WiringError
from ctrlrt.objects.form import Kind, form_of
from ctrlrt.objects.gvk import GroupVersionKind
from ctrlrt.objects.request import Request
from ctrlrt.objects.resource import R, Unstructured
from ctrlrt.telemetry.work import FieldManager
from ctrlrt.workqueue import RateLimiter, WorkQueue

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Plan(Generic[K]):
    """The arguments of `manager.controller`."""

    kind: Kind | None
    name: str
    #: Asked once the wiring is complete, since it depends on which CRDs are declared.
    field_manager: Callable[[], FieldManager]
    key: type[K]
    workers: int
    rate_limiter: RateLimiter[K] | None
    timeout: float | None
    shard_key: Callable[[K], str] | None
    predicates: Iterable[Predicate[Any]]
    cluster: Cluster
    metadata_only: bool
    optional: bool


class Builder(Generic[T, K]):
    """Returned by `manager.controller`. `T` is the primary kind's model, and `K` the type of the keys."""

    def __init__(self, host: Host, plan: Plan[K], completed: Callable[[Controller[Any]], None]) -> None:
        if not (isinstance(plan.workers, int) and plan.workers >= 1):
            raise WiringError(f"{plan.name} needs at least one worker, not {plan.workers!r}")
        if plan.timeout is not None and not plan.timeout > 0:
            raise WiringError(f"the timeout of {plan.name} is a number of seconds above 0, or None")
        if not isinstance(plan.key, type) or plan.key.__hash__ is None:
            raise WiringError(f"the key of {plan.name} must be a hashable class, such as a frozen dataclass")
        self._host, self._plan, self._completed = host, plan, completed
        self._specs: list[WatchSpec] = []
        self._done = False
        if plan.kind is not None:
            if plan.key is not Request:
                raise WiringError(
                    f"{plan.name} has keys of its own: pass None as its kind, and use .watches(Kind, ...)"
                )
            self._watch(plan.kind, None, plan.predicates, plan.cluster, plan.metadata_only, plan.optional, 0)
        elif plan.predicates or plan.metadata_only or plan.optional:
            raise WiringError(f"{plan.name} has no kind, so give predicates, metadata_only and optional to .watches")

    @overload
    def owns(
        self, kind: type[R], *, predicates: Iterable[Predicate[R]] = (), optional: bool = False, delay: float = 0
    ) -> Self: ...
    @overload
    def owns(
        self,
        kind: GroupVersionKind,
        *,
        predicates: Iterable[Predicate[Unstructured]] = (),
        optional: bool = False,
        delay: float = 0,
    ) -> Self: ...
    @overload
    def owns(
        self,
        kind: Kind,
        *,
        metadata_only: bool,
        predicates: Iterable[Predicate[Any]] = (),
        optional: bool = False,
        delay: float = 0,
    ) -> Self: ...
    def owns(
        self,
        kind: Kind,
        *,
        predicates: Iterable[Predicate[Any]] = (),
        metadata_only: bool = False,
        optional: bool = False,
        delay: float = 0,
    ) -> Self:
        """Reconcile an object when one of this kind that it controls changes."""
        plan = self._plan
        if plan.kind is None:
            raise WiringError(f"{plan.name} has no kind that could own anything: use .watches with a handler")
        self._watch(
            kind, _owner_handler(plan.kind, plan.cluster), predicates, plan.cluster, metadata_only, optional, delay
        )
        self._allow(kind, ("create", "update", "patch", "delete"))
        # Needed to set blockOwnerDeletion, where the OwnerReferencesPermissionEnforcement admission plug-in is on.
        self._allow(plan.kind, ("update",), "finalizers")
        return self

    @overload
    def watches(
        self,
        source: type[R] | Channel[R],
        handler: Handler[R, K] | None = None,
        *,
        predicates: Iterable[Predicate[R]] = (),
        cluster: Cluster | None = None,
        optional: bool = False,
        delay: float = 0,
    ) -> Self: ...
    @overload
    def watches(self, source: Function[K], *, delay: float = 0) -> Self: ...
    @overload
    def watches(
        self,
        source: GroupVersionKind,
        handler: Handler[Unstructured, K] | None = None,
        *,
        predicates: Iterable[Predicate[Unstructured]] = (),
        cluster: Cluster | None = None,
        optional: bool = False,
        delay: float = 0,
    ) -> Self: ...
    @overload
    def watches(
        self,
        source: Kind,
        handler: Handler[Any, K] | None = None,
        *,
        metadata_only: bool,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Cluster | None = None,
        optional: bool = False,
        delay: float = 0,
    ) -> Self: ...
    def watches(
        self,
        source: Source,
        handler: Handler[Any, K] | None = None,
        *,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Cluster | None = None,
        metadata_only: bool = False,
        optional: bool = False,
        delay: float = 0,
    ) -> Self:
        """Reconcile the keys that `handler` makes of each event that passes all `predicates`.

        With a `delay`, a key waits that many seconds after its first event, so that a burst costs one reconcile.
        An `optional` kind counts as empty while it is not served, and is picked up within 10 s once it is.
        """
        self._watch(source, handler, predicates, cluster, metadata_only, optional, delay)
        return self

    def complete(self, reconcile: Reconciler[K]) -> Controller[K]:
        """Finish with a reconciler that is given keys."""
        check_async(reconcile, "a reconciler")
        self._check_open()
        plan, host = self._plan, self._host
        if not self._specs:
            raise WiringError(f"{plan.name} watches nothing: give it a kind, or call .watches")
        labels, show_failure = {"controller": plan.name}, None
        if plan.kind is not None:
            gvk = form_of(plan.kind).gvk
            labels |= {"controllerGroup": gvk.group, "controllerKind": gvk.kind}
            show_failure = partial(record_failure, plan.cluster, form_of(plan.kind, plan.metadata_only))
            if _reports_status(plan.kind):
                self._allow(plan.kind, ("get", "update", "patch"), "status")
        queue = WorkQueue(name=plan.name, rate_limiter=plan.rate_limiter, clock=host.clock, metrics=host.metrics)
        scheduler = Scheduler(queue, host.shards, plan.shard_key, HotLoops(plan.name, host.metrics))
        workers = Workers(
            plan.name, plan.field_manager, labels, plan.workers, plan.timeout, reconcile, scheduler, host, show_failure
        )
        controller = Controller(plan.name, plan.key, host, scheduler, workers)
        for spec in self._specs:
            controller._add(spec)
        self._done = True
        self._completed(controller)
        return controller

    def complete_with_object(
        self, reconcile: Callable[[T], Awaitable[Result | None]], *, finalizer: Finalizer[T] | None = None
    ) -> Controller[K]:
        """Finish with a reconciler that is given the object, and never a missing or terminating one."""
        check_async(reconcile, "a reconciler")
        plan = self._plan
        if plan.kind is None:
            raise WiringError(f"{plan.name} has no kind whose objects it could read: use .complete")
        if finalizer is not None:
            check_async(finalizer.cleanup, "a finalizer's cleanup")
            self._allow(plan.kind, ("patch",))
            # Whatever a predicate thinks of it, an object that is being deleted must get its clean-up.
            if filters := self._specs[0].predicates:
                self._specs[0] = replace(self._specs[0], predicates=[_or_terminating(p, finalizer) for p in filters])
        form = form_of(plan.kind, plan.metadata_only)
        departures = None if finalizer is None else Departures(plan.cluster, form, finalizer.name)
        by_key: Any = with_object(plan.cluster, form, reconcile, finalizer, departures)
        controller = self.complete(by_key)
        if departures is not None:
            deliver = partial(controller._deliver, 0)
            # `ctrlrt why` must not show what this watch drops, since the first one may well have passed it.
            pipeline = Pipeline(plan.name, [departures.wakes], for_object, deliver, replace(self._host, history=None))
            controller._attach(departures.feed(pipeline))
        return controller

    def _watch(
        self,
        source: Source,
        handler: Handler[Any, Any] | None,
        predicates: Iterable[Predicate[Any]],
        cluster: Cluster | None,
        metadata_only: bool,
        optional: bool,
        delay: float,
    ) -> None:
        self._check_open()
        self._specs.append(
            specify(self._host, self._plan.key, source, handler, predicates, cluster, metadata_only, optional, delay)
        )

    def _allow(self, kind: Kind, verbs: tuple[str, ...], subresource: str = "") -> None:
        self._host.permissions.append(Permission(kind, verbs, subresource, self._plan.cluster))

    def _check_open(self) -> None:
        if self._done:
            raise WiringError(f"{self._plan.name} is complete already: add a source with `await controller.watch`")


def _reports_status(kind: Kind) -> bool:
    """Whether its controller can be expected to write its status. A built-in kind's is Kubernetes' own to write."""
    has_status = isinstance(kind, GroupVersionKind) or "status" in kind.model_fields
    return has_status and built_in_model(form_of(kind).gvk) is None


def _owner_handler(kind: Kind, cluster: Cluster) -> Handler[Any, Request]:
    """Only the server knows the scope of a kind that has no model."""
    if not isinstance(kind, GroupVersionKind):
        return for_owner(kind)
    by_scope = {namespaced: for_owner(kind, namespaced=namespaced) for namespaced in (True, False)}

    async def owners(event: Any) -> Any:
        if not (keys := by_scope[True](event)):
            return keys
        try:
            return keys if (await cluster.client.discovery.resource(kind)).namespaced else by_scope[False](event)
        except NoKindMatch:
            # An owner that appears with its kind is woken by its own watch.
            return ()

    return owners


def _or_terminating(predicate: Predicate[Any], finalizer: Finalizer[Any]) -> Predicate[Any]:
    @wraps(predicate)
    def passes(event: Any) -> bool:
        metadata = event.metadata
        if metadata.deletion_timestamp is None or finalizer.name not in metadata.finalizers:
            return predicate(event)
        return event.type == "create" or _began_terminating(event) or predicate(event)

    return passes


def _began_terminating(event: Any) -> bool:
    return event.type == "update" and event.old_metadata.deletion_timestamp is None
