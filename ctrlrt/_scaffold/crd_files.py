"""The CRDs in a file, however it was saved: YAML or JSON, several documents or a List, other kinds mixed in."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import yaml

from ctrlrt.errors import Error

MAX_MIB = 32
MAX_DEPTH = 150
MAX_NODES = 2_000_000
"""Counted after YAML's aliases are expanded."""

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
# Where a key or a value would start. Elsewhere, braces may be a description's.
_TEMPLATE_ACTION = re.compile(r"^[ \t]*(- +)?([\w./-]+: +)?\{\{", re.MULTILINE)

if yaml.__with_libyaml__:
    from yaml import CSafeLoader as SafeLoader
else:
    from yaml import SafeLoader  # type: ignore[assignment]


class _Loader(SafeLoader):
    """Gives only what JSON has, as kubectl does: a date, a bare `=` and every key are strings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return {key if isinstance(key, str) else json.dumps(key): value for key, value in mapping.items()}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except LookupError:
            raise yaml.MarkedYAMLError(problem="a value does not fit its tag", problem_mark=node.start_mark) from None

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return self.construct_scalar(node)


for _tag in ("timestamp", "value", "binary"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_text)


def read_crds(file: BinaryIO) -> list[dict[str, Any]]:
    """Raises `Error`, saying why, if the file is malformed or past a limit."""
    data = file.read((MAX_MIB << 20) + 1)
    if len(data) > MAX_MIB << 20:
        raise Error(f"it is larger than {MAX_MIB} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Error(f"line {line} is not UTF-8; save the file as UTF-8") from None
    try:
        # Files that were joined with `cat` keep their byte order marks.
        return list(_crds_in(_documents(text.replace("\n\ufeff", "\n"))))
    except (yaml.YAMLError, ValueError) as error:
        if _TEMPLATE_ACTION.search(text):
            raise helm_error() from None
        raise Error(f"it is neither YAML nor JSON: {_problem(error)}") from None


def helm_error() -> Error:
    return Error("it looks like a Helm template; render it first: helm template CHART --include-crds | ctrlrt models -")


def _crds_in(document: Any) -> Iterator[dict[str, Any]]:
    match document:
        case list():
            for item in document:
                yield from _crds_in(item)
        case {"kind": "CustomResourceDefinition"}:
            yield document
        case {"kind": "CustomResourceDefinitionList", "items": list(items)}:
            # The server leaves the kind off the items of a typed list.
            yield from (item for item in items if isinstance(item, dict))
        case {"kind": "List", "items": items}:
            yield from _crds_in(items)


def _documents(text: str) -> list[Any]:
    try:
        documents = list(_json_stream(text))
    except json.JSONDecodeError:
        _check_yaml_size(text)
        documents = list(yaml.load_all(text, _Loader))
    except RecursionError:
        raise Error(_TOO_DEEP) from None
    _check_size(documents)
    return documents


def _json_stream(text: str) -> Iterator[Any]:
    while text := text.lstrip():
        document, end = json.JSONDecoder().raw_decode(text)
        text = text[end:]
        yield document


def _check_yaml_size(text: str) -> None:
    """Before loading, as libyaml's composer recurses without a limit, and merge keys copy what their aliases name."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        _check_limits(len(opened), total)


def _check_size(documents: list[Any]) -> None:
    """Also ends a walk through an alias that contains itself."""
    level, depth, total = documents, 0, 0
    while level:
        below: list[Any] = []
        for node in level:
            if isinstance(node, dict | list):
                below.extend(node.values() if isinstance(node, dict) else node)
                _check_limits(depth, total + len(below))
        level, depth, total = below, depth + 1, total + len(below)


def _check_limits(depth: int, nodes: int) -> None:
    if depth > MAX_DEPTH:
        raise Error(_TOO_DEEP)
    if nodes > MAX_NODES:
        raise Error(f"it holds more than {MAX_NODES:,} values, counting each use of an alias")


def _problem(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return str(error).partition("\n")[0]
