"""Turns the documents of a Secret into manifests, or into problems that say where and what, but quote nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ctrlrt_gardener.managed_resource.decoding.documents import read_documents
from ctrlrt_gardener.managed_resource.decoding.limits import MAX_MANIFEST_BYTES, MIB, Budget, Malformed, OverBudget
from ctrlrt_gardener.managed_resource.identity import Ref, is_api_version
from ctrlrt_gardener.managed_resource.trees import Json, map_at


@dataclass(frozen=True, slots=True)
class Place:
    secret: str
    key: str
    position: int
    line: int | None

    def __str__(self) -> str:
        line = f", line {self.line}" if self.line else ""
        return f"index {self.position} in '{self.key}' in secret '{self.secret}'{line}"


@dataclass(frozen=True, slots=True)
class Problem:
    place: Place
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Manifest:
    ref: Ref
    labels: dict[str, str]
    annotations: dict[str, str] = field(repr=False)
    place: Place
    encoded: bytes = field(repr=False)
    source: bytes = field(repr=False)
    """The stored value of the key that it came from."""

    def body(self) -> Json:
        """A private copy of the object."""
        return msgspec.json.decode(self.encoded, type=Json)


def decode_secrets(secrets: Iterable[tuple[str, Mapping[str, bytes]]]) -> list[Manifest | Problem]:
    """Everything in these Secrets (`NAMESPACE/NAME` and data), each by sorted keys. This can take seconds."""
    budget = Budget()
    decoded: list[Manifest | Problem] = []
    for name, key, stored in ((name, *item) for name, data in secrets for item in sorted(data.items())):
        for position, line, content in read_documents(key, stored, budget):
            place = Place(name, key, position, line)
            try:
                decoded.append(_manifest(content, place, stored))
            except Malformed as error:
                decoded.append(Problem(place, error.reason))
                if isinstance(error, OverBudget):
                    return decoded
    return decoded


def _manifest(content: Any, place: Place, source: bytes) -> Manifest:
    if isinstance(content, Malformed):
        raise content
    if not isinstance(content, dict):
        raise Malformed("the document is not a map")
    metadata = map_at(content, "metadata")
    ref = _ref(content, metadata)
    labels, annotations = _strings(metadata, "labels"), _strings(metadata, "annotations")
    encoded = msgspec.json.encode(content)
    if len(encoded) > MAX_MANIFEST_BYTES:
        raise Malformed(f"the manifest is larger than {MAX_MANIFEST_BYTES // MIB} MiB")
    return Manifest(ref, labels, annotations, place, encoded, source)


def _ref(content: Json, metadata: Json) -> Ref:
    kind = _text(content.get("kind"), "kind")
    if kind == "List" or (kind.endswith("List") and not metadata.get("name")):
        raise Malformed("a List is not expanded; write each item as a document of its own")
    api_version = _text(content.get("apiVersion"), "apiVersion")
    if not is_api_version(api_version):
        raise Malformed("apiVersion is neither VERSION nor GROUP/VERSION")
    namespace = metadata.get("namespace")
    namespace = "" if namespace in (None, "") else _text(namespace, "metadata.namespace")
    return Ref(api_version, kind, namespace, _text(metadata.get("name"), "metadata.name"))


def _text(value: Any, path: str) -> str:
    if value in (None, ""):
        raise Malformed(f"{path} is missing")
    if not isinstance(value, str):
        raise Malformed(f"{path} is not a string; quote it")
    return value


def _strings(metadata: Json, name: str) -> dict[str, str]:
    """Check the labels or annotations, and replace their nulls in place."""
    values = metadata.get(name)
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise Malformed(f"metadata.{name} is not a map")
    if not all(isinstance(value, str | None) for value in values.values()):
        raise Malformed(f"a value in metadata.{name} is not a string; quote it")
    strings = metadata[name] = {key: value or "" for key, value in values.items()}
    return strings
