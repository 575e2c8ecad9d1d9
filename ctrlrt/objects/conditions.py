"""Editing a status's list of conditions, in memory."""

from datetime import UTC, datetime

from ctrlrt.objects.meta import Condition


def find_condition(conditions: list[Condition], type: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == type), None)


def set_condition(
    conditions: list[Condition],
    type: str,
    status: bool | str,
    reason: str,
    message: str = "",
    *,
    observed_generation: int | None = None,
    now: datetime | None = None,
) -> bool:
    """Add or update the condition of this type, and tell whether that changed anything.

    Its transition time moves only when its status does, so repeating a call causes no write.
    """
    status = str(status)
    if status not in ("True", "False", "Unknown"):
        raise ValueError(f"the status of the condition {type} must be a bool, 'True', 'False' or 'Unknown'")
    now = (now or datetime.now(UTC)).replace(microsecond=0)
    condition = find_condition(conditions, type)
    changed = condition is None
    if condition is None:
        condition = Condition(type=type, status=status, reason=reason, message=message, last_transition_time=now)
        conditions.append(condition)
    if condition.status != status:
        condition.status, condition.last_transition_time, changed = status, now, True
    if (condition.reason, condition.message) != (reason, message):
        condition.reason, condition.message, changed = reason, message, True
    # The server omits a zero, so zero and None are the same.
    if (condition.observed_generation or 0) != (observed_generation or 0):
        condition.observed_generation, changed = observed_generation, True
    return changed


def remove_condition(conditions: list[Condition], type: str) -> bool:
    """Remove the condition of this type, and tell whether there was one."""
    count = len(conditions)
    conditions[:] = [condition for condition in conditions if condition.type != type]
    return len(conditions) != count
