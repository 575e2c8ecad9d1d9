"""Why a key is being reconciled."""

from typing import Any, Literal

from ctrlrt.controller.event import Event
from ctrlrt.telemetry.work import Change

#: An event, or a reason without an object.
Cause = Event[Any] | Literal["timer", "retry", "enqueue"]

#: How many causes are kept for a key that waits.
MAX_CAUSES = 8


def change_in(cause: Cause) -> Change | None:
    """The step that an event shows, for comparing with the steps that a reconcile's own writes made."""
    if isinstance(cause, str) or cause.type not in ("create", "update"):
        return None
    old, new = cause._old_entry, cause._entry
    return Change(new.uid, old.version if old else "", new.version)
