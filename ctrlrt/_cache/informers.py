"""One cluster's informers: which exist, who shares them, and telling them of writes."""

import contextvars
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
import structlog

from ctrlrt._cache.entry import Entry, labels_of
from ctrlrt._cache.informer import Informer, Subscriber
from ctrlrt._cache.partition import Partition
from ctrlrt._cache.scope import Scope
from ctrlrt._client.discovery import Discovery
from ctrlrt._client.sending import Reply, Target
from ctrlrt._http.rest import Rest
from ctrlrt._objects.envelope import Parts, identity_of, metadata_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.selectors import FieldSelector, Selector
from ctrlrt._recorder.sink import EventSink
from ctrlrt._telemetry.reconciliation import MAX_NOTED_WRITES, current_reconciliation
from ctrlrt.errors import DecodeError, Error, WiringError

IndexFunction = Callable[[Any], Iterable[str]]

log = structlog.get_logger()


class Informers:
    def __init__(self, rest: Rest, discovery: Discovery, events: EventSink, default: Scope) -> None:
        self.default = default
        self.scopes: dict[KindView, Scope] = {}
        self.optional: set[KindView] = set()
        self.indexes: defaultdict[KindView, dict[str, IndexFunction]] = defaultdict(dict)
        #: Forms that will be watched from the start, which metadata-only watches can then share.
        self.wired: set[KindView] = set()
        #: Told the UID of each object that leaves the cache.
        self.dropped: Callable[[str], None] = lambda uid: None
        self._rest, self._discovery, self._events = rest, discovery, events
        self._by_view: dict[KindView, Informer] = {}
        self._by_kind: dict[tuple[str, str], list[Informer]] = {}
        self._start: Callable[[Callable[[], Coroutine[Any, Any, None]]], object] | None = None

    def __iter__(self) -> Iterator[Informer]:
        return iter([informer for informers in self._by_kind.values() for informer in informers])

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        # An informer that a reconcile starts must not inherit that reconcile's log fields or guard.
        context = contextvars.copy_context()
        async with anyio.create_task_group() as tasks:
            self._start = lambda run: context.run(tasks.start_soon, run)
            try:
                for view in sorted(self.wired | self.indexes.keys(), key=lambda view: view.metadata_only):
                    self.get(view)
                yield
            finally:
                self._start = None
                for informer in self:
                    self.remove(informer)

    def scope_of(self, view: KindView) -> Scope:
        return self.scopes.get(view, self.default)

    def existing(self, view: KindView) -> Informer | None:
        return self._by_view.get(view)

    def get(self, view: KindView) -> Informer:
        """The informer for a form, started if need be."""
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
            _introduce(others)

    def is_optional(self, informer: Informer) -> bool:
        return all(view in self.optional for view, other in self._by_view.items() if other is informer)

    def wrote(self, target: Target, reply: Reply) -> None:
        if not (partitions := self._partitions(target)):
            return
        raw, parts = reply.raw, reply.parts
        identity = identity_of(parts)
        if (reconciliation := current_reconciliation.get()) is not None and len(
            reconciliation.versions
        ) < MAX_NOTED_WRITES:
            reconciliation.versions.append(identity.resource_version)
        gone = b'"deletionTimestamp"' in raw and _is_gone(target.resource.gvk, parts, raw)
        for partition in partitions:
            if gone:
                partition.deleted((identity.namespace, identity.name), identity.uid)
            else:
                partition.wrote(parts, identity, fits=partition.collection.resource.gvk == target.resource.gvk)

    def deleted(self, target: Target, uid: str) -> None:
        for partition in self._partitions(target):
            partition.deleted((target.namespace, target.name), uid)

    def doubt(self, target: Target) -> None:
        for partition in self._partitions(target):
            partition.doubt((target.namespace, target.name))

    def doubt_matching(self, target: Target, labels: Selector, fields: FieldSelector) -> None:
        """Put in doubt the cached objects of the target's namespace that match."""
        for partition in self._partitions(target):
            for entry in partition.store.entries(target.namespace):
                if labels.matches(labels_of(entry.raw)) and (
                    fields.empty or fields.matches(msgspec.json.decode(entry.raw))
                ):
                    partition.doubt((entry.namespace, entry.name))

    async def catch_up(self) -> None:
        """From now on no read is older than this moment. Where the server cannot be asked now, readers will ask it."""

        async def settle(partition: Partition) -> None:
            with suppress(Error):
                await partition.settle()

        async with anyio.create_task_group() as tasks:
            for informer in self:
                for partition in informer.partitions:
                    partition.doubt()
                    if informer.synced:
                        tasks.start_soon(settle, partition)

    def _rewound(self) -> None:
        """The first cache that is rebuilt wakes reconciles, which must not read the others' undone history."""
        for informer in self:
            for partition in informer.partitions:
                partition.doubt()

    def _partitions(self, target: Target) -> list[Partition]:
        gvk, partitions = target.resource.gvk, []
        for informer in self._by_kind.get((gvk.group, gvk.kind), ()):
            if partition := informer.partition(target.namespace):
                partitions.append(partition)
            elif not informer.reflectors and informer.gvk == gvk:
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
            view.gvk, view.metadata_only, scope, self._rest, self._discovery, self._report, self.dropped, self._rewound
        )
        informer.optional = lambda: any(each.gvk == view.gvk for each in self.optional)
        of_kind = self._by_kind.setdefault((view.gvk.group, view.gvk.kind), [])
        of_kind.append(informer)
        _introduce(of_kind)
        self._start(informer.run)
        return informer

    def _report(self, gvk: GroupVersionKind, entry: Entry, error: DecodeError) -> None:
        log.warning("An object does not fit its model", error=str(error))
        self.warn(gvk, entry, "DecodeFailed", str(error))

    def warn(self, gvk: GroupVersionKind, entry: Entry, reason: str, message: str) -> None:
        """Record a Warning Event on a cached object."""
        reference = {"namespace": entry.namespace, "name": entry.name, "uid": entry.uid}
        self._events.warn({"apiVersion": gvk.api_version, "kind": gvk.kind, **reference}, reason, message)


def _introduce(of_one_kind: list[Informer]) -> None:
    for informer in of_one_kind:
        informer.siblings = [other for other in of_one_kind if other is not informer]


def _is_gone(gvk: GroupVersionKind, parts: Parts, raw: bytes) -> bool:
    """The reply to removing a last finalizer looks like any other, and even has the old resourceVersion."""
    metadata = metadata_of(raw)
    if metadata.deletion_timestamp is None or metadata.finalizers or metadata.deletion_grace_period_seconds:
        return False
    is_namespace = gvk.kind == "Namespace" and not gvk.group
    return not (is_namespace and msgspec.json.decode(parts.get("spec", b"{}")).get("finalizers"))
