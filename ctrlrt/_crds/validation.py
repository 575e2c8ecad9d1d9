"""How the server validates a value against a structural schema, short of formats and CEL."""

import math
import operator
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from ctrlrt._crds.keywords import INT_OR_STRING, Schema

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}


def fits(value: Any, schema: Schema) -> bool:
    """Whether the server would take `value`, with all that it holds."""
    if value is None:
        return bool(schema.get("nullable"))
    return not any(broken_keywords(value, schema)) and _content_fits(value, schema)


def broken_keywords(value: Any, schema: Schema) -> Iterator[str]:
    """The keywords that `value` itself does not meet. Raises `SchemaError` for a pattern that only Go knows."""
    form = int if type(value) is float and value.is_integer() else type(value)
    if "type" in schema and form not in _TYPES[schema["type"]]:
        yield "type"
    if schema.get(INT_OR_STRING) and form not in (int, str):
        yield INT_OR_STRING
    if "enum" in schema and value not in schema["enum"]:
        yield "enum"
    if form is dict and not value.keys() >= set(schema.get("required", ())):
        yield "required"
    if form is str and "pattern" in schema and not _matcher(schema["pattern"]).isinstance_python(value):
        yield "pattern"
    if form in (int, float) and "multipleOf" in schema and not _is_multiple(value, schema["multipleOf"]):
        yield "multipleOf"
    yield from _broken_limits(value, schema)
    if value is not None:
        yield from _broken_combinations(value, schema)


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> SchemaValidator:
    # Rust's dialect is closer to Go's than Python's is.
    return SchemaValidator(core_schema.str_schema(pattern=pattern))


def _is_multiple(value: float, step: float) -> bool:
    if isinstance(value, int) and isinstance(step, int):
        return not value % step
    return math.isfinite(steps := value / step) and math.isclose(steps, round(steps))


def _broken_limits(value: Any, schema: Schema) -> Iterator[str]:
    for side, beyond in (("min", operator.lt), ("max", operator.gt)):
        if type(value) in _SIZES:
            if (keyword := side + _SIZES[type(value)]) in schema and beyond(len(value), schema[keyword]):
                yield keyword
        elif type(value) in (int, float) and (keyword := f"{side}imum") in schema:
            exclusive = schema.get(f"exclusive{keyword.title()}")
            if beyond(value, schema[keyword]) or (exclusive and value == schema[keyword]):
                yield keyword


def _broken_combinations(value: Any, schema: Schema) -> Iterator[str]:
    if not all(fits(value, member) for member in schema.get("allOf", ())):
        yield "allOf"
    if "anyOf" in schema and not any(fits(value, member) for member in schema["anyOf"]):
        yield "anyOf"
    if "not" in schema and fits(value, schema["not"]):
        yield "not"


def _content_fits(value: Any, schema: Schema) -> bool:
    match value:
        case list() if "items" in schema:
            keys = schema.get("x-kubernetes-list-map-keys")
            names = [repr([item.get(key) for key in keys] if keys else item) for item in value]
            repeats = schema.get("x-kubernetes-list-type") in ("set", "map") and len(set(names)) < len(names)
            return not repeats and all(fits(item, schema["items"]) for item in value)
        case dict():
            known, other = schema.get("properties", {}), schema.get("additionalProperties", {"nullable": True})
            return all(fits(item, known.get(name, other)) for name, item in value.items())
        case float():
            return math.isfinite(value)
    return True
