"""Keeps the cache of one kind running while the kind comes and goes, and passes its changes to subscribers."""

import asyncio
import random
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import anyio
import anyio.lowlevel
import structlog

from ctrlrt._cache.backoff import Backoff
from ctrlrt._cache.division import Division
from ctrlrt._cache.entry import Entry, Key
from ctrlrt._cache.partition import Partition
from ctrlrt._cache.reflector import Reflector
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope
from ctrlrt._cache.sharded_partition import ShardedPartition
from ctrlrt._cache.sharded_reflector import ShardedReflector
from ctrlrt._client.discovery import APIResource, Discovery, came_from_crd
from ctrlrt._client.listing import BATCH, Collection
from ctrlrt._client.live import whole
from ctrlrt._http.rest import Rest
from ctrlrt._objects.envelope import parts_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.partial import decode_partly
from ctrlrt._objects.resource import PartialObjectMetadata, decode
from ctrlrt.errors import ClusterUnavailable, DecodeError, Error, Forbidden, NoKindMatch, ServerError, TooManyRequests

# Seconds between asking whether a missing kind has been installed.
_FIRST_POLL, _LAST_POLL = 1.0, 10.0
_BUSY_PATIENCE = 5.0

log = structlog.get_logger()


class Subscriber(Protocol):
    def __call__(self, old: Entry | None, new: Entry | None, listed: bool, /) -> None: ...


class Unserved(ServerError):
    """The kind is not served, yet its objects may exist. It is no `NoKindMatch`, which callers take for absence."""


def unserved(gvk: GroupVersionKind) -> Unserved:
    return Unserved(
        f"{gvk} is not served, but its objects may still exist: serve that version again, or use one that is",
        code=503,
    )


class Informer:
    """Runs a reflector for each cached namespace of one kind.

    `report` is called once for each version of an object that fails to decode, `dropped` with the UID of each object
    that leaves the cache, and `rewound` when the server's history turns out to have been restored from a backup.
    With a `division`, it holds only the objects of this replica's shards.
    """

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
        division: Division | None,
    ) -> None:
        self.gvk, self.metadata_only, self.scope, self.division = gvk, metadata_only, scope, division
        namespaces = scope.namespaces
        self._namespaces = namespaces if isinstance(namespaces, Roster) else Roster(sorted(namespaces) or [""])
        self.subscribers: list[Subscriber] = []
        #: The other informers of this kind, each with a watch of its own that may be behind this one.
        self.siblings: list[Informer] = []
        self.reflectors: dict[str, Reflector] = {}
        #: Whether the kind is served, and each cached namespace has its reflector. There may be no such namespace.
        self.following = False
        self.invalid: dict[Key, str] = {}
        self.resource: APIResource | None = None
        self.last_error = ""
        #: Whether every partition has been listed.
        self.synced = False
        #: Whether the kind is optional, so that readers get no objects, and no error, while it is missing.
        self.optional: Callable[[], bool] = lambda: False
        # What was held when the kind stopped being served. The next list is compared with it.
        self._kept: dict[str, Partition] = {}
        self._rest, self._discovery, self._clock = rest, discovery, rest.clock
        self._report, self._dropped, self._rewound = report, dropped, rewound
        #: Why the kind could not be looked up, if it could not.
        self.missing: Error | None = None
        #: Whether the kind was served, and is not now.
        self.away = False
        self._missing_since = self._clock.monotonic()
        self._changed, self._look_now = asyncio.Event(), asyncio.Event()
        self._running = anyio.CancelScope()

    @property
    def stopped(self) -> bool:
        return self._running.cancel_called

    @property
    def absent(self) -> bool:
        """Whether the kind is not installed. One that is merely `Unserved` is not absent."""
        return isinstance(self.missing, NoKindMatch)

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
        """Whether some partition has been listed, and all the others are forbidden.

        Namespaces that come and go hold up nobody: each one's objects are announced when it has been listed.
        """
        if self.following and isinstance(self.scope.namespaces, Roster) and "" not in self.reflectors:
            return True
        listed = sum(reflector.synced for reflector in self.reflectors.values())
        return listed > 0 and listed + len(self.forbidden_namespaces) == len(self.reflectors)

    @property
    def failure(self) -> Error | None:
        problems = (reflector.problem() for reflector in self.reflectors.values())
        return self.missing or next(filter(None, problems), None)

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

    def has_loaded(self, shard: int) -> bool:
        """Whether a read for one of the shard's keys would find all that it should, wait, or raise."""
        return all(each.has_loaded(shard) for each in self.reflectors.values() if isinstance(each, ShardedReflector))

    def staleness(self) -> float:
        ages = (reflector.staleness() for reflector in self.reflectors.values())
        return max(ages, default=0 if self.following else self._clock.monotonic() - self._missing_since)

    async def run(self) -> None:
        with self._running, self._namespaces.followed(lambda namespace: None, self._drop):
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
        while not (self.stopped or self.missing or self._all_tried()):
            await self._changed.wait()

    def look_again(self) -> None:
        """The kind is served after all, as a write has shown, so readers must wait for a list."""
        self.missing = None
        self._look_now.set()

    def partition(self, namespace: str) -> Partition | None:
        reflector = self.reflectors.get("") or self.reflectors.get(namespace)
        return reflector.partition if reflector else None

    def decode(self, model: type[Any], entry: Entry) -> Any:
        raw = entry.raw
        if model is PartialObjectMetadata and not self.metadata_only:
            raw = whole(KindView(self.gvk, model))(parts_of(raw))
        try:
            return decode(model, raw, transformed=self.scope.transform is not None, server=self._rest.config.server)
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

    def _all_tried(self) -> bool:
        return self.following and all(each.synced or obstacle(each) for each in self.reflectors.values())

    async def _discover(self) -> APIResource:
        backoff, poll = Backoff(), _FIRST_POLL
        while True:
            self._look_now.clear()
            try:
                return await self._look_up()
            except (NoKindMatch, Unserved) as error:
                self.missing, delay, poll = error, poll, min(poll * 2, _LAST_POLL)
            except ClusterUnavailable as error:
                # The member reports that itself, and knows when it is over.
                self.missing = self.missing if self.absent else error
                self._note_change()
                await self._rest.available()
                self.missing = self.missing if self.absent else None
                continue
            except Error as error:
                # A kind that was absent stays so until the server says otherwise.
                self.missing, delay = self.missing if self.absent else error, backoff.next(error)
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
                raise unserved(self.gvk) from None
            raise

    async def _may_have_objects(self) -> bool:
        installed = await self._discovery.is_installed(self.gvk.group, self.gvk.kind)
        if not self.size:
            return bool(installed)
        # The watch never told of their deletion. Only the end of their CRD implies it: an aggregated or built-in API
        # keeps its objects while it is away.
        return installed is not False or not came_from_crd(self._discovery, self.gvk)

    async def _reflect(self, resource: APIResource) -> None:
        """Follow the kind until it is no longer served."""
        if self.resource and (self.resource.plural, self.resource.namespaced) != (resource.plural, resource.namespaced):
            await self._drop_kept()  # Neither can change, so this is another CRD.
        self.resource, self.missing = resource, None
        self._note_away(False)
        namespaces = self._namespaces if resource.namespaced else Roster([""])
        try:
            with namespaces.followed(partial(self._add_reflector, resource), lambda namespace: None):
                self.following = True
                self._note_change()
                await namespaces.run_each(lambda namespace: self.reflectors[namespace].run())
        except* NoKindMatch:
            self._note_away(True)
        self._kept = {namespace: reflector.partition for namespace, reflector in self.reflectors.items()}
        self.reflectors, self.following, self._missing_since = {}, False, self._clock.monotonic()
        self._note_change()

    def _add_reflector(self, resource: APIResource, namespace: str) -> None:
        selectors = str(self.scope.labels), str(self.scope.fields)
        collection = Collection(self._rest, resource, namespace, *selectors, self.metadata_only)
        partition = self._kept.pop(namespace, None) or self._new_partition(collection)
        if isinstance(partition, ShardedPartition):
            self.reflectors[namespace] = ShardedReflector(partition, self._discovery, self._clock, self._note_change)
        else:
            self.reflectors[namespace] = Reflector(partition, self._discovery, self._clock, self._note_change)
        self.synced = False

    def _new_partition(self, collection: Collection) -> Partition:
        if self.division is None:
            return Partition(collection, self.scope, self._publish, self._rewound)
        return ShardedPartition(collection, self.scope, self._publish, self._rewound, self.division, self._release)

    def _release(self, key: Key, uid: str) -> None:
        self._dropped(uid)
        self.invalid.pop(key, None)

    def _drop(self, namespace: str) -> None:
        """The namespace has left. Its objects may well exist, so no subscriber hears of it."""
        reflector = self.reflectors.pop(namespace, None)
        if partition := (reflector.partition if reflector else self._kept.pop(namespace, None)):
            for entry in partition.store.entries():
                self._release((entry.namespace, entry.name), entry.uid)
            self._note_change()

    def _note_away(self, away: bool) -> None:
        """Of a kind's informers, the first to lose it logs that, and the last to get it back."""
        changed, self.away = away != self.away, away
        if not changed or any(each.away for each in self.siblings if each.gvk == self.gvk):
            return
        if away:
            log.warning("A watched kind is no longer served", watch=str(self.gvk))
        else:
            log.info("A watched kind is served again", watch=str(self.gvk))

    async def _drop_kept(self) -> None:
        for partition in list(self._kept.values()):
            await partition.replace([], "", partition.known_so_far())
        self._kept = {}

    async def _resync(self) -> None:
        while True:
            await self._clock.sleep(self.scope.resync * random.uniform(0.9, 1.1))
            await self._announce_again()

    async def _announce_again(self) -> None:
        """Its variables must not outlive it, or they would keep the store of a namespace that has left."""
        for partition in self.partitions:
            for number, entry in enumerate(partition.store.all_watched(), 1):
                if partition.store.watched((entry.namespace, entry.name)) == entry:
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
        self.synced = self.following and all(reflector.synced for reflector in self.reflectors.values())
        self._changed.set()
        self._changed.clear()
        if self.division:
            self.division.lessee.on_loaded()


def obstacle(reflector: Reflector) -> Error | None:
    """The failure that blocks a first list. A brief 429 is none: the server sends it while it sets up a new CRD."""
    busy = isinstance(reflector.failure, TooManyRequests) and reflector.staleness() < _BUSY_PATIENCE
    return None if reflector.synced or busy else reflector.failure
