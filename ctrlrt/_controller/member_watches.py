"""A watch of one kind in many member clusters."""

from collections.abc import Callable

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.roster import Roster
from ctrlrt._clusters.clusters import ClustersInternals
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt._controller.pipeline import Pipeline
from ctrlrt._controller.subscriptions import KindSubscription, Subscription
from ctrlrt._objects.kind_view import KindView


class MembersSubscription(Subscription):
    """Subscribes to each member of `roster` for as long as it is there. It counts as synced from the start.

    Each member has a pipeline of its own, so a handler that waits for one member holds up no other's events.
    """

    def __init__(self, roster: Roster[Member], subscribe: Callable[[Member], KindSubscription]) -> None:
        super().__init__()
        self.roster, self._subscribe = roster, subscribe
        # A member of the roster is missing here until its task has begun.
        self._parts: dict[Member, KindSubscription] = {}

    @property
    def idle(self) -> bool:
        return not self.awaited()

    def awaited(self) -> str:
        """What an available member has yet to list or to hand to the handler. Those that are away do not count."""
        for member in self.roster:
            part = self._parts.get(member)
            if member.problem is None and not (part and part.synced.is_set() and part.idle):
                obstacle = part.obstacle() if part else ""
                return f"the member {member.name}" + (f": {obstacle}" if obstacle else "")
        return ""

    def obstacle(self) -> str:
        return self.awaited() if self.synced.is_set() else ""

    async def run(self) -> None:
        self.synced.set()
        await self.roster.run_each(self._follow)

    def replay(self, shards: frozenset[int]) -> None:
        for part in self._parts.values():
            part.replay(shards)

    def introduce(self, members: frozenset[str]) -> None:
        for part in self._parts.values():
            part.introduce(members)

    async def _follow(self, member: Member) -> None:
        part = self._parts[member] = self._subscribe(member)
        part.cluster = member.name
        try:
            async with member_internals(member).in_use():
                await part.run()
        finally:
            del self._parts[member]


def subscription_in(member: Member, fleet: ClustersInternals, view: KindView, pipeline: Pipeline) -> KindSubscription:
    informers = member_internals(member).informers
    # The watch may have been added since the member joined.
    if view in cluster_internals(fleet.template).informers.optional:
        informers.optional.add(view)
    return KindSubscription(informers, view, pipeline)
