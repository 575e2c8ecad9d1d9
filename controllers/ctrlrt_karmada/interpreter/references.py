"""References to the objects that a workload needs, and their two written forms."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import msgspec

from ctrlrt import Selector
from ctrlrt.api.meta.v1 import LabelSelector
from ctrlrt_karmada.interpreter.errors import InterpreterError
from ctrlrt_karmada.interpreter.fields import Field, Json, without_empty

_ANNOTATION_LIMIT = 256 * 2**10
_KEYS = {key.lower(): key for key in ("apiVersion", "kind", "namespace", "name", "labelSelector")}
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


@dataclass(frozen=True)
class Dependency:
    """An object by name or, if there is no name, every object that the selector matches."""

    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""
    label_selector: Json | None = field(default=None, hash=False)

    def to_dict(self) -> Json:
        document = {"apiVersion": self.api_version, "kind": self.kind, "namespace": self.namespace, "name": self.name}
        selector = {} if self.label_selector is None else {"labelSelector": self.label_selector}
        return without_empty(document) | selector

    def describe(self) -> str:
        """As Go prints it in events."""
        names = f"APIVersion:{self.api_version} Kind:{self.kind} Namespace:{self.namespace} Name:{self.name}"
        return f"{{{names} LabelSelector:{_describe_selector(self.label_selector)}}}"


class Dependencies(list[Dependency]):
    """A workload's dependencies. Go writes an empty list as `null` or `[]` by its source, and so do we."""

    def __init__(self, entries: Iterable[Dependency] = (), *, null_if_empty: bool = False) -> None:
        super().__init__(entries)
        self._null_if_empty = null_if_empty

    @classmethod
    def read(cls, entries: Field) -> Self:
        """Decode and check a list of references, dropping unknown keys."""
        return cls(map(_read_dependency, entries.elements()), null_if_empty=entries.value is None)

    @classmethod
    def answered(cls, entries: Field) -> Self:
        """Read a script's or webhook's list. One that could never be stored would only hold up the event loop."""
        if len(msgspec.json.encode(entries.value)) > _ANNOTATION_LIMIT:
            raise entries.error(f"is larger than {_ANNOTATION_LIMIT >> 10} KiB as JSON, which no annotation can hold")
        return cls.read(entries)

    @classmethod
    def parse(cls, annotation: str) -> Self:
        try:
            entries = json.loads(annotation)
        except (ValueError, RecursionError):
            raise InterpreterError("the dependencies annotation is not JSON") from None
        return cls.read(Field(entries, "dependencies"))

    @classmethod
    def united(cls, entries: Iterable[Dependency]) -> Self:
        """Sorted, and without repeats."""
        by_key = {
            (each.api_version, each.kind, each.namespace, each.name, json.dumps(each.label_selector)): each
            for each in entries
        }
        return cls(by_key[key] for key in sorted(by_key))

    def annotation(self) -> str:
        """Byte for byte what Go writes, so that swapping controllers rewrites nothing."""
        entries = None if self._null_if_empty and not self else [each.to_dict() for each in self]
        return json.dumps(entries, separators=(",", ":"), ensure_ascii=False).translate(_GO_ESCAPES)

    def describe(self) -> str:
        return f"[{' '.join(each.describe() for each in self)}]"


def _read_dependency(entry: Field) -> Dependency:
    # Go reads keys in any case, so scripts in use may write `APIVersion` or `Name`.
    entry = Field({_KEYS.get(key.lower(), key): each.value for key, each in entry.members().items()}, entry.path)
    api_version, kind, namespace, name = (entry.get(key).text() for key in ("apiVersion", "kind", "namespace", "name"))
    selector_field = entry.get("labelSelector")
    selector = _read_selector(selector_field)
    if not api_version or not kind:
        raise entry.get("kind" if api_version else "apiVersion").error("is required")
    if not name:
        if selector is None:
            raise entry.error("needs a name or a labelSelector")
        try:
            Selector(LabelSelector.from_dict(selector))
        except ValueError as error:
            raise selector_field.error(f"is invalid: {error}") from None
    return Dependency(api_version, kind, namespace, name, selector)


def _read_selector(selector: Field) -> Json | None:
    if selector.value is None:
        return None
    labels = {key: value.text() for key, value in sorted(selector.get("matchLabels").members().items())}
    expressions = [
        {"key": expression.get("key").text(), "operator": expression.get("operator").text()}
        | without_empty({"values": [value.text() for value in expression.find("values[]")]})
        for expression in selector.find("matchExpressions[]")
    ]
    return without_empty({"matchLabels": labels, "matchExpressions": expressions})


def _describe_selector(selector: Json | None) -> str:
    if selector is None:
        return "nil"
    labels = "".join(f"{key}: {value}," for key, value in selector.get("matchLabels", {}).items())
    expressions = "".join(
        f"LabelSelectorRequirement{{Key:{each['key']},Operator:{each['operator']},"
        f"Values:[{' '.join(each.get('values', ()))}],}},"
        for each in selector.get("matchExpressions", ())
    )
    return (
        f"&LabelSelector{{MatchLabels:map[string]string{{{labels}}},"
        f"MatchExpressions:[]LabelSelectorRequirement{{{expressions}}},}}"
    )
