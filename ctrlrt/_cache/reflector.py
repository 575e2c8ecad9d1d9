"""Lists a collection and then watches it, for ever, whatever goes wrong.

    Listing ──▶ Resuming ──▶ Following ──▶ Resuming, when the watch ends or breaks
       └─ a streaming list ─────▲

A failure in any state leads to Waiting, and from there to Resuming or, if the version is of no more use, to Listing.
A rewound history leads straight to Listing, and the store cannot be read until that list is in.
"""

import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import anyio
import msgspec
import structlog

from ctrlrt._cache.backoff import Backoff
from ctrlrt._cache.entry import Entry, Key
from ctrlrt._cache.follower import SHORT, Follower, open_watch
from ctrlrt._cache.partition import Known, Partition
from ctrlrt._cache.rewinds import Checkpoint, Rewound
from ctrlrt._client.discovery import Discovery
from ctrlrt._client.listing import UnreadableEvent, WatchEvent
from ctrlrt._objects.envelope import identity_of
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import (
    ApiError,
    ClusterUnavailable,
    Error,
    Gone,
    NoKindMatch,
    NotFound,
    TooManyRequests,
    TransportError,
)

# A watch that lasts this long shows that the trouble is over.
_RECOVERED = 10.0
# A streaming list that pauses for this long is dead, or comes from a server that took it for a plain watch.
_PAUSE_SECONDS = 25.0
# How far back a restore went is unknown. Counting it as an hour fails readiness and sets off alerts at once.
_REWOUND_AGE = 3600.0

log = structlog.get_logger()


@dataclass
class Listing:
    """There is no version to watch from."""


@dataclass
class Resuming:
    """A watch is being opened. Unless a list has just given `version`, history may have been rewound since."""

    version: str
    just_listed: bool = False


@dataclass
class Following:
    """A watch is open. `first` are the events that came with the end of a streaming list."""

    follower: Follower
    first: list[WatchEvent]
    unverified: Checkpoint | None
    asked_at: float


@dataclass
class Waiting:
    """Backing off from a failure."""

    seconds: float
    then: Listing | Resuming


State = Listing | Resuming | Following | Waiting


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
        self._state: State = Listing()
        # One for each sort of trouble: a restart brings refusals, then 429, then 410, and the waits must not pile up.
        self._backoffs: defaultdict[tuple[bool, bool], Backoff] = defaultdict(Backoff)
        self._server_streams = True
        self._good_at = clock.monotonic()
        self._rewound: Rewound | None = None
        self._until_rewound = anyio.CancelScope()
        partition.on_rewind = self._start_afresh

    def staleness(self) -> float:
        """Seconds since the store was last known to be following the server."""
        if follower := self._working():
            return follower.staleness()
        return self._clock.monotonic() - self._good_at

    def problem(self) -> Error | None:
        return follower.trouble if (follower := self._working()) else self.failure or self._rewound

    async def run(self) -> None:
        """Ends only by raising `NoKindMatch`, once discovery confirms that the kind is no longer served."""
        while True:
            with self._until_rewound:
                await self._keep_up()
            self._state, self._until_rewound = Listing(), anyio.CancelScope()
            await self.partition.forget_history()

    async def _keep_up(self) -> None:
        while not self._until_rewound.cancel_called:
            await self._advance()

    async def _advance(self) -> None:
        try:
            self._state = await self._step(self._state)
        except Rewound as error:
            self._start_afresh(error)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            await self._recover(UnreadableEvent("the server sent an object without readable metadata"))
        except Error as error:
            await self._recover(error)

    async def _step(self, state: State) -> State:
        match state:
            case Listing():
                return (self._server_streams and await self._stream()) or await self._list()
            case Resuming():
                return await self._resume(state)
            case Following():
                return await self._follow(state)
            case Waiting():
                await self._clock.sleep(state.seconds)
                return state.then

    async def _list(self) -> Resuming:
        known, checkpoint = self.partition.known_so_far(), self.partition.checkpoint()
        entries, version = await self.partition.collection.fetch(self.partition.entry_for)
        await self._replace(entries, version, known, checkpoint)
        return Resuming(version, just_listed=True)

    async def _stream(self) -> Following | None:
        """A streaming list, which turns into the watch. None if a plain list is needed instead."""
        known, checkpoint, watch = self.partition.known_so_far(), self.partition.checkpoint(), None
        query = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
        try:
            watch = await open_watch(self.partition.collection, "", None, **query)
            if gathered := await self._gather(watch.batches):
                entries, version, first = gathered
                await self._replace(entries, version, known, checkpoint)
                follower, watch = Follower(self.partition, watch, version, self._clock, self._note_working), None
                return Following(follower, first, None, -math.inf)
        except (ApiError, TransportError) as error:
            if isinstance(error, TooManyRequests) or (isinstance(error, TransportError) and not watch):
                raise
            if not watch and not (isinstance(error, ApiError) and error.code in (400, 422)):
                return None
        finally:
            if watch:
                await watch.aclose()
        self._server_streams = False
        return None

    async def _gather(
        self, batches: AsyncIterator[list[WatchEvent]]
    ) -> tuple[list[Entry], str, list[WatchEvent]] | None:
        entries: dict[Key, Entry] = {}
        received = 0
        while batch := await _next_batch(batches):
            for position, event in enumerate(batch):
                identity = identity_of(event.object)
                if event.type == "BOOKMARK":
                    annotations = msgspec.json.decode(event.object.get("metadata", b"{}"), type=_Annotated).annotations
                    if annotations.get("k8s.io/initial-events-end") == "true":
                        return list(entries.values()), identity.resource_version, batch[position + 1 :]
                elif event.type == "DELETED" or (entry := self.partition.entry_for(event.object, identity)) is None:
                    entries.pop((identity.namespace, identity.name), None)
                else:
                    entries[entry.namespace, entry.name] = entry
            received += sum(event.type == "ADDED" for event in batch)
            self.partition.collection.progress.note("objects", received, self._clock.monotonic())
        return None

    async def _replace(self, entries: list[Entry], version: str, known: Known, checkpoint: Checkpoint) -> None:
        checkpoint.compare(entries, version)
        self.readable = False
        await self.partition.replace(entries, version, known)
        if self._rewound:
            await self.partition.announce_all()
        if self._until_rewound.cancel_called:
            return
        if not self.synced:
            self._good_at, self.failure, self._rewound = self._clock.monotonic(), None, None
        self.synced = self.readable = True
        self._changed()

    async def _resume(self, state: Resuming) -> Following:
        unverified, asked_at = None if state.just_listed else self.partition.checkpoint(), self._clock.monotonic()
        watch = await open_watch(self.partition.collection, state.version)
        follower = Follower(self.partition, watch, state.version, self._clock, self._note_working)
        return Following(follower, [], unverified, asked_at)

    async def _follow(self, state: Following) -> Resuming:
        follower, began = state.follower, time.monotonic()
        await follower.run(state.first, state.unverified)
        # After a stall of the event loop, a watch that lasted seems to open and end in one moment.
        # So it does by a test's manual clock, while the server counts real seconds.
        lasted = self._clock.monotonic() - state.asked_at >= _RECOVERED or time.monotonic() - began >= SHORT
        if not (follower.working or lasted):
            raise _EndedEarly("the server ended the watch at once")
        self._note_working()
        self._good_at = self._clock.monotonic()
        return Resuming(follower.version)

    def _working(self) -> Follower | None:
        state = self._state
        return state.follower if isinstance(state, Following) and state.follower.working else None

    def _note_working(self) -> None:
        if self.failure is not None:
            log.info("A watch has recovered", **self._subject())
            self.failure = None
        if (
            self._backoffs
            and (follower := self._working())
            and self._clock.monotonic() - follower.began_at >= _RECOVERED
        ):
            self._backoffs.clear()

    def _start_afresh(self, error: Rewound) -> None:
        """Bars readers at once, and interrupts `run`. A reader that has caught up may be the one to call it."""
        log.warning("A cache is being rebuilt", **self._subject(), error=str(error))
        self._state, self._rewound, self.failure = Listing(), error, None
        self.synced = self.readable = False
        self._good_at = self._clock.monotonic() - _REWOUND_AGE
        self._changed()
        self._until_rewound.cancel()

    async def _recover(self, error: Error) -> None:
        if follower := self._working():
            self._note_working()
            # A watch that is cut while it is only quiet was current until now.
            silence = follower.staleness()
            self._good_at = self._clock.monotonic() - (silence if silence > _PAUSE_SECONDS else 0)
        self._state = then = _after(self._state, error)
        if isinstance(error, ClusterUnavailable):
            # The member reports that itself, and knows when it is over.
            self.failure = error
            self._changed()
            await self.partition.collection.rest.available()
            self.failure = None
            return
        if isinstance(error, NotFound):
            await self._check_served()
        if follower and isinstance(then, Resuming) and isinstance(error, TransportError):
            log.info("A watch broke, and is resumed", **self._subject(), error=str(error))
            return
        backoff = self._backoffs[isinstance(error, ApiError), isinstance(error, Gone)]
        self.failure, delay = error, backoff.next(error)
        self._state = Waiting(delay, then)
        self._changed()
        # A server answers 429 for a moment while it sets up its own cache of a new CRD.
        routine = isinstance(error, Gone) or (isinstance(error, TooManyRequests) and self.staleness() < SHORT)
        report = log.info if routine else log.warning
        report("A watch failed", **self._subject(), error=str(error), retry_in=round(delay, 1))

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


async def _next_batch(batches: AsyncIterator[list[WatchEvent]]) -> list[WatchEvent] | None:
    with anyio.move_on_after(_PAUSE_SECONDS):
        return await anext(batches, None)
    return None


def _after(state: State, error: Error) -> Listing | Resuming:
    if isinstance(state, Following) and not _needs_list(error, in_stream=True):
        return Resuming(state.follower.version)
    if isinstance(state, Resuming) and not _needs_list(error, in_stream=False):
        return Resuming(state.version)
    return Listing()


def _needs_list(error: Error, *, in_stream: bool) -> bool:
    """A server that is unreachable or busy has lost nothing, and a list would only add to its load."""
    if isinstance(error, ApiError) and error.code != 429:
        too_large = any(cause.reason == "ResourceVersionTooLarge" for cause in error.causes)
        return in_stream or too_large or error.code < 500
    return isinstance(error, UnreadableEvent | _EndedEarly)
