"""How occurrences become events.k8s.io/v1 Events: repeats form a series, which is counted in memory."""

import socket
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from ctrlrt._objects.times import format_micro_time
from ctrlrt._recorder.core import TABLE_SIZE
from ctrlrt._recorder.event import MAX_FIELD_BYTES, Event, EventMaker, cut
from ctrlrt._recorder.recorder import Occurrence
from ctrlrt._telemetry.clock import Clock

MAX_NOTE_BYTES = 1024
QUIET_SECONDS = 6 * 60
REFRESH_SECONDS = 30 * 60


@dataclass(slots=True)
class _Series:
    event: Event
    seen_at: float
    reported_at: float
    reported_count: int = 0


class SeriesCorrelator:
    """Each method gives the Events that must now be written."""

    def __init__(self, clock: Clock, maker: EventMaker) -> None:
        self._clock, self._maker = clock, maker
        self._open: OrderedDict[Hashable, _Series] = OrderedDict()

    def __len__(self) -> int:
        return len(self._open)

    def observe(self, occurrence: Occurrence) -> list[Event]:
        component, type, regarding, reason, _, action, related = occurrence
        key = component, type, regarding.identity, reason, action, related and related.identity
        now = self._clock.monotonic()
        series = self._open.get(key)
        if series is None:
            series = self._open[key] = _Series(self._create(occurrence), now, now)
        else:
            self._open.move_to_end(key)
            series.seen_at = now
            series.event.count += 1
            observed = format_micro_time(self._clock.now())
            series.event.changes = {"series": {"count": series.event.count, "lastObservedTime": observed}}
        due = [series] if series.event.count <= 2 else []
        if len(self._open) > TABLE_SIZE:
            due.append(self._open.popitem(last=False)[1])
        return self._report(due)

    def sweep(self) -> list[Event]:
        """End the series that have gone quiet, and refresh the long ones before the server expires them."""
        now = self._clock.monotonic()
        ended = [
            self._open.pop(key) for key, series in list(self._open.items()) if now - series.seen_at >= QUIET_SECONDS
        ]
        stale = [series for series in self._open.values() if now - series.reported_at >= REFRESH_SECONDS]
        return self._report(ended + stale)

    def unreported(self) -> list[Event]:
        return self._report(self._open.values())

    def _report(self, due: Iterable[_Series]) -> list[Event]:
        changed = [series for series in due if series.event.count > series.reported_count]
        for series in changed:
            series.reported_at, series.reported_count = self._clock.monotonic(), series.event.count
        return [series.event for series in changed]

    def _create(self, occurrence: Occurrence) -> Event:
        now = self._clock.now()
        fields = {
            "regarding": occurrence.regarding.to_dict(),
            "note": cut(occurrence.message, MAX_NOTE_BYTES),
            "reportingController": occurrence.component,
            "reportingInstance": cut(f"{occurrence.component}-{socket.gethostname()}", MAX_FIELD_BYTES),
            "eventTime": format_micro_time(now),
        }
        # This API requires an action.
        occurrence = occurrence._replace(action=occurrence.action or occurrence.reason)
        return self._maker.make("events.k8s.io/v1", occurrence, now, fields)
