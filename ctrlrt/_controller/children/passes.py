"""Joins a reconciler that is given a parent and its `Children` to a controller."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._clusters.member import Member
from ctrlrt._controller.children.children import Children, children_over
from ctrlrt._controller.children.cleanup import Cleanup
from ctrlrt._controller.children.deleting import log_deletion
from ctrlrt._controller.children.echoes import quiet_writes
from ctrlrt._controller.children.elsewhere import ChildrenElsewhere
from ctrlrt._controller.children.fleet import fleet_of
from ctrlrt._controller.children.inputs import Inputs
from ctrlrt._controller.children.kinds import MemberKind, Owned, OwnedKind
from ctrlrt._controller.children.marks import Name, mark_on
from ctrlrt._controller.children.one_pass import ChildrenInternals
from ctrlrt._controller.children.selected import selection_of
from ctrlrt._controller.children.status import Reporter, note_pass, was_reported_on
from ctrlrt._controller.children.waking import Surroundings
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.event import Event, Handler
from ctrlrt._controller.history import History
from ctrlrt._controller.result import Result
from ctrlrt._controller.workers import Reconciler
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import Resource
from ctrlrt._telemetry.reconciliation import FieldManager
from ctrlrt.errors import Error


class Passes:
    """For one controller. `after` is the name of its own finalizer, if it has one."""

    def __init__(
        self,
        controller: str,
        field_manager: Callable[[], FieldManager],
        cluster: Cluster,
        view: KindView,
        kinds: Sequence[Owned],
        reconcile: Callable[[Any, Children], Awaitable[Result | None]],
        after: str | None,
        history: History | None,
    ) -> None:
        self._controller, self._client, self._history = controller, cluster.client, history
        self._view, self._reconcile, self._in_member = view, reconcile, isinstance(cluster, Member)
        self._kinds = [kind for kind in kinds if isinstance(kind, OwnedKind)]
        self._fleet = fleet_of([kind for kind in kinds if isinstance(kind, MemberKind)])
        self._wake_after: Callable[[Request, float], None] = lambda key, seconds: None
        self._reads = cluster_internals(cluster).reads
        self._set_names = cache(lambda: (field_manager().name, *field_manager().replaces))
        self._inputs, self._elsewhere = Inputs(), ChildrenElsewhere()
        self.cleanup = Cleanup(cluster, view, self._kinds, self._fleet, self._set_names, after, self._deleted)

    def attach(self, reporter: Reporter, controller: ControllerInternals[Any]) -> None:
        """Call it once the controller is built. The passes over one member's parents go with that member."""
        if self._in_member:
            return
        scope = partial(self._reads.scope_of, self._view)
        forgetters = self.cleanup.forget, self._inputs.forget, reporter.forget, self._elsewhere.forget
        selection = partial(selection_of, self._kinds)
        controller.attach(Surroundings(controller, scope, self._fleet, forgetters, selection, self._elsewhere))
        self._wake_after = lambda key, seconds: controller.scheduler.wake(key, "timer", delay=seconds)

    async def run(self, parent: Resource) -> Result | None:
        with self._inputs.of(parent) as confirm, quiet_writes(False):
            internals = ChildrenInternals(
                self._client, parent, self._kinds, self.cleanup.hold, self._deleted, confirm, self._fleet
            )
            note_pass(parent, internals.outcome)
            try:
                with quiet_writes():
                    await internals.begin(was_reported_on)
                with internals.watching():
                    result = await self._reconcile(parent, children_over(internals))
            except Exception:
                with quiet_writes(), suppress(Error):
                    await internals.tidy_record()
                raise
            else:
                await self._finish(internals, parent, result)
                return result
            finally:
                internals.end()

    async def _finish(self, internals: ChildrenInternals, parent: Resource, result: object) -> None:
        try:
            with quiet_writes():
                await internals.finish()
        except Error:
            # The backoff for one member's sake must not put off the next pass over the others.
            if isinstance(result, Result) and result.requeue_after:
                key = Request(namespace=parent.metadata.namespace, name=parent.metadata.name)
                self._wake_after(key, result.requeue_after)
            raise

    def then_cleanup(self, by_key: Reconciler[Request]) -> Reconciler[Request]:
        async def both(request: Request) -> Result | None:
            result = await by_key(request)
            return await self.cleanup.run(request) or result

        return both

    def handler(self, kind: Owned, owners: Handler[Any, Request] | None) -> Handler[Any, Request]:
        """Wakes the parent that a child's mark names, or named before. For other objects it asks `owners`."""
        parent_kind = self._view.gvk.group, self._view.gvk.kind

        def parents(event: Event[Any]) -> Any:
            new, old = event.metadata, event.old_metadata
            marks = (mark_on(event.gvk, new), old and mark_on(event.gvk, old))
            names = {mark.parent for mark in marks if mark and mark.set in self._set_names()}
            # A parent in a namespace that we do not watch belongs to another instance of this operator.
            scope = self._reads.scope_of(self._view)
            keys = [name.key for name in names if name[:2] == parent_kind and scope.covers(name.namespace)]
            if isinstance(kind, OwnedKind) and kind.selection is not None:
                self._elsewhere.note(event, keys)
            return keys if keys or owners is None else owners(event)

        return parents

    def _deleted(self, parent: Name, child: Name, reason: str) -> None:
        log_deletion(parent, child, reason)
        if self._history is not None:
            self._history.deleted(self._controller, (parent.kind, parent.key), (child.kind, child.key), reason)
