"""The field manager of a controller that was given no name.

It is stored in every object that the controller writes, so it must stay the same however the program is started,
wherever it is installed and whatever its functions are called.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

from ctrlrt.objects.gvk import GroupVersionKind
from ctrlrt.objects.resource import Resource
from ctrlrt.telemetry.work import FieldManager


def default_field_manager(
    gvk: GroupVersionKind, program: str, crds: Iterable[type[Resource]], replaces: tuple[str, ...]
) -> FieldManager:
    """A CRD has one operator. Any other kind may have many, which must not take each other's fields for their own."""
    kind = gvk.kind.lower()
    if any((own.gvk.group, own.gvk.kind) == (gvk.group, gvk.kind) for own in crds):
        return FieldManager(kind, replaces)
    return FieldManager(f"{program}.{kind}", replaces, former=kind)


def program_name(module: Mapping[str, Any]) -> str:
    """The top-level package that a module's file is in, or else the file's name. `module` is its globals.

    Python's own name for the module would differ between `python file.py`, `python -m` and an import.
    """
    path = Path(module.get("__file__") or "main").absolute()
    packages = [*takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)]
    name = packages[-1].name if packages else path.parent.name if path.stem == "__main__" else path.stem
    return re.sub(r"[^\w.-]", "-", name)[:60]
