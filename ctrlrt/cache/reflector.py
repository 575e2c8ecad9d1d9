"""Lists a collection and then watches it, for ever, whatever goes wrong."""

import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

import msgspec
import structlog

from ctrlrt.cache.entry import Entry, Key
from ctrlrt.cache.partition import Known, Partition
from ctrlrt.client.discovery import Discovery
from ctrlrt.client.listing import UnreadableEvent, WatchEvent
from ctrlrt.errors import ApiError, Error, Gone, NoKindMatch, NotFound, TooManyRequests, TransportError
from ctrlrt.objects.envelope import identity_of
from ctrlrt.telemetry.clock import Clock

#: HTTP/1.1 has no pings, so watches are short, and a clean end is a sign of life.
WATCH_SECONDS = (20, 25)
# After a silence the watch is shorter still, so that its end soon shows whether anything gets through.
_TRIAL_SECONDS = 2
# A watch that ends sooner than this, with no progress, has not worked.
_SHORT = 1.0
# One that lasts this long shows that the trouble is over.
_RECOVERED = 10.0

log = structlog.get_logger()


class Backoff:
    """client-go's: 0.8 s doubling to 30 s, each wait stretched by up to as much again."""

    def __init__(self) -> None:
        self._step = 0.0

    def next(self, error: Exception) -> float:
        self._step = min(max(self._step * 2, 0.8), 30)
        asked = error.retry_after if isinstance(error, ApiError) else None
        return max(self._step * random.uniform(1, 2), min(asked or 0, 60))


class _Annotated(msgspec.Struct):
    annotations: dict[str, str] = {}


class _EndedEarly(TransportError):
    pass


class Reflector:
    """`changed` is called whenever `readable` or `failure` may have changed."""

    def __init__(self, partition: Partition, discovery: Discovery, clock: Clock, changed: Callable[[], None]) -> None:
        self.partition = partition
        self.synced = self.readable = False
        self.failure: Error | None = None
        self._discovery, self._clock, self._changed = discovery, clock, changed
        # One for each sort of trouble: a restart brings refusals, then 429, then 410, and the waits must not pile up.
        self._backoffs: defaultdict[tuple[bool, bool], Backoff] = defaultdict(Backoff)
        self._streaming = True
        self._version: str | None = None
        self._opened_at: float | None = None
        self._heard_at = self._good_at = clock.monotonic()
        self._advanced = False
        # Once a watch has timed out, one that merely opens proves nothing.
        self._silent = False

    def staleness(self) -> float:
        """Seconds since the store was last known to be following the server."""
        return self._clock.monotonic() - (self._heard_at if self._working() else self._good_at)

    def problem(self) -> Error | None:
        return None if self._working() else self.failure

    async def run(self) -> None:
        """Ends only by raising `NoKindMatch`, once discovery confirms that the kind is no longer served."""
        while True:
            self._opened_at, self._advanced = None, False
            try:
                await self._attempt()
            except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
                await self._recover(UnreadableEvent("the server sent an object without readable metadata"))
            except Error as error:
                await self._recover(error)
            else:
                self._note_working(self._clock.monotonic())

    async def _attempt(self) -> None:
        if self._version is None:
            if self._streaming and await self._stream():
                return
            known = self.partition.known_so_far()
            await self._replace(*await self.partition.collection.fetch(self.partition.entry_for), known)
        seconds = _TRIAL_SECONDS if self._silent else random.randint(*WATCH_SECONDS)
        due, really_due = self._clock.monotonic() + seconds, time.monotonic() + seconds
        async with self.partition.collection.watch(self._version or "", seconds) as batches:
            await self._follow([], batches)
        # After a stall of the event loop, a watch that ran its whole time seems to open and end in one moment.
        # So it does by a test's manual clock, while the server counts real seconds.
        if not self._working() and self._clock.monotonic() < due and time.monotonic() < really_due:
            raise _EndedEarly("the server ended the watch at once")

    async def _stream(self) -> bool:
        """A streaming list and the watch that it turns into. False if a plain list is needed instead."""
        known, opened = self.partition.known_so_far(), False
        query = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
        try:
            async with self.partition.collection.watch("", random.randint(*WATCH_SECONDS), **query) as batches:
                opened = True
                if gathered := await self._gather(batches):
                    entries, version, following = gathered
                    await self._replace(entries, version, known)
                    del entries, gathered
                    await self._follow(following, batches)
                    return True
        except (ApiError, TransportError) as error:
            passing = isinstance(error, TooManyRequests) or (isinstance(error, TransportError) and not opened)
            if passing or self._version is not None:
                raise
            if not opened and not (isinstance(error, ApiError) and error.code in (400, 422)):
                return False
        self._streaming = False
        return False

    async def _gather(
        self, batches: AsyncIterator[list[WatchEvent]]
    ) -> tuple[list[Entry], str, list[WatchEvent]] | None:
        entries: dict[Key, Entry] = {}
        async for batch in batches:
            for position, event in enumerate(batch):
                identity = identity_of(event.object)
                if event.type == "BOOKMARK":
                    annotations = msgspec.json.decode(event.object.get("metadata", b"{}"), type=_Annotated).annotations
                    if annotations.get("k8s.io/initial-events-end") == "true":
                        return list(entries.values()), identity.resource_version, batch[position + 1 :]
                elif event.type == "DELETED":
                    entries.pop((identity.namespace, identity.name), None)
                else:
                    entry = self.partition.entry_for(event.object, identity)
                    entries[entry.namespace, entry.name] = entry
            self.partition.collection.progress.note("objects", len(entries), self._clock.monotonic())
        return None

    async def _replace(self, entries: list[Entry], version: str, known: Known) -> None:
        self.readable = False
        await self.partition.replace(entries, version, known)
        if not self.synced:
            self._good_at, self.failure = self._clock.monotonic(), None
        self._version, self.synced, self.readable = version, True, True
        self._changed()

    async def _follow(self, first: list[WatchEvent], batches: AsyncIterator[list[WatchEvent]]) -> None:
        self._opened_at = self._heard_at = self._clock.monotonic()
        self._apply(first)
        async for batch in batches:
            self._silent = False
            self._apply(batch)
            if self.failure is not None and self._advanced:
                self._note_working(self._heard_at)
        self._silent = False

    def _apply(self, batch: list[WatchEvent]) -> None:
        for event in batch:
            identity = identity_of(event.object)
            if event.type not in _EVENT_TYPES or not (identity.name or event.type == "BOOKMARK"):
                raise UnreadableEvent("the watch sent an event of an unknown type, or without a name")
            self.partition.apply(event.type, event.object, identity)
            if identity.resource_version not in ("", self._version):
                self._version, self._advanced = identity.resource_version, True
        self._heard_at = self._clock.monotonic()

    def _working(self) -> bool:
        if self._opened_at is None:
            return False
        return self._advanced or (not self._silent and self._clock.monotonic() - self._opened_at >= _SHORT)

    def _note_working(self, until: float) -> None:
        if self.failure is not None:
            log.info("A watch has recovered", **self._subject())
        self.failure, self._good_at = None, until
        if self._opened_at is not None and self._clock.monotonic() - self._opened_at >= _RECOVERED:
            self._backoffs.clear()

    async def _recover(self, error: Error) -> None:
        now = self._clock.monotonic()
        silent = self._opened_at is not None and now - self._heard_at > WATCH_SECONDS[1]
        if was_working := self._working():
            self._note_working(self._heard_at if silent else now)
        self._silent |= silent
        if _needs_list(error, in_stream=self._opened_at is not None):
            self._version = None
        self._opened_at = None
        if isinstance(error, NotFound):
            await self._check_served()
        if was_working and self._version is not None and isinstance(error, TransportError):
            log.info("A watch broke, and is resumed", **self._subject(), error=str(error))
            return
        backoff = self._backoffs[isinstance(error, ApiError), isinstance(error, Gone)]
        self.failure, delay = error, backoff.next(error)
        self._changed()
        # A server answers 429 for a moment while it sets up its own cache of a new CRD.
        routine = isinstance(error, Gone) or (isinstance(error, TooManyRequests) and self.staleness() < _SHORT)
        report = log.info if routine else log.warning
        report("A watch failed", **self._subject(), error=str(error), retry_in=round(delay, 1))
        await self._clock.sleep(delay)

    async def _check_served(self) -> None:
        """A 404 may come from a proxy, or from an API server that is still starting."""
        known = self.partition.collection.resource
        self._discovery.forget(known.gvk)
        try:
            found = await self._discovery.resource(known.gvk)
        except NoKindMatch:
            raise
        except Error:
            return
        if (found.plural, found.namespaced) != (known.plural, known.namespaced):
            raise NoKindMatch(f"the CRD of {known.gvk} was replaced by one with another plural or scope")

    def _subject(self) -> dict[str, str]:
        collection = self.partition.collection
        return {"watch": str(collection.resource.gvk), **({"namespace": ns} if (ns := collection.namespace) else {})}


_EVENT_TYPES = frozenset({"ADDED", "MODIFIED", "DELETED", "BOOKMARK"})


def _needs_list(error: Error, *, in_stream: bool) -> bool:
    """A server that is unreachable or busy has lost nothing, and a list would only add to its load."""
    if isinstance(error, ApiError) and error.code != 429:
        too_large = any(cause.reason == "ResourceVersionTooLarge" for cause in error.causes)
        return in_stream or too_large or error.code < 500
    return isinstance(error, UnreadableEvent | _EndedEarly)
