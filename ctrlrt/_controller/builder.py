"""Wires a controller: `manager.controller(Kind).owns(Other).complete(reconcile)`."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, Generic, Self, TypeVar, overload

from ctrlrt._cache.cluster import Cluster
from ctrlrt._clusters.clusters import Clusters
from ctrlrt._controller.channel import Channel
from ctrlrt._controller.children.children import Children
from ctrlrt._controller.children.echoes import with_waking_writes
from ctrlrt._controller.children.kinds import Owned, owned_kind
from ctrlrt._controller.children.passes import Passes
from ctrlrt._controller.children.status import Reporter
from ctrlrt._controller.controller import Controller, ControllerInternals, Source, specify
from ctrlrt._controller.departures import Departures
from ctrlrt._controller.event import Handler, Predicate
from ctrlrt._controller.failure_events import record_failure
from ctrlrt._controller.finalizer import Finalizer, with_object
from ctrlrt._controller.hot_loops import HotLoops
from ctrlrt._controller.object_tasks import ObjectTasks
from ctrlrt._controller.owners import for_object, for_owner
from ctrlrt._controller.pipeline import Pipeline
from ctrlrt._controller.references import Referrers
from ctrlrt._controller.result import Result
from ctrlrt._controller.subscriptions import Function
from ctrlrt._controller.wiring import Permission, Runtime, WatchSpec, check_async, wired_on
from ctrlrt._controller.workers import Reconciler, Workers
from ctrlrt._crds.built_in import built_in_model
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import R, Unstructured, names_of
from ctrlrt._telemetry.reconciliation import FieldManager
from ctrlrt.errors import NoKindMatch, WiringError
from ctrlrt.workqueue import RateLimiter, WorkQueue

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class ControllerOptions(Generic[K]):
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
    plannable: bool


class Builder(Generic[T, K]):
    """Returned by `manager.controller`. `T` is the primary kind's model, and `K` the type of the keys."""

    def __init__(
        self, runtime: Runtime, options: ControllerOptions[K], completed: Callable[[ControllerInternals[Any]], None]
    ) -> None:
        if not (isinstance(options.workers, int) and options.workers >= 1):
            raise WiringError(f"{options.name} needs at least one worker, not {options.workers!r}")
        if options.timeout is not None and not options.timeout > 0:
            raise WiringError(f"the timeout of {options.name} must be a number of seconds above 0, or None")
        if not isinstance(options.key, type) or options.key.__hash__ is None:
            raise WiringError(f"the key of {options.name} must be a hashable class, such as a frozen dataclass")
        self._runtime, self._options, self._completed = runtime, options, completed
        self._specs: list[WatchSpec] = []
        #: By the position of their watch in `_specs`.
        self._owned: dict[int, Owned] = {}
        self._done = False
        if options.kind is not None:
            if options.key is not Request:
                raise WiringError(
                    f"{options.name} has a custom key type: pass None as its kind, and use .watches(Kind, ...)"
                )
            self._watch(
                options.kind, None, options.predicates, options.cluster, options.metadata_only, options.optional, 0
            )
        elif options.predicates or options.metadata_only or options.optional:
            raise WiringError(f"{options.name} has no kind, so give predicates, metadata_only and optional to .watches")

    @overload
    def owns(
        self,
        kind: type[R],
        *,
        predicates: Iterable[Predicate[R]] = (),
        cluster: Cluster | Clusters | None = None,
        optional: bool = False,
        delay: float = 0,
    ) -> Self: ...
    @overload
    def owns(
        self,
        kind: GroupVersionKind,
        *,
        predicates: Iterable[Predicate[Unstructured]] = (),
        cluster: Cluster | Clusters | None = None,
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
        cluster: Cluster | Clusters | None = None,
        optional: bool = False,
        delay: float = 0,
    ) -> Self: ...
    def owns(
        self,
        kind: Kind,
        *,
        predicates: Iterable[Predicate[Any]] = (),
        metadata_only: bool = False,
        cluster: Cluster | Clusters | None = None,
        optional: bool = False,
        delay: float = 0,
    ) -> Self:
        """Reconcile an object when one of this kind that it controls changes.

        Children in another `cluster` have no owner references, so that argument needs `complete_with_children`.
        Raises `WiringError` if the controller has no kind.
        """
        options = self._options
        if options.kind is None:
            raise WiringError(f"{options.name} has no primary kind, which .owns needs: use .watches with a handler")
        cluster = options.cluster if cluster is None else cluster
        owners = _owner_handler(options.kind, options.cluster)
        self._watch(kind, owners, predicates, cluster, metadata_only, optional, delay)
        owned = owned_kind(view_of(kind, metadata_only), cluster, options.cluster)
        self._owned[len(self._specs) - 1] = owned
        self._runtime.permissions.append(
            Permission(kind, ("create", "update", "patch", "delete"), "", wired_on(cluster))
        )
        if not owned.remote:
            # Needed to set blockOwnerDeletion, where the OwnerReferencesPermissionEnforcement admission plug-in is on.
            self._allow(options.kind, ("update",), "finalizers")
        return self

    @overload
    def watches(
        self,
        source: type[R] | Channel[R],
        handler: Handler[R, K] | None = None,
        *,
        predicates: Iterable[Predicate[R]] = (),
        cluster: Cluster | Clusters | None = None,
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
        cluster: Cluster | Clusters | None = None,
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
        cluster: Cluster | Clusters | None = None,
        optional: bool = False,
        delay: float = 0,
    ) -> Self: ...
    def watches(
        self,
        source: Source,
        handler: Handler[Any, K] | None = None,
        *,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Cluster | Clusters | None = None,
        metadata_only: bool = False,
        optional: bool = False,
        delay: float = 0,
    ) -> Self:
        """Reconcile the keys that `handler` makes of each event that passes all `predicates`.

        With a `delay`, a key waits that many seconds after its first event, so that a burst costs one reconcile.
        An `optional` kind counts as empty while it is not installed, and is picked up within 10 s once it is.
        """
        self._watch(source, handler, predicates, cluster, metadata_only, optional, delay)
        return self

    def references(
        self,
        kind: Kind,
        names: Callable[[T], Iterable[str | Request | None] | Request | None],
        *,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Cluster | Clusters | None = None,
        metadata_only: bool = False,
        optional: bool = False,
    ) -> Self:
        """Reconcile an object when one of this kind that it names is created, changed or deleted.

        `names` gives names in the object's own namespace, or a `Request` for another, and may give None for an unset
        field: `.references(Secret, lambda site: [site.spec.tls_secret])`. It must depend on that object alone.
        Raises `WiringError` if the controller has no kind, or if `names` is async.
        """
        options = self._options
        if options.kind is None:
            raise WiringError(f"{options.name} has no primary kind, which .references needs: use .watches")
        referrers = Referrers(options.name, options.cluster, view_of(options.kind, options.metadata_only), names)
        cluster = options.cluster if cluster is None else cluster
        self._watch(kind, referrers, predicates, cluster, metadata_only, optional, 0)
        return self

    def complete(self, reconcile: Reconciler[K]) -> Controller[K]:
        """Finish with a reconciler that is given keys."""
        self._check_owns_nothing_remote()
        return Controller(self._build(reconcile))

    def _build(self, reconcile: Reconciler[K]) -> ControllerInternals[K]:
        check_async(reconcile, "a reconciler")
        self._check_open()
        options, runtime = self._options, self._runtime
        if not self._specs:
            raise WiringError(f"{options.name} watches nothing: give it a kind, or call .watches")
        labels, show_failure = {"controller": options.name}, None
        if options.kind is not None:
            gvk = view_of(options.kind).gvk
            labels |= {"controllerGroup": gvk.group, "controllerKind": gvk.kind}
            show_failure = partial(record_failure, options.cluster, view_of(options.kind, options.metadata_only))
            if _reports_status(options.kind):
                self._allow(options.kind, ("get", "update", "patch"), "status")
        queue = WorkQueue(
            name=options.name, rate_limiter=options.rate_limiter, clock=runtime.clock, metrics=runtime.metrics
        )
        hot_loops = HotLoops(options.name, runtime.metrics)
        scheduler = runtime.new_scheduler(queue, runtime.shards, options.shard_key, hot_loops)
        workers = Workers(
            options.name,
            options.field_manager,
            labels,
            options.workers,
            options.timeout,
            reconcile,
            scheduler,
            runtime,
            show_failure,
        )
        controller = ControllerInternals(options.name, options.key, runtime, scheduler, workers)
        controller.plannable = options.plannable
        if options.kind is not None:
            controller.primary = options.cluster, view_of(options.kind, options.metadata_only)
        for position, spec in enumerate(self._specs):
            controller.add(spec, owned=position in self._owned)
        self._done = True
        self._completed(controller)
        return controller

    def complete_with_object(
        self, reconcile: Callable[[T], Awaitable[Result | None]], *, finalizer: Finalizer[T] | None = None
    ) -> Controller[K]:
        """Finish with a reconciler that is given the object, and never a missing or terminating one.

        Raises `WiringError` if the controller has no kind, or if the reconciler or a finalizer's cleanup is not async.
        """
        check_async(reconcile, "a reconciler")
        self._check_owns_nothing_remote()
        by_key, departures = self._with_object(self._primary_kind(), reconcile, finalizer)
        return self._following(self._build(by_key), departures)

    def complete_with_children(
        self, reconcile: Callable[[T, Children], Awaitable[Result | None]], *, finalizer: Finalizer[T] | None = None
    ) -> Controller[K]:
        """As `complete_with_object`, with a reconciler that is also given the object's `Children`.

        Each kind of child must be in `.owns`. Children go with their parent, also those that it cannot own, unless it
        is deleted with orphan propagation. `finalizer` is for outside resources, and its clean-up runs first.
        The status is saved after each pass. A custom kind's must have conditions, as `ReadyStatus` has, and they tell
        whether the children are ready. A kind without a status, a built-in one and a `GroupVersionKind` get none.
        Raises `WiringError` if the controller has no kind or reads only its metadata, or if the reconciler is not async
        or does not take two arguments.
        """
        check_async(reconcile, "a reconciler")
        _check_takes_children(reconcile)
        options, kind = self._options, self._primary_kind()
        if options.metadata_only:
            raise WiringError(
                f"{options.name} reads only metadata, so it could not report on a parent: leave out metadata_only=True"
            )
        kinds, after = list(self._owned.values()), finalizer.name if finalizer else None
        view, history = view_of(kind), self._runtime.history
        passes = Passes(options.name, options.field_manager, options.cluster, view, kinds, reconcile, after, history)
        reporter = Reporter(options.cluster, view, options.field_manager, selective=bool(self._specs[0].predicates))
        if finalizer is not None:
            check_async(finalizer.cleanup, "a finalizer's cleanup")
            finalizer = replace(finalizer, cleanup=with_waking_writes(finalizer.cleanup))
        by_key, departures = self._with_object(kind, passes.run, finalizer)
        for position, owned in self._owned.items():
            spec = self._specs[position]
            self._specs[position] = replace(spec, handler=passes.handler(None if owned.remote else spec.handler))
        # A cluster-scoped parent can own any object of its own cluster, and so never needs the finalizer.
        if any(owned.remote or not isinstance(kind, type) or names_of(kind).namespaced for owned in kinds):
            cleanup = passes.cleanup
            self._allow(kind, ("patch",))
            filters = [_or_terminating(each, cleanup.holds) for each in self._specs[0].predicates]
            self._specs[0] = replace(self._specs[0], predicates=[cleanup.notes_orphaning, *filters])
            by_key, departures = passes.then_cleanup(by_key), [*departures, cleanup.departures]
        reported: Any = reporter.around(by_key)
        reporter.attach(controller := self._build(reported))
        passes.attach(controller)
        controller.scheduler.is_quiet = reporter.is_quiet
        return self._following(controller, departures)

    def complete_with_task(self, run: Callable[[T], Awaitable[object]]) -> Controller[K]:
        """Finish with a function that runs for as long as the object exists and this replica holds its key.

        It starts afresh when the object's generation changes, and with backoff if it raises. It is cancelled when the
        object's deletion begins or its key moves, and never runs twice at once. It takes no worker and has no timeout.
        An object has a task while a create event of it would pass the predicates.
        Raises `WiringError` if the function is not async, or if the controller has no kind, is `plannable`, or has a
        `rate_limiter`, `.watches` or `.references`.
        """
        check_async(run, "a task")
        self._check_owns_nothing_remote()
        options, runtime = self._options, self._runtime
        if options.plannable:
            raise WiringError(f"a task has no end that a plan could wait for: leave out plannable for {options.name}")
        view = view_of(self._primary_kind(), options.metadata_only)
        if options.rate_limiter is not None:
            raise WiringError(f"tasks have a backoff of their own: leave out rate_limiter for {options.name}")
        if len(self._specs) > 1 + len(self._owned):
            raise WiringError(
                f"only its own object starts a task afresh, so .watches and .references do nothing for {options.name}: "
                "read the other objects in the task's loop, or give them a controller of their own"
            )
        tasks = ObjectTasks(options.cluster, view, run, self._specs[0].predicates, runtime.clock, runtime.metrics)
        self._specs[0] = replace(self._specs[0], predicates=[])
        reconcile: Any = tasks.reconcile
        controller: ControllerInternals[Any] = self._build(reconcile)
        tasks.workers = controller.workers
        return Controller(controller)

    def _primary_kind(self) -> Kind:
        if (kind := self._options.kind) is None:
            raise WiringError(f"{self._options.name} has no primary kind, so there is no object to pass: use .complete")
        return kind

    def _with_object(
        self, kind: Kind, reconcile: Callable[[Any], Awaitable[Result | None]], finalizer: Finalizer[T] | None
    ) -> tuple[Any, list[Departures]]:
        cluster, view = self._options.cluster, view_of(kind, self._options.metadata_only)
        if finalizer is None:
            return with_object(cluster, view, reconcile, None, None), []
        check_async(finalizer.cleanup, "a finalizer's cleanup")
        self._allow(kind, ("patch",))
        filters = [_or_terminating(each, lambda names: finalizer.name in names) for each in self._specs[0].predicates]
        self._specs[0] = replace(self._specs[0], predicates=filters)
        departures = Departures(cluster, view, lambda: finalizer.name)
        return with_object(cluster, view, reconcile, finalizer, departures), [departures]

    def _following(self, controller: ControllerInternals[K], departures: list[Departures]) -> Controller[K]:
        # `ctrlrt why` must not show what these watches drop, since the first one may well have passed it.
        deliver, runtime = partial(controller.deliver, 0), replace(self._runtime, history=None)
        for each in departures:
            controller.attach(each.subscription(Pipeline(controller.name, [each.wakes], for_object, deliver, runtime)))
        return Controller(controller)

    def _check_owns_nothing_remote(self) -> None:
        if remote := [owned.view.gvk.kind for owned in self._owned.values() if owned.remote]:
            raise WiringError(
                f"no owner reference leads from a {remote[0]} in another cluster to its parent: "
                "finish with .complete_with_children, or use .watches with a handler"
            )

    def _watch(
        self,
        source: Source,
        handler: Handler[Any, Any] | None,
        predicates: Iterable[Predicate[Any]],
        cluster: Cluster | Clusters | None,
        metadata_only: bool,
        optional: bool,
        delay: float,
    ) -> None:
        self._check_open()
        self._specs.append(
            specify(
                self._runtime, self._options.key, source, handler, predicates, cluster, metadata_only, optional, delay
            )
        )

    def _allow(self, kind: Kind, verbs: tuple[str, ...], subresource: str = "") -> None:
        self._runtime.permissions.append(Permission(kind, verbs, subresource, self._options.cluster))

    def _check_open(self) -> None:
        if self._done:
            raise WiringError(f"{self._options.name} is complete already: add a source with `await controller.watch`")


def _reports_status(kind: Kind) -> bool:
    """Whether its controller can be expected to write its status. A built-in kind's is Kubernetes' own to write."""
    has_status = isinstance(kind, GroupVersionKind) or "status" in kind.model_fields
    return has_status and built_in_model(view_of(kind).gvk) is None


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


def _check_takes_children(reconcile: Callable[..., object]) -> None:
    try:
        inspect.signature(reconcile, follow_wrapped=False).bind(None, None)
    except TypeError:
        raise WiringError(
            "complete_with_children passes two arguments: write `async def reconcile(parent, children)`"
        ) from None


def _or_terminating(predicate: Predicate[Any], is_held: Callable[[Sequence[str]], bool]) -> Predicate[Any]:
    """Whatever a predicate thinks of it, an object that is being deleted must get its clean-up."""

    @wraps(predicate)
    def passes(event: Any) -> bool:
        metadata = event.metadata
        if metadata.deletion_timestamp is None or not is_held(metadata.finalizers):
            return predicate(event)
        return event.type == "create" or _began_terminating(event) or predicate(event)

    return passes


def _began_terminating(event: Any) -> bool:
    return event.type == "update" and event.old_metadata.deletion_timestamp is None
