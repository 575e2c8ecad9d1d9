"""Follows what comes and goes around a controller's parents."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope
from ctrlrt._controller.children.elsewhere import ChildrenElsewhere
from ctrlrt._controller.children.fleet import Fleet, following
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.subscriptions import Subscription
from ctrlrt._objects.request import Request

#: Frees what is held for each parent whose key the function picks.
Forget = Callable[[Callable[[Request], bool]], None]


class Surroundings(Subscription):
    """A change of any member wakes all parents, since only a reconciler knows which members it would choose.

    A parent that the cache loses with its namespace or shard gets no delete event, so it is forgotten here.
    """

    def __init__(
        self,
        controller: ControllerInternals[Request],
        scope: Callable[[], Scope],
        fleet: Fleet | None,
        forgetters: Sequence[Forget],
        selection: Callable[[], Roster[str] | None],
        elsewhere: ChildrenElsewhere,
    ) -> None:
        super().__init__()
        self._scheduler, self._parents = controller.scheduler, controller.watches[0].subscription
        self._scope, self._fleet, self._forgetters = scope, fleet, forgetters
        self._selection, self._elsewhere = selection, elsewhere
        self._due = asyncio.Event()

    @property
    def idle(self) -> bool:
        return not self._due.is_set()

    async def run(self) -> None:
        scope, shards = self._scope(), self._scheduler.shards
        with ExitStack() as stack:
            if isinstance(scope.namespaces, Roster):
                stack.enter_context(scope.namespaces.followed(_ignore, self._namespace_left))
            if (selection := self._selection()) is not None:
                stack.enter_context(selection.followed(_ignore, self._children_left))
            if shards is not None and scope.sharded:
                stack.enter_context(shards.held.followed(_ignore, self._shard_left))
            if self._fleet is not None:
                stack.enter_context(following(self._fleet.members, lambda _: self._due.set()))
            # No pass has run yet.
            self._due.clear()
            self.synced.set()
            while True:
                await self._due.wait()
                self._due.clear()
                # As events, so that the controller's predicates still choose the parents.
                self._parents.replay(frozenset(range(shards.count if shards else 1)))
                # All the changes that come meanwhile cost one more round.
                await self._parents.drained()

    def _namespace_left(self, namespace: str) -> None:
        for forget in self._forgetters:
            forget(lambda key: key.namespace == namespace)

    def _children_left(self, namespace: str) -> None:
        for key in self._elsewhere.take(namespace):
            self._scheduler.wake(key, "retry")

    def _shard_left(self, shard: int) -> None:
        for forget in self._forgetters:
            forget(lambda key: self._scheduler.shard(key) == shard)


def _ignore(joined: object) -> None:
    """The cache announces its parents."""
