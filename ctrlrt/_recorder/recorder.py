"""What reconcilers record Events with."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import structlog

from ctrlrt._objects.resource import Resource
from ctrlrt._telemetry.reconciliation import current_reconciliation


class Reference(NamedTuple):
    """The object that an Event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    resource_version: str

    @classmethod
    def of(cls, obj: Resource) -> "Reference":
        metadata = obj.metadata
        return cls(
            obj.api_version, obj.kind, metadata.namespace, metadata.name, metadata.uid, metadata.resource_version
        )

    @classmethod
    def from_dict(cls, reference: Mapping[str, str]) -> "Reference":
        return cls._make(reference.get(key) or "" for key in _WIRE_NAMES)

    def to_dict(self) -> dict[str, str]:
        return {key: value for key, value in zip(_WIRE_NAMES, self, strict=True) if value}

    @property
    def identity(self) -> tuple[str, ...]:
        """What stays the same when the object is edited."""
        return self[:-1]


_WIRE_NAMES = ("apiVersion", "kind", "namespace", "name", "uid", "resourceVersion")


class Occurrence(NamedTuple):
    """One call of a recorder."""

    component: str
    type: str
    regarding: Reference
    reason: str
    message: str
    action: str = ""
    related: Reference | None = None


class Recorder:
    """Records Events under one component's name. Get it from `manager.recorder(name)`, and call it on the event loop.

    A call returns at once and never fails: the Event is written in the background, or dropped with a line in the log.
    """

    def __init__(self, component: str, record: Callable[[Occurrence], None]) -> None:
        self._component, self._record = component, record

    def normal(
        self, obj: Resource, reason: str, message: str, *, action: str = "", related: Resource | None = None
    ) -> None:
        """Record a Normal Event about `obj`. `reason` is a short CamelCase word, and `message` is for people."""
        self._emit("Normal", obj, reason, message, action, related)

    def warning(
        self, obj: Resource, reason: str, message: str, *, action: str = "", related: Resource | None = None
    ) -> None:
        """Record a Warning Event about `obj`, for something that went wrong. The arguments are those of `normal`."""
        self._emit("Warning", obj, reason, message, action, related)

    def _emit(self, type: str, obj: Resource, reason: str, message: str, action: str, related: Resource | None) -> None:
        try:
            other = None if related is None else Reference.of(related)
            self._record(Occurrence(self._component, type, Reference.of(obj), reason, message, action, other))
            if type == "Warning" and (reconciliation := current_reconciliation.get()) is not None:
                reconciliation.note_warning(obj.metadata.uid)
        except Exception:
            structlog.get_logger().exception("could not record an event", component=self._component)
