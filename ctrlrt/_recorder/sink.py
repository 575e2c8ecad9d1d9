"""Writes a manager's Events in the background, one at a time and in order."""

import asyncio
import random
from collections import OrderedDict
from contextlib import nullcontext
from typing import Literal

import msgspec
import structlog

from ctrlrt._http.rest import Rest
from ctrlrt._objects.selectors import is_label_key
from ctrlrt._recorder.core import CoreCorrelator
from ctrlrt._recorder.event import Event, EventMaker
from ctrlrt._recorder.recorder import Occurrence, Recorder, Reference
from ctrlrt._recorder.series import SeriesCorrelator
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import AlreadyExists, ApiError, Error, NotFound, TransportError, WiringError

MAX_PENDING = 1000
MAX_TRIES = 12
RETRY_SECONDS = 10
SWEEP_SECONDS = 30

log = structlog.get_logger()


class EventSink:
    """Does no I/O outside `run` and `flush`. Repeats of an Event that is still waiting share its one write."""

    def __init__(self, rest: Rest, clock: Clock) -> None:
        self._rest, self._clock = rest, clock
        maker = EventMaker()
        self._core, self._series = CoreCorrelator(clock, maker), SeriesCorrelator(clock, maker)
        # The count to write for each Event. An entry is removed only after its write, so cancelling loses none.
        self._pending: OrderedDict[Event, int] = OrderedDict()
        self._overflowing = False
        self._arrived = asyncio.Event()
        self._writing = asyncio.Lock()

    def recorder(self, name: str, *, api: Literal["v1", "events.k8s.io/v1"] = "v1") -> Recorder:
        if api == "v1":
            return Recorder(name, self._record_core)
        if api != "events.k8s.io/v1":
            raise WiringError(f"a recorder's api is 'v1' or 'events.k8s.io/v1', not {api!r}")
        if not is_label_key(name):
            raise WiringError(f"{api} needs a recorder name such as 'web' or 'example.com/web', not {name!r}")
        return Recorder(name, self._record_series)

    def warn(self, reference: dict[str, str], reason: str, message: str) -> None:
        """Record a Warning about an object of which only apiVersion, kind, namespace, name and uid are known."""
        self._record_core(Occurrence("ctrlrt", "Warning", Reference.from_dict(reference), reason, message))

    def inform(self, reference: dict[str, str], reason: str, message: str) -> None:
        """Record a Normal Event, as `warn` does a Warning."""
        self._record_core(Occurrence("ctrlrt", "Normal", Reference.from_dict(reference), reason, message))

    async def run(self) -> None:
        """Write Events until cancelled."""
        next_sweep = self._clock.monotonic()
        while True:
            if self._clock.monotonic() >= next_sweep:
                self._enqueue(self._series.sweep())
                next_sweep = self._clock.monotonic() + SWEEP_SECONDS
            if self._pending:
                await self._write_with_retries(next(iter(self._pending)))
                continue
            self._arrived.clear()
            with self._clock.move_on_after(next_sweep - self._clock.monotonic()) if self._series else nullcontext():
                await self._arrived.wait()

    async def flush(self) -> None:
        """Write what is waiting, and the counts of open series. Gives up as soon as the server does not answer."""
        self._pending.update((event, event.count) for event in self._series.unreported())
        while self._pending:
            if not await self._try_write(next(iter(self._pending))):
                return

    def _record_core(self, occurrence: Occurrence) -> None:
        if event := self._core.observe(occurrence):
            self._enqueue([event])

    def _record_series(self, occurrence: Occurrence) -> None:
        self._enqueue(self._series.observe(occurrence))

    def _enqueue(self, events: list[Event]) -> None:
        for event in events:
            if event in self._pending or len(self._pending) < MAX_PENDING:
                self._pending[event] = event.count
                self._arrived.set()
            elif not self._overflowing:
                self._overflowing = True
                log.warning("dropping events: too many are waiting to be written", limit=MAX_PENDING)

    async def _write_with_retries(self, event: Event) -> None:
        for tries_left in reversed(range(MAX_TRIES)):
            if await self._try_write(event):
                return
            if tries_left:
                # The jitter keeps replicas from all coming back at once after an outage.
                await self._clock.sleep(RETRY_SECONDS * random.uniform(0.75, 1.25))
        log.warning("dropped an event: the server did not answer", event_path=event.path, tries=MAX_TRIES)
        async with self._writing:
            self._pending.pop(event, None)

    async def _try_write(self, event: Event) -> bool:
        """Write the Event once. Returns False if the server did not answer, and True if it accepted or rejected it."""
        async with self._writing:
            if event not in self._pending:
                return True
            count = event.count
            try:
                await self._write(event)
            except TransportError as error:
                log.debug("could not write an event", event_path=event.path, error=str(error))
                return False
            except Error as error:
                report = log.debug if _namespace_is_ending(error) else log.warning
                report("an event was rejected", event_path=event.path, error=str(error))
            except Exception:
                log.exception("could not write an event", event_path=event.path)
            if (wanted := self._pending.pop(event)) > count:
                self._pending[event] = wanted
            self._overflowing &= bool(self._pending)
            return True

    async def _write(self, event: Event) -> None:
        """Safe to repeat after a lost reply, since the name is fixed and counts are absolute."""
        if event.created:
            try:
                await self._patch(event)
                return
            except NotFound:
                event.created = False  # the server expires Events, by default after an hour
        body = msgspec.json.encode(event.body | event.changes)
        try:
            await self._rest.request("POST", event.collection, body, content_type="application/json")
        except AlreadyExists:
            await self._patch(event)
        event.created = True

    async def _patch(self, event: Event) -> None:
        if event.changes:
            body = msgspec.json.encode(event.changes)
            await self._rest.request("PATCH", event.path, body, content_type="application/merge-patch+json")


def _namespace_is_ending(error: Error) -> bool:
    """Expected for the last Events of objects that are deleted with their namespace."""
    terminating = isinstance(error, ApiError) and any(cause.reason == "NamespaceTerminating" for cause in error.causes)
    return terminating or isinstance(error, NotFound)
