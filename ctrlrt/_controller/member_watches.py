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

    def __init__(
        self, fleet: ClustersInternals, roster: Roster[Member], view: KindView, pipeline: Callable[[], Pipeline]
    ) -> None:
        super().__init__()
        self.fleet, self.roster, self.view, self._pipeline = fleet, roster, view, pipeline
        #: A member of the roster is missing here until its task has begun.
        self.parts: dict[Member, KindSubscription] = {}

    @property
    def idle(self) -> bool:
        return all(part.idle for part in self.parts.values())

    async def run(self) -> None:
        self.synced.set()
        await self.roster.run_each(self._follow)

    def replay(self, shards: frozenset[int]) -> None:
        for part in self.parts.values():
            part.replay(shards)

    async def _follow(self, member: Member) -> None:
        internals = member_internals(member)
        # The watch may have been added since the member joined.
        if self.view in cluster_internals(self.fleet.template).informers.optional:
            internals.informers.optional.add(self.view)
        async with internals.in_use():
            part = self.parts[member] = KindSubscription(internals.informers, self.view, self._pipeline(), member.name)
            try:
                await part.run()
            finally:
                del self.parts[member]
