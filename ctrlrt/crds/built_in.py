"""The kinds that need no CRD."""

import importlib

from ctrlrt.objects.gvk import GroupVersionKind
from ctrlrt.objects.resource import Resource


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
