"""Builds JSON values from libyaml's events, as go-yaml v2 (a port of libyaml) does.

An alias shares the value of its anchor, so nothing is expanded here; but it is charged as if it were.
"""

import codecs
import re
from dataclasses import dataclass
from typing import Any

import yaml

from ctrlrt_gardener.managed_resource.decoding import scalars
from ctrlrt_gardener.managed_resource.decoding.limits import (
    MAX_DEPTH,
    MAX_MANIFEST_BYTES,
    Budget,
    Malformed,
    too_deep,
)

# go-yaml's own rule: past a thousand values, aliases may account for no more than 99 in 100.
_FREE_VALUES = 1000
_MAX_EXPANSION = 100
# After anything that libyaml takes for the start of a line.
_TAG_DIRECTIVE = re.compile(rb"(?:\A|[\r\n]|\xc2\x85|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf)%TAG[ \t]")


@dataclass(slots=True)
class _Anchor:
    value: Any = None
    values: int = 0  # Stays 0 until the anchored node is complete.
    characters: int = 0
    height: int = 0


def parse(text: bytes, budget: Budget) -> list[tuple[int, Any]]:
    """Each document with its first line, counted from 1. All or nothing, since half a manifest must not be applied."""
    _refuse_tag_directives(text)
    builder = _Builder(text, budget)
    try:
        return builder.documents()
    except Malformed as error:
        error.line = builder.line
        raise
    except yaml.MarkedYAMLError as error:
        # libyaml's problems are fixed phrases. The whole error would quote the text.
        mark = error.problem_mark
        hint = " (a tab in the indentation, or an unquoted @ or `)" if "any token" in str(error.problem) else ""
        raise Malformed(f"invalid YAML: {error.problem}{hint}", mark.line + 1 if mark else None) from None
    except yaml.reader.ReaderError as error:
        raise Malformed(f"invalid text: {error.reason}", text.count(b"\n", 0, error.position) + 1) from None
    except UnicodeDecodeError:
        raise Malformed("invalid YAML: a tag is not UTF-8", builder.line) from None


def _refuse_tag_directives(text: bytes) -> None:
    """libyaml compares each with all the others, in one call that stops every thread. Kubernetes cannot read them."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # libyaml would decode what we cannot search.
        raise Malformed("invalid text: UTF-16 in the middle of UTF-8")
    if b"%TAG" in text and (found := _TAG_DIRECTIVE.search(text)):
        raise Malformed("%TAG directives are not supported", text.count(b"\n", 0, found.end()) + 1)


class _Builder:
    def __init__(self, text: bytes, budget: Budget) -> None:
        self._parser = yaml.CBaseLoader(text)
        self._budget = budget
        self._event: Any = None
        self._anchors: dict[str, _Anchor] = {}
        self._nodes = self._values = self._characters = self._aliased_characters = self._deepest = 0

    @property
    def line(self) -> int:
        return int(self._event.start_mark.line) + 1

    def documents(self) -> list[tuple[int, Any]]:
        documents = []
        while not isinstance(self._advance(), yaml.StreamEndEvent):
            if isinstance(self._event, yaml.DocumentStartEvent):
                self._anchors.clear()
                self._advance()
                documents.append((self.line, self._value(0)))
        return documents

    def _advance(self) -> Any:
        self._event = self._parser.get_event()
        return self._event

    def _value(self, depth: int) -> Any:
        value = self._node(depth)
        return scalars.json_number(value) if isinstance(value, float) else value

    def _node(self, depth: int) -> Any:
        """Read the node that starts at the current event, inside `depth` collections."""
        self._nodes += 1
        if isinstance(self._event, yaml.AliasEvent):
            return self._alias(depth)
        if self._event.anchor is None:
            return self._content(depth)
        anchor = self._anchors[self._event.anchor] = _Anchor()
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        anchor.value = self._content(depth)
        anchor.values, anchor.characters = self._values - values, self._characters - characters
        anchor.height, self._deepest = self._deepest - depth, max(deepest, self._deepest)
        return anchor.value

    def _alias(self, depth: int) -> Any:
        anchor = self._anchors.get(self._event.anchor)
        if anchor is None:
            raise Malformed("an alias has no anchor (quote a value that starts with *)")
        if not anchor.values:
            raise Malformed("an anchor contains its own alias")
        self._values += anchor.values
        self._characters += anchor.characters
        self._aliased_characters += anchor.characters
        too_many = self._values > max(_FREE_VALUES, _MAX_EXPANSION * self._nodes)
        if too_many or self._aliased_characters > MAX_MANIFEST_BYTES:
            raise Malformed("excessive aliasing")
        self._reach(depth + anchor.height)
        self._budget.spend(values=anchor.values, size=anchor.characters)
        return anchor.value

    def _content(self, depth: int) -> Any:
        event = self._event
        self._values += 1
        self._budget.spend(values=1)
        if isinstance(event, yaml.ScalarEvent):
            self._characters += len(event.value)
            if event.tag:
                return scalars.resolve_tagged(event.tag, event.value)
            return event.value if event.style else scalars.resolve_plain(event.value)
        self._reach(depth + 1)
        return self._mapping(depth + 1) if isinstance(event, yaml.MappingStartEvent) else self._sequence(depth + 1)

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise too_deep()
        self._deepest = max(self._deepest, depth)

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while not isinstance(self._advance(), yaml.SequenceEndEvent):
            items.append(self._value(depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(self._advance(), yaml.MappingEndEvent):
            merging = _is_merge_key(self._event)
            key = scalars.json_key(self._node(depth))
            self._advance()
            if merging:
                _merge(self._value(depth), into=mapping)
            else:
                mapping[key] = self._value(depth)
        return mapping


def _is_merge_key(event: Any) -> bool:
    if not isinstance(event, yaml.ScalarEvent) or event.value != "<<":
        return False
    return bool(event.implicit[0]) or event.tag == scalars.CORE_TAG + "merge"


def _merge(source: Any, into: dict[str, Any]) -> None:
    """Unlike in YAML 1.1, merged keys overwrite those written before the `<<`."""
    for mapping in reversed(source if isinstance(source, list) else [source]):
        if not isinstance(mapping, dict):
            raise Malformed("<< needs a map or a list of maps")
        into.update(mapping)
