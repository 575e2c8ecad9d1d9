"""Lazy exports, read from the same import statements that type checkers follow."""

import ast
import inspect
import sys
from importlib import import_module
from typing import Any


def defer_imports(namespace: dict[str, Any]) -> bool:
    """Give the package with these globals a lazy attribute for each import in its first `if` block.

    Returns False if the package was installed without its source. It must then run those imports itself.
    """
    package = namespace["__name__"]
    try:
        source = inspect.getsource(sys.modules[package])
    except OSError:
        return False
    block = next(node for node in ast.parse(source).body if isinstance(node, ast.If))
    imports = [node for node in block.body if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: str(node.module) for node in imports for alias in node.names}

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if modules[name] == package:
            return import_module(f"{package}.{name}")
        namespace[name] = getattr(import_module(modules[name]), name)
        return namespace[name]

    namespace.update(__getattr__=load, __dir__=lambda: list(modules))
    return True
