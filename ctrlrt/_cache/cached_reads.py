"""Serves a client's reads from the cache."""

import builtins
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import anyio.lowlevel
import msgspec
import structlog

from ctrlrt._cache import other_shards, reading
from ctrlrt._cache.entry import Entry, labels_of, same_version
from ctrlrt._cache.index import Indexer
from ctrlrt._cache.informer import Informer
from ctrlrt._cache.informers import IndexFunction, Informers
from ctrlrt._cache.own_writes import OwnWrites
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope
from ctrlrt._cache.waking import is_waking
from ctrlrt._client.client import Client, ClientParts, assemble
from ctrlrt._client.listing import BATCH
from ctrlrt._client.live import LiveReads, Query, Stored, Target, decode_all
from ctrlrt._client.paths import namespace_for
from ctrlrt._client.sending import Sender
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.partial import noting_reads
from ctrlrt._telemetry.reconciliation import current_reconciliation
from ctrlrt.errors import DecodeError, NoKindMatch, OutOfView, WiringError

log = structlog.get_logger()


class CachedReads:
    """The `ReadSource` of `manager.client`. The first read of a kind starts its informer."""

    def __init__(self, live: LiveReads, informers: Informers) -> None:
        self.live, self.discovery = live, live.discovery
        self.own_writes = OwnWrites(informers)
        self._informers, self._uncached = informers, self.own_writes.uncached

    def new_client(self) -> Client:
        """A client that reads from here, and whose writes keep the cache up to date."""
        parts = ClientParts(self, Sender(self.live, self.own_writes, {}), owns_connections=False)
        self._informers.ensured = parts.ensured
        return assemble(Client.__new__(Client), parts)

    async def find(self, view: KindView, namespace: str, name: str) -> Any:
        informer, entry = await self._in_any_shard(view, namespace, name)
        if (reads := _noted_reads()) is not None:
            reads.setdefault((self, view, namespace, name), partial(self._still_finds, view, namespace, name, entry))
        return None if entry is None else informer.decode(view.model, entry)

    async def _still_finds(self, view: KindView, namespace: str, name: str, found: Entry | None) -> bool:
        if resource := self._informers.get(view).resource:
            self.own_writes.doubt(Target(resource, namespace_for(resource, namespace), name))
        _, entry = await self._in_any_shard(view, namespace, name)
        return same_version(found, entry)

    async def _in_any_shard(self, view: KindView, namespace: str, name: str) -> tuple[Informer, Entry | None]:
        informer, entry = await self.entry(view, namespace, name)
        if entry is None and informer.division:
            entry = await other_shards.get(informer, namespace, name)
        return informer, entry

    async def entry(self, view: KindView, namespace: str, name: str) -> tuple[Informer, Entry | None]:
        """The undecoded object, if it exists, and the informer that holds it.

        A sharded informer answers for this replica's shards alone. That suits a reconcile's own object, and a child
        whose write can only create.
        """
        while True:
            informer = self._informers.get(view)
            try:
                return informer, await reading.get(informer, namespace, name)
            except reading.Stopped:
                continue
            except NoKindMatch:
                if not self._counts_as_empty(view, informer):
                    raise
                return informer, None

    async def list(self, view: KindView, query: Query) -> builtins.list[Any]:
        on_invalid = query.on_invalid or (_pass_over if is_waking() else None)
        informer, entries = await self._select(view, query, on_invalid)
        if (reads := _noted_reads()) is not None:
            key = self, view, query.namespace, str(query.labels), str(query.fields), query.lookup
            reads.setdefault(key, partial(self._still_lists, view, query, entries))
        return await decode_all(entries, partial(informer.decode, view.model), on_invalid)

    async def _still_lists(self, view: KindView, query: Query, listed: builtins.list[Entry]) -> bool:
        informer = self._informers.get(view)
        for partition in () if informer.division else informer.partitions:
            partition.doubt()
        _, entries = await self._select(view, query, _pass_over)
        return len(entries) == len(listed) and all(map(same_version, entries, listed))

    async def _select(
        self, view: KindView, query: Query, on_invalid: Callable[[DecodeError], object] | None
    ) -> tuple[Informer, builtins.list[Entry]]:
        for path, _, _ in query.fields.terms if view.metadata_only else ():
            if not path.startswith("metadata."):
                raise ValueError(f"cached metadata cannot select by {path}: list whole objects, or use api_reader")
        # Selecting a namespace by field is refused outside the cache, just as naming it is.
        by_field = (value for path, equal, value in query.fields.terms if equal and path == "metadata.namespace")
        namespace = query.namespace or next(by_field, "")
        while True:
            informer = self._informers.get(view)
            try:
                index = self._index(view, informer, query)
                if informer.division:
                    entries, unplaced = await other_shards.select(informer, namespace, query, index)
                else:
                    entries, unplaced = await reading.select(informer, namespace, index)
                break
            except reading.Stopped:
                continue
            except NoKindMatch:
                if not self._counts_as_empty(view, informer):
                    raise
                return informer, []
        if not (namespace or informer.scope.everywhere or is_waking()):
            await self._check_misses_no_write(view, informer, query)
        for entry, error in unplaced:
            if _matches(query, entry):
                if on_invalid is None:
                    raise error
                on_invalid(error)
        if not (query.labels.empty and query.fields.empty):
            entries = await _matching(query, entries)
        entries.sort(key=attrgetter("namespace", "name"))
        return informer, entries

    def scope_of(self, view: KindView) -> Scope:
        return self._informers.scope_of(view)

    def is_optional(self, view: KindView) -> bool:
        return view in self._informers.optional

    async def indexed(self, view: KindView, indexer: Indexer, value: str, *, fresh: bool) -> builtins.list[Entry]:
        """The entries for which `indexer` gives that value, which is their parent's UID.

        If `fresh`, none is older than this call. Otherwise it does not wait for a namespace that has joined and is yet
        to be listed, whose events will follow.
        """
        while True:
            informer = self._informers.get(view)
            for partition in informer.partitions if fresh else ():
                partition.doubt()
            try:
                index = indexer, indexer, value
                if not other_shards.holds_children(informer, value):
                    return (await other_shards.select(informer, "", None, index))[0]
                if fresh or informer.synced or not (informer.usable and isinstance(informer.scope.namespaces, Roster)):
                    return (await reading.select(informer, "", index))[0]
                found: builtins.list[Entry] = []
                for namespace in list(informer.reflectors):
                    if informer.has_listed(namespace):
                        with suppress(OutOfView):  # It has left while the read waited.
                            found += (await reading.select(informer, namespace, index))[0]
                return found
            except reading.Stopped:
                continue

    async def stored(self, view: KindView, target: Target, *, managed_fields: bool) -> Stored | None:
        known, entry = await self._cached(view, target)
        if known and (entry is None or entry.managed_fields or not managed_fields):
            return Stored(entry.raw, entry.managed_fields) if entry else None
        return await self.live.stored(view, target, managed_fields=managed_fields)

    async def _cached(self, view: KindView, target: Target) -> tuple[bool, Entry | None]:
        """Whether the cache can say what the object is, and its entry. A narrowed or transformed cache may not know."""
        scope = self._informers.scope_of(view)
        if not scope.covers(target.namespace) or scope.transform is not None:
            return False, None
        _, entry = await self._in_any_shard(view, target.namespace, target.name)
        return entry is not None or not scope.selective, entry

    async def _check_misses_no_write(self, view: KindView, informer: Informer, query: Query) -> None:
        if isinstance(informer.scope.namespaces, Roster):
            return  # Such a list is of the selected namespaces, and we may have no right to look at any other.
        index = self._index(view, informer, query)
        for entry in self._uncached.outside(view.gvk, informer.scope):
            if not (_matches(query, entry) and informer.scope.selects(msgspec.json.decode(entry.raw))):
                continue
            with suppress(DecodeError):
                if index is not None and index[2] not in index[1](entry):
                    continue
            if await self.live.fetch(view, entry.namespace, entry.name) is None:
                self._uncached.forget(view.gvk, entry)
                continue
            raise WiringError(
                f"this list would miss {view.gvk.kind} {entry.namespace}/{entry.name}, which this program wrote, since "
                f"the cache holds that kind only in {', '.join(sorted(informer.scope.namespaces))}: give the list a "
                "namespace, widen the cache with --namespace or cache.configure, or list through api_reader"
            )

    def surely_selects(self, view: KindView, body: dict[str, Any], stored: bytes | None) -> bool:
        scope = self._informers.scope_of(view)
        if not scope.selective:
            return True
        # The server fills in fields that the body lacks, and a default can put the object on either side.
        return (
            scope.fields.empty and scope.selects(body) and (stored is None or scope.labels.matches(labels_of(stored)))
        )

    def check_selected(self, view: KindView, raw: bytes) -> None:
        scope = self._informers.scope_of(view)
        if not scope.selective or scope.selects(document := msgspec.json.decode(raw)):
            return
        if scope.labels.matches(labels_of(raw)):
            advice = f"set its fields to match {scope.fields}"
        else:
            advice = f"give it metadata.labels that match {scope.labels}"
        raise WiringError(
            f"{view.gvk.kind} {document['metadata']['name']} was not written, since it would be outside the cache's "
            f"selector and every read would miss it: {advice}, or write and read it with a model of your own, "
            f"such as a subclass of {view.model.__name__}"
        )

    def _counts_as_empty(self, view: KindView, informer: Informer) -> bool:
        if view in self._informers.optional:
            return True
        # Users' data can name any kind, so reading a missing one must not leave an informer that polls for it.
        if not informer.subscribers:
            self._informers.remove(informer)
        return False

    def _index(self, view: KindView, informer: Informer, query: Query) -> tuple[object, Indexer, str] | None:
        if query.lookup is None:
            return None
        name, value = query.lookup
        functions = self._informers.indexes.get(view, {})
        if name not in functions:
            raise WiringError(
                f"{view.gvk} has no index {name!r}: add it with cache.add_index, for the same model and metadata_only"
            )
        return (view, name), partial(_index_values, informer, view, name, functions[name]), value


def _noted_reads() -> dict[object, Callable[[], Awaitable[bool]]] | None:
    reconciliation = current_reconciliation.get()
    return reconciliation.reads if reconciliation else None


def _index_values(
    informer: Informer, view: KindView, name: str, function: IndexFunction, entry: Entry
) -> tuple[str, ...]:
    try:
        obj = informer.decode(view.model, entry)
    except DecodeError:
        # Its place is known all the same, if the function needs none of the broken fields.
        with noting_reads() as reads, suppress(Exception):
            values = _distinct(function(informer.decode_partly(view.model, entry)))
            if not reads.broken:
                return values
        raise
    try:
        return _distinct(function(obj))
    except Exception as error:
        log.exception("An index function failed", index=name, object=f"{entry.namespace}/{entry.name}")
        problem = f"the index {name} raised {type(error).__name__}"
    failure = DecodeError(view.gvk.kind, entry.namespace, entry.name, [problem])
    informer.report(entry, failure)
    raise failure


def _distinct(values: Iterable[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(set(values or ()))


def _pass_over(error: DecodeError) -> None:
    """The informer has already reported the object, with an Event."""
    log.debug("A handler's list leaves out an object", error=str(error))


def _matches(query: Query, entry: Entry) -> bool:
    return (query.labels.empty or query.labels.matches(labels_of(entry.raw))) and (
        query.fields.empty or query.fields.matches(msgspec.json.decode(entry.raw))
    )


async def _matching(query: Query, entries: list[Entry]) -> list[Entry]:
    matching: list[Entry] = []
    for start in range(0, len(entries), 4 * BATCH):
        if start:
            await anyio.lowlevel.checkpoint()
        matching += (entry for entry in entries[start : start + 4 * BATCH] if _matches(query, entry))
    return matching
