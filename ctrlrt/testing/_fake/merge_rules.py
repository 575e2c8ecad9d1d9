"""How a built-in kind's fields merge, in the terms of a CRD's schema."""

from typing import Any, get_args, get_origin

from pydantic import BaseModel

from ctrlrt._crds.built_in import merge_rules
from ctrlrt._objects import Json

_known: dict[type[BaseModel], Json] = {}


def rules_of(model: type[BaseModel]) -> Json:
    """A schema that has only what a merge needs. That of a recursive model contains itself."""
    if model not in _known:
        properties: Json = {}
        _known[model] = {"title": model.__name__, "properties": properties, **merge_rules(model)}
        model.model_rebuild()
        for name, field in model.model_fields.items():
            wire = field.serialization_alias or name
            # An item that leaves out one of its list's keys, such as a port's protocol, is known by the default.
            default = {"default": field.default} if isinstance(field.default, str | int) else {}
            properties[wire] = _rules_of_type(field.annotation) | merge_rules(model, wire) | default
    return _known[model]


def _rules_of_type(annotation: Any) -> Json:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list:
        return {"items": _rules_of_type(arguments[0])}
    if origin is dict:
        return {"additionalProperties": _rules_of_type(arguments[1])}
    if arguments:
        return _rules_of_type(arguments[0])
    return rules_of(annotation) if isinstance(annotation, type) and issubclass(annotation, BaseModel) else {}
