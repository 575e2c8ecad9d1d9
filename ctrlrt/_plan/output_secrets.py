"""Keeps Secrets' values out of what a plan prints, wherever they were copied to."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, quote_plus

from ctrlrt._objects.resource import Resource, read_observer

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_VALUE_FIELDS = ("data", "stringData")
# The output reads these fields, so they keep their names even if a Secret holds the same word.
_STRUCTURE = ("metadata", "annotations", "finalizers")
# A shorter value is recognised only where it is a whole string.
_SHORTEST = 4
# A shorter value must stand as a word, or `test` would be found in `latest`.
_DISTINCTIVE = 8


class SecretValues:
    """The values of the Secrets that a plan has met, in the spellings that a program would copy or quote them in."""

    def __init__(self) -> None:
        self._learned: set[str] = set()
        self._spellings: set[str] = set()
        # By the first characters, so that a search takes no longer with thousands of Secrets.
        self._lengths: dict[str, set[int]] = {}
        self._numbers: dict[str, int] = {}

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Learn each Secret that a client or a cache hands out within the block."""

        def observe(obj: Resource, raw: bytes) -> None:
            if obj.kind == "Secret":
                self.learn(json.loads(raw) | {"apiVersion": obj.api_version, "kind": obj.kind})

        token = read_observer.set(observe)
        try:
            yield
        finally:
            read_observer.reset(token)

    def learn(self, value: Any) -> None:
        """Remember the values of `value` if it is a Secret, and of any Secret that it embeds."""
        if _is_secret(value):
            for field in _VALUE_FIELDS:
                for text in _values_in(value, field).values():
                    if isinstance(text, str) and text not in self._learned:
                        self._learned.add(text)
                        self._add(text)
        elif isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                self.learn(each)

    def hide_in_text(self, text: str, shortest: int = _SHORTEST) -> str:
        """Each value becomes `(hidden N)`. Equal values get equal numbers, so that a diff still shows a change."""
        if not self._spellings:
            return text
        pieces, position = [], 0
        for start, end in self._occurrences(text, shortest):
            if end > position:
                pieces += [text[position:start], self._placeholder(text[start:end])]
                position = end
        return "".join([*pieces, text[position:]])

    def hide(self, value: Any, earlier: Any = None) -> Any:
        """A copy of some JSON that is safe to print. A Secret's value that differs from `earlier`'s says so."""
        if isinstance(value, str):
            return self._placeholder(value) if value in self._spellings else self.hide_in_text(value)
        if isinstance(value, int) and not isinstance(value, bool):
            text = str(value)
            return self._placeholder(text) if len(text) >= _SHORTEST and text in self._spellings else value
        if isinstance(value, list):
            others = dict(enumerate(earlier)) if isinstance(earlier, list) else {}
            return [self.hide(each, others.get(index)) for index, each in enumerate(value)]
        if not isinstance(value, dict):
            return value
        old = earlier if isinstance(earlier, dict) else {}
        if _is_secret(value):
            return self._hide_secret(value, old)
        return {
            key if key in _STRUCTURE else self.hide_in_text(key, _DISTINCTIVE): self.hide(each, old.get(key))
            for key, each in value.items()
        }

    def _hide_secret(self, secret: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
        shown: dict[str, Any] = {
            field: _masked(_values_in(secret, field), _values_in(earlier, field))
            if field in _VALUE_FIELDS
            else self.hide(value)
            for field, value in secret.items()
        }
        if copies := _copies_in_annotations(secret):
            shown["metadata"]["annotations"] |= _masked(copies, _copies_in_annotations(earlier))
        return shown

    def _add(self, text: str) -> None:
        contents = [text.encode(errors="replace")]
        with suppress(ValueError):
            contents.append(base64.b64decode(text, validate=True))
        for spelling in {each for content in contents for each in _spellings(content) if each}:
            self._spellings.add(spelling)
            if len(spelling) >= _SHORTEST:
                start = spelling[:_SHORTEST]
                # Replaced and not changed, since another thread may be printing.
                self._lengths[start] = self._lengths.get(start, set()) | {len(spelling)}

    def _occurrences(self, text: str, shortest: int) -> Iterator[tuple[int, int]]:
        for start in range(len(text)):
            if lengths := self._lengths.get(text[start : start + _SHORTEST]):
                for length in sorted(lengths, reverse=True):
                    end = start + length
                    if length < shortest or end > len(text) or text[start:end] not in self._spellings:
                        continue
                    if length >= _DISTINCTIVE or not (
                        text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
                    ):
                        yield start, end
                        break

    def _placeholder(self, text: str) -> str:
        return f"(hidden {self._numbers.setdefault(text, len(self._numbers) + 1)})"


def _is_secret(value: Any) -> bool:
    return isinstance(value, dict) and value.get("kind") == "Secret" and value.get("apiVersion") == "v1"


def _values_in(obj: dict[str, Any], field: str) -> dict[str, Any]:
    """A Secret that is embedded in another object was never validated, so it may have any shape."""
    values = obj.get(field) or {}
    return values if isinstance(values, dict) else {"": values}


def _copies_in_annotations(secret: dict[str, Any]) -> dict[str, Any]:
    """kubectl and tools like it keep the whole Secret in an annotation, with values that it may no longer have."""
    return {
        name: text
        for name, text in _values_in(_values_in(secret, "metadata"), "annotations").items()
        if name == _LAST_APPLIED or any(f'"{field}"' in str(text) for field in _VALUE_FIELDS)
    }


def _masked(values: dict[str, Any], earlier: dict[str, Any]) -> dict[str, str]:
    return {key: "(hidden)" if earlier.get(key, each) == each else "(hidden, changed)" for key, each in values.items()}


def _spellings(content: bytes) -> Iterator[str]:
    text = content.decode(errors="replace")
    lines = [line.strip() for line in text.splitlines()]
    yield from (line for line in lines if len(line) >= _DISTINCTIVE)
    yield from (text, repr(content)[2:-1])
    text = text.strip()
    for quoted in (text, repr(text)[1:-1], repr(content.strip())[2:-1]):
        # As it is, and as a line of a JSON log has it.
        yield from (quoted, json.dumps(quoted)[1:-1], json.dumps(quoted, ensure_ascii=False)[1:-1])
    yield from (quote(text), quote(text, safe=""), quote_plus(text), base64.b64encode(content).decode())
    if len(content) >= _DISTINCTIVE:
        yield content.hex()
        # Inside a longer text in base64, such as `user:password`, it has one of three alignments.
        for skipped in range(3):
            rest = content[skipped:]
            yield base64.b64encode(rest[: len(rest) // 3 * 3]).decode()
