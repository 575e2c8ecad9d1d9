"""A parent's children in member clusters."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._clusters.clusters import Clusters, clusters_internals
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt._controller.children.deleting import OnDeleted, delete_all, delete_members, unwanted_among
from ctrlrt._controller.children.faults import Faults
from ctrlrt._controller.children.kinds import Marked, MemberKind, OwnedKind, marked_among
from ctrlrt._controller.children.membership import ChildSet
from ctrlrt._controller.children.named import Named
from ctrlrt._controller.children.places import Place, Places, in_cluster
from ctrlrt._objects.kind_view import KindView
from ctrlrt._telemetry.tasks import side_by_side
from ctrlrt.errors import Error, WiringError


@dataclass(frozen=True)
class Fleet:
    """The kinds that a controller owns in each of `members`."""

    members: Clusters
    views: Sequence[KindView]

    def names(self) -> list[str]:
        return [member.name for member in self.members]

    def available(self) -> list[str]:
        return [member.name for member in self.members if member.problem is None]

    def kinds_in(self, member: Member) -> list[OwnedKind]:
        return [OwnedKind(view, member.client, True, member.name) for view in self.views]

    async def glance(self, member: Member, children: ChildSet, but: Container[str] = ()) -> list[Marked]:
        """What the member's cache shows without a wait. Whatever it learns later wakes the parent."""
        existing = cluster_internals(member).informers.existing
        if member.problem is None:
            kinds = [kind for kind in self.kinds_in(member) if (informer := existing(kind.view)) and informer.synced]
            with suppress(Error):
                return await marked_among(kinds, children.uid, but=but)
        return []

    async def shows_children(self, children: ChildSet) -> bool:
        return any([await self.glance(member, children) for member in self.members])


def fleet_of(kinds: Sequence[MemberKind]) -> Fleet | None:
    if any(kind.members is not kinds[0].members for kind in kinds):
        raise WiringError(
            "a controller can own children in the members of only one manager.clusters, since it knows them by name: "
            "use one provider for all, or a controller for each"
        )
    return Fleet(kinds[0].members, [kind.view for kind in kinds]) if kinds else None


class FleetPass:
    """One reconcile's work in the members."""

    def __init__(self, fleet: Fleet, children: ChildSet, places: Places, on_deleted: OnDeleted) -> None:
        self.fleet, self._set, self._places, self._on_deleted = fleet, children, places, on_deleted
        self.faults = Faults(fleet.members, children.parent)
        #: By member, what is being deleted there.
        self.waiting: dict[str, list[str]] = {}
        #: The names under which the children that this pass took over had been made, by the member that has them now.
        self.former_names: dict[str, Member] = {}
        #: The members that the clean-up has come to.
        self.seen: list[str] = []
        self._changed: set[str] = set()
        self._unnamed: list[Member] = []
        self._has_probed = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Surrounds the reconciler, which may choose among the members at any moment."""
        with following(self.fleet.members, lambda member: self._changed.add(member.name)):
            self._changed.clear()
            yield

    def knows(self, member: Member) -> bool:
        """Whether it is, or has been during the pass, one of these members."""
        return member.name in self._changed or not self.faults.has_left(member)

    def note_outage(self) -> None:
        """A write has waited until its member was found to be away. Members often go together, as with a network.

        The reconciler comes to them one after another, so all are probed now, and those waits do not add up.
        """
        if not self._has_probed:
            self._has_probed = True
            for member in self.fleet.members:
                member_internals(member).availability.suspect()

    def departed(self) -> list[str]:
        """Those that may hold children, and are no longer members."""
        return [name for name in self._places.named("cluster") if name not in self.fleet.members]

    async def unwanted(self, named: Named) -> dict[Member, list[Marked]]:
        """The children that the pass did not name, in each member that may be pruned."""
        members = list(self.fleet.members)
        # A cache that has just returned waits for its server's word, which takes about a second.
        found = await side_by_side([partial(self._unwanted_in, member, named) for member in members])
        return {member: unwanted for member, unwanted in zip(members, found, strict=True) if unwanted}

    async def _unwanted_in(self, member: Member, named: Named) -> list[Marked]:
        place = in_cluster(member.name)
        recorded = self._places.may_hold(place)
        if member.problem is not None and recorded:
            self.faults.note(member, member.problem)
        if not self._is_steady(member) or member.name in self.faults or member.name in self.waiting:
            return []
        marked: list[Marked] = []
        unwanted: list[Marked] = []
        with self.faults.caught(member):
            if recorded:
                marked = await marked_among(self.fleet.kinds_in(member), self._set.uid, but=named.uids)
            else:
                marked = await self.fleet.glance(member, self._set, named.uids)
            unwanted = await unwanted_among(self._set, marked, named.names_in(member.client))
        if self._needs_cleanup(marked):
            await self._places.add(place)
        if self._places.may_hold(place) and place not in named.places:
            self._unnamed.append(member)
        return unwanted

    async def prune(self, unwanted: dict[Member, list[Marked]], reason: str) -> None:
        async def prune_in(member: Member) -> None:
            due = takewhile(lambda _: self._is_steady(member), unwanted[member])
            with self.faults.caught(member):
                await delete_members(self._set, due, reason, self._on_deleted)

        await side_by_side([partial(prune_in, member) for member in unwanted])

    async def emptied(self) -> list[Place]:
        """After pruning: the recorded members whose servers confirm that no child is left."""

        async def is_empty(member: Member) -> bool:
            with self.faults.caught(member):
                # The cache's word comes first, since the server's takes a while.
                for fresh in (False, True):
                    if self._needs_cleanup(await marked_among(self.fleet.kinds_in(member), self._set.uid, fresh=fresh)):
                        return False
                return True
            return False

        answers = await side_by_side([partial(is_empty, member) for member in self._unnamed])
        return [in_cluster(member.name) for member, empty in zip(self._unnamed, answers, strict=True) if empty]

    async def renamed(self) -> list[Place]:
        """The former members whose children have all been taken over, under another name for the same cluster."""
        places = []
        for name, member in self.former_names.items():
            if name not in self.fleet.members and in_cluster(name) in self._places:
                kinds = [OwnedKind(view, member.client, True, name) for view in self.fleet.views]
                with self.faults.caught(member):
                    if not self._needs_cleanup(await marked_among(kinds, self._set.uid)):
                        places.append(in_cluster(name))
        return places

    async def clear(self) -> list[Place]:
        """Delete the children of a deleted parent. Gives the members that are confirmed to hold none."""

        async def clear_in(member: Member) -> bool:
            if in_cluster(member.name) not in self._places and not await self.fleet.glance(member, self._set):
                return False
            with self.faults.caught(member):
                kinds = self.fleet.kinds_in(member)
                marked = await marked_among(kinds, self._set.uid, fresh=True)
                if left := await delete_all(self._set, kinds, marked, self._on_deleted):
                    self.waiting[member.name] = [f"{each.mark.subject} is still being deleted" for each in left]
                return not left
            return False

        members, self.seen = list(self.fleet.members), self.fleet.names()
        answers = await side_by_side([partial(clear_in, member) for member in members])
        return [in_cluster(member.name) for member, empty in zip(members, answers, strict=True) if empty]

    def _is_steady(self, member: Member) -> bool:
        """Whether the reconciler cannot have passed it over for being absent, unavailable or labelled otherwise."""
        return member.problem is None and member.name not in self._changed

    def _needs_cleanup(self, marked: list[Marked]) -> bool:
        return any(self._set.may_delete(each.metadata, each.mark) for each in marked)


@contextmanager
def following(members: Clusters, tell: Callable[[Member], object]) -> Iterator[None]:
    """Tell of each present member, and then of each that joins, leaves, is relabelled or changes its availability."""
    internals = clusters_internals(members)
    internals.on_change.append(tell)
    try:
        with internals.roster.followed(tell, tell):
            yield
    finally:
        internals.on_change.remove(tell)
