"""The name by which a program is known to the API server."""

import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any


def program_name(module: Mapping[str, Any]) -> str:
    """The top-level package that a module's file is in, or else the file's name. `module` is its globals.

    Python's own name for the module would differ between `python file.py`, `python -m` and an import.
    """
    path = Path(module.get("__file__") or "main").absolute()
    packages = [*takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)]
    name = packages[-1].name if packages else path.parent.name if path.stem == "__main__" else path.stem
    return re.sub(r"[^\w.-]", "-", name)[:60]
