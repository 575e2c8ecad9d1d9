"""Whether an apply could change a live object, judged by its values and by what the server says that we own.

Whoever changes a field takes it from us. So a key that somebody adds to a map is drift exactly when the server treats
that map as one value, and it shows as our no longer owning the map.
"""

from typing import Any

from ctrlrt._client.ensure.wanted import digest_of
from ctrlrt._objects import Json
from ctrlrt._objects.managed_fields import is_item, value_in
from ctrlrt._objects.patches import same
from ctrlrt._objects.quantity import Quantity

# Nobody owns the fields that say which object this is.
_TYPE = ("apiVersion", "kind")
_IDENTITY = ("name", "namespace", "creationTimestamp")


def plainly_holds(live: Json, body: Json, owned: Json) -> bool:
    """Whether we own just the fields that the body names, and they have the values that it gives."""
    # The annotation does not cover a Secret's data, so nothing shows that a difference there is only one of spelling.
    if body["kind"] == "Secret" and any(live.get("data", {}).get(k) != v for k, v in body.get("data", {}).items()):
        return False
    named = {key: value for key, value in body.items() if key not in _TYPE}
    named["metadata"] = {key: value for key, value in body["metadata"].items() if key not in _IDENTITY}
    return bool(owned) and _holds(live, named, owned)


def fingerprint(live: Json, owned: Json) -> bytes:
    """A digest of what we own and its values. It recognises an apply's result, however the server normalised it."""
    return digest_of([owned, _owned_part(live, owned)])


def names_any(wanted: Any, owned: Json) -> bool:
    """Whether a body names any field of another manager's tree."""
    if isinstance(wanted, dict):
        found = [(value, owned[f"f:{key}"]) for key, value in wanted.items() if f"f:{key}" in owned]
        return any(not below or names_any(value, below) for value, below in found)
    return isinstance(wanted, list) and bool(_owned_items(wanted, owned))


def _holds(live: Any, wanted: Any, owned: Json) -> bool:
    if not owned:
        return _contains(live, wanted)
    if len(owned) - ("." in owned) != (len(wanted) if isinstance(wanted, dict | list) else -1):
        return False
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(
            (below := owned.get(f"f:{key}")) is not None
            and (_holds(live[key], value, below) if key in live else _is_empty(value))
            for key, value in wanted.items()
        )
    items = _owned_items(live, owned) if isinstance(live, list) else []
    return len(items) == len(wanted) and all(
        _holds(item, value, below) for (item, below), value in zip(items, wanted, strict=True)
    )


def _contains(live: Any, wanted: Any) -> bool:
    """Within a value that we still own, further keys are the server's defaults."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_contains(live[key], value) if key in live else _is_empty(value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_contains, live, wanted))
    return (live == wanted and (type(live) is str or same(live, wanted))) or _is_respelled(live, wanted)


def _is_empty(wanted: Any) -> bool:
    """Built-in kinds store no empty or zero value. Had a writer removed the field, we would no longer own it."""
    return not wanted


def _is_respelled(live: Any, wanted: Any) -> bool:
    """Whether the server stored an amount its own way, as `500m` for `0.5`. Any other writer would own it now."""
    try:
        return isinstance(live, str) and Quantity(live) == Quantity(wanted)
    except ValueError:
        return False


def _owned_part(live: Any, owned: Json) -> Any:
    if owned and isinstance(live, dict):
        return {step: _owned_part(live[step[2:]], below) for step, below in owned.items() if step[2:] in live}
    if owned and isinstance(live, list):
        return [_owned_part(item, below) for item, below in _owned_items(live, owned)]
    return live


def _owned_items(items: list[Any], owned: Json) -> list[tuple[Any, Json]]:
    """Our items in their stored order, which an apply would change, each with what we own of it."""
    return [(item, below) for item in items for step, below in owned.items() if _may_be(step, item)]


def _may_be(step: str, item: Any) -> bool:
    """A step spells out a key that has a default, such as a port's protocol, even if the item leaves it out."""
    if step.startswith("k:") and isinstance(item, dict) and not item.keys().isdisjoint(keys := value_in(step)):
        return all(item.get(key, value) == value for key, value in keys.items())
    return is_item(step, item)
