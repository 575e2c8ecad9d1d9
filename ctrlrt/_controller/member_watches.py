"""A watch of one kind in many member clusters."""

from collections.abc import Callable

import anyio

from ctrlrt._cache.roster import Roster
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt._controller.subscriptions import KindSubscription, Subscription
from ctrlrt.errors import ConfigError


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
        """A member that has events yet to come, unless it is known to be away or to refuse the kind."""
        for member in self.roster:
            part = self._parts.get(member)
            if part and part.view.gvk in member_internals(member).reports.kinds:
                continue
            if member.problem is None and not (part and part.synced.is_set() and part.idle):
                obstacle = part.obstacle() if part else ""
                return f"the member {member.name}" + (f": {obstacle}" if obstacle else "")
        return ""

    async def run(self) -> None:
        self.synced.set()
        await self.roster.run_each(self._follow)

    def replay(self, shards: frozenset[int]) -> None:
        for part in self._parts.values():
            part.replay(shards)

    def introduce(self, members: frozenset[str]) -> None:
        for part in self._parts.values():
            part.introduce(members)

    def repeat(self, member: Member) -> None:
        """Send a create event for each of one member's objects again."""
        if part := self._parts.get(member):
            part.introduce(frozenset([member.name]))

    async def _follow(self, member: Member) -> None:
        part = self._parts[member] = self._subscribe(member)
        part.cluster = member.name
        try:
            async with member_internals(member).in_use():
                # Such a member is replaced and never recovers, and its cache may have stopped.
                await (anyio.sleep_forever() if isinstance(member.problem, ConfigError) else part.run())
        finally:
            del self._parts[member]
