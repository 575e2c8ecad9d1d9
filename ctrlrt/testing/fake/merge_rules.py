"""How a built-in kind's fields merge, in the terms of a CRD's schema."""

from typing import Any, get_args, get_origin

from pydantic import BaseModel

from ctrlrt.objects.edits import Json

_LISTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), ("name",)),
    "volumeMounts": ("mountPath",),
    "conditions": ("type",),
    "finalizers": (),
    "ownerReferences": ("uid",),
}
_PORTS = {("ServiceSpec", "ports"): ("port", "protocol"), ("Container", "ports"): ("containerPort", "protocol")}
_ATOMIC_MAPS = ("selector", "nodeSelector")
_known: dict[type[BaseModel], Json] = {}


def rules_of(model: type[BaseModel]) -> Json:
    """A schema that has only what a merge needs. That of a recursive model contains itself."""
    if model not in _known:
        properties: Json = {}
        _known[model] = {"title": model.__name__, "properties": properties}
        model.model_rebuild()
        for name, field in model.model_fields.items():
            wire = field.serialization_alias or name
            properties[wire] = rules = dict(_rules_of_type(field.annotation))
            if wire in _ATOMIC_MAPS:
                rules["x-kubernetes-map-type"] = "atomic"
            if wire == "protocol":
                rules["default"] = field.default
            if (keys := _PORTS.get((model.__name__, wire), _LISTS.get(wire))) is not None:
                rules |= {"x-kubernetes-list-type": "map" if keys else "set", "x-kubernetes-list-map-keys": keys}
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
