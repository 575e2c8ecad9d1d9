"""Wires a controller: `manager.controller(Kind).owns(Other).complete(reconcile)`."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Self, TypeVar, overload

from ctrlrt._cache.cluster import Cluster
from ctrlrt._clusters.clusters import Clusters
from ctrlrt._controller.assembling import assemble
from ctrlrt._controller.channel import Channel
from ctrlrt._controller.children.children import Children
from ctrlrt._controller.children.kinds import owned_kind
from ctrlrt._controller.completions import Completion
from ctrlrt._controller.controller import Controller, ControllerInternals, Source, specify
from ctrlrt._controller.event import Handler, Predicate
from ctrlrt._controller.finalizer import Finalizer
from ctrlrt._controller.options import ControllerOptions
from ctrlrt._controller.owners import for_owner
from ctrlrt._controller.references import Referrers
from ctrlrt._controller.result import Result
from ctrlrt._controller.subscriptions import Function
from ctrlrt._controller.wiring import Permission, Runtime, WatchSpec, check_async, wired_on
from ctrlrt._controller.workers import Reconciler
from ctrlrt._crds.built_in import built_in_model
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt._objects.request import ClusterRequest, Request
from ctrlrt._objects.resource import R, Unstructured
from ctrlrt.errors import NoKindMatch, WiringError

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Builder(Generic[T, K]):
    """Returned by `manager.controller`. `T` is the primary kind's model, and `K` the type of the keys."""

    def __init__(
        self, runtime: Runtime, options: ControllerOptions[K], completed: Callable[[ControllerInternals[Any]], None]
    ) -> None:
        self._runtime, self._options, self._completed = runtime, options, completed
        self._specs: list[WatchSpec] = []
        # By the position of their watch in `_specs`: the handlers that depend on the cluster of the primary objects,
        # and the kinds of `.owns`.
        self._handlers: dict[int, Callable[[Cluster], Handler[Any, Any]]] = {}
        self._owned: dict[int, WatchSpec] = {}
        self._done = False
        if options.kind is not None:
            self._watch(
                options.kind, None, options.predicates, options.cluster, options.metadata_only, options.optional, 0
            )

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
        remote = cluster is not options.cluster
        if remote and options.members is not None:
            raise WiringError(
                f"{options.name} runs in member clusters, so it can own objects only in its object's own member: "
                "leave out cluster=, or use .watches with a handler"
            )
        owners = partial(_owner_handler, options.kind)
        self._watch(kind, owners(wired_on(options.cluster)), predicates, cluster, metadata_only, optional, delay)
        position = len(self._specs) - 1
        self._handlers[position], self._owned[position] = owners, self._specs[position]
        verbs = "create", "update", "patch", "delete"
        self._runtime.permissions.append(Permission(kind, verbs, "", wired_on(cluster)))
        if not remote:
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
    @overload
    def watches(
        self: "Builder[T, ClusterRequest]",
        source: type[R],
        handler: Handler[R, Request],
        *,
        predicates: Iterable[Predicate[R]] = (),
        cluster: Clusters,
        optional: bool = False,
        delay: float = 0,
    ) -> "Builder[T, ClusterRequest]": ...
    @overload
    def watches(
        self: "Builder[T, ClusterRequest]",
        source: GroupVersionKind,
        handler: Handler[Unstructured, Request],
        *,
        predicates: Iterable[Predicate[Unstructured]] = (),
        cluster: Clusters,
        optional: bool = False,
        delay: float = 0,
    ) -> "Builder[T, ClusterRequest]": ...
    @overload
    def watches(
        self: "Builder[T, ClusterRequest]",
        source: Kind,
        handler: Handler[Any, Request],
        *,
        metadata_only: bool,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Clusters,
        optional: bool = False,
        delay: float = 0,
    ) -> "Builder[T, ClusterRequest]": ...
    def watches(
        self,
        source: Source,
        handler: Handler[Any, Any] | None = None,
        *,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Cluster | Clusters | None = None,
        metadata_only: bool = False,
        optional: bool = False,
        delay: float = 0,
    ) -> "Builder[T, Any]":
        """Reconcile the keys that `handler` makes of each event that passes all `predicates`.

        With a `delay`, a key waits that many seconds after its first event, so that a burst costs one reconcile.
        An `optional` kind counts as empty while it is not installed, and is picked up within 10 s once it is.
        With `cluster=members` it watches each member. If the controller runs in them, a `Request` means the event's.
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
        referrers = partial(Referrers, options.name, parents=view_of(options.kind, options.metadata_only), names=names)
        cluster = options.cluster if cluster is None else cluster
        self._watch(kind, referrers(wired_on(options.cluster)), predicates, cluster, metadata_only, optional, 0)
        self._handlers[len(self._specs) - 1] = referrers
        return self

    def complete(self, reconcile: Reconciler[K]) -> Controller[K]:
        """Finish with a reconciler that is given keys."""
        check_async(reconcile, "a reconciler")
        self._check_owns_nothing_remote()
        return self._build(lambda completion: completion.with_keys(reconcile))

    def complete_with_object(
        self, reconcile: Callable[[T], Awaitable[Result | None]], *, finalizer: Finalizer[T] | None = None
    ) -> Controller[K]:
        """Finish with a reconciler that is given the object, and never a missing or terminating one.

        Raises `WiringError` if the controller has no kind, or if the reconciler or a finalizer's cleanup is not async.
        """
        check_async(reconcile, "a reconciler")
        self._check_owns_nothing_remote()
        self._check_has_kind()
        _check_finalizer(finalizer)
        return self._build(lambda completion: completion.with_object(reconcile, finalizer))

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
        self._check_has_kind()
        options = self._options
        if options.metadata_only:
            raise WiringError(
                f"{options.name} reads only metadata, so it could not report on a parent: leave out metadata_only=True"
            )
        _check_finalizer(finalizer)
        return self._build(lambda completion: completion.with_children(reconcile, finalizer))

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
        options = self._options
        if options.plannable:
            raise WiringError(f"a task has no end that a plan could wait for: leave out plannable for {options.name}")
        self._check_has_kind()
        if options.rate_limiter is not None:
            raise WiringError(f"tasks have a backoff of their own: leave out rate_limiter for {options.name}")
        if len(self._specs) > 1 + len(self._owned):
            raise WiringError(
                f"only its own object starts a task afresh, so .watches and .references do nothing for {options.name}: "
                "read the other objects in the task's loop, or give them a controller of their own"
            )
        return self._build(lambda completion: completion.with_task(run))

    def _build(self, finish: Callable[[Completion], None]) -> Controller[K]:
        self._check_open()
        options = self._options
        if not self._specs:
            raise WiringError(f"{options.name} watches nothing: give it a kind, or call .watches")

        def complete(cluster: Cluster) -> Completion:
            specs = self._specs.copy()
            for position, handler in self._handlers.items():
                specs[position] = replace(specs[position], handler=handler(cluster))
            owned = {
                position: owned_kind(spec.source, cluster if spec.cluster is options.cluster else spec.cluster, cluster)
                for position, spec in self._owned.items()
            }
            finish(completion := Completion(options, self._runtime, cluster, specs, owned))
            return completion

        completion = complete(wired_on(options.cluster))
        if options.kind is not None:
            if completion.departures:
                self._allow(options.kind, ("patch",))
            if _reports_status(options.kind):
                self._allow(options.kind, ("get", "update", "patch"), "status")
        controller = assemble(self._runtime, options, completion, complete)
        self._done = True
        self._completed(controller)
        return Controller(controller)

    def _check_has_kind(self) -> None:
        if self._options.kind is None:
            raise WiringError(f"{self._options.name} has no primary kind, so there is no object to pass: use .complete")

    def _check_owns_nothing_remote(self) -> None:
        if remote := [
            spec.source.gvk.kind for spec in self._owned.values() if spec.cluster is not self._options.cluster
        ]:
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
        runtime, key, members = self._runtime, self._options.key, self._options.members
        self._specs.append(
            specify(runtime, key, members, source, handler, predicates, cluster, metadata_only, optional, delay)
        )

    def _allow(self, kind: Kind, verbs: tuple[str, ...], subresource: str = "") -> None:
        self._runtime.permissions.append(Permission(kind, verbs, subresource, wired_on(self._options.cluster)))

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


def _check_finalizer(finalizer: Finalizer[Any] | None) -> None:
    if finalizer is not None:
        check_async(finalizer.cleanup, "a finalizer's cleanup")
