"""Binds a controller's reconciler and watches to one cluster, in each of the ways that a builder can be completed."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from ctrlrt._cache.cluster import Cluster
from ctrlrt._controller.children.children import Children
from ctrlrt._controller.children.echoes import with_waking_writes
from ctrlrt._controller.children.kinds import Owned
from ctrlrt._controller.children.passes import Passes
from ctrlrt._controller.children.status import Reporter
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.departures import Departures
from ctrlrt._controller.event import Event, Predicate, as_created
from ctrlrt._controller.finalizer import Finalizer, with_object
from ctrlrt._controller.object_tasks import ObjectTasks
from ctrlrt._controller.options import ControllerOptions
from ctrlrt._controller.result import Result
from ctrlrt._controller.triggers import Cause
from ctrlrt._controller.wiring import Runtime, WatchSpec
from ctrlrt._controller.workers import Reconciler
from ctrlrt._objects.kind_view import KindView, view_of
from ctrlrt._objects.resource import names_of

_OfObject = Callable[[Any], Awaitable[Result | None]]


class Completion:
    """A controller has one, or one for each member. Call one of the `with_` methods, once, and then `attach`."""

    reconcile: Reconciler[Any]

    def __init__(
        self,
        options: ControllerOptions[Any],
        runtime: Runtime,
        cluster: Cluster,
        specs: list[WatchSpec],
        owned: dict[int, Owned],
    ) -> None:
        """The primary kind's watch comes first in `specs`, and `owned` is by position in it."""
        self._options, self._runtime, self._cluster = options, runtime, cluster
        self.specs, self.owned = specs, owned
        #: One for each finalizer that it puts on its objects.
        self.departures: list[Departures] = []
        #: Whether an event is an echo that must not wake the key at all.
        self.is_quiet: Callable[[Any, Cause], bool] | None = None
        self._attachments: list[Callable[[ControllerInternals[Any]], object]] = []

    def attach(self, controller: ControllerInternals[Any]) -> None:
        for attach in self._attachments:
            attach(controller)

    def with_keys(self, reconcile: Reconciler[Any]) -> None:
        self.reconcile = reconcile

    def with_object(self, reconcile: _OfObject, finalizer: Finalizer[Any] | None) -> None:
        departures = None
        if finalizer is not None:
            self._pass_terminating(lambda names: finalizer.name in names)
            self.departures.append(departures := Departures(self._cluster, self._view, lambda: finalizer.name))
        self.reconcile = with_object(self._cluster, self._view, reconcile, finalizer, departures)

    def with_children(
        self, reconcile: Callable[[Any, Children], Awaitable[Result | None]], finalizer: Finalizer[Any] | None
    ) -> None:
        options, cluster, view, history = self._options, self._cluster, self._view, self._runtime.history
        kinds, after = list(self.owned.values()), finalizer.name if finalizer else None
        passes = Passes(options.name, options.field_manager, cluster, view, kinds, reconcile, after, history)
        reporter = Reporter(cluster, view, options.field_manager, selective=bool(self.specs[0].predicates))
        self.with_object(passes.run, finalizer and replace(finalizer, cleanup=with_waking_writes(finalizer.cleanup)))
        for position, owned in self.owned.items():
            spec = self.specs[position]
            self.specs[position] = replace(spec, handler=passes.handler(owned, None if owned.remote else spec.handler))
        # A cluster-scoped parent can own any object of its own cluster, and so never needs the finalizer.
        cluster_scoped = isinstance(options.kind, type) and not names_of(options.kind).namespaced
        if any(owned.remote or not cluster_scoped for owned in kinds):
            self._pass_terminating(passes.cleanup.holds)
            self._set_predicates([passes.cleanup.notes_orphaning, *self.specs[0].predicates])
            self.reconcile = passes.then_cleanup(self.reconcile)
            self.departures.append(passes.cleanup.departures)
        self.reconcile, self.is_quiet = reporter.around(self.reconcile), reporter.is_quiet
        self._attachments += reporter.attach, partial(passes.attach, reporter)

    def with_task(self, run: Callable[[Any], Awaitable[object]]) -> None:
        runtime, predicates = self._runtime, self.specs[0].predicates
        tasks = ObjectTasks(self._cluster, self._view, run, predicates, runtime.clock, runtime.metrics)

        def attach(controller: ControllerInternals[Any]) -> None:
            tasks.workers = controller.workers

        self._set_predicates([])
        self.reconcile = tasks.reconcile
        self._attachments.append(attach)

    @property
    def _view(self) -> KindView:
        assert self._options.kind is not None
        return view_of(self._options.kind, self._options.metadata_only)

    def _set_predicates(self, predicates: list[Predicate[Any]]) -> None:
        self.specs[0] = replace(self.specs[0], predicates=predicates)

    def _pass_terminating(self, is_held: Callable[[Sequence[str]], bool]) -> None:
        predicates = self.specs[0].predicates

        def was_let_go(event: Event[Any]) -> bool:
            """As by `kubectl replace`. It needs the finalizer back, unless a new process would ignore the object."""
            old, new = event.old_metadata, event.metadata
            if old is None or new.deletion_timestamp is not None or not is_held(old.finalizers):
                return False
            return all(each(as_created(event)) for each in predicates)

        self._set_predicates([_or_terminating(each, is_held, was_let_go) for each in predicates])


def _or_terminating(
    predicate: Predicate[Any], is_held: Callable[[Sequence[str]], bool], was_let_go: Predicate[Any]
) -> Predicate[Any]:
    """Whatever a predicate thinks of it, an object that is being deleted must get its clean-up."""

    @wraps(predicate)
    def passes(event: Any) -> bool:
        metadata = event.metadata
        if not is_held(metadata.finalizers):
            return predicate(event) or was_let_go(event)
        if metadata.deletion_timestamp is None:
            return predicate(event)
        return event.type == "create" or _began_terminating(event) or predicate(event)

    return passes


def _began_terminating(event: Any) -> bool:
    return event.type == "update" and event.old_metadata.deletion_timestamp is None
