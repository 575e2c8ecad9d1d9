"""Corrects pydantic's JSON where it differs between processes or the API server would refuse it."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel, RootModel


def canonical(value: Any, wire: Any) -> Any:
    """`wire`, the JSON form of `value`, with each set sorted and each naive datetime marked as UTC.

    A part that a custom serializer gave another shape is left as it is.
    """
    if wire == value:  # Plain JSON, the usual case, needs no walk.
        return wire
    if isinstance(value, datetime):
        return f"{wire}Z" if value.utcoffset() is None and wire == value.isoformat() else wire
    if isinstance(value, RootModel):
        return canonical(value.root, wire)
    if isinstance(wire, list) and isinstance(value, list | tuple | deque | set | frozenset) and len(wire) == len(value):
        items = list(map(canonical, value, wire))
        return sorted(items, key=_order) if isinstance(value, set | frozenset) else items
    if not isinstance(wire, dict):
        return wire
    if isinstance(value, Mapping) and len(wire) == len(value):
        return dict(zip(wire, map(canonical, value.values(), wire.values()), strict=True))
    members = _members(value)
    return {key: canonical(members[key], item) if key in members else item for key, item in wire.items()}


def _members(value: Any) -> dict[str, Any]:
    """The fields of a model or a dataclass, under their attribute names and their wire names."""
    if isinstance(value, BaseModel):
        members = dict(value)
    elif dataclasses.is_dataclass(value):
        members = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return {}
    fields = getattr(type(value), "__pydantic_fields__", {})
    return members | {field.serialization_alias or name: members.get(name) for name, field in fields.items()}


def _order(wire: Any) -> tuple[int, Any]:
    """A total order of JSON values. Changing it would rewrite every stored set."""
    if wire is None:
        return 0, 0
    if isinstance(wire, int | float):
        return 1, wire
    if isinstance(wire, str):
        return 2, wire
    if isinstance(wire, list):
        return 3, [_order(item) for item in wire]
    return 4, sorted((key, _order(item)) for key, item in wire.items())
