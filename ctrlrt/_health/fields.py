"""Reads fields by their wire names, alike from models and plain JSON, without serializing the object.

A value of the wrong type counts as absent, since a custom kind may use a well-known name for something else.
"""

import re
from functools import cache
from typing import Any

from pydantic import BaseModel

_REASON = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


def read(node: Any, *path: str) -> Any:
    """The value at `path`, or None. A model's default for a number or string counts as absent, as on the wire."""
    for key in path:
        if isinstance(node, dict):
            node = node.get(key)
        elif not isinstance(node, BaseModel):
            return None
        elif (name := attributes_of(type(node)).get(key)) is None:
            node = (node.__pydantic_extra__ or {}).get(key)
        else:
            value = getattr(node, name)
            node = None if isinstance(value, int | str) and name not in node.__pydantic_fields_set__ else value
    return node


@cache
def attributes_of(model: type[BaseModel]) -> dict[str, str]:
    return {field.serialization_alias or name: name for name, field in model.__pydantic_fields__.items()}


def number(node: Any, *path: str, default: int = 0) -> int:
    value = read(node, *path)
    return value if isinstance(value, int) else default


def items(node: Any, *path: str) -> list[Any]:
    value = read(node, *path)
    return value if isinstance(value, list) else []


def condition(status: Any, type: str) -> Any:
    return next((each for each in items(status, "conditions") if read(each, "type") == type), None)


def is_true(condition: Any) -> bool:
    return read(condition, "status") in ("True", True)


def with_reason(text: str, source: Any) -> str:
    """`text`, and the `reason` of `source` if that is one word.

    Free text, such as a condition's `message`, is never quoted: it may hold a secret, or change with each try.
    """
    reason = read(source, "reason")
    return f"{text} ({reason})" if isinstance(reason, str) and _REASON.fullmatch(reason) else text
