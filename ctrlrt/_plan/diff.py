"""The difference between two JSON objects, laid out like YAML: what changes, under the fields that lead to it."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

_ABSENT: Any = object()
# The fields that tell the items of Kubernetes' lists apart.
_IDENTIFIERS = ("name", "type", "key", "mountPath", "containerPort", "port")
_PLAIN = re.compile(r"[A-Za-z_/(]([\w./()@=,+-]|:(?=\S)| (?=\S))*")
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_CONTEXT_LINES = 2


class Line(NamedTuple):
    #: `+`, `-`, or a space for a line that only says where the change is.
    sign: str
    text: str


def diff(before: dict[str, Any], after: dict[str, Any]) -> Iterator[Line]:
    """Nothing if the two are equal."""
    for key in sorted(before.keys() | after.keys()):
        yield from _field(f"{_scalar(key)}:", before.get(key, _ABSENT), after.get(key, _ABSENT))


def _field(label: str, before: Any, after: Any) -> Iterator[Line]:
    if before == after and type(before) is type(after):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        yield from _under(Line(" ", label), diff(before, after))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _under(Line(" ", label), _items(before, after))
    elif _is_block(before) and _is_block(after):
        yield from _under(Line(" ", f"{label} |"), _text(before.split("\n"), after.split("\n")))
    else:
        yield from _whole("-", label, before)
        yield from _whole("+", label, after)


def _items(before: list[Any], after: list[Any]) -> Iterator[Line]:
    matcher = SequenceMatcher(None, list(map(_identity, before)), list(map(_identity, after)))
    steps = matcher.get_opcodes()
    # The order of items can matter, so those next to one that comes or goes are named.
    neighbours = {index for tag, _, _, first, last in steps if tag != "equal" for index in (first - 1, last)}
    for tag, start, end, new_start, new_end in steps:
        old, new = before[start:end], after[new_start:new_end]
        if tag == "equal" or (len(old) == len(new) and all(map(_is_unnamed_object, old + new))):
            for index, (one, other) in enumerate(zip(old, new, strict=True), new_start):
                if isinstance(other, dict) and (one != other or (index in neighbours and _name(other))):
                    yield from _under(Line(" ", f"- {_name(other) or f'# item {index + 1}'}"), diff(one, other))
                elif not isinstance(other, dict) and index in neighbours:
                    yield Line(" ", f"- {_scalar(other)}")
        else:
            yield from (line for item in old for line in _whole("-", "-", item))
            yield from (line for item in new for line in _whole("+", "-", item))


def _text(before: list[str], after: list[str]) -> Iterator[Line]:
    for number, group in enumerate(SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT_LINES)):
        if number:
            yield Line(" ", "...")
        for tag, start, end, new_start, new_end in group:
            yield from (Line(" " if tag == "equal" else "-", line) for line in before[start:end])
            if tag != "equal":
                yield from (Line("+", line) for line in after[new_start:new_end])


def _whole(sign: str, label: str, value: Any) -> Iterator[Line]:
    if value and isinstance(value, dict):
        keys = sorted(value, key=lambda key: (key != "name", key))
        lines = (line for key in keys for line in _whole(sign, f"{_scalar(key)}:", value[key]))
        yield from _under(Line(sign, f"- {next(lines).text}" if label == "-" else label), lines)
    elif value and isinstance(value, list):
        yield from _under(Line(sign, label), (line for item in value for line in _whole(sign, "-", item)))
    elif _is_block(value):
        yield from _under(Line(sign, f"{label} |"), (Line(sign, line) for line in value.removesuffix("\n").split("\n")))
    elif value is not _ABSENT:
        yield Line(sign, f"{label} {_scalar(value)}")


def _under(heading: Line, lines: Iterator[Line]) -> Iterator[Line]:
    yield heading
    yield from (Line(sign, f"  {text}") for sign, text in lines)


def _name(item: Any) -> str:
    fields = _IDENTIFIERS if isinstance(item, dict) else ()
    return next((f"{field}: {_scalar(item[field])}" for field in fields if field in item), "")


def _identity(item: Any) -> str:
    return _name(item) or json.dumps(item, sort_keys=True)


def _is_unnamed_object(item: Any) -> bool:
    return isinstance(item, dict) and not _name(item)


def _is_block(value: Any) -> bool:
    return isinstance(value, str) and "\n" in value.rstrip("\n")


def _scalar(value: Any) -> str:
    plain = isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS
    return value if plain else json.dumps(value, ensure_ascii=False)
