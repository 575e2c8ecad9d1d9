"""The field manager of a controller that was given no name.

It is stored in every object that the controller writes, so it must stay the same however the program is started,
wherever it is installed and whatever its functions are called.
"""

from collections.abc import Iterable

from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Resource
from ctrlrt._telemetry.reconciliation import FieldManager


def default_field_manager(
    gvk: GroupVersionKind, program: str, crds: Iterable[type[Resource]], replaces: tuple[str, ...]
) -> FieldManager:
    """The kind's name if the program declares its CRD, and so is its only operator; else `program.kind`.

    Other kinds may have many operators, which must not take each other's fields for their own.
    """
    kind = gvk.kind.lower()
    if any((own.gvk.group, own.gvk.kind) == (gvk.group, gvk.kind) for own in crds):
        return FieldManager(kind, replaces)
    return FieldManager(f"{program}.{kind}", replaces, former=kind)
