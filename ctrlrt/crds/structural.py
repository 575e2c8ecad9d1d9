"""JSON Schema as pydantic writes it, rewritten into the structural subset that the API server takes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ctrlrt.errors import WiringError

Schema = dict[str, Any]

# Holds the reason why a type has no schema, until its path is known.
REFUSAL = "x-refusal"
# Holds what a model reads for an absent field, where the server is not told to fill that in.
IMPLIED = "x-implied"
PRESERVE = "x-kubernetes-preserve-unknown-fields"

_INT_OR_STRING = "x-kubernetes-int-or-string"
_LIST_TYPE = "x-kubernetes-list-type"
_LIST_KEYS = "x-kubernetes-list-map-keys"
_KEPT = frozenset({
    "default", "description", "enum", "example", "nullable", "pattern", "type",
    "maximum", "minimum", "multipleOf", "maxItems", "minItems", "maxLength", "minLength", "maxProperties",
    "minProperties",
})  # fmt: skip
# The formats that mean the same to pydantic and to the server.
_FORMATS = frozenset({"byte", "date", "date-time", "email", "int32", "int64", "ipv4", "ipv6", "uri", "uuid"})
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Structural:
    """Rewrites the schemas of one model. A `partial` one keeps unknown fields at every level."""

    def __init__(self, definitions: Mapping[str, Schema], *, partial: bool) -> None:
        self._definitions = definitions
        self._partial = partial
        self._entered: set[str] = set()

    def rewrite(self, schema: Schema, path: str) -> Schema:
        """Raises `WiringError`, naming `path` or a field below it, if the server could not keep every value."""
        if REFUSAL in schema:
            raise _refusal(path, schema[REFUSAL])
        if schema.get("writeOnly"):
            raise _refusal(path, "a secret type would be written back as asterisks; refer to a Secret instead")
        if "$ref" in schema:
            return self._inline(schema, path)
        if _INT_OR_STRING in schema:
            return {**_keywords(schema), "anyOf": [{"type": "integer"}, {"type": "string"}]}
        if members := _members(schema):
            return self._union(schema, members, path)
        match schema.get("type"):
            case "array":
                return self._array(schema, path)
            case _ if _LIST_TYPE in schema:
                raise _refusal(path, "ListType goes on a list")
            case "object":
                return self._object(schema, path)
            case None | "null":
                return _without(_keywords(schema), "type") | {PRESERVE: True, "nullable": True}
        return _scalar(schema)

    def _inline(self, schema: Schema, path: str) -> Schema:
        name = schema["$ref"].rpartition("/")[2]
        if name in self._entered:
            raise _refusal(path, "it contains itself; cut the loop with dict[str, Any]")
        self._entered.add(name)
        inlined = self.rewrite(_overlay(self._definitions[name], _without(schema, "$ref")), path)
        self._entered.remove(name)
        return inlined

    def _union(self, schema: Schema, members: Sequence[Schema], path: str) -> Schema:
        shared = _without(schema, "anyOf", "oneOf", "enum")
        choices = [self.rewrite(_overlay(member, shared), path) for member in members if member.get("type") != "null"]
        merged = choices[0] if len(choices) == 1 else _merge(choices, _keywords(shared), path)
        if len(choices) == len(members):
            return merged
        if "enum" in merged:
            # The server finds null in no enum. It may drop the null if an absent field reads as None too.
            if schema.get(IMPLIED, ...) is None:
                return merged
            # Nothing under allOf is checked against a null.
            merged["allOf"] = [*merged.get("allOf", ()), {"enum": merged.pop("enum")}]
        return merged | {"nullable": True}

    def _object(self, schema: Schema, path: str) -> Schema:
        result = _keywords(schema)
        if "properties" not in schema:
            patterns = schema.get("patternProperties", {})
            values = schema.get("additionalProperties") or next(iter(patterns.values()), None)
            if values is True or not values:
                return result | {PRESERVE: True}
            return result | {"additionalProperties": self.rewrite(values, f"{path}[*]")}
        properties = {name: self.rewrite(child, f"{path}.{name}") for name, child in schema["properties"].items()}
        result |= {"properties": properties} if properties else {}
        result |= {"required": list(schema["required"])} if schema.get("required") else {}
        result |= {PRESERVE: True} if self._partial and schema.get("additionalProperties") is not False else {}
        for name in result.get("required", ()):
            # A built-in model reads None where Kubernetes requires a value.
            if IMPLIED in schema["properties"].get(name, ()):
                properties[name].pop("nullable", None)
        if "default" in result:
            # The server checks a default against the rules before it fills in the defaults below it.
            below = {name: child["default"] for name, child in properties.items() if "default" in child}
            if default := below | result.pop("default"):
                result["default"] = default
        return result

    def _array(self, schema: Schema, path: str) -> Schema:
        first, *others = schema.get("prefixItems") or [schema.get("items") or {}]
        if any(other != first for other in others):
            raise _refusal(path, "the items of a tuple must have one type; use a Model")
        items = self.rewrite(first, f"{path}[*]")
        result = _keywords(schema) | {"items": items}
        if schema.get("uniqueItems") and items.get("type") in _JSON_TYPES.values():
            result.setdefault(_LIST_TYPE, "set")
        if result.get(_LIST_TYPE) == "set" and items.get("type") == "object":
            items["x-kubernetes-map-type"] = "atomic"
        if result.get(_LIST_TYPE) in ("set", "map"):
            items.pop("nullable", None)
        if result.get(_LIST_TYPE) != "map":
            return _without(result, _LIST_KEYS)
        for key in result[_LIST_KEYS]:
            declared = self._definitions.get(first.get("$ref", "").rpartition("/")[2], first)
            _make_key(items, key, declared.get("properties", {}).get(key, {}).get(IMPLIED), path)
        return result


def _members(schema: Schema) -> list[Schema]:
    """The alternatives of a union, or of an enum of mixed types."""
    if "enum" in schema and "type" not in schema:
        return [{"type": _JSON_TYPES.get(type(value), "null"), "const": value} for value in schema["enum"]]
    return list(schema.get("anyOf") or schema.get("oneOf") or ())


def _merge(choices: Sequence[Schema], shared: Schema, path: str) -> Schema:
    """One schema that takes the values of all the choices."""
    types = {choice.get("type", _INT_OR_STRING if _INT_OR_STRING in choice else "any") for choice in choices}
    if "any" in types:
        return shared | {PRESERVE: True, "nullable": True}
    if types <= {"integer", "number"} or types in ({"string"}, {"boolean"}):
        merged = {key: value for key, value in choices[0].items() if all(c.get(key) == value for c in choices)}
        if all("enum" in choice for choice in choices):
            merged["enum"] = _enum_values(choices)
        return merged | {"type": "number" if "number" in types else types.pop()}
    if types <= {"integer", "string", _INT_OR_STRING}:
        return _int_or_string(choices) | shared
    raise _refusal(
        path,
        f"a union of {' and '.join(sorted(types))} values has no single schema; "
        "use one Model with an optional field for each choice, or Any",
    )


def _int_or_string(choices: Sequence[Schema]) -> Schema:
    merged: Schema = {"anyOf": [{"type": "integer"}, {"type": "string"}], _INT_OR_STRING: True}
    integers = [choice for choice in choices if choice.get("type") == "integer"]
    strings = [choice for choice in choices if choice.get("type") != "integer"]
    # Bounds apply only to values of their own type, so both sides can keep theirs. An enum would apply to both.
    for side in (integers, strings):
        if len(side) == 1:
            merged |= _without(side[0], "type", "enum", "format")
    if all("enum" in choice for choice in strings):
        merged["pattern"] = f"^({'|'.join(map(re.escape, _enum_values(strings)))})$"
    return merged


def _enum_values(choices: Sequence[Schema]) -> list[Any]:
    return list(dict.fromkeys(value for choice in choices for value in choice["enum"]))


def _scalar(schema: Schema) -> Schema:
    result = _keywords(schema)
    if "const" in schema:
        result["enum"] = [schema["const"]]
    if schema.get("format") in _FORMATS:
        result["format"] = schema["format"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in schema:
            result |= {bound: schema[exclusive], exclusive: True}
    return result


def _make_key(items: Schema, key: str, implied: object, path: str) -> None:
    """The server wants each key of a list map to be a scalar that every item has."""
    field = items.get("properties", {}).get(key)
    if field is None or field.get("type") in ("object", "array"):
        raise _refusal(path, f"the ListType key {key!r} is not the wire name of a scalar field of its items")
    field.pop("nullable", None)
    if "default" in field or key in items.get("required", ()):
        return
    if implied is None:
        items.setdefault("required", []).append(key)
    else:
        field["default"] = implied


def _keywords(schema: Schema) -> Schema:
    return {key: value for key, value in schema.items() if key in _KEPT or key.startswith("x-kubernetes-")}


def _overlay(inner: Schema, outer: Schema) -> Schema:
    """A type's schema with what a field says about it. Rules add up; in all else the field wins."""
    rules = [*inner.get("x-kubernetes-validations", ()), *outer.get("x-kubernetes-validations", ())]
    return inner | outer | ({"x-kubernetes-validations": rules} if rules else {})


def _without(schema: Schema, *keys: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}


def _refusal(path: str, reason: str) -> WiringError:
    return WiringError(f"{path} cannot go in a CRD: {reason}")
