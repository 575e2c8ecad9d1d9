"""One call of a converter, from JSON to JSON."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.meta import ObjectMeta
from ctrlrt._objects.resource import Resource, decode
from ctrlrt.webhook._schemas import body_of, pruned, version_schema, without_unsaid

Converter = Callable[[Any], Any]


@dataclass(frozen=True)
class Step:
    """From one version to another, of which one is the hub."""

    source: type[Resource]
    target: type[Resource]
    forward: Converter
    backward: Converter

    def reversed(self) -> "Step":
        return Step(self.target, self.source, self.backward, self.forward)

    async def run(self, document: Json) -> Json:
        obj = await _apply(self.forward, decode(self.source, msgspec.json.encode(document)), self.target)
        # The server lets a conversion change only these two, and refuses one whose other metadata differs.
        edits = {"labels": obj.metadata.labels, "annotations": obj.metadata.annotations}
        metadata = {key: value for key, value in document.get("metadata", {}).items() if key not in edits}
        metadata |= {key: value for key, value in edits.items() if value}
        # A field that the server is going to prune has not been converted.
        body = pruned(body_of(obj.to_dict()), schema := version_schema(self.target))
        return self.document(metadata, without_unsaid(body, schema, document, version_schema(self.source)))

    def document(self, metadata: Json, body: Json) -> Json:
        gvk = self.target.gvk
        return {"apiVersion": gvk.api_version, "kind": gvk.kind, "metadata": metadata, **body}


async def _apply(converter: Converter, obj: Resource, model: type[Resource]) -> Resource:
    """Unless the converter passed all the metadata on, its labels and annotations add to the source's."""
    metadata = obj.metadata.model_copy(deep=True)
    result = converter(obj)
    if inspect.isawaitable(result):
        result = await result
    if not isinstance(result, model) or result.gvk != model.gvk:
        raise TypeError(f"a converter must return a {model.__name__}, not a {type(result).__name__}")
    if not (result.metadata is obj.metadata or (metadata.name and _fixed(result.metadata) == _fixed(metadata))):
        metadata.labels |= result.metadata.labels
        metadata.annotations |= result.metadata.annotations
        result.metadata = metadata
    return result


def _fixed(metadata: ObjectMeta) -> Json:
    return {key: value for key, value in metadata.to_dict().items() if key not in ("labels", "annotations")}
