"""Writes docs/api.md from the source: `python -m tools.api_reference`. A test holds the two equal."""

import ast
import importlib
import inspect
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_origin

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = ("", ".predicates", ".handlers", ".sources", ".workqueue", ".webhook", ".testing")
#: ctrlrt hands these out, so their constructors are private.
HANDED_OUT = frozenset(
    [
        "APIResource",
        "Admission",
        "Builder",
        "Cache",
        "Cluster",
        "Clusters",
        "Controller",
        "Discovery",
        "Event",
        "Fault",
        "ProxiedRequest",
        "Reader",
        "Recorder",
        "Selection",
        "Starter",
        "Watch",
        "Webhooks",
    ]
)
_DUNDERS = ("__aenter__", "__call__", "__enter__")
_HEAD = """# API reference

This is the whole public API, with the models under `ctrlrt.api` (see [Objects](objects.md#built-in-kinds)) and pytest's
[fixtures](testing.md). All else is private, and so is a constructor that is not shown. What is here keeps working in
later versions. `python -m tools.api_reference` writes this page from the source.
"""


def page() -> str:
    lines, seen = [_HEAD], dict[int, str]()
    for module in (importlib.import_module(f"ctrlrt{suffix}") for suffix in MODULES):
        lines.append(f"## {module.__name__}\n")
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if id(value) in seen:
                lines.append(f"### {name}\n\nThe same as `{seen[id(value)]}`.\n")
                continue
            seen[id(value)] = f"{module.__name__}.{name}"
            lines += [f"### {name}\n", *_entry(name, value)]
    return "\n".join(lines)


def _entry(name: str, value: Any) -> Iterator[str]:
    if inspect.isfunction(value):
        yield f"`{_signature(_parse(value))}`\n"
        yield from _text(value.__doc__)
    elif inspect.isclass(value) and not hasattr(value, "__metadata__"):
        yield from _text(value.__doc__)
        if issubclass(value, Exception):
            yield f"Derives from `{value.__base__.__name__ if value.__base__ else ''}`.\n"
        if members := list(_members(value).values()):
            yield "\n".join(members) + "\n"
    elif hasattr(value, "__metadata__"):
        yield f"A field's type: `{value.__origin__.__name__}` in Python. See [Objects](objects.md#values).\n"
    elif get_origin(value):
        yield f"An alias of `{_aliased(name, value)}`.\n"
    else:
        yield f"`{value!r}`\n"


def _aliased(name: str, value: Any) -> str:
    """An alias as its source spells it, since its `repr` differs between versions of Python."""
    modules = [module for path, module in sys.modules.items() if path.startswith("ctrlrt.")]
    for module in (module for module in modules if vars(module).get(name) is value):
        for node in ast.parse(inspect.getsource(module)).body:
            match node:
                case ast.Assign([ast.Name(target)], aliased) | ast.AnnAssign(
                    ast.Name(target), _, ast.expr() as aliased
                ):
                    if target == name:
                        return ast.unparse(aliased)
    raise LookupError(f"no module of ctrlrt assigns {name}")


def _members(cls: type) -> dict[str, str]:
    """Those of private bases count as its own, and those of public ones are listed there."""
    members: dict[str, str] = {}
    for base in cls.__mro__:
        if base is not cls and _is_public(base):
            if not issubclass(cls, Exception):
                members[base.__name__] = f"- All of `{base.__name__}`'s."
            break
        if base.__module__.startswith("ctrlrt."):
            for name, line in _declared(_parse(base), cls.__name__):
                members.setdefault(name, line)
    return members


def _declared(node: Any, owner: str) -> Iterator[tuple[str, str]]:
    for child in node.body:
        if isinstance(child, ast.AnnAssign) and not ast.unparse(child.target).startswith("_"):
            yield ast.unparse(child.target), f"- `{ast.unparse(child)}`"
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            decorators = {ast.unparse(decorator) for decorator in child.decorator_list}
            summary = " ".join((ast.get_docstring(child) or "").split())
            if child.name == "__init__":
                if owner not in HANDED_OUT:
                    yield child.name, f"- `{_signature(child).replace('__init__', owner).removesuffix(' -> None')}`"
                yield from ((name, f"- `{name}`") for name in _attributes(child))
            elif decorators & {"property", "cached_property"} and not child.name.startswith("_"):
                yield child.name, f"- `{child.name}: {_returns(child)}` {summary}".rstrip()
            elif "overload" not in decorators and (child.name in _DUNDERS or not child.name.startswith("_")):
                yield child.name, f"- `{_signature(child)}` {summary}".rstrip()


def _attributes(init: ast.AST) -> Iterator[str]:
    for node in ast.walk(init):
        assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if assigned and (text := ast.unparse(node)).count(".") == 1 and not text.startswith("self._"):
            yield text.removeprefix("self.")


def _signature(node: Any) -> str:
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    return f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}{node.name}({arguments}) -> {_returns(node)}"


def _returns(node: Any) -> str:
    return ast.unparse(node.returns).strip("'")


def _parse(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _is_public(cls: type) -> bool:
    return any(cls.__name__ in importlib.import_module(f"ctrlrt{suffix}").__all__ for suffix in MODULES)


def _text(docstring: str | None) -> Iterator[str]:
    if docstring:
        yield inspect.cleandoc(docstring) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
