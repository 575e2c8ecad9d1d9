"""The cached objects of one kind, shared by all who read or watch it."""

import asyncio
import copy
import random
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Protocol

import anyio
import anyio.lowlevel
import structlog

from ctrlrt.cache.entry import Entry, Key
from ctrlrt.cache.index import Index, Indexer
from ctrlrt.cache.partition import Partition
from ctrlrt.cache.reflector import Backoff, Reflector
from ctrlrt.cache.scope import NamespaceNotCached, Scope
from ctrlrt.client.discovery import APIResource, Discovery
from ctrlrt.client.listing import BATCH, Collection
from ctrlrt.client.paths import namespace_for
from ctrlrt.client.reader import whole
from ctrlrt.client.rest import Rest
from ctrlrt.errors import DecodeError, Error, NoKindMatch, TooManyRequests
from ctrlrt.objects.envelope import parts_of
from ctrlrt.objects.form import Form
from ctrlrt.objects.gvk import GroupVersionKind
from ctrlrt.objects.partial import decode_partly
from ctrlrt.objects.resource import PartialObjectMetadata, decode

# Seconds between asking whether a missing kind has been installed.
_FIRST_POLL, _LAST_POLL = 1.0, 10.0
_BUSY_PATIENCE = 5.0
_is_readable = attrgetter("readable")

log = structlog.get_logger()


class Subscriber(Protocol):
    def __call__(self, old: Entry | None, new: Entry | None, listed: bool, /) -> None: ...


class Stopped(Exception):
    """The informer was removed while a reader waited for it."""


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
    ) -> None:
        self.gvk, self.metadata_only, self.scope = gvk, metadata_only, scope
        self.subscribers: list[Subscriber] = []
        #: The other informers of this kind, each with a watch of its own that may be behind this one.
        self.siblings: list[Informer] = []
        self.reflectors: dict[str, Reflector] = {}
        self.invalid: dict[Key, str] = {}
        self.resource: APIResource | None = None
        self.last_error = ""
        #: Whether every partition has been listed, and whether it can be read just now.
        self.synced = self._readable = False
        self._rest, self._discovery, self._clock = rest, discovery, rest.clock
        self._report, self._dropped = report, dropped
        self._missing: Error | None = None
        self._missing_since = self._clock.monotonic()
        self._changed, self._look_now = asyncio.Event(), asyncio.Event()
        self._running = anyio.CancelScope()

    @property
    def served(self) -> bool:
        """False only on the server's word."""
        return not isinstance(self._missing, NoKindMatch)

    @property
    def failure(self) -> Error | None:
        problems = (reflector.problem() for reflector in self.reflectors.values())
        return self._missing or next(filter(None, problems), None)

    @property
    def partitions(self) -> list[Partition]:
        return [reflector.partition for reflector in self.reflectors.values()]

    @property
    def size(self) -> int:
        return sum(partition.store.size for partition in self.partitions)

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
        """Wait until `synced`, `served` or `failure` may have changed."""
        await self._changed.wait()

    async def attempted(self) -> None:
        """Wait until the first list has come, or has failed."""
        while not (self.synced or self._obstacle() or self._running.cancel_called):
            await self._changed.wait()

    def look_again(self) -> None:
        """The kind is served after all, as a write has shown, so readers must wait for a list."""
        self._missing = None
        self._look_now.set()

    def partition(self, namespace: str) -> Partition | None:
        reflector = self.reflectors.get("") or self.reflectors.get(namespace)
        return reflector.partition if reflector else None

    async def get(self, namespace: str, name: str) -> Entry | None:
        if not self._can_read():
            await self._until_readable()
        assert self.resource is not None
        namespace = namespace_for(self.resource, namespace)
        partition = self.partition(namespace) or self._refuse(namespace)
        if partition.doubts:
            await partition.settle(namespace, name)
            await self._until_readable()
        return partition.store.get(namespace, name)

    async def select(
        self, namespace: str, index: tuple[object, Indexer, str] | None
    ) -> tuple[list[Entry], list[tuple[Entry, DecodeError]]]:
        """The entries of a namespace or of all, narrowed by an index if given, and those that it could not place."""
        await self._until_readable()
        assert self.resource is not None
        namespace = namespace if self.resource.namespaced else ""
        partitions = [self.partition(namespace) or self._refuse(namespace)] if namespace else self.partitions
        for partition in partitions:
            if partition.doubts:
                await partition.settle(namespace)
        entries: list[Entry] = []
        unplaced: list[tuple[Entry, DecodeError]] = []
        for partition in partitions:
            store = partition.store
            if index is None:
                await self._until_readable()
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
            raw = whole(Form(self.gvk, model))(parts_of(raw))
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

    def _can_read(self) -> bool:
        return self._readable and all(map(_is_readable, self.reflectors.values()))

    async def _until_readable(self) -> None:
        """Before the first list, a failure is raised rather than waited out: a missing permission must not hang."""
        while not self._can_read():
            if self._running.cancel_called:
                raise Stopped
            if failure := self._obstacle():
                raise copy.copy(failure)
            await self._changed.wait()

    def _obstacle(self) -> Error | None:
        """A server answers 429 for a moment while it sets up its own cache of a new CRD, which is worth waiting for."""
        for reflector in self.reflectors.values():
            busy = isinstance(reflector.failure, TooManyRequests) and reflector.staleness() < _BUSY_PATIENCE
            if reflector.failure and not reflector.synced and not busy:
                return reflector.failure
        return self._missing

    async def _current_index(self, partition: Partition, name: object, indexer: Indexer) -> Index:
        indexes = partition.store.indexes
        if name not in indexes:
            indexes[name] = Index(indexer, partition.store.entries())
        while True:
            await self._until_readable()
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
                return await self._discovery.resource(self.gvk)
            except NoKindMatch as error:
                self._missing, delay, poll = error, poll, min(poll * 2, _LAST_POLL)
            except Error as error:
                # A kind that was missing stays so until the server says otherwise.
                self._missing, delay = error if self.served else self._missing, backoff.next(error)
                log.warning("A kind could not be looked up", watch=str(self.gvk), error=str(error))
            self._note_change()
            with self._clock.move_on_after(delay):
                await self._look_now.wait()

    async def _reflect(self, resource: APIResource) -> None:
        """Follow the kind until it is no longer served."""
        self.resource, self._missing = resource, None
        selectors = str(self.scope.labels), str(self.scope.fields)
        for namespace in sorted(self.scope.namespaces) if resource.namespaced and self.scope.namespaces else [""]:
            collection = Collection(self._rest, resource, namespace, *selectors, self.metadata_only)
            partition = Partition(collection, self.scope, self._publish)
            self.reflectors[namespace] = Reflector(partition, self._discovery, self._clock, self._note_change)
        try:
            async with anyio.create_task_group() as tasks:
                for reflector in self.reflectors.values():
                    tasks.start_soon(reflector.run)
        except* NoKindMatch as errors:
            log.warning("A watched kind is no longer served", watch=str(self.gvk))
            self._missing = NoKindMatch(str(errors.exceptions[0]))
        partitions, self.reflectors = self.partitions, {}
        self._missing_since = self._clock.monotonic()
        self._note_change()
        for partition in partitions:
            await partition.replace([], "", partition.known_so_far())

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
                if (sibling.synced or not listed) and (partition := sibling.partition(entry.namespace)):
                    partition.overtaken(entry, missed_deletion=listed and new is None)
        for subscriber in self.subscribers:
            subscriber(old, new, listed)

    def _note_change(self) -> None:
        self.last_error = str(self.failure or self.last_error)
        self.synced = bool(self.reflectors) and all(reflector.synced for reflector in self.reflectors.values())
        self._readable = self.synced and not self._running.cancel_called
        self._changed.set()
        self._changed.clear()
