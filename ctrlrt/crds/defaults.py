"""Leaves out the defaults that their own schema refuses, since the server would refuse the whole CRD for one.

pydantic does not check defaults, so `Field(default="", min_length=1)` is a common way to say "not set". The model
still reads an absent field as its default.
"""

import math
import operator
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from ctrlrt.crds.keywords import INT_OR_STRING, Schema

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
    """Whether the server would take `value`, CEL aside."""
    if value is None:
        return bool(schema.get("nullable"))
    types = (int, str) if INT_OR_STRING in schema else _TYPES.get(schema.get("type", ""), (type(value),))
    return (
        type(value) in types
        and value in schema.get("enum", [value])
        and all(fits(value, member) for member in schema.get("allOf", ()))
        and ("anyOf" not in schema or any(fits(value, member) for member in schema["anyOf"]))
        and not ("not" in schema and fits(value, schema["not"]))
        and _within_limits(value, schema)
        and _content_fits(value, schema)
    )


def _within_limits(value: Any, schema: Schema) -> bool:
    size = _SIZES.get(type(value))
    for side, beyond in (("min", operator.lt), ("max", operator.gt)):
        limit = schema.get(side + (size or "imum"))
        if limit is not None and beyond(len(value) if size else value, limit):
            return False
        if value == limit and schema.get(f"exclusive{side.title()}imum"):
            return False
    return True


def _content_fits(value: Any, schema: Schema) -> bool:
    match value:
        case str() if "pattern" in schema:
            # Rust's dialect is closer to Go's than Python's is.
            return SchemaValidator(core_schema.str_schema(pattern=schema["pattern"])).isinstance_python(value)
        case list() if "items" in schema:
            keys = schema.get("x-kubernetes-list-map-keys")
            names = [repr([item.get(key) for key in keys] if keys else item) for item in value]
            repeats = schema.get("x-kubernetes-list-type") in ("set", "map") and len(set(names)) < len(names)
            return not repeats and all(fits(item, schema["items"]) for item in value)
        case dict():
            known, other = schema.get("properties", {}), schema.get("additionalProperties", {"nullable": True})
            complete = value.keys() >= set(schema.get("required", ()))
            return complete and all(fits(item, known.get(name, other)) for name, item in value.items())
        case int() | float():
            steps = value / schema["multipleOf"] if "multipleOf" in schema else 0
            return math.isfinite(value) and math.isclose(steps, round(steps))
    return True
