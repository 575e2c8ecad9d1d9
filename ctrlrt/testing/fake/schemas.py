"""What the server does with a CRD's schema: pruning, defaulting, and validation short of formats and CEL."""

import copy
import operator
import re
from collections.abc import Iterator
from typing import Any

from ctrlrt.objects.edits import Json
from ctrlrt.testing.fake.refusals import NotImitated, invalid

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}


def member_schema(schema: Json, key: str) -> Json | None:
    member = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return member if isinstance(member, dict) else None


def conform(value: Any, schema: Json, unknown: list[str], path: str = "") -> Any:
    """The value as it would be stored, or `Invalid`. The paths of pruned fields are added to `unknown`."""
    if isinstance(value, dict):
        value = dict(_members(value, schema, unknown, f"{path}." if path else ""))
    elif isinstance(value, list) and "items" in schema:
        value = [conform(item, schema["items"], unknown, f"{path}[{index}]") for index, item in enumerate(value)]
    if not (value is None and schema.get("nullable")):
        for keyword in _broken_keywords(value, schema):
            raise invalid(path, f"does not meet {keyword}: {schema[keyword]}")
    return value


def check_nulls(value: Any, schema: Json, path: str = "") -> None:
    """Other writes lose their nulls as they are decoded. What an apply has merged keeps them, and is refused."""
    if isinstance(value, dict):
        for key, member in value.items():
            check_nulls(member, member_schema(schema, key) or {}, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            check_nulls(item, schema.get("items", {}), f"{path}[{index}]")
    elif value is None and "type" in schema and not (schema.get("nullable") or "default" in schema):
        problem = f'Invalid value: "null": {path} in body must be of type {schema["type"]}: "null"'
        raise invalid(path, problem, "FieldValueTypeInvalid")


def _members(value: Json, schema: Json, unknown: list[str], prefix: str) -> Iterator[tuple[str, Any]]:
    is_resource = not prefix or schema.get("x-kubernetes-embedded-resource")
    for key in {**value, **schema.get("properties", {})}:
        member = member_schema(schema, key)
        if is_resource and key in ("apiVersion", "kind", "metadata"):
            if key in value:
                yield key, value[key]
        elif member is None:
            if schema.get("x-kubernetes-preserve-unknown-fields"):
                yield key, value[key]
            else:
                unknown.append(prefix + key)
        elif value.get(key) is not None or (key in value and member.get("nullable")):
            yield key, conform(value[key], member, unknown, prefix + key)
        elif "default" in member:
            yield key, conform(copy.deepcopy(member["default"]), member, unknown, prefix + key)


def _broken_keywords(value: Any, schema: Json) -> Iterator[str]:
    form = int if type(value) is float and value.is_integer() else type(value)
    if "type" in schema and form not in _TYPES[schema["type"]]:
        yield "type"
    if schema.get(keyword := "x-kubernetes-int-or-string") and form not in (int, str):
        yield keyword
    if "enum" in schema and value not in schema["enum"]:
        yield "enum"
    if isinstance(value, dict) and not value.keys() >= set(schema.get("required", ())):
        yield "required"
    if isinstance(value, str) and not _matches(schema.get("pattern", ""), value):
        yield "pattern"
    if form is int and type(step := schema.get("multipleOf")) is int and value % step:
        yield "multipleOf"
    for bound, beyond in (("min", operator.lt), ("max", operator.gt)):
        if type(value) in _SIZES:
            if (keyword := bound + _SIZES[type(value)]) in schema and beyond(len(value), schema[keyword]):
                yield keyword
        elif isinstance(value, int | float) and (keyword := f"{bound}imum") in schema:
            exclusive = schema.get(f"exclusive{keyword.title()}")
            if beyond(value, schema[keyword]) or (exclusive and value == schema[keyword]):
                yield keyword


def _matches(pattern: str, text: str) -> bool:
    try:
        return bool(re.search(pattern, text))
    except re.error:
        raise NotImitated(f"the pattern {pattern}") from None
