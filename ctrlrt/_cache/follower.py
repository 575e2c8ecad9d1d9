"""Keeps a store following the server for as long as a watch works.

Priority and fairness can refuse a new watch, but leaves open ones alone. So watches are long, and one is closed only
when its successor is open.

HTTP/1.1 has no pings, and bookmarks come once a minute at best, so a quiet watch looks like a dead one. A probe tells
them apart: a watch of a few seconds from the same resourceVersion. If it brings no event, nothing is being missed. If
it brings one that the long watch does not, that watch is replaced. A probe that fails proves nothing and ends nothing.

Waits are in real time, as the server's and the sockets' are. Only ages are read from the injected clock.
"""

import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import anyio
import structlog

from ctrlrt._cache.backoff import Backoff
from ctrlrt._cache.entry import as_number
from ctrlrt._cache.partition import Partition
from ctrlrt._cache.rewinds import Checkpoint, Rewound
from ctrlrt._client.listing import Collection, UnreadableEvent, WatchEvent
from ctrlrt._objects.envelope import identity_of
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import ApiError, Error, Gone, TooManyRequests

#: The timeout of a watch. Its successor is opened half-way, which leaves time for the server to admit it.
WATCH_SECONDS = (1800, 3600)
#: A watch that has been quiet for this long is probed.
QUIET_SECONDS = (20, 23)
#: The server sends a bookmark two seconds before a watch's end, so this is the shortest that gets one.
PROBE_SECONDS = 3
#: A watch that ends sooner than this, with no progress, has not worked.
SHORT = 1.0
# Priority and fairness keeps a request queued for up to 15 s, and then answers 429.
_QUEUE_SECONDS = 15
_OPEN_SECONDS = _QUEUE_SECONDS + 2
# While probes get 429, a watch counts as current for this long after its last event, which bridges two bookmarks.
_TRUST_SECONDS = 40

log = structlog.get_logger()


@dataclass
class Watch:
    """One open request, which whoever holds it must close."""

    batches: AsyncIterator[list[WatchEvent]]
    aclose: Callable[[], Awaitable[None]]
    renew_at: float


async def open_watch(collection: Collection, version: str, seconds: int | None = None, **query: str) -> Watch:
    """Open a watch, with the long timeout unless `seconds` is given."""
    stack, seconds = AsyncExitStack(), seconds or random.randint(*WATCH_SECONDS)
    batches = await stack.enter_async_context(collection.watch(version, seconds, open_within=_OPEN_SECONDS, **query))
    return Watch(batches, stack.aclose, time.monotonic() + seconds / 2)


class Follower:
    """Owns `watch` and its successors. `alive` is called at each sign that the store is current."""

    def __init__(
        self, partition: Partition, watch: Watch, version: str, clock: Clock, alive: Callable[[], None]
    ) -> None:
        #: Where a new watch would start.
        self.version = version
        #: Why the last probe or successor failed, until something works.
        self.trouble: Error | None = None
        self.began_at = self._heard_at = self._current_at = clock.monotonic()
        self._partition, self._clock, self._alive = partition, clock, alive
        self._watch, self._successor = watch, list[Watch]()
        self._advanced = False
        self._probe_at = _next_probe()
        self._queued_at: float | None = None
        # Up to this version the store has been told by another request, so the watch's events are repeats.
        self._told = 0

    @property
    def working(self) -> bool:
        return self._advanced or self._clock.monotonic() - self.began_at >= SHORT

    def staleness(self) -> float:
        """Seconds since the store was known to be current, less those that a probe may be spending in a queue."""
        now = self._clock.monotonic()
        queued = 0 if self._queued_at is None else min(now - self._queued_at, _QUEUE_SECONDS)
        return max(now - self._current_at - queued, 0)

    async def run(self, first: list[WatchEvent], unverified: Checkpoint | None) -> None:
        """Returns when the server ends the watch, and raises when the watch breaks or history was rewound."""
        try:
            self._apply(first)
            while True:
                await _race(self._read, partial(self._supervise, unverified))
                if not self._successor:
                    return
                await self._watch.aclose()
                self._watch, unverified = self._successor.pop(), self._partition.checkpoint()
                self._told = as_number(self.version) or 0
        finally:
            for watch in (self._watch, *self._successor):
                await watch.aclose()

    async def _read(self) -> None:
        async for batch in self._watch.batches:
            self._apply(batch)

    def _apply(self, batch: list[WatchEvent]) -> None:
        for event in batch:
            identity = identity_of(event.object)
            if not (identity.name or event.type == "BOOKMARK"):
                raise UnreadableEvent("the watch sent an event without a name")
            if self._told:
                if 0 < (as_number(identity.resource_version) or 0) <= self._told:
                    continue
                self._told = 0
            self._partition.apply(event.type, event.object, identity)
            if identity.resource_version not in ("", self.version):
                self.version, self._advanced = identity.resource_version, True
        if batch:
            self._heard_at = self._clock.monotonic()
            self._note_current()

    def _note_current(self) -> None:
        self._current_at, self._probe_at, self.trouble = self._clock.monotonic(), _next_probe(), None
        if self.working:
            self._alive()

    async def _supervise(self, unverified: Checkpoint | None) -> None:
        """Returns once a successor is open."""
        backoff = Backoff()
        while not self._successor:
            try:
                if unverified:
                    await unverified.verify()
                    unverified = None
                while (wait := min(self._probe_at, self._watch.renew_at) - time.monotonic()) > 0:
                    await anyio.sleep(wait)
                if time.monotonic() >= self._watch.renew_at or await self._is_missing_events():
                    await self._open_successor()
                backoff = Backoff()
            except (Rewound, Gone):
                raise
            except Error as error:
                if self.trouble is None:
                    kind = str(self._partition.collection.resource.gvk)
                    log.info("A watch could not be checked or renewed, and stays open", watch=kind, error=str(error))
                self.trouble = error
                if isinstance(error, TooManyRequests):
                    trusted = min(self._clock.monotonic(), self._heard_at + _TRUST_SECONDS)
                    self._current_at = max(self._current_at, trusted)
                elif isinstance(error, ApiError):
                    # The server may have refused the version as too new.
                    unverified = unverified or self._partition.checkpoint()
                await anyio.sleep(min(backoff.next(error), max(_retry_after(error), QUIET_SECONDS[0] / 2)))

    async def _is_missing_events(self) -> bool:
        version, bookmark = self.version, None
        self._queued_at = self._clock.monotonic()
        try:
            probe = await open_watch(self._partition.collection, version, PROBE_SECONDS)
        finally:
            self._queued_at = None
        try:
            async for batch in probe.batches:
                if any(event.type != "BOOKMARK" for event in batch):
                    # The event may be only just on its way to the long watch.
                    await anyio.sleep(SHORT)
                    return self.version == version
                bookmark = batch[-1]
        finally:
            await probe.aclose()
        reached = as_number(identity_of(bookmark.object).resource_version) if bookmark else None
        if self.version != version:
            return False
        if bookmark and reached and reached > (as_number(version) or reached):
            # This keeps the version recent enough to start the next probe from.
            self._partition.apply("BOOKMARK", bookmark.object, identity_of(bookmark.object))
            self.version, self._told = str(reached), reached
        else:
            # A watch from a version that the server has not reached is just as quiet.
            await self._partition.checkpoint().verify()
        self._note_current()
        return False

    async def _open_successor(self) -> None:
        version = self.version
        watch = await open_watch(self._partition.collection, version)
        if self.version == version or as_number(self.version):
            self._successor.append(watch)
            self._probe_at = _next_probe()
        else:
            # Without numeric versions, repeated events could not be told from new ones.
            await watch.aclose()
            await anyio.sleep(SHORT)


def _next_probe() -> float:
    return time.monotonic() + random.uniform(*QUIET_SECONDS)


def _retry_after(error: Error) -> float:
    return (error.retry_after or 0) if isinstance(error, ApiError) else 0


async def _race(*runners: Callable[[], Awaitable[None]]) -> None:
    """Run all until one ends. Its error is raised as it is, and not in a group."""
    errors: list[Exception] = []

    async def run(runner: Callable[[], Awaitable[None]]) -> None:
        try:
            await runner()
        except Exception as error:
            errors.append(error)
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for runner in runners:
            tasks.start_soon(run, runner)
    if errors:
        raise errors[0]
