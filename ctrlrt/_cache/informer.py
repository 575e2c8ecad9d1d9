"""The cached objects of one kind, shared by all who read or watch it."""

import asyncio
import copy
import random
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import anyio
import anyio.lowlevel
import structlog

from ctrlrt._cache.backoff import Backoff
from ctrlrt._cache.entry import Entry, Key
from ctrlrt._cache.index import Index, Indexer
from ctrlrt._cache.partition import Partition
from ctrlrt._cache.reflector import Reflector
from ctrlrt._cache.scope import NamespaceNotCached, Scope
from ctrlrt._client.discovery import APIResource, Discovery
from ctrlrt._client.listing import BATCH, Collection
from ctrlrt._client.live import whole
from ctrlrt._client.paths import namespace_for
from ctrlrt._http.rest import Rest
from ctrlrt._objects.envelope import parts_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.partial import decode_partly
from ctrlrt._objects.resource import PartialObjectMetadata, decode
from ctrlrt.errors import DecodeError, Error, Forbidden, NoKindMatch, NotFound, ServerError, TooManyRequests

# Seconds between asking whether a missing kind has been installed.
_FIRST_POLL, _LAST_POLL = 1.0, 10.0
_BUSY_PATIENCE = 5.0

log = structlog.get_logger()


class Subscriber(Protocol):
    def __call__(self, old: Entry | None, new: Entry | None, listed: bool, /) -> None: ...


class Stopped(Exception):
    """The informer was removed while a reader waited for it."""


class Unserved(ServerError):
    """The kind is not served, yet its objects may exist. It is no `NoKindMatch`, which callers take for absence."""


class Informer:
    """`report` hears of each version of an object that fails to decode, once."""

    def __init__(
        self,
        gvk: GroupVersionKind,
        metadata_only: bool,
        scope: Scope,
        rest: Rest,
        discovery: Discovery,
        report: Callable[[GroupVersionKind, Entry, DecodeError], None],
        dropped: Callable[[str], None],
        rewound: Callable[[], None],
    ) -> None:
        self.gvk, self.metadata_only, self.scope = gvk, metadata_only, scope
        self.subscribers: list[Subscriber] = []
        #: The other informers of this kind, each with a watch of its own that may be behind this one.
        self.siblings: list[Informer] = []
        self.reflectors: dict[str, Reflector] = {}
        self.invalid: dict[Key, str] = {}
        self.resource: APIResource | None = None
        self.last_error = ""
        #: Whether every partition has been listed.
        self.synced = False
        #: Whether anybody would take the kind's absence for emptiness.
        self.optional: Callable[[], bool] = lambda: False
        # What was held when the kind stopped being served. The next list is compared with it.
        self._kept: dict[str, Partition] = {}
        self._rest, self._discovery, self._clock = rest, discovery, rest.clock
        self._report, self._dropped, self._rewound = report, dropped, rewound
        self._missing: Error | None = None
        # Whether the kind was served, and is not now.
        self._away = False
        self._missing_since = self._clock.monotonic()
        self._changed, self._look_now = asyncio.Event(), asyncio.Event()
        self._running = anyio.CancelScope()

    @property
    def absent(self) -> bool:
        """Whether the kind is not installed. One that is merely `Unserved` is not absent."""
        return isinstance(self._missing, NoKindMatch)

    @property
    def forbidden_namespaces(self) -> list[str]:
        """Those of the cache's namespaces that the role has never been allowed to list."""
        return [
            namespace
            for namespace, reflector in self.reflectors.items()
            if namespace and not reflector.synced and isinstance(reflector.failure, Forbidden)
        ]

    @property
    def usable(self) -> bool:
        """Whether some partition has been listed, and all the others are forbidden."""
        listed = sum(reflector.synced for reflector in self.reflectors.values())
        return listed > 0 and listed + len(self.forbidden_namespaces) == len(self.reflectors)

    @property
    def failure(self) -> Error | None:
        problems = (reflector.problem() for reflector in self.reflectors.values())
        return self._missing or next(filter(None, problems), None)

    @property
    def partitions(self) -> list[Partition]:
        return [reflector.partition for reflector in self.reflectors.values()]

    @property
    def held(self) -> list[Partition]:
        """The partitions, or those that are kept while the kind is not served."""
        return self.partitions or list(self._kept.values())

    @property
    def size(self) -> int:
        return sum(partition.store.size for partition in self.held)

    def has_listed(self, namespace: str) -> bool:
        reflector = self.reflectors.get("") or self.reflectors.get(namespace)
        return reflector is not None and reflector.synced

    def staleness(self) -> float:
        ages = (reflector.staleness() for reflector in self.reflectors.values())
        return max(ages, default=self._clock.monotonic() - self._missing_since)

    async def run(self) -> None:
        with self._running:
            async with anyio.create_task_group() as tasks:
                if self.scope.resync:
                    tasks.start_soon(self._resync)
                while True:
                    await self._reflect(await self._discover())

    def stop(self) -> None:
        self._running.cancel()
        self._note_change()

    async def changed(self) -> None:
        """Wait until `synced`, `usable`, `absent` or `failure` may have changed."""
        await self._changed.wait()

    async def attempted(self) -> None:
        """Wait until the first list has come, or has failed."""
        while not (self._running.cancel_called or self._missing or self._all_tried()):
            await self._changed.wait()

    def look_again(self) -> None:
        """The kind is served after all, as a write has shown, so readers must wait for a list."""
        self._missing = None
        self._look_now.set()

    def partition(self, namespace: str) -> Partition | None:
        reflector = self.reflectors.get("") or self.reflectors.get(namespace)
        return reflector.partition if reflector else None

    async def get(self, namespace: str, name: str) -> Entry | None:
        if not self._can_read(namespace):
            await self._until_readable(namespace)
        assert self.resource is not None
        namespace = namespace_for(self.resource, namespace)
        partition = self.partition(namespace) or self._refuse(namespace)
        if partition.doubts:
            await self._settle(partition, namespace, name)
            await self._until_readable(namespace)
        return partition.store.get(namespace, name)

    async def select(
        self, namespace: str, index: tuple[object, Indexer, str] | None
    ) -> tuple[list[Entry], list[tuple[Entry, DecodeError]]]:
        """The entries of a namespace or of all, narrowed by an index if given, and those that it could not place."""
        await self._until_readable(namespace)
        assert self.resource is not None
        namespace = namespace if self.resource.namespaced else ""
        partitions = [self.partition(namespace) or self._refuse(namespace)] if namespace else self.partitions
        for partition in partitions:
            if partition.doubts:
                await self._settle(partition, namespace)
        entries: list[Entry] = []
        unplaced: list[tuple[Entry, DecodeError]] = []
        for partition in partitions:
            store = partition.store
            if index is None:
                await self._until_readable(namespace)
                entries += store.entries(namespace)
                continue
            current = await self._current_index(partition, *index[:2])
            keys = (key for key in current.keys(index[2]) if namespace in ("", key[0]))
            entries += filter(None, (store.get(*key) for key in keys))
            for key, error in current.invalid.items():
                if namespace in ("", key[0]) and (entry := store.get(*key)):
                    unplaced.append((entry, copy.copy(error)))
        return entries, unplaced

    def decode(self, model: type[Any], entry: Entry) -> Any:
        raw = entry.raw
        if model is PartialObjectMetadata and not self.metadata_only:
            raw = whole(KindView(self.gvk, model))(parts_of(raw))
        try:
            return decode(model, raw, transformed=self.scope.transform is not None)
        except DecodeError as error:
            self.report(entry, error)
            raise

    def decode_partly(self, model: type[Any], entry: Entry) -> Any:
        """What can be read of an entry that `decode` has refused."""
        return decode_partly(model, entry.raw, transformed=self.scope.transform is not None)

    def report(self, entry: Entry, error: DecodeError) -> None:
        key, partition = (entry.namespace, entry.name), self.partition(entry.namespace)
        held = partition.store.get(*key) if partition else None
        if held is not None and held.version == entry.version != self.invalid.get(key):
            self.invalid[key] = entry.version
            self._report(self.gvk, entry, error)

    def _needed_for(self, namespace: str) -> Iterable[Reflector]:
        """A read across namespaces needs them all, so that it is never short."""
        if reflector := self.reflectors.get(namespace):
            return (reflector,)
        # A namespace outside the cache needs none: it is refused.
        return () if namespace and "" not in self.reflectors else self.reflectors.values()

    def _can_read(self, namespace: str) -> bool:
        if not self.reflectors or self._running.cancel_called:
            return False
        return all(reflector.readable for reflector in self._needed_for(namespace))

    async def _until_readable(self, namespace: str) -> None:
        """Before the first list, a failure is raised rather than waited out: a missing permission must not hang."""
        while not self._can_read(namespace):
            if self._running.cancel_called:
                raise Stopped
            if failure := self._missing or next(filter(None, map(_obstacle, self._needed_for(namespace))), None):
                raise self._unserved() if isinstance(failure, NotFound) else copy.copy(failure)
            await self._changed.wait()

    def _all_tried(self) -> bool:
        return bool(self.reflectors) and all(each.synced or _obstacle(each) for each in self.reflectors.values())

    async def _settle(self, partition: Partition, namespace: str, name: str = "") -> None:
        try:
            await partition.settle(namespace, name)
        except NotFound:
            # The 404 is about the collection. The reader would take it for the object's.
            raise self._unserved() from None

    def _unserved(self) -> Unserved:
        return Unserved(
            f"{self.gvk} is not served, but its objects may still exist: serve that version again, or use one that is",
            code=503,
        )

    async def _current_index(self, partition: Partition, name: object, indexer: Indexer) -> Index:
        indexes = partition.store.indexes
        if name not in indexes:
            indexes[name] = Index(indexer, partition.store.entries())
        while True:
            await self._until_readable(partition.collection.namespace)
            indexes[name].work_in(BATCH)
            if not indexes[name].pending:
                return indexes[name]
            await anyio.lowlevel.checkpoint()

    def _refuse(self, namespace: str) -> Partition:
        watched = ", ".join(sorted(self.scope.namespaces))
        raise NamespaceNotCached(
            f"the cache holds {self.gvk.kind} only in {watched}, not in {namespace!r}: "
            "widen it with --namespace or cache.configure, or read through api_reader"
        )

    async def _discover(self) -> APIResource:
        backoff, poll = Backoff(), _FIRST_POLL
        while True:
            self._look_now.clear()
            try:
                return await self._look_up()
            except (NoKindMatch, Unserved) as error:
                self._missing, delay, poll = error, poll, min(poll * 2, _LAST_POLL)
            except Error as error:
                # A kind that was absent stays so until the server says otherwise.
                self._missing, delay = self._missing if self.absent else error, backoff.next(error)
                log.warning("A kind could not be looked up", watch=str(self.gvk), error=str(error))
            self._note_change()
            if self.absent:
                await self._drop_kept()
            with self._clock.move_on_after(delay):
                await self._look_now.wait()

    async def _look_up(self) -> APIResource:
        try:
            return await self._discovery.resource(self.gvk)
        except NoKindMatch:
            taken_for_empty = self.resource is not None or self.optional()
            if taken_for_empty and not self.absent and await self._may_have_objects():
                raise self._unserved() from None
            raise

    async def _may_have_objects(self) -> bool:
        installed = await self._discovery.is_installed(self.gvk.group, self.gvk.kind)
        if not self.size:
            return bool(installed)
        # The watch never told of their deletion. Only the end of their CRD implies it: an aggregated or built-in API
        # keeps its objects while it is away.
        return installed is not False or not self._discovery._came_from_crd(self.gvk)

    async def _reflect(self, resource: APIResource) -> None:
        """Follow the kind until it is no longer served."""
        if self.resource and (self.resource.plural, self.resource.namespaced) != (resource.plural, resource.namespaced):
            await self._drop_kept()  # Neither can change, so this is another CRD.
        self.resource, self._missing = resource, None
        self._note_away(False)
        selectors = str(self.scope.labels), str(self.scope.fields)
        for namespace in sorted(self.scope.namespaces) if resource.namespaced and self.scope.namespaces else [""]:
            collection = Collection(self._rest, resource, namespace, *selectors, self.metadata_only)
            partition = self._kept.pop(namespace, None) or Partition(
                collection, self.scope, self._publish, self._rewound
            )
            self.reflectors[namespace] = Reflector(partition, self._discovery, self._clock, self._note_change)
        try:
            async with anyio.create_task_group() as tasks:
                for reflector in self.reflectors.values():
                    tasks.start_soon(reflector.run)
        except* NoKindMatch:
            self._note_away(True)
        self._kept = {namespace: reflector.partition for namespace, reflector in self.reflectors.items()}
        self.reflectors, self._missing_since = {}, self._clock.monotonic()
        self._note_change()

    def _note_away(self, away: bool) -> None:
        """Of a kind's informers, the first to lose it logs that, and the last to get it back."""
        changed, self._away = away != self._away, away
        if not changed or any(each._away for each in self.siblings if each.gvk == self.gvk):
            return
        if away:
            log.warning("A watched kind is no longer served", watch=str(self.gvk))
        else:
            log.info("A watched kind is served again", watch=str(self.gvk))

    async def _drop_kept(self) -> None:
        for partition in self._kept.values():
            await partition.replace([], "", partition.known_so_far())
        self._kept = {}

    async def _resync(self) -> None:
        while True:
            await self._clock.sleep(self.scope.resync * random.uniform(0.9, 1.1))
            for partition in self.partitions:
                for number, entry in enumerate(partition.store.all_watched(), 1):
                    if partition.store.watched((entry.namespace, entry.name)) is entry:
                        for subscriber in self.subscribers:
                            subscriber(entry, entry, False)
                    if number % BATCH == 0:
                        await anyio.lowlevel.checkpoint()

    def _publish(self, old: Entry | None, new: Entry | None, listed: bool) -> None:
        if old is not None:
            if new is None:
                self._dropped(old.uid)
            if self.invalid and (new is None or self.invalid.get((old.namespace, old.name)) != new.version):
                self.invalid.pop((old.namespace, old.name), None)
        if self.siblings and self.subscribers and (entry := new or old):
            # A reconcile that this wakes may read a sibling, whose own event would wake nobody.
            for sibling in self.siblings:
                if (partition := sibling.partition(entry.namespace)) and (
                    not listed or sibling.has_listed(entry.namespace)
                ):
                    partition.overtaken(entry, missed_deletion=listed and new is None)
        for subscriber in self.subscribers:
            subscriber(old, new, listed)

    def _note_change(self) -> None:
        self.last_error = str(self.failure or self.last_error)
        self.synced = bool(self.reflectors) and all(reflector.synced for reflector in self.reflectors.values())
        self._changed.set()
        self._changed.clear()


def _obstacle(reflector: Reflector) -> Error | None:
    """A server answers 429 for a moment while it sets up its own cache of a new CRD, which is worth waiting for."""
    busy = isinstance(reflector.failure, TooManyRequests) and reflector.staleness() < _BUSY_PATIENCE
    return None if reflector.synced or busy else reflector.failure
