"""The kinds that need no CRD, and what Kubernetes says about its types beyond their models."""

import importlib
from typing import Any

from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Resource


def package_of(group: str, version: str) -> object:
    """The package of `ctrlrt.api` that would hold a group version's models, or None."""
    try:
        return importlib.import_module(f"ctrlrt.api.{group.partition('.')[0] or 'core'}.{version}")
    except ModuleNotFoundError:
        return None


def built_in_model(gvk: GroupVersionKind) -> type[Resource] | None:
    model: type[Resource] | None = getattr(package_of(gvk.group, gvk.version), gvk.kind, None)
    names = getattr(model, "__names__", None)
    return model if names and names.gvk == gvk else None


def is_built_in(model: type) -> bool:
    return model.__module__.startswith("ctrlrt.")


def merge_rules(model: type, field: str = "") -> dict[str, Any]:
    """The `x-kubernetes-*` keywords of a built-in type, or of its field with that wire name."""
    pairs = (word.split("=") for word in _facts(model, field) if word != "required")
    return {f"x-kubernetes-{key}": value.split(",") if key == "list-map-keys" else value for key, value in pairs}


def is_required(model: type, field: str) -> bool:
    """Whether Kubernetes requires a field of a generated model. The hand-written ones say so themselves."""
    return model.__module__.startswith("ctrlrt.api.") and "required" in _facts(model, field)


def _facts(model: type, field: str) -> list[str]:
    match model.__module__.split("."):
        case ["ctrlrt", "api", group, version, *_]:
            pass
        case ["ctrlrt", "_objects", "meta"]:
            group, version = "meta", "v1"
        case _:
            return []
    table: dict[str, dict[str, str]] = importlib.import_module(f"ctrlrt.api.{group}._structure").STRUCTURE
    return table.get(f"{version}.{model.__name__}", {}).get(field, "").split()
