"""What the server does with a CRD's schema: pruning, defaulting, and validation short of formats and CEL."""

import copy
from collections.abc import Iterator
from typing import Any

from pydantic_core import SchemaError

from ctrlrt._crds.validation import broken_keywords
from ctrlrt._objects import Json
from ctrlrt.testing._fake.refusals import NotImitated, invalid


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
        _validate(value, schema, path)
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


def _validate(value: Any, schema: Json, path: str) -> None:
    try:
        keyword = next(broken_keywords(value, schema), None)
    except SchemaError:
        raise NotImitated(f"the pattern of {path}") from None
    if keyword is not None:
        raise invalid(path, f"does not meet {keyword}: {schema[keyword]}")
