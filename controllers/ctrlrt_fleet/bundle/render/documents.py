"""The documents and the Kubernetes objects in a Bundle's files."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctrlrt import YamlError, YamlReader
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.gojson import MAX_DEPTH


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
        for _, document in YamlReader(content, max_depth=MAX_DEPTH):
            yield document
    except YamlError as error:
        raise RenderError(f"cannot read {name}: {error}") from None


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
