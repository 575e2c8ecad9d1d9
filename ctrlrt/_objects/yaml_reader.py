"""Reads YAML and JSON as Kubernetes does (sigs.k8s.io/yaml, over go-yaml v2), within limits.

PyYAML's own loaders know other types (dates, base 60), recurse in C without a bound and expand merge keys without one.
So values are built here from the events of libyaml, of which go-yaml is a port.
"""

import copy
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from ctrlrt._objects import yaml_scalars as scalars
from ctrlrt.errors import YamlError

_MIB = 1 << 20
_MAX_SIZE = 32 * _MIB
_MAX_ALIASED_SIZE = 3 * _MIB  # In one document. The API server refuses larger requests.
# go-yaml's own rule: past a thousand values, aliases may account for no more than 99 in 100.
_FREE_VALUES = 1000
_MAX_EXPANSION = 100

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# After anything that libyaml takes for the start of a line.
_TAG_DIRECTIVE = re.compile(r"(?:\A|[\r\n\x85\u2028\u2029\ufeff])%TAG[ \t]")
_JSON_GAP = re.compile(r"(?:[ \t\r\n]|^---(?=[ \t\r]*+$))*+", re.MULTILINE)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOT_UTF8 = "the text is not UTF-8; save it as UTF-8"


def load_yaml(text: str | bytes) -> list[Any]:
    """The documents in YAML or JSON text, as the JSON values that Kubernetes reads from it, without the empty ones.

    Raises `YamlError` if any of the text is malformed, or if it passes one of `YamlReader`'s default limits.
    """
    return [document for _, document in YamlReader(text)]


class YamlReader:
    """Iterates over `(line, document)` for what `load_yaml` returns. Raises `YamlError` when it reaches a fault.

    `values` (keys included) and `characters` count what has been read so far, with aliases expanded, so that a caller
    can hold many texts to one budget.
    """

    def __init__(self, text: str | bytes, *, max_depth: int = 128, max_values: int = 1_000_000) -> None:
        if not isinstance(text, str | bytes | bytearray):
            raise TypeError(f"want YAML as str or bytes, not {type(text).__name__}; for a file, pass path.read_bytes()")
        self._text = text
        self._usage = _Usage(max_depth, max_values)

    @property
    def values(self) -> int:
        """How many keys and values have been read."""
        return self._usage.values

    @property
    def characters(self) -> int:
        """How many characters the keys and strings that have been read hold."""
        return self._usage.characters

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        text = _decoded(self._text)
        self._usage = usage = _Usage(self._usage.max_depth, self._usage.max_values)
        stream = _json_stream(text, usage.max_values)
        documents = _yaml_documents(text, usage) if stream is None else _json_documents(stream, usage)
        return ((line, document) for line, document in documents if document is not None)


@dataclass(slots=True)
class _Usage:
    """An alias counts for all that it stands for, so whoever walks or prints a result stays within the limits too."""

    max_depth: int
    max_values: int
    values: int = 0
    characters: int = 0

    @property
    def too_deep(self) -> str:
        return f"nested more than {self.max_depth} levels deep"

    def add(self, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        if depth > self.max_depth:
            raise YamlError(self.too_deep)
        if self.values > self.max_values:
            raise YamlError(f"the text expands to more than {self.max_values:,} values")
        if self.characters > _MAX_SIZE:
            raise YamlError(f"the text expands to more than {_MAX_SIZE // _MIB} MiB")


def _decoded(text: str | bytes) -> str:
    if len(text) > _MAX_SIZE:
        raise YamlError(f"the text is larger than {_MAX_SIZE // _MIB} MiB")
    if not isinstance(text, str):
        try:
            text = text.decode(json.detect_encoding(text))
        except UnicodeDecodeError as error:
            raise YamlError(_NOT_UTF8, error.object.count(b"\n", 0, error.start) + 1) from None
    if not text.isascii() and (found := _SURROGATE.search(text)):
        raise YamlError(_NOT_UTF8, text.count("\n", 0, found.start()) + 1)
    # Files that were joined with `cat` keep their byte order marks.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def _json_stream(text: str, max_values: int) -> list[tuple[int, Any]] | None:
    """The JSON maps and lists that make up the text, each with its line, or None if it must be read as YAML.

    YAML cannot read all JSON: it has no surrogate pairs, and needs `---` between values.
    """
    stream: list[tuple[int, Any]] = []
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _JSON_GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        # The JSON parser cannot stop at a limit, so text that may pass it is left to YAML's.
        if text[start] not in "[{" or (not stream and sum(map(text.count, ",[{")) > max_values):
            return None
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return None
        stream.append((line, value))
    return stream


def _json_documents(stream: list[tuple[int, Any]], usage: _Usage) -> Iterator[tuple[int, Any]]:
    for line, value in stream:
        try:
            yield line, _json_value(value, 0, usage)
        except YamlError as error:
            raise YamlError(error.reason, line) from None


def _json_value(value: Any, depth: int, usage: _Usage) -> Any:
    depth += isinstance(value, dict | list)
    usage.add(1, len(value) if isinstance(value, str) else 0, depth)
    if isinstance(value, dict):
        return {_json_value(key, depth, usage): _json_value(item, depth, usage) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item, depth, usage) for item in value]
    if isinstance(value, str) and _SURROGATE.search(value):
        raise YamlError("a string holds half of a surrogate pair")
    return scalars.json_number(value) if isinstance(value, float) else value


def _yaml_documents(text: str, usage: _Usage) -> Iterator[tuple[int, Any]]:
    # libyaml compares each with all the others, in one call that stops every thread. Kubernetes cannot read them.
    if "%TAG" in text and (found := _TAG_DIRECTIVE.search(text)):
        raise YamlError("%TAG directives are not supported", text.count("\n", 0, found.end()) + 1)
    data = text.encode()
    events = yaml.parse(data, _PARSER)
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield _Builder(events, usage).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        raise YamlError(_syntax_problem(error, data.split(b"\n", line)[:line][-2:], usage), line or None) from None
    except yaml.reader.ReaderError as error:
        raise YamlError(f"invalid text: {error.reason}", data.count(b"\n", 0, error.position) + 1) from None
    except UnicodeDecodeError:
        raise YamlError("invalid YAML: a tag is not UTF-8") from None


def _syntax_problem(error: yaml.MarkedYAMLError, last_lines: list[bytes], usage: _Usage) -> str:
    """libyaml's problems are fixed phrases. The whole error would quote the text, as PyYAML's own parser does."""
    problem = str(error.problem) if yaml.__with_libyaml__ else "a syntax error"
    if "nesting depth" in problem:  # Some releases of libyaml have a limit too, and reach it while looking ahead.
        return usage.too_deep
    if "any token" in problem:
        problem += " (a tab in the indentation, or an unquoted @ or `)"
    elif "\N{NO-BREAK SPACE}".encode() in b"".join(last_lines):
        problem += " (this line or the one before has a no-break space, which YAML does not take for a space)"
    return f"invalid YAML: {problem}"


@dataclass(slots=True)
class _Anchor:
    value: Any = None
    values: int = 0  # Stays 0 until the anchored node is complete.
    characters: int = 0
    height: int = 0


class _Builder:
    """Builds one document from the parser's events."""

    def __init__(self, events: Iterator[Any], usage: _Usage) -> None:
        self._events = events
        self._usage = usage
        self._event: Any = None
        self._anchors: dict[str, _Anchor] = {}
        self._written_values = self._aliased_values = self._aliased_characters = self._deepest = 0

    def document(self) -> tuple[int, Any]:
        line = self._advance().start_mark.line + 1
        try:
            return line, self._value(0)
        except YamlError as error:
            raise YamlError(error.reason, self._event.start_mark.line + 1) from None

    def _advance(self) -> Any:
        self._event = next(self._events)
        return self._event

    def _value(self, depth: int) -> Any:
        value = self._node(depth)
        return scalars.json_number(value) if isinstance(value, float) else value

    def _node(self, depth: int) -> Any:
        """Read the node that starts at the current event, inside `depth` collections."""
        self._written_values += 1
        if isinstance(self._event, yaml.AliasEvent):
            return self._alias(depth)
        if self._event.anchor is None:
            return self._content(depth)
        anchor = self._anchors[self._event.anchor] = _Anchor()
        values, characters, deepest = self._usage.values, self._usage.characters, self._deepest
        self._deepest = depth
        anchor.value = self._content(depth)
        anchor.values, anchor.characters = self._usage.values - values, self._usage.characters - characters
        anchor.height, self._deepest = self._deepest - depth, max(deepest, self._deepest)
        return anchor.value

    def _alias(self, depth: int) -> Any:
        anchor = self._anchors.get(self._event.anchor)
        if anchor is None:
            raise YamlError("an alias has no anchor (quote a value that starts with *)")
        if not anchor.values:
            raise YamlError("an anchor contains its own alias")
        self._aliased_values += anchor.values - 1
        self._aliased_characters += anchor.characters
        if self._written_values + self._aliased_values > max(_FREE_VALUES, _MAX_EXPANSION * self._written_values):
            raise YamlError(f"excessive aliasing: the document expands to more than {_MAX_EXPANSION} times its size")
        if self._aliased_characters > _MAX_ALIASED_SIZE:
            raise YamlError(f"excessive aliasing: the document expands to more than {_MAX_ALIASED_SIZE // _MIB} MiB")
        self._count(anchor.values, anchor.characters, depth + anchor.height)
        # A copy, or an edit of one part of the result would change the others.
        return copy.deepcopy(anchor.value)

    def _content(self, depth: int) -> Any:
        event = self._event
        if isinstance(event, yaml.ScalarEvent):
            self._count(1, len(event.value), depth)
            if event.tag:
                return scalars.resolve_tagged(event.tag, event.value)
            return event.value if event.style else scalars.resolve_plain(event.value)
        self._count(1, 0, depth + 1)
        return self._mapping(depth + 1) if isinstance(event, yaml.MappingStartEvent) else self._sequence(depth + 1)

    def _count(self, values: int, characters: int, depth: int) -> None:
        self._usage.add(values, characters, depth)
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
            raise YamlError("<< needs a map or a list of maps")
        into.update(mapping)
