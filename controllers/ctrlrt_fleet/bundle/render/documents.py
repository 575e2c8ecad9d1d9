"""Reads YAML with the types that Kubernetes gives it, and within limits.

PyYAML's own loaders know other types (dates, base 60), recurse in C without a bound and expand merge keys without one,
so values are built here from the events of its parser.
"""

import base64
import codecs
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.gojson import MAX_DEPTH
from ctrlrt_fleet.bundle.render.files import MAX_FILES_SIZE

MAX_NODES = 1_000_000

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {
    spelling: value
    for words, value in [("y yes true on", True), ("n no false off", False), ("~ null", None)]
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_TAG_DIRECTIVE = re.compile(r"(?:\A|[\r\n\x85\u2028\u2029\ufeff])%TAG[ \t]")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64}|0|[1-9][0-9]{0,19})")
_OCTAL = re.compile(r"[-+]?0[0-7]{1,22}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]{1,99}|[0-9]{1,99}(\.[0-9]{0,99})?)([eE][-+]?[0-9]{1,3})?")
_TAG = "tag:yaml.org,2002:"
_TYPES = {f"{_TAG}int": int, f"{_TAG}float": float, f"{_TAG}bool": bool, f"{_TAG}null": type(None)}
_MERGE = object()


class KindMissing(RenderError):
    """A document is not a Kubernetes object."""


class Identity(NamedTuple):
    """Names an object. The fields are in the order by which resource keys are sorted."""

    api_version: str
    kind: str
    namespace: str
    name: str


def documents(name: str, content: bytes) -> Iterator[Any]:
    """The documents in a YAML or JSON file, less the empty ones."""
    try:
        yield from _Reader(content).documents()
    except (yaml.YAMLError, ValueError) as error:
        # A parser's whole text quotes the input, which may be a Secret. Its problem is a fixed phrase.
        problem = getattr(error, "problem", None) or getattr(error, "reason", None) or error
        mark = getattr(error, "problem_mark", None)
        raise RenderError(f"cannot read {name}: {problem}" + (f" (line {mark.line + 1})" if mark else "")) from None


def objects(name: str, content: bytes) -> Iterator[dict[str, Any]]:
    """The objects in a file, with lists flattened."""
    for document in documents(name, content):
        if not isinstance(document, dict):
            raise RenderError(f"{name} holds a document that is not a map")
        if not document:
            continue
        if not (kind := _text(document, "kind")):
            raise KindMissing(f"{name} holds a document without a kind")
        if not isinstance(items := document.get("items"), list):
            yield document
            continue
        implied = {"apiVersion": _text(document, "apiVersion"), "kind": kind.removesuffix("List")}
        for item in items:
            if not isinstance(item, dict):
                raise RenderError(f"{name} holds a list item that is not a map")
            yield item if item.get("apiVersion") or item.get("kind") else item | implied


def identities(name: str, content: bytes) -> set[Identity]:
    found = set()
    for obj in objects(name, content):
        metadata = obj.get("metadata")
        api_version, kind = _text(obj, "apiVersion"), _text(obj, "kind")
        if api_version and kind:
            found.add(Identity(api_version, kind, _text(metadata, "namespace"), _text(metadata, "name")))
    return found


def to_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _text(node: Any, key: str) -> str:
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, str) else ""


class _Anchored(NamedTuple):
    value: Any
    nodes: int
    characters: int
    height: int


class _Reader:
    """An alias counts for all that it stands for, so whoever walks or prints a result is within the limits too."""

    def __init__(self, content: bytes) -> None:
        self._events = yaml.parse(_without_surrogates(_checked(content)), _PARSER)
        self._anchors: dict[str, _Anchored] = {}
        self._nodes = self._characters = self._deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (document := self._value(event, 0)) is not None:
                yield document

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if (anchored := self._anchors.get(event.anchor or "")) is None:
                raise ValueError("an alias has no anchor")
            self._spend(anchored.nodes, anchored.characters, depth + anchored.height)
            return anchored.value
        nodes, characters = self._nodes, self._characters
        value = self._build(event, depth)
        if event.anchor:
            spent = self._nodes - nodes, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = _Anchored(value, *spent)
        return value

    def _build(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self._spend(1, len(event.value), depth)
            return _scalar(event.value) if event.implicit[0] else _tagged(event.value, event.tag)
        self._spend(1, 0, depth)
        is_map, children = isinstance(event, yaml.MappingStartEvent), list[Any]()
        while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
            value = self._value(child, depth + 1)
            is_key = is_map and len(children) % 2 == 0
            children.append(_MERGE if is_key and value == "<<" and _means_merge(child) else value)
        return _mapping(children) if is_map else children

    def _spend(self, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if self._nodes > MAX_NODES or self._characters > MAX_FILES_SIZE:
            raise ValueError(f"it expands to more than {MAX_NODES} values or {MAX_FILES_SIZE} characters")


def _checked(content: bytes) -> bytes:
    """libyaml compares each %TAG directive with all the others, in one call that stops every thread."""
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if _TAG_DIRECTIVE.search(content.decode("utf-16" if wide else "utf-8", errors="replace")):
        raise ValueError("%TAG directives are not supported")
    return content


def _without_surrogates(content: bytes) -> bytes:
    """JSON is YAML, but for the surrogate pairs in which it may write a character."""
    if not content.lstrip().startswith(b"{"):
        return content
    pair = rb"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}"
    return re.sub(pair, lambda found: to_json(json.loads(b'"%s"' % found[0]))[1:-1], content)


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    return number if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)) else text


def _tagged(text: str, tag: str | None) -> Any:
    if tag == f"{_TAG}binary":
        return base64.b64decode("".join(text.split()), validate=True).decode(errors="replace")
    if (wanted := _TYPES.get(tag or "")) is None:
        return text
    value = _scalar(text)
    if type(value) is not wanted and (wanted, type(value)) != (float, int):
        raise ValueError("a value does not fit its tag")
    return value


def _means_merge(key: Any) -> bool:
    return isinstance(key, yaml.ScalarEvent) and (key.implicit[0] or key.tag == f"{_TAG}merge")


def _mapping(keys_and_values: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if key is _MERGE:
            for merged in reversed(value if isinstance(value, list) else [value]):
                if not isinstance(merged, dict):
                    raise ValueError("a merge key holds something other than maps")
                mapping |= merged
        elif isinstance(key, dict | list):
            raise ValueError("a key is a map or a list")
        else:
            mapping[key if isinstance(key, str) else json.dumps(key)] = value
    return mapping
