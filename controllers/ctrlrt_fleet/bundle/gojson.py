"""JSON exactly as Go's encoding/json writes Fleet's types. IDs are hashes of it."""

import functools
import json
from decimal import Decimal
from typing import Any

import ctrlrt
from ctrlrt_fleet.api import ALWAYS_WRITTEN
from ctrlrt_fleet.bundle.errors import RenderError

MAX_DEPTH = 100

_EXPONENT_FROM = 1e21
_EXPONENT_BELOW = 1e-6
_ESCAPES = {character: f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}
_quote = json.JSONEncoder(ensure_ascii=False).encode


class Encoded(str):
    """JSON that is in Go's form already."""


def go_form(model: ctrlrt.Model, base: type[ctrlrt.Model] | None = None) -> dict[str, Any]:
    """The known fields of `model`, or only those it inherits from `base`, in order and without the empty ones."""
    form = {}
    for attribute, key, empty in _fields(base or type(model)):
        if (value := getattr(model, attribute)) != empty:
            form[key] = _field_form(value)
    return form


def encode(value: Any) -> bytes:
    """Compact JSON, with keys in the order in which they come."""
    text = _text(value)
    for character, escape in _ESCAPES.items():
        text = text.replace(character, escape)
    return text.encode()


@functools.cache
def _fields(model: type[ctrlrt.Model]) -> list[tuple[str, str, Any]]:
    """Each field's attribute, key and omitted value. Go omits no struct, and no value equals `...`."""
    fields = []
    for attribute, field in model.model_fields.items():
        always = ALWAYS_WRITTEN in field.metadata or isinstance(field.default, ctrlrt.Model)
        fields.append((attribute, field.alias or attribute, ... if always else field.default))
    return fields


def _field_form(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list):
        return [_field_form(item) for item in value]
    return free_form(value) if isinstance(value, dict) else go_form(value)


def free_form(value: Any, depth: int = 0) -> Any:
    """What Go makes of JSON that has no type: maps are sorted, and every number is a float64."""
    if value is None or isinstance(value, str | bool):
        return value
    if depth > MAX_DEPTH:
        raise RenderError(f"values are nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {key: free_form(value[key], depth + 1) for key in sorted(value)}
    if isinstance(value, list):
        return [free_form(item, depth + 1) for item in value]
    return float(value)


def _text(value: Any) -> str:
    if isinstance(value, Encoded):
        return value
    if isinstance(value, dict):
        return "{" + ",".join(f"{_quote(key)}:{_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_text, value)) + "]"
    return _float_text(value) if isinstance(value, float) else _quote(value)


def _float_text(number: float) -> str:
    digits = Decimal(repr(number)).normalize()
    return format(digits, "f" if number == 0 or _EXPONENT_BELOW <= abs(number) < _EXPONENT_FROM else "e")
