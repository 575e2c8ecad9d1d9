"""The conditions of a ManagedResource, and editing them in memory."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from ctrlrt_gardener.api import Condition, ManagedResource
from ctrlrt_gardener.managed_resource import markers, messages

APPLIED = "ResourcesApplied"
HEALTHY = "ResourcesHealthy"
PROGRESSING = "ResourcesProgressing"


class State(NamedTuple):
    """A condition without its timestamps."""

    type: str
    status: str
    reason: str
    message: str


_BEING_DELETED = "The resources are currently being deleted."
_IS_IGNORED = f"The ManagedResource is ignored, as it has the annotation {markers.IGNORE}."
_NOT_CHECKED = "have not yet been executed for the current set of resources."

APPLY_SUCCEEDED = State(APPLIED, "True", "ApplySucceeded", "All resources are applied.")
ALL_HEALTHY = State(HEALTHY, "True", "ResourcesHealthy", "All resources are healthy.")
ROLLED_OUT = State(PROGRESSING, "False", "ResourcesRolledOut", "All resources have been fully rolled out.")
CHECKS_PENDING = (
    State(HEALTHY, "Unknown", "HealthChecksPending", f"The health checks {_NOT_CHECKED}"),
    State(PROGRESSING, "Unknown", "ChecksPending", f"Checks {_NOT_CHECKED}"),
)
TERMINATING = (
    State(HEALTHY, "False", "DeletionPending", _BEING_DELETED),
    State(PROGRESSING, "True", "DeletionPending", _BEING_DELETED),
)
IGNORED = tuple(
    State(type, status, "ManagedResourceIgnored", _IS_IGNORED)
    for type, status in ((APPLIED, "True"), (HEALTHY, "True"), (PROGRESSING, "False"))
)


def state_of(resource: ManagedResource, type: str) -> State:
    """An absent condition has an empty status."""
    found = _find(resource, type)
    return State(type, found.status, found.reason, found.message) if found else State(type, "", "", "")


def applying(resource: ManagedResource) -> State:
    """What went wrong last time stays in view until there is a new outcome."""
    earlier = state_of(resource, APPLIED)
    if earlier.reason == "ApplyFailed" or earlier.reason.startswith("Deletion"):
        return earlier._replace(status="Progressing")
    return State(APPLIED, "Progressing", "ApplyProgressing", "The resources are currently being reconciled.")


def deleting(resource: ManagedResource) -> State:
    earlier = state_of(resource, APPLIED)
    message = earlier.message if earlier.reason.startswith("Deletion") else _BEING_DELETED
    return State(APPLIED, "Progressing", "DeletionPending", message)


def deletion_pending(lingering: Sequence[str]) -> State:
    message = messages.summary("Could not clean all old resources", lingering)
    return State(APPLIED, "Progressing", "DeletionPending", message)


def cannot_read_secret(failures: Sequence[str]) -> State:
    return _failed("CannotReadSecret", "Could not read all secrets", failures)


def release_failed(failures: Sequence[str]) -> State:
    return _failed("ReleaseOfOrphanedResourcesFailed", "Could not release all orphaned resources", failures)


def apply_failed(failures: Sequence[str]) -> State:
    return _failed("ApplyFailed", "Could not apply all new resources", failures)


def decoding_failed(problems: Sequence[str]) -> State:
    return _failed("DecodingFailed", "Could not decode all new resources", problems)


def set_states(resource: ManagedResource, states: Iterable[State], now: datetime) -> None:
    """Setting a state that holds already changes nothing, so it causes no write."""
    for type, status, reason, message in states:
        condition = _find(resource, type)
        if condition is None:
            resource.status.conditions.append(
                Condition(
                    type=type,
                    status=status,
                    reason=reason,
                    message=message,
                    last_transition_time=now,
                    last_update_time=now,
                )
            )
            continue
        if condition.status != status:
            condition.status, condition.last_transition_time = status, now
        if condition.reason != reason or not messages.same_but_for_ages(condition.message, message):
            condition.reason, condition.message, condition.last_update_time = reason, message, now


def _find(resource: ManagedResource, type: str) -> Condition | None:
    return next((condition for condition in resource.status.conditions if condition.type == type), None)


def _failed(reason: str, headline: str, items: Sequence[str]) -> State:
    return State(APPLIED, "False", reason, messages.summary(headline, items))
