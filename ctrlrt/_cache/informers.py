"""One cluster's informers: which exist, and who shares them."""

import contextvars
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, MutableMapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import structlog

from ctrlrt._cache.divisions import Divisions
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer, Subscriber
from ctrlrt._cache.partition import Partition
from ctrlrt._cache.scope import Scope
from ctrlrt._cache.sweeping import Sweeper
from ctrlrt._client.discovery import Discovery
from ctrlrt._client.ensure.memory import Memory
from ctrlrt._client.live import Target
from ctrlrt._http.rest import Rest
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._recorder.sink import EventSink
from ctrlrt.errors import DecodeError, Error, WiringError

IndexFunction = Callable[[Any], Iterable[str]]

log = structlog.get_logger()


class Informers:
    def __init__(self, rest: Rest, discovery: Discovery, events: EventSink, default: Scope) -> None:
        self.default = default
        self.scopes: MutableMapping[KindView, Scope] = {}
        self.optional: set[KindView] = set()
        self.indexes: defaultdict[KindView, dict[str, IndexFunction]] = defaultdict(dict)
        #: Views that will be watched from the start, which metadata-only watches can then share.
        self.wired: set[KindView] = set()
        self.divisions = Divisions(lambda view: self.scope_of(view).sharded)
        #: What the cached client's `ensure` remembers. An object that leaves the cache is forgotten there too.
        self.ensured = Memory()
        self._rest, self._discovery, self._events = rest, discovery, events
        self._by_view: dict[KindView, Informer] = {}
        self._by_kind: dict[tuple[str, str], list[Informer]] = {}
        self._start: Callable[[Callable[[], Coroutine[Any, Any, None]]], object] | None = None

    def __iter__(self) -> Iterator[Informer]:
        return iter([informer for informers in self._by_kind.values() for informer in informers])

    @asynccontextmanager
    async def running(self, *, eagerly: bool = True) -> AsyncIterator[None]:
        """Unless `eagerly`, not even a wired or indexed kind is watched before its first use."""
        # An informer that a reconcile starts must not inherit that reconcile's log fields or guard.
        context, self.divisions.closed = contextvars.copy_context(), True
        async with self._sweeping(), anyio.create_task_group() as tasks:
            self._start = lambda run: context.run(tasks.start_soon, run)
            try:
                views = self.wired | self.indexes.keys() if eagerly else ()
                for view in sorted(views, key=lambda view: view.metadata_only):
                    self.get(view)
                yield
            finally:
                self._start = None
                for informer in self:
                    self.remove(informer)

    @asynccontextmanager
    async def _sweeping(self) -> AsyncIterator[None]:
        if (lessee := self.divisions.lessee) is None:
            yield
            return
        async with anyio.create_task_group() as tasks:
            await tasks.start(Sweeper(lessee.leased, self, self.ensured).run)
            yield
            tasks.cancel_scope.cancel()

    def scope_of(self, view: KindView) -> Scope:
        return self.scopes.get(view, self.default)

    def existing(self, view: KindView) -> Informer | None:
        return self._by_view.get(view)

    def get(self, view: KindView) -> Informer:
        """The informer for a view, started if need be."""
        if (informer := self._by_view.get(view)) is None:
            informer = self._by_view[view] = self._shared(view) or self._create(view)
        return informer

    def unsubscribe(self, informer: Informer, subscriber: Subscriber) -> None:
        informer.subscribers.remove(subscriber)
        if not informer.subscribers:
            self.remove(informer)

    def remove(self, informer: Informer) -> None:
        informer.stop()
        self._by_view = {view: other for view, other in self._by_view.items() if other is not informer}
        kind = informer.gvk.group, informer.gvk.kind
        if others := [other for other in self._by_kind.pop(kind, ()) if other is not informer]:
            self._by_kind[kind] = others
            _link_siblings(others)

    def is_optional(self, informer: Informer) -> bool:
        return all(view in self.optional for view, other in self._by_view.items() if other is informer)

    def has_loaded(self, shard: int) -> bool:
        return all(informer.has_loaded(shard) for informer in self)

    async def catch_up(self) -> None:
        """From now on no read is older than this moment. Where the server cannot be asked now, readers will ask it.

        It is for a replica that has gained a shard. Loading that has caught a sharded informer up, unless a sibling
        was loaded later, and so may announce newer objects.
        """

        async def settle(partition: Partition) -> None:
            with suppress(Error):
                await partition.settle()

        async with anyio.create_task_group() as tasks:
            for informer in self:
                if informer.division and not any(each.division for each in informer.siblings):
                    continue
                for partition in informer.partitions:
                    partition.doubt()
                    if informer.synced:
                        tasks.start_soon(settle, partition)

    def doubt(self) -> None:
        """Have the next reads catch up. After an etcd restore, the first rebuilt informer triggers such reads."""
        for informer in self:
            for partition in informer.partitions:
                partition.doubt()

    def partitions_for(self, target: Target) -> list[Partition]:
        """The partitions that a write affects. An informer that is still waiting for the kind looks for it again."""
        gvk, partitions = target.resource.gvk, []
        for informer in self._by_kind.get((gvk.group, gvk.kind), ()):
            if partition := informer.partition(target.namespace):
                partitions.append(partition)
            elif not informer.following and informer.gvk == gvk:
                informer.look_again()
        return partitions

    def _shared(self, view: KindView) -> Informer | None:
        scope = self.scope_of(view)
        for informer in self._by_kind.get((view.gvk.group, view.gvk.kind), ()):
            holds_enough = view.metadata_only or not informer.metadata_only
            if informer.gvk == view.gvk and informer.scope == scope and holds_enough:
                return informer
        return None

    def _create(self, view: KindView) -> Informer:
        if self._start is None:
            raise WiringError(
                f"the cache is not running, so it cannot read {view.gvk.kind}: "
                "read inside `async with manager`, in a reconciler, or in manager.on_start"
            )
        scope = self.scope_of(view)
        informer = Informer(
            view.gvk,
            view.metadata_only,
            scope,
            self._rest,
            self._discovery,
            self._report,
            self.ensured.forget,
            self.doubt,
            self.divisions.of(view),
        )
        informer.optional = lambda: any(each.gvk == view.gvk for each in self.optional)
        of_kind = self._by_kind.setdefault((view.gvk.group, view.gvk.kind), [])
        of_kind.append(informer)
        _link_siblings(of_kind)
        self._start(informer.run)
        return informer

    def _report(self, gvk: GroupVersionKind, entry: Entry, error: DecodeError) -> None:
        log.warning("An object does not fit its model", error=str(error))
        self.warn(gvk, entry, "DecodeFailed", str(error))

    def warn(self, gvk: GroupVersionKind, entry: Entry, reason: str, message: str) -> None:
        """Record a Warning Event on a cached object."""
        reference = {"namespace": entry.namespace, "name": entry.name, "uid": entry.uid}
        self._events.warn({"apiVersion": gvk.api_version, "kind": gvk.kind, **reference}, reason, message)


def _link_siblings(of_one_kind: list[Informer]) -> None:
    for informer in of_one_kind:
        informer.siblings = [other for other in of_one_kind if other is not informer]
