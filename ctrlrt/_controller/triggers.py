"""Why a key is being reconciled."""

from dataclasses import dataclass
from typing import Literal

from ctrlrt._controller.event import EventSummary
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.request import Request
from ctrlrt._telemetry.reconciliation import Change, current_reconciliation

#: An event, or a reason without an object.
Cause = EventSummary | Literal["timer", "retry", "enqueue"]

#: How many causes are kept for a key that waits.
MAX_CAUSES = 8


def change_in(cause: Cause) -> Change | None:
    """The change of resourceVersion that an event shows. If a reconcile's write made the same, it is an echo."""
    if isinstance(cause, str) or cause.type not in ("create", "update"):
        return None
    return Change(cause.uid, cause.old_version, cause.version, cause.cluster)


@dataclass(frozen=True, slots=True)
class Trigger:
    """One reason for a reconcile. An event has the `gvk` and the `request` of its object, and an update its `paths`."""

    type: Literal["create", "update", "delete", "generic", "resync", "timer", "retry", "enqueue"]
    gvk: GroupVersionKind | None = None
    request: Request | None = None
    paths: tuple[str, ...] = ()
    #: The name of the member that the object is in, if any.
    cluster: str = ""


def triggers() -> list[Trigger]:
    """Why the running reconcile runs: up to 8 reasons, oldest first. For explaining, never for deciding what to do."""
    reconciliation = current_reconciliation.get()
    return [trigger_of(cause) for cause in reconciliation.causes] if reconciliation else []


def trigger_of(cause: Cause) -> Trigger:
    if isinstance(cause, str):
        return Trigger(cause)
    return Trigger(cause.type, cause.gvk, cause.request, cause.paths, cause.cluster)
