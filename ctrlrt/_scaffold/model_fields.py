"""An OpenAPI object schema as the fields of a model.

No field is required, so that a partial object can be applied and whatever a server holds can be read. A field that
the server always fills in has its default or its type's empty value; any other scalar or struct may be `None`,
as may whatever the schema calls nullable.
"""

import itertools
import keyword
import math
import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

from ctrlrt._objects.model import Model
from ctrlrt._objects.quantity import Quantity
from ctrlrt._objects.resource import Resource
from ctrlrt._scaffold.model_source import Attribute, literal

Schema = Mapping[str, Any]


class PythonType(NamedTuple):
    """An annotation, and the expression for its empty value if it has one."""

    annotation: str
    empty: str | None = None

    @classmethod
    def of_model(cls, name: str) -> "PythonType":
        return cls(name, f"{name}()")


# Gives the type of a schema that has a name of its own, found under the given property; None for any other schema.
Resolver = Callable[[Schema, str], PythonType | None]

ANY = PythonType("Any")
INT_OR_STRING = PythonType("int | str")
QUANTITY = PythonType("Quantity")
QUANTITY_OR_STRING = PythonType("Quantity | str")
FREE_FORM = PythonType("dict[str, Any]", "{}")
# What `Resource` declares itself.
RESOURCE_FIELDS = ("apiVersion", "kind", "metadata")

_SCALARS = {
    "string": PythonType("str", '""'),
    "integer": PythonType("int", "0"),
    # A float alone would round integers past 2**53.
    "number": PythonType("int | float", "0"),
    "boolean": PythonType("bool", "False"),
}
_DEFAULT_TYPES = {"str": (str,), "int": (int,), "int | float": (int, float), "bool": (bool,), "int | str": (int, str)}
# A field named after a built-in type would hide it from the annotations that follow.
_RESERVED = {*keyword.kwlist, "bool", "bytes", "dict", "float", "int", "list", "str", "self", "cls", "l"}
_WORD = re.compile(r"IPv\d|[A-Z]{2,}s(?![a-z])|[A-Z]+(?=V\d)|[A-Z][A-Z0-9]*(?![a-z])|[A-Z]?[a-z0-9]+")


def words(name: str) -> list[str]:
    """The ASCII words of a name in any case convention, with acronyms whole: `clusterIPs` is `cluster`, `IPs`."""
    return _WORD.findall(name)


def snake_case(name: str) -> str:
    return "_".join(words(name)).lower()


def attributes_of(schema: Schema, resolve: Resolver, *, resource: bool = False) -> tuple[Attribute, ...]:
    """The fields for `schema`'s properties. A resource's `spec` and `status` are always there."""
    properties: Mapping[str, Schema] = schema.get("properties") or {}
    always_there = {*(schema.get("required") or ()), *(("spec", "status") if resource else ())}
    inherited = {*dir(Resource), *Resource.model_fields, "gvk"} if resource else set(dir(Model))
    taken = _RESERVED | inherited | set(dir(type(Model))) | {"mro"}
    attributes = []
    for wire, child in sorted(properties.items()):
        if resource and wire in RESOURCE_FIELDS:
            continue
        name = _attribute_name(wire, taken, properties)
        taken.add(name)
        annotation, default = _declaration(_type_of(child, wire, resolve), child, always_there=wire in always_there)
        attributes.append(Attribute(name, wire, annotation, default, _description(child)))
    return tuple(attributes)


def _attribute_name(wire: str, taken: Container[str], wire_names: Container[str]) -> str:
    """A free name that no sibling has on the wire, where it would be ambiguous."""
    stem = snake_case(wire)
    if not stem[:1].isalpha() or stem.startswith(("model_dump", "model_validate")):
        stem = f"field_{stem}".rstrip("_")
    candidates: Iterator[str] = itertools.chain([stem, f"{stem}_"], (f"{stem}_{n}" for n in itertools.count(2)))
    return next(name for name in candidates if name not in taken and (name == wire or name not in wire_names))


def _type_of(schema: Schema, wire: str, resolve: Resolver) -> PythonType:
    if named := resolve(schema, wire):
        return named
    if schema.get("x-kubernetes-int-or-string"):
        return INT_OR_STRING
    match schema.get("type"), schema.get("format"):
        case "string", "byte":
            return PythonType("bytes", 'b""')
        case "array", _:
            return PythonType(f"list[{_element(schema.get('items'), wire, resolve)}]", "[]")
        case "object", _:
            return PythonType(f"dict[str, {_element(schema.get('additionalProperties'), wire, resolve)}]", "{}")
        case str(scalar), _:
            return _SCALARS[scalar]
    return ANY


def _element(schema: object, wire: str, resolve: Resolver) -> str:
    if not isinstance(schema, Mapping):
        return ANY.annotation
    element = _type_of(schema, wire, resolve)
    return _optional(element) if schema.get("nullable") else element.annotation


def _declaration(python: PythonType, schema: Schema, *, always_there: bool) -> tuple[str, str]:
    """A field's annotation and default. A default is never sent, so it must be what the server fills in."""
    default: Any = schema.get("default")
    plain = _plain_default(python, default)
    if schema.get("nullable"):
        return _optional(python), plain or "None"
    if plain:
        return python.annotation, plain
    collection = python.empty in ("[]", "{}")
    if python.empty and not default and (collection or always_there or default is not None):
        return python.annotation, python.empty
    return _optional(python), "None"


def _plain_default(python: PythonType, default: Any) -> str | None:
    """The expression for a default that is a scalar of the field's type."""
    if python in (QUANTITY, QUANTITY_OR_STRING) and type(default) in (int, str):
        try:
            return f"Quantity({literal(str(Quantity(default)))})"
        except ValueError:
            return literal(default) if python == QUANTITY_OR_STRING else None
    return literal(default) if type(default) in _DEFAULT_TYPES.get(python.annotation, ()) and _finite(default) else None


def _finite(value: object) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _optional(python: PythonType) -> str:
    return python.annotation if python == ANY else f"{python.annotation} | None"


def _description(schema: Schema) -> str:
    """Enums are documented and not enforced, as a newer server may add values."""
    choices = ", ".join(map(repr, schema.get("enum") or ()))
    return "\n".join(filter(None, [schema.get("description"), choices and f"One of {choices}."]))
