"""Text for conditions: in a stable order, and of bounded length."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from ctrlrt_gardener.managed_resource.trees import Json, value_at

MAX_ITEM_LENGTH = 2048
MAX_LIST_LENGTH = 8192

_EVENTS_SHOWN = 5
_MAX_EVENT_LENGTH = 320
_AGE = re.compile(r" reported \d+[smhd] ago: ")


def shorten(text: str, limit: int = MAX_ITEM_LENGTH) -> str:
    """Cut out the middle: the server names the object first, and what is wrong with it last."""
    if len(text) <= limit:
        return text
    half = (limit - 5) // 2
    return f"{text[:half]} ... {text[-half:]}"


def summary(headline: str, items: Sequence[str]) -> str:
    shown: list[str] = []
    room = MAX_LIST_LENGTH
    for item in map(shorten, items):
        room -= len(item) + 2
        if room < 0:
            shown.append(f"and {len(items) - len(shown)} more")
            break
        shown.append(item)
    return f"{headline}: {'; '.join(shown)}"


def one_line(error: object) -> str:
    return " ".join(str(error).split())


def same_but_for_ages(first: str, second: str) -> bool:
    """Compare without the ages of events, so that the passing of time causes no write."""
    return _AGE.sub("", first) == _AGE.sub("", second)


def describe_events(events: Iterable[Json], now: datetime) -> str:
    """The latest events, oldest first, as a paragraph to append to a message."""
    never = datetime.min.replace(tzinfo=UTC)
    latest = sorted(events, key=lambda event: _last_seen(event) or never)[-_EVENTS_SHOWN:]
    if not latest:
        return ""
    return "\n\n-> Events:" + "".join(f"\n* {_describe_event(event, now)}" for event in latest)


def _describe_event(event: Json, now: datetime) -> str:
    source = value_at(event, "source", "component") or event.get("reportingComponent", "")
    seen = _last_seen(event)
    age = _age(int((now - seen).total_seconds())) if seen else "<unknown>"
    return shorten(f"{source} reported {age} ago: {event.get('message', '')}", _MAX_EVENT_LENGTH)


def _last_seen(event: Json) -> datetime | None:
    time = (
        value_at(event, "series", "lastObservedTime")
        or event.get("lastTimestamp")
        or event.get("eventTime")
        or event.get("firstTimestamp")
    )
    return datetime.fromisoformat(time) if time else None


def _age(seconds: int) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{max(seconds, 0)}s"
