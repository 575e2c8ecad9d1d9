"""One pass over a parent's children: what it names, and what it then prunes."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import anyio

from ctrlrt._cache.cluster import Cluster
from ctrlrt._client.client import Client, parts_of_client
from ctrlrt._client.live import Target
from ctrlrt._client.paths import namespace_for
from ctrlrt._client.sending import reply_for
from ctrlrt._clusters.member import Member
from ctrlrt._controller.children.deleting import OnDeleted, delete_members, log_deletion, unwanted_among
from ctrlrt._controller.children.echoes import quiet_writes
from ctrlrt._controller.children.fleet import Fleet, FleetPass
from ctrlrt._controller.children.inputs import SeenParent
from ctrlrt._controller.children.kinds import Marked, OwnedKind, marked_among
from ctrlrt._controller.children.marks import Name, finalizer_of, name_of
from ctrlrt._controller.children.membership import ChildSet
from ctrlrt._controller.children.named import Named
from ctrlrt._controller.children.outcome import PassOutcome
from ctrlrt._controller.children.places import Place, Places, in_cluster, in_namespace
from ctrlrt._controller.children.selected import SelectedNamespaces, selection_of
from ctrlrt._controller.children.writing import ChildWriter, NamedAlready, Terminating, Unwritten
from ctrlrt._objects.resource import PartialObjectMetadata, R, Resource, Unstructured
from ctrlrt._telemetry.reconciliation import current_reconciliation
from ctrlrt.errors import ApiError, Error, NoKindMatch, TransportError, WiringError

#: Saves the finalizer on a parent, unless it is there.
Hold = Callable[[Resource], Awaitable[object]]


class ChildrenInternals:
    """The state of one pass. `Children` documents what its methods promise."""

    def __init__(
        self,
        client: Client,
        parent: Resource,
        kinds: list[OwnedKind],
        hold: Hold | None = None,
        on_deleted: OnDeleted = log_deletion,
        confirm_reads: Callable[[], Awaitable[None]] | None = None,
        fleet: Fleet | None = None,
    ) -> None:
        metadata = parent.metadata
        if not metadata.uid:
            raise ValueError(f"the parent, a {parent.kind}, has no UID: pass an object that was read from the server")
        self.outcome, self._ended = PassOutcome(), False
        self.client = client
        self._parent, self._kinds, self._on_deleted = parent, kinds, on_deleted
        reconciliation, ours = current_reconciliation.get(), parts_of_client(client).sender.field_manager({})
        names = (ours, *reconciliation.field_manager.replaces) if reconciliation else (ours,)
        self._set = ChildSet(
            client, parent.gvk, name_of(parent.gvk, metadata.namespace, metadata.name), metadata.uid, names
        )
        self._hold: Hold | None = hold or (lambda parent: client.add_finalizer(parent, finalizer_of(ours)))
        self._confirm_reads = confirm_reads
        self._holding: anyio.Lock | None = None
        self._seen = SeenParent(self._set, parent)
        self._named = Named()
        self._places: Places | None = None
        self.members: FleetPass | None = None
        self._selected: SelectedNamespaces | None = None
        if (selection := selection_of(kinds)) is not None or fleet is not None:
            self._places = places = Places(self._set, fleet.names if fleet else tuple, parent)
            if fleet is not None:
                self.members = FleetPass(fleet, self._set, places, on_deleted)
            if selection is not None:
                self._selected = SelectedNamespaces(selection, kinds, self._set, places)
        self._may_share = fleet is not None or any(kind.cluster for kind in kinds)
        # These arose in the parent's cluster, even if on the way to a write in a member.
        self._errors_at_home: list[BaseException] = []
        self._failures: dict[tuple[Client, Name], BaseException] = {}
        self._running, self._pruning = 0, False

    async def begin(self, was_reported_on: Callable[[Resource], bool]) -> None:
        """Before the reconciler: put back the record and the finalizer, which a hand edit may have dropped."""
        if self._places is None:
            return
        if self.members is not None and self._places.missing:
            held = any(finalizer_of(name) in self._parent.metadata.finalizers for name in self._set.names)
            known = held or was_reported_on(self._parent) or await self.members.fleet.shows_children(self._set)
            await self._places.begin(new=not known)
        if self._places:
            await self._hold_parent()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Surrounds the reconciler, which may choose among the members and the namespaces at any moment."""
        with ExitStack() as stack:
            for each in (self.members, self._selected):
                if each is not None:
                    stack.enter_context(each.watching())
            yield

    async def tidy_record(self) -> None:
        """However the reconciler has ended."""
        if self._places is not None:
            await self._places.drop(await self.members.renamed() if self.members else ())

    async def finish(self) -> None:
        """After a reconciler that returned. Raises if the work in a member needs another try."""
        await self.tidy_record()
        if self.members is not None:
            self.outcome.waiting += [text for texts in self.members.waiting.values() for text in texts]
            self.outcome.unavailable, self.outcome.departed = self.members.faults.texts, self.members.departed()
            self.members.faults.check_none_to_retry()

    def name(
        self,
        obj: R,
        adopt: bool,
        keep: bool,
        cluster: Cluster | None,
        write: Callable[[ChildWriter], Awaitable[bytes]],
    ) -> Coroutine[Any, Any, R | None]:
        """Not async, so that the call counts even if its `await` is forgotten, and the child is not pruned."""
        self._running += 1

        async def named() -> R | None:
            try:
                with quiet_writes():
                    return await self._name(obj, adopt, keep, cluster, write)
            finally:
                self._running -= 1

        return named()

    async def _name(
        self,
        obj: R,
        adopt: bool,
        keep: bool,
        cluster: Cluster | None,
        write: Callable[[ChildWriter], Awaitable[bytes]],
    ) -> R | None:
        self._check_open()
        client, kind, member = cluster.client if cluster else self._set.client, None, self._member(cluster)
        attempt = client, Name("", type(obj).__name__, "", "")
        was_available = member is not None and member.problem is None
        try:
            if self._pruning:
                raise WiringError("a child was named after prune(): await each child first, and call prune() last")
            if not isinstance(obj, Resource) or isinstance(obj, PartialObjectMetadata):
                raise TypeError(f"a child is a whole object of a ctrlrt.Resource class, not a {type(obj).__name__}")
            attempt = client, name_of(obj.gvk, obj.metadata.namespace or self._set.parent.namespace, obj.metadata.name)
            kind = self._kind_of(obj, client, member)
            target, confirm = await self._target(kind, obj), partial(self._at_home, self._confirm_inputs)
            writer = ChildWriter(self._set, self._parent, kind, target, obj, adopt, keep, confirm, self._named.first)
            self._named.check_keeps(writer.mark)
            live = await self._write(obj, kind, member, writer, write)
        except BaseException as error:
            absent = isinstance(error, NoKindMatch) and kind is not None and kind.optional
            if self.members and member and error not in self._errors_at_home:
                if was_available and member.problem is not None:
                    self.members.note_outage()
                cancelled = not isinstance(error, Exception)
                if cancelled or self.members.faults.is_of(member, error):
                    if not absent:
                        self.members.faults.note(member, error, attempt[1])
                    if cancelled:
                        raise
                    return None
            if not absent:
                self._failures[attempt] = error
            raise
        self._failures.pop(attempt, None)
        if self.members and member:
            self.members.faults.cured(member, attempt[1])
        return live

    async def _write(
        self,
        obj: R,
        kind: OwnedKind,
        member: Member | None,
        writer: ChildWriter,
        write: Callable[[ChildWriter], Awaitable[bytes]],
    ) -> R:
        mark, place, unwritten = writer.mark, None, None
        try:
            if mark.cleanup == "finalizer":
                place = await self._record(kind, member, writer)
                await self._at_home(self._hold_parent)
            raw = await write(writer)
        except Unwritten as reason:
            raw, unwritten = reason.raw, type(reason)
        live = reply_for(kind.parts.sender, obj, raw)
        self._named.add(kind.client, mark.child, live.metadata.uid)
        if unwritten is NamedAlready:
            return live
        if unwritten is Terminating:
            waiting = (
                self.members.waiting.setdefault(member.name, []) if self.members and member else self.outcome.waiting
            )
            waiting.append(f"{mark.subject} is being deleted, and will be made again")
        if place is not None:
            self._named.places.add(place)
        if self._may_share:
            self._named.first[live.metadata.uid] = writer.naming(live)
        if self.members and member and writer.former_cluster not in ("", member.name):
            self.members.former_names[writer.former_cluster] = member
        self.outcome.children[kind.cluster, live.metadata.uid] = live
        return live

    async def _record(self, kind: OwnedKind, member: Member | None, writer: ChildWriter) -> Place | None:
        """Put the child's place on the parent's record, if it is one that can go out of reach."""
        likely: Callable[[], Iterable[str]]
        if self._places is None:
            return None
        if self.members and member:
            place, likely = in_cluster(member.name), self.members.fleet.available
            if not self._places.may_hold(place):
                # A member that is away or refuses gets no child, and so must not come to hold up the parent's deletion.
                await writer.rehearse()
        elif kind.selection is not None and writer.mark.child.namespace:
            place, likely = in_namespace(writer.mark.child.namespace), kind.selection.__iter__
        else:
            return None
        await self._at_home(partial(self._places.add, place, likely))
        return place

    async def _at_home(self, call: Callable[[], Awaitable[None]]) -> None:
        try:
            await call()
        except Exception as error:
            self._errors_at_home.append(error)
            raise

    def _member(self, cluster: Cluster | None) -> Member | None:
        if self.members is None or not isinstance(cluster, Member) or cluster.client is self._set.client:
            return None
        return cluster if self.members.knows(cluster) else None

    async def recreate(self, propagation: Literal["Background", "Orphan"], writer: ChildWriter) -> bytes:
        reason = "a change to an immutable field needed a new one"
        deleted = partial(self._on_deleted, self._set.parent, writer.mark.child, reason)
        return await writer.ensure_or_recreate(propagation, deleted)

    async def prune(self) -> None:
        self._check_open()
        if self._running:
            raise WiringError("prune() was called while a child was still being written, or its `await` is missing")
        self._pruning = True
        self._check_none_failed()
        if self.outcome.waiting:
            return
        unwanted, in_members = await self._unwanted(), await self.members.unwanted(self._named) if self.members else {}
        if self._places:
            await self._hold_parent()
        if unwanted or in_members:
            await self._confirm_inputs()
            # A task that had been created but not started has named its child by now, too late.
            self._check_none_failed()
            which = f" for generation {self._seen.generation}" if self._seen.generation else ""
            reason = f"the pass{which} did not name it"
            try:
                await delete_members(self._set, unwanted, reason, self._on_deleted)
            except (ApiError, TransportError):
                await self._prune_members(in_members, reason)
                raise
            await self._prune_members(in_members, reason)
        if self._places is not None:
            emptied = await self.members.emptied() if self.members else []
            await self._places.drop(emptied + (await self._selected.emptied(self._named) if self._selected else []))
        self.outcome.complete = True

    async def _prune_members(self, unwanted: dict[Member, list[Marked]], reason: str) -> None:
        if self.members is not None:
            await self.members.prune(unwanted, reason)

    async def _unwanted(self) -> list[Marked]:
        if not (others := await marked_among(self._kinds, self._set.uid, but=self._named.uids)):
            return []
        unwanted = await unwanted_among(self._set, others, self._named.names_in(*{kind.client for kind in self._kinds}))
        # The reconciler may have passed over a namespace that has joined since. Its children wake the parent again.
        return [
            each for each in unwanted if not (self._selected and self._selected.was_missed(each.metadata.namespace))
        ]

    def end(self) -> None:
        self._ended = True
        # Their tracebacks refer to this object.
        self._failures.clear()
        self._errors_at_home.clear()
        if self.members is not None:
            self.members.faults.clear()

    def _check_none_failed(self) -> None:
        for (_, child), error in self._failures.items():
            if not isinstance(error, Exception):
                raise Error(f"nothing was pruned, since the write of {child} was cancelled")
            raise error

    def _check_open(self) -> None:
        if self._ended:
            raise WiringError("this Children's pass has ended: use the one that each reconcile is given, within it")

    def _kind_of(self, obj: Resource, client: Client, member: Member | None) -> OwnedKind:
        gvk, model = obj.gvk, type(obj)
        kinds = self.members.fleet.kinds_in(member) if self.members and member else self._kinds
        owned = [kind for kind in kinds if kind.view.gvk == gvk and kind.client is client]
        if owned:
            return next((kind for kind in owned if kind.view.model is model), owned[0])
        written = f"ctrlrt.GroupVersionKind{tuple(gvk)}" if model is Unstructured else model.__name__
        where = "" if client is self._set.client else ", cluster=..."
        raise WiringError(
            f"{gvk.kind} is not among the kinds that this controller owns{' in that cluster' if where else ''}, "
            f"so it could be neither watched nor pruned: add .owns({written}{where})"
        )

    async def _target(self, kind: OwnedKind, obj: Resource) -> Target:
        if not obj.metadata.name:
            raise ValueError(
                f"a child needs metadata.name, and this {obj.kind} has none. With generate_name each pass would make "
                "another, so derive a name from the parent's"
            )
        resource = await kind.parts.sender.live.resource(obj.gvk)
        namespace = namespace_for(resource, obj.metadata.namespace or self._set.parent.namespace)
        return Target(resource, namespace, obj.metadata.name)

    async def _hold_parent(self) -> None:
        if self._hold is None:
            return
        self._holding = self._holding or anyio.Lock(fast_acquire=True)
        async with self._holding:
            if self._hold is not None:
                await self._hold(self._parent)
                self._hold = None

    async def _confirm_inputs(self) -> None:
        """The cache may lag, and a pass over an old spec must not delete what the new one wants."""
        if self._confirm_reads is not None:
            await self._confirm_reads()
        await self._seen.confirm()
        self._check_open()
