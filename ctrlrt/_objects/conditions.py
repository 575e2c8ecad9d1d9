"""Editing a status's list of conditions, in memory."""

from datetime import UTC, datetime
from typing import Any, TypeVar, get_args

from ctrlrt._objects.meta import Condition
from ctrlrt._objects.model import Model
from ctrlrt._objects.times import format_time

C = TypeVar("C", bound=Model)


def find_condition(conditions: list[C], type: str) -> C | None:
    """Return the condition of this type, or None."""
    return next((condition for condition in conditions if _type_of(condition) == type), None)


def set_condition(
    conditions: list[C],
    type: str,
    status: bool | str,
    reason: str,
    message: str = "",
    *,
    observed_generation: int | None = None,
    now: datetime | None = None,
) -> bool:
    """Add or update the condition of this type, and return whether that changed anything.

    Its transition time moves only when its status does, so repeating a call causes no write. The items may be of any
    model with a `type`, such as one from `ctrlrt models`; only the fields that the model has are set. Raises
    `ValueError` unless `status` is a bool, "True", "False" or "Unknown".
    """
    status = str(status)
    if status not in ("True", "False", "Unknown"):
        raise ValueError(f"the status of the condition {type} must be a bool, 'True', 'False' or 'Unknown'")
    condition = find_condition(conditions, type)
    # An empty list does not tell its items' class. The model that holds it writes only the fields of that class.
    model = conditions[0].__class__ if conditions else Condition
    fields = (model if condition is None else condition.__class__).__pydantic_fields__
    wanted: dict[str, Any] = {"type": type, "status": status, "reason": reason, "message": message}
    wanted["observed_generation"] = observed_generation
    if "last_transition_time" in fields and getattr(condition, "status", None) != status:
        now = (now or datetime.now(UTC)).replace(microsecond=0)
        as_text = _is_text(fields["last_transition_time"].annotation)
        wanted["last_transition_time"] = format_time(now) if as_text else now
    wanted = {name: value for name, value in wanted.items() if name in fields}
    if condition is None:
        added: Any = model(**{name: value for name, value in wanted.items() if value is not None})
        conditions.append(added)
        return True
    # The server omits a zero or an empty string, so those are the same as None.
    changes = {name: value for name, value in wanted.items() if (getattr(condition, name) or None) != (value or None)}
    for name, value in changes.items():
        setattr(condition, name, value)
    return bool(changes)


def remove_condition(conditions: list[C], type: str) -> bool:
    """Remove the condition of this type, and tell whether there was one."""
    count = len(conditions)
    conditions[:] = [condition for condition in conditions if _type_of(condition) != type]
    return len(conditions) != count


def _type_of(condition: Any) -> object:
    return condition.type


def _is_text(annotation: object) -> bool:
    return annotation is str or any(map(_is_text, get_args(annotation)))
