"""Reads from a member's cache, which raise where the main cluster's would serve old objects or wait.

A main cluster that falls behind fails readiness. A member must not, so its readers are told instead.
"""

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import anyio

from ctrlrt._cache.cached_reads import CachedReads
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.index import Indexer
from ctrlrt._cache.informer import Informer, obstacle, unserved
from ctrlrt._cache.informers import Informers
from ctrlrt._cache.reflector import Reflector
from ctrlrt._client.live import LiveReads, Query
from ctrlrt._clusters.availability import Availability
from ctrlrt._objects.kind_view import KindView
from ctrlrt.errors import ClusterUnavailable, Error, Forbidden, NotFound

#: How long readers may wait for a kind's first list, counted from when the first of them came.
FIRST_LIST_SECONDS = 10.0
#: A kind whose watch has been failing for this long cannot be read.
MAX_STALENESS = 60.0


class MemberReads(CachedReads):
    """`used` is told of each read."""

    def __init__(self, live: LiveReads, informers: Informers, gate: Availability, used: Callable[[], None]) -> None:
        super().__init__(live, informers)
        self._gate, self._used = gate, used
        #: When readers stop waiting for each first list.
        self.deadlines = WeakKeyDictionary[Informer, float]()
        #: How many reads have yet to return.
        self.under_way = 0

    async def entry(self, view: KindView, namespace: str, name: str) -> tuple[Informer, Entry | None]:
        with self._reading():
            await self._check_kind(view, namespace)
            return await super().entry(view, namespace, name)

    async def list(self, view: KindView, query: Query) -> builtins.list[Any]:
        with self._reading():
            await self._check_kind(view, query.namespace)
            return await super().list(view, query)

    async def indexed(self, view: KindView, indexer: Indexer, value: str, *, fresh: bool) -> builtins.list[Entry]:
        with self._reading():
            await self._check_kind(view, "")
            return await super().indexed(view, indexer, value, fresh=fresh)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        self._used()
        self.under_way += 1
        try:
            with self._gate.required():
                yield
        finally:
            self.under_way -= 1

    async def _check_kind(self, view: KindView, namespace: str) -> None:
        informer = self._informers.get(view)
        if informer.synced or informer.has_listed(namespace):
            self.deadlines.pop(informer, None)
        else:
            deadline = self.deadlines.setdefault(informer, anyio.current_time() + FIRST_LIST_SECONDS)
            with anyio.CancelScope(deadline=deadline) as patience:
                await informer.attempted()
            if patience.cancelled_caught:
                raise ClusterUnavailable(f"the cluster {self._gate.name} is still sending its list of {view.gvk}")
        for held, reflector in informer.reflectors.items():
            if (held == namespace or "" in (held, namespace)) and (error := _fallen_behind(reflector)):
                if isinstance(error, Forbidden):
                    raise Forbidden(str(error), code=error.code, reason=error.reason)
                if isinstance(error, NotFound):
                    raise unserved(view.gvk)
                raise ClusterUnavailable(f"the watch of {view.gvk} in the cluster {self._gate.name} fails: {error}")


def kind_problem(informers: Informers, informer: Informer) -> Error | None:
    """Why some or all of a kind cannot be read. An optional kind that is not installed has no problem."""
    if informer.missing is not None:
        return None if informer.absent and informers.is_optional(informer) else informer.missing
    return next(filter(None, (obstacle(each) or _fallen_behind(each) for each in informer.reflectors.values())), None)


def _fallen_behind(reflector: Reflector) -> Error | None:
    if not reflector.synced or (problem := reflector.problem()) is None:
        return None
    return problem if isinstance(problem, Forbidden | NotFound) or reflector.staleness() > MAX_STALENESS else None
