"""An Event on its way to the server."""

import random
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

from ctrlrt._recorder.recorder import Occurrence

MAX_FIELD_BYTES = 128
_MAX_NAME_LENGTH = 253


@dataclass(eq=False, slots=True)
class Event:
    """`body` creates it, and `changes` is the merge patch that brings it up to `count` occurrences."""

    body: dict[str, Any]
    changes: dict[str, Any]
    count: int = 1
    created: bool = False

    @property
    def collection(self) -> str:
        api_version, namespace = self.body["apiVersion"], quote(self.body["metadata"]["namespace"], safe="")
        return f"/{'api' if api_version == 'v1' else 'apis'}/{api_version}/namespaces/{namespace}/events"

    @property
    def path(self) -> str:
        return f"{self.collection}/{self.body['metadata']['name']}"


class EventMaker:
    """Gives new Events what both APIs have in common, including names that sort by time."""

    def __init__(self) -> None:
        self._last_stamp = 0

    def make(self, api_version: str, occurrence: Occurrence, now: datetime, fields: dict[str, Any]) -> Event:
        # Nanoseconds, as in Go. Python has only microseconds, so random digits keep replicas' names apart.
        self._last_stamp = max(self._last_stamp + 1, int(now.timestamp() * 1e6) * 1000 + random.randrange(1000))
        regarding = occurrence.regarding
        metadata = {
            "name": _event_name(regarding.name, f".{self._last_stamp:x}"),
            "namespace": regarding.namespace or "default",
        }
        body = {
            "apiVersion": api_version,
            "kind": "Event",
            "metadata": metadata,
            "type": occurrence.type,
            "reason": cut(occurrence.reason, MAX_FIELD_BYTES),
            **fields,
        }
        if occurrence.action:
            body["action"] = cut(occurrence.action, MAX_FIELD_BYTES)
        if occurrence.related is not None:
            body["related"] = occurrence.related.to_dict()
        return Event(body, {})


def cut(text: str, limit: int) -> str:
    """Valid UTF-8 of at most `limit` bytes, which is how the server measures."""
    encoded = str(text).encode(errors="replace")
    return encoded.decode() if len(encoded) <= limit else encoded[: limit - 3].decode(errors="ignore") + "..."


def _event_name(object_name: str, suffix: str) -> str:
    """An Event's name must be a DNS name, which that of an object such as `system:node` is not."""
    kept = object_name.lower()[: _MAX_NAME_LENGTH - len(suffix)]
    labels = (label.strip("-") for label in re.sub(r"[^a-z0-9.]", "-", kept).split("."))
    return (".".join(filter(None, labels)) or "event") + suffix
