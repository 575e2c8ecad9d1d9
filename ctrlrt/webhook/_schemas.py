"""What a conversion needs from a version's schema: what the server would prune, and what it requires."""

from functools import cache
from typing import Any

from ctrlrt._crds.keywords import PRESERVE, Schema
from ctrlrt._crds.markers import options_of
from ctrlrt._crds.schema import schema_of
from ctrlrt._objects import Json
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import WiringError

_STAND_INS: dict[str, tuple[Any, Any]] = {
    "string": ("1", "2"),
    "boolean": (False, True),
    "array": ([], []),
    "date-time": ("2001-01-01T01:01:01Z", "2002-02-02T02:02:02Z"),
    "date": ("2001-01-01", "2002-02-02"),
}


@cache
def version_schema(model: type[Resource]) -> Schema:
    try:
        return schema_of(model, partial=options_of(model).partial, rules=[])
    except WiringError:  # Its CRD is written by hand, so nothing is known of it.
        return {}


def member_schema(schema: Schema, key: str) -> Schema:
    member = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return member if isinstance(member, dict) else {}


def body_of(document: Json) -> Json:
    return {key: value for key, value in document.items() if key not in ("apiVersion", "kind", "metadata")}


def pruned(value: Any, schema: Schema) -> Any:
    """`value` without the fields that the API server drops: unknown ones, and nulls where none is allowed."""
    if isinstance(value, list):
        return [pruned(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict) or not schema or schema.get("x-kubernetes-embedded-resource"):
        return value
    members = {}
    for key, item in value.items():
        if member := member_schema(schema, key):
            if item is not None or member.get("nullable"):
                members[key] = pruned(item, member)
        elif schema.get(PRESERVE) or schema.get("additionalProperties"):
            members[key] = item
    return members


def without_unsaid(value: Any, schema: Schema, source: Any, source_schema: Schema) -> Any:
    """`value` without the defaults that a converter copied from fields of the same name which `source` left out.

    The server would take them for values that somebody wants, so that an apply could never remove such a field.
    """
    if isinstance(value, list) and isinstance(source, list) and len(value) == len(source):
        items, source_items = schema.get("items", {}), source_schema.get("items", {})
        return [without_unsaid(one, items, other, source_items) for one, other in zip(value, source, strict=True)]
    if not (isinstance(value, dict) and isinstance(source, dict)):
        return value
    members = {}
    for key, item in value.items():
        member, source_member = member_schema(schema, key), member_schema(source_schema, key)
        if key in source:
            members[key] = without_unsaid(item, member, source[key], source_member)
        elif key not in source_schema.get("properties", ()) or not _is_default(item, key, schema):
            members[key] = item
    return members


def _is_default(item: Any, key: str, schema: Schema) -> bool:
    member = member_schema(schema, key)
    if "default" in member:
        return bool(item == member["default"])
    return item in ([], {}) and key not in schema.get("required", ())


def completed(value: Any, schema: Schema, choice: int) -> Any:
    """`value` with a stand-in for each required field that it lacks. The choices 0 and 1 give different ones."""
    if isinstance(value, list):
        return [completed(item, schema.get("items", {}), choice) for item in value]
    if not isinstance(value, dict):
        return value
    members = dict(value)
    for key in schema.get("required", ()):
        member = member_schema(schema, key)
        if key not in value or (value[key] is None and not member.get("nullable")):
            members[key] = _stand_in(member, choice)
    return {key: completed(item, member_schema(schema, key), choice) for key, item in members.items()}


def _stand_in(schema: Schema, choice: int) -> Any:
    if "enum" in schema:
        return schema["enum"][-choice]
    if schema.get("type") == "object":
        return {}
    if pair := _STAND_INS.get(schema.get("format", "")) or _STAND_INS.get(schema.get("type", "")):
        return pair[choice]
    low = max(schema.get("minimum", 0), 0) + 1
    return min(low + 3660 * choice + choice, schema.get("maximum", 2**31) - 1 + choice)
