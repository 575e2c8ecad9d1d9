"""JSON Schema as pydantic writes it, rewritten into the structural subset that the API server takes."""

import copy
from collections.abc import Mapping, Sequence

from ctrlrt._crds.keys import check_keys, text_of
from ctrlrt._crds.keywords import (
    IMPLIED,
    INT_OR_STRING,
    PRESERVE,
    REFUSAL,
    VALIDATIONS,
    Inexpressible,
    Schema,
    refusal,
    without,
)
from ctrlrt._crds.scalars import scalar_schema
from ctrlrt._crds.unions import INT_OR_STRING_TYPES, merge
from ctrlrt._crds.validation import fits

_LIST_TYPE = "x-kubernetes-list-type"
_LIST_KEYS = "x-kubernetes-list-map-keys"
_KEPT = frozenset({
    "default", "description", "enum", "example", "nullable", "pattern", "type",
    "maximum", "minimum", "multipleOf", "maxItems", "minItems", "maxLength", "minLength", "maxProperties",
    "minProperties",
})  # fmt: skip
# Limits that no list or map meets, and that apply to nothing else.
_NO_COLLECTION = {"minItems": 1, "maxItems": 0, "minProperties": 1, "maxProperties": 0}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Structural:
    """Rewrites the schemas of one model. A `partial` one keeps unknown fields at every level."""

    def __init__(self, definitions: Mapping[str, Schema], *, partial: bool) -> None:
        self._definitions = definitions
        self._partial = partial
        self._entered: set[str] = set()

    def rewrite(self, schema: Schema, path: str) -> Schema:
        """Raises `WiringError`, naming `path` or a field below it, if the server could not keep every value."""
        try:
            return self._rewrite(schema, path)
        except Inexpressible as reason:
            raise refusal(path, reason) from None

    def _rewrite(self, schema: Schema, path: str) -> Schema:
        if REFUSAL in schema:
            raise refusal(path, schema[REFUSAL])
        if schema.get("writeOnly"):
            raise refusal(path, "a secret type would be written back as asterisks; refer to a Secret instead")
        if "$ref" in schema:
            return self._inline(schema, path)
        if INT_OR_STRING in schema:
            return scalar_schema(schema, _keywords(schema)) | {"anyOf": copy.deepcopy(list(INT_OR_STRING_TYPES))}
        if members := _members(schema):
            return self._union(schema, members, path)
        match schema.get("type"):
            case "array":
                return self._array(schema, path)
            case _ if _LIST_TYPE in schema:
                raise refusal(path, "ListType applies only to lists")
            case "object":
                return self._object(schema, path)
            case "null":
                raise refusal(path, "it can hold only None")
            case None:
                return _keywords(schema) | {PRESERVE: True, "nullable": True}
        return scalar_schema(schema, _keywords(schema))

    def _inline(self, schema: Schema, path: str) -> Schema:
        name = schema["$ref"].rpartition("/")[2]
        if name in self._entered:
            raise refusal(path, "it contains itself; use dict[str, Any] for the recursive field")
        self._entered.add(name)
        inlined = self.rewrite(_overlay(self._definitions[name], without(schema, "$ref")), path)
        self._entered.remove(name)
        return inlined

    def _union(self, schema: Schema, members: Sequence[Schema], path: str) -> Schema:
        shared = without(schema, "anyOf", "oneOf", "enum")
        choices = [self.rewrite(_overlay(member, shared), path) for member in members if member.get("type") != "null"]
        merged = choices[0] if len(choices) == 1 else merge(choices, _keywords(shared))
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
        if "properties" not in schema:
            return self._map(schema, path)
        if PRESERVE in schema and isinstance(schema.get("additionalProperties"), dict):
            raise refusal(path, "the server cannot check the type of its extra fields; put them in a dict")
        result = _keywords(schema)
        properties = {name: self.rewrite(child, f"{path}.{name}") for name, child in schema["properties"].items()}
        for child in properties.values():
            # pydantic does not check defaults, and the server would refuse the whole CRD for such a one.
            if "default" in child and not fits(child["default"], child):
                del child["default"]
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

    def _map(self, schema: Schema, path: str) -> Schema:
        result = _collection(schema, "Properties")
        key = self.rewrite(schema["propertyNames"], f"a key of {path}") if "propertyNames" in schema else {}
        values = schema.get("additionalProperties")
        member = self.rewrite(values if isinstance(values, dict) else {}, f"{path}[*]")
        keys: Schema = {}
        check_keys(keys, key)
        if _has_type(member):
            check_keys(result, key)
            return result | {"additionalProperties": member}
        # CEL cannot see a map whose values have no type.
        if "enum" in key:
            return result | {"properties": {text_of(name): copy.deepcopy(member) for name in key["enum"]}}
        if keys:
            raise refusal(path, "the server cannot check the keys of a map of Any; give the values a type")
        return result | ({"additionalProperties": member} if "type" in member else {PRESERVE: True})

    def _array(self, schema: Schema, path: str) -> Schema:
        first, *others = schema.get("prefixItems") or [schema.get("items") or {}]
        if any(other != first for other in others):
            raise refusal(path, "the items of a tuple must have one type; use a Model")
        items = self.rewrite(first, f"{path}[*]")
        result = _collection(schema, "Items") | {"items": items}
        if schema.get("uniqueItems") and not _has_type(items):
            if "type" in items:
                raise refusal(path, "a set cannot hold the lists and maps that Any allows; give its items a type")
            items |= _NO_COLLECTION
        if (
            schema.get("uniqueItems")
            and items.get("type") != "object"
            and "items" not in items
            and "nullable" not in items
        ):
            result.setdefault(_LIST_TYPE, "set")
        if result.get(_LIST_TYPE) == "set" and items.get("type") == "object":
            items["x-kubernetes-map-type"] = "atomic"
        if result.get(_LIST_TYPE) in ("set", "map"):
            items.pop("nullable", None)
        if result.get(_LIST_TYPE) != "map":
            return without(result, _LIST_KEYS)
        for key in result[_LIST_KEYS]:
            declared = self._definitions.get(first.get("$ref", "").rpartition("/")[2], first)
            _make_key(items, key, declared.get("properties", {}).get(key, {}).get(IMPLIED), path)
        return result


def _members(schema: Schema) -> list[Schema]:
    """The alternatives of a union, or of an enum of mixed types."""
    if "enum" in schema and "type" not in schema:
        return [{"type": _JSON_TYPES.get(type(value), "null"), "const": value} for value in schema["enum"]]
    return list(schema.get("anyOf") or schema.get("oneOf") or ())


def _has_type(schema: Schema) -> bool:
    member = schema.get("items") or schema.get("additionalProperties")
    return _has_type(member) if member else "type" in schema or INT_OR_STRING in schema


def _collection(schema: Schema, unit: str) -> Schema:
    """After a validator, pydantic gives a collection's limits the names that a string's have."""
    renamed = {f"{side}{unit}": schema[f"{side}Length"] for side in ("min", "max") if f"{side}Length" in schema}
    return without(_keywords(schema), "minLength", "maxLength") | renamed


def _make_key(items: Schema, key: str, implied: object, path: str) -> None:
    """The server wants each key of a list map to be a scalar that every item has."""
    field = items.get("properties", {}).get(key)
    if field is None or field.get("type") in ("object", "array"):
        raise refusal(path, f"the ListType key {key!r} is not the wire name of a scalar field of its items")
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
    rules = [*inner.get(VALIDATIONS, ()), *outer.get(VALIDATIONS, ())]
    return inner | outer | ({VALIDATIONS: rules} if rules else {})
