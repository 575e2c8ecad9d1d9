"""How occurrences become core/v1 Events: counted when identical, combined when similar, and dropped when too many."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import TypeVar

from ctrlrt._objects.times import format_time
from ctrlrt._recorder.event import Event, EventMaker, cut
from ctrlrt._recorder.recorder import Occurrence
from ctrlrt._telemetry.clock import Clock

V = TypeVar("V")

TABLE_SIZE = 4096
# The server limits only the size of the whole object. This also bounds what the tables hold.
MAX_MESSAGE_BYTES = 16 * 1024
COMBINE_MESSAGES = 10
COMBINE_SECONDS = 600
SPAM_BURST = 25
SPAM_SECONDS = 300


class CoreCorrelator:
    def __init__(self, clock: Clock, maker: EventMaker) -> None:
        self._clock, self._maker = clock, maker
        self._events: OrderedDict[Hashable, Event] = OrderedDict()
        self._messages: OrderedDict[Hashable, tuple[list[int], float]] = OrderedDict()
        self._tokens: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def observe(self, occurrence: Occurrence) -> Event | None:
        """The Event to write, if any. An occurrence that is dropped as spam still counts."""
        subject = occurrence.component, occurrence.regarding.identity, occurrence.type
        similar = subject, occurrence.reason
        message = cut(occurrence.message, MAX_MESSAGE_BYTES)
        key: Hashable = similar, message
        if self._should_combine(similar, message):
            key, message = similar, f"(combined from similar events): {message}"
        event = self._events.get(key)
        if event is None:
            event = self._create(occurrence, message)
        else:
            event.count += 1
            event.changes = {"count": event.count, "lastTimestamp": format_time(self._clock.now()), "message": message}
        _remember(self._events, key, event)
        return event if self._take_token(subject) else None

    def _create(self, occurrence: Occurrence, message: str) -> Event:
        now = self._clock.now()
        fields = {
            "involvedObject": occurrence.regarding.to_dict(),
            "message": message,
            "source": {"component": occurrence.component},
            "reportingComponent": occurrence.component,
            "firstTimestamp": format_time(now),
            "lastTimestamp": format_time(now),
            "count": 1,
        }
        return self._maker.make("v1", occurrence, now, fields)

    def _should_combine(self, key: Hashable, message: str) -> bool:
        now = self._clock.monotonic()
        seen, last = self._messages.get(key, ([], now))
        if now - last > COMBINE_SECONDS:
            seen = []
        if hash(message) not in seen:
            seen.append(hash(message))
        _remember(self._messages, key, (seen[1 - COMBINE_MESSAGES :], now))
        return len(seen) >= COMBINE_MESSAGES

    def _take_token(self, key: Hashable) -> bool:
        now = self._clock.monotonic()
        tokens, counted_at = self._tokens.get(key, (SPAM_BURST, now))
        tokens = min(tokens + (now - counted_at) / SPAM_SECONDS, SPAM_BURST)
        _remember(self._tokens, key, (tokens - 1 if tokens >= 1 else tokens, now))
        return tokens >= 1


def _remember(table: OrderedDict[Hashable, V], key: Hashable, value: V) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > TABLE_SIZE:
        table.popitem(last=False)
