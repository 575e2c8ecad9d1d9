"""The finalizer that deletes the children which the garbage collector cannot: those without an owner reference."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

import structlog

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.entry import Entry
from ctrlrt._controller.children.deleting import OnDeleted, delete_all, handle_of
from ctrlrt._controller.children.fleet import Fleet, FleetPass
from ctrlrt._controller.children.kinds import Marked, OwnedKind, marked_among
from ctrlrt._controller.children.marks import finalizer_of, name_of
from ctrlrt._controller.children.membership import ChildSet
from ctrlrt._controller.children.places import Places
from ctrlrt._controller.children.selected import SelectedNamespaces, selection_of
from ctrlrt._controller.children.status import show_awaited
from ctrlrt._controller.children.verdicts import listed
from ctrlrt._controller.departures import Departures
from ctrlrt._controller.event import Event
from ctrlrt._controller.finalizer import claimed
from ctrlrt._controller.result import Result
from ctrlrt._objects.envelope import Metadata, metadata_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import ApiError, BadRequest, Conflict, Forbidden, Invalid, NoKindMatch, TransportError

# A child's end wakes its parent, unless a predicate or the cache's selector hides it.
_LOOK_AGAIN = Result(requeue_after=10)
# A member's return wakes the parent, unless that has left the cache's selector.
_LOOK_LATER = Result(requeue_after=120)

log = structlog.get_logger()


class Cleanup:
    """It reads only the parent's metadata, so it works whatever the spec has become.

    It runs after the controller's own finalizer, `after`. That one's clean-up may need children, such as credentials,
    and so finds them all: those with an owner reference stay until the parent is gone, unless it is deleted in the
    foreground.
    """

    def __init__(
        self,
        cluster: Cluster,
        view: KindView,
        kinds: list[OwnedKind],
        fleet: Fleet | None,
        set_names: Callable[[], tuple[str, ...]],
        after: str | None,
        on_deleted: OnDeleted,
    ) -> None:
        self._cluster, self._view, self._kinds, self._fleet = cluster, view, kinds, fleet
        self._set_names, self._after, self._on_deleted = set_names, after, on_deleted
        self.departures = Departures(cluster, view, lambda: self.finalizers[0])
        #: By key and UID, for the parents whose deletion was seen to be an orphaning or a foreground one.
        self._orphaning: dict[tuple[Request, str], bool] = {}

    @cached_property
    def finalizers(self) -> list[str]:
        """Ours, and then those of the controllers that it replaces."""
        return [finalizer_of(name) for name in self._set_names()]

    def holds(self, finalizers: Sequence[str]) -> bool:
        return any(name in finalizers for name in self.finalizers)

    def notes_orphaning(self, event: Event[Any]) -> bool:
        """A predicate that passes all. The garbage collector may remove `orphan` before a worker reads the parent."""
        if event.type == "delete":
            if self._orphaning:
                self._orphaning.pop((event.request, event.metadata.uid), None)
        elif (metadata := event.metadata).deletion_timestamp is not None:
            if "orphan" in metadata.finalizers:
                self._orphaning[event.request, metadata.uid] = True
            elif "foregroundDeletion" in metadata.finalizers:
                self._orphaning.setdefault((event.request, metadata.uid), False)
        return True

    def forget(self, leaving: Callable[[Request], bool]) -> None:
        self._orphaning = {(key, uid): seen for (key, uid), seen in self._orphaning.items() if not leaving(key)}

    async def hold(self, parent: Resource) -> None:
        name, metadata = self.finalizers[0], parent.metadata
        if not self.departures.possible:
            await self._cluster.client.add_finalizer(parent, name)
            return
        key = Request(namespace=metadata.namespace, name=metadata.name)
        found = await claimed(self._cluster, self._view, key, self.departures)
        now = metadata_of(found[1].raw) if isinstance(found, tuple) and found[1] else None
        if now is None or now.uid != metadata.uid or now.deletion_timestamp is not None:
            raise Conflict(f"{parent.kind} {key} has gone during the pass", code=409, reason="Conflict")

    async def run(self, request: Request) -> Result | None:
        """Do what is due for a parent that is being deleted."""
        try:
            _, entry = await cluster_internals(self._cluster).reads.entry(self._view, request.namespace, request.name)
            if entry is None and self.departures.possible:
                if not isinstance(found := await self.departures.find(request), tuple):
                    return found
                entry = found[1]
        except NoKindMatch:
            return None
        if entry is None or b'"deletionTimestamp"' not in entry.raw:
            return None
        if not self._is_due(metadata := metadata_of(entry.raw)):
            return None
        client, name = self._cluster.client, name_of(self._view.gvk, request.namespace, request.name)
        children = ChildSet(client, self._view.gvk, name, metadata.uid, self._set_names())
        places, selected = Places(children, self._fleet.names if self._fleet else tuple), None
        selection = selection_of(self._kinds)
        if self._fleet is not None or selection is not None:
            await places.load()
        if selection is not None:
            selected = SelectedNamespaces(selection, self._kinds, children, places)
        with selected.watching() if selected else nullcontext():
            marked = await marked_among(self._kinds, children.uid, fresh=True)
            parent = await children.fetch_parent(name)
            if parent is None or parent.uid != metadata.uid or not self._is_due(parent):
                return None
            if self._is_orphaning(request, parent, marked):
                log.info("The children stay, since their parent was deleted without them")
            elif (wait := await self._delete(entry, children, marked, places, selected)) is not None:
                return wait
        handle = handle_of(self._view, parent)
        for finalizer in self.finalizers:
            await client.remove_finalizer(handle, finalizer)
        return None

    async def _delete(
        self,
        parent: Entry,
        children: ChildSet,
        marked: list[Marked],
        places: Places,
        selected: SelectedNamespaces | None,
    ) -> Result | None:
        """None once no child can be left."""
        try:
            left = await delete_all(children, self._kinds, marked, self._on_deleted)
        except (ApiError, TransportError):
            await self._delete_in_members(children, places)
            raise
        soon, later = await self._delete_in_members(children, places)
        soon += [f"{each.mark.subject} is still being deleted" for each in left]
        unselected = [
            f"Namespace {name} may hold children, and is no longer selected: {self._way_out}"
            for name in (await selected.awaited() if selected else ())
        ]
        if not show_awaited(soon + unselected + later) and (out_of_reach := unselected + later):
            informers = cluster_internals(self._cluster).informers
            informers.warn(self._view.gvk, parent, "CleanupBlocked", listed(out_of_reach))
        return _LOOK_AGAIN if soon or unselected else _LOOK_LATER if later else None

    async def _delete_in_members(self, children: ChildSet, places: Places) -> tuple[list[str], list[str]]:
        """Gives what is being deleted there, and the members that must return first."""
        if self._fleet is None:
            return [], []
        work = FleetPass(self._fleet, children, places, self._on_deleted)
        emptied = await work.clear()
        soon = [text for texts in work.waiting.values() for text in texts]
        later = [f"{text}. It may hold children" for text in work.faults.texts]
        for name in set(places.named("cluster")).difference(work.seen):
            # One that has joined meanwhile has woken the parent.
            if name in self._fleet.members:
                later.append(f"Cluster {name} may hold children")
            else:
                later.append(f"Cluster {name} may hold children, and is no longer a member: {self._way_out}")
        if soon or later:
            # Admission may allow a terminating object no edit but that of its finalizers.
            with suppress(BadRequest, Forbidden, Invalid):
                await places.drop(emptied)
        work.faults.check_none_to_retry()
        return soon, later

    @property
    def _way_out(self) -> str:
        return f"bring it back, or remove the finalizer {self.finalizers[0]} to leave them there"

    def _is_due(self, parent: Metadata) -> bool:
        held = self.holds(parent.finalizers)
        return parent.deletion_timestamp is not None and held and self._after not in parent.finalizers

    def _is_orphaning(self, key: Request, parent: Metadata, marked: list[Marked]) -> bool:
        """If it happened while we were not running, all that shows is that the owned children have been let go."""
        owned = [each.metadata for each in marked if each.mark.cleanup == "owner"]
        let_go = bool(owned) and all(owner.uid != parent.uid for each in owned for owner in each.owner_references)
        return "orphan" in parent.finalizers or self._orphaning.get((key, parent.uid), let_go)
