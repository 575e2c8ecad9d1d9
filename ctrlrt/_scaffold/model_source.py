"""Model classes as Python source, laid out as `ruff format` would at 120 columns.

Whatever came from a schema reaches the source only through `literal` or `docstring`, so it stays text.
"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ctrlrt._objects.model import wire_name

WIDTH = 120
INDENT = "    "

Scalar = str | int | float | bool


@dataclass(frozen=True)
class Attribute:
    """One field of a model. `annotation` and `default` are Python expressions."""

    name: str
    wire: str
    annotation: str
    default: str
    description: str = ""

    @property
    def irregular(self) -> bool:
        return wire_name(self.name) != self.wire

    @property
    def uses(self) -> set[str]:
        names = set(re.findall(r"\b[A-Z]\w*", self.annotation)) - {"None"}
        return names | {"Annotated", "Wire"} if self.irregular else names


@dataclass(frozen=True)
class ModelClass:
    """A `Model`, or a `Resource` if it has class keywords."""

    name: str
    attributes: tuple[Attribute, ...]
    description: str = ""
    keywords: tuple[tuple[str, Scalar], ...] = ()
    crd_options: tuple[tuple[str, Scalar], ...] = ()
    """The arguments of its `@crd`, if it has one."""

    @property
    def base(self) -> str:
        return "Resource" if self.keywords else "Model"

    @property
    def uses(self) -> set[str]:
        """The other names that must be in scope where the class is defined."""
        own = {self.base, "crd"} if self.crd_options else {self.base}
        return own.union(*(attribute.uses for attribute in self.attributes)) - {self.name}


def module_source(
    summary: str,
    classes: Sequence[ModelClass],
    homes: Mapping[str, str],
    exports: Iterable[str],
    aliases: Iterable[tuple[str, str]] = (),
) -> str:
    """A module that defines `classes` in order, importing other names from the modules that `homes` gives.

    `aliases` pairs further names with the classes that they stand for.
    """
    exports = list(exports)
    foreign = set(exports).union(*(model.uses for model in classes)) - {model.name for model in classes}
    head = [docstring(summary, ""), import_block({name: homes[name] for name in foreign})]
    if exports:
        head.append(all_list(exports))
    tail = "\n".join(_unwrapped(f"{alias} = {name}") for alias, name in sorted(aliases))
    source = "\n\n\n".join(filter(None, ["\n\n".join(head), *map(_class_source, classes), tail])) + "\n"
    if source.isascii() and all(len(line) <= WIDTH for line in source.split("\n")):
        return source
    # A schema's names and prose are not ours to shorten or respell.
    return f"# ruff: noqa: E501, RUF001, RUF002, RUF100\n{source}"


def import_block(homes: Mapping[str, str], indent: str = "") -> str:
    """Sorted imports of each name from its module, `typing` apart from the rest."""
    by_module = defaultdict(list)
    for name in sorted(homes, key=lambda name: (not name.isupper(), name[0].islower(), _natural(name.lower()))):
        by_module[homes[name]].append(name)
    blocks = [
        "\n".join(_import(module, by_module[module], indent) for module in sorted(modules, key=_natural))
        for modules in (by_module.keys() & {"typing"}, by_module.keys() - {"typing"})
    ]
    return "\n\n".join(filter(None, blocks))


def all_list(names: Iterable[str]) -> str:
    ordered = sorted(names, key=lambda name: (not name.isupper(), _natural(name)))
    return _bracketed("__all__ = [", [literal(name) for name in ordered], "]")


def literal(value: Scalar) -> str:
    if not isinstance(value, str):
        return repr(value).replace("e+", "e")
    quote = "'" if value.count('"') > value.count("'") else '"'
    return quote + _escape(value).replace(quote, f"\\{quote}") + quote


def docstring(text: str, indent: str) -> str:
    """`text` as a docstring, with its line breaks kept and its long lines wrapped."""
    room = WIDTH - len(indent) - len('""""""')
    lines = [
        _escape(piece.strip()).replace('"""', r"\"\"\"")
        for line in text.strip().splitlines()
        for piece in textwrap.wrap(line, room, break_long_words=False, break_on_hyphens=False) or [""]
    ]
    # A quote beside the delimiter would merge with it.
    if lines[0].startswith('"'):
        lines[0] = f" {lines[0]}"
    if len(lines) > 1:
        lines.append("")
    elif lines[0].endswith(('"', "\\")):
        lines[0] += " "
    return textwrap.indent('"""' + "\n".join(lines) + '"""', indent)


def _class_source(model: ModelClass) -> str:
    header = _bracketed(f"class {model.name}(", [model.base, *_arguments(model.keywords)], "):")
    if model.crd_options:
        header = _bracketed("@crd(", _arguments(model.crd_options), ")\n") + header
    parts = [docstring(model.description, INDENT)] if model.description.strip() else []
    if model.attributes:
        parts.append("\n".join(_attribute_source(attribute, model.name) for attribute in model.attributes).rstrip())
    return header + "\n" + ("\n\n".join(parts) or f"{INDENT}pass")


def _arguments(keywords: Iterable[tuple[str, Scalar]]) -> list[str]:
    return [f"{name}={literal(value)}" for name, value in keywords]


def _attribute_source(attribute: Attribute, owner: str) -> str:
    annotation = literal(attribute.annotation) if owner in attribute.uses else attribute.annotation
    if attribute.irregular:
        annotation = f"Annotated[{annotation}, Wire({literal(attribute.wire)})]"
    line = _unwrapped(f"{INDENT}{attribute.name}: {annotation} = {attribute.default}")
    return f"{line}\n{docstring(attribute.description, INDENT)}\n" if attribute.description.strip() else line


def _unwrapped(line: str) -> str:
    return line if len(line) <= WIDTH else f"{line}  # fmt: skip"


def _import(module: str, names: Sequence[str], indent: str) -> str:
    line = f"{indent}from {module} import {', '.join(names)}"
    return line if len(line) <= WIDTH else _one_per_line(f"from {module} import (", names, ")", indent)


def _bracketed(opening: str, items: Sequence[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    return line if len(line) <= WIDTH else _one_per_line(opening, items, closing, "")


def _one_per_line(opening: str, items: Sequence[str], closing: str, indent: str) -> str:
    return "\n".join(indent + line for line in [opening, *(f"{INDENT}{item}," for item in items), closing])


def _escape(text: str) -> str:
    return "".join(c if c.isprintable() and c != "\\" else c.encode("unicode_escape").decode() for c in text)


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(10), name)
