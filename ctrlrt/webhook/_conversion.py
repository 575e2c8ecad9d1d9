"""Converting objects between the versions of their kind, by way of one of them, the hub."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import anyio.lowlevel
import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.meta import ObjectMeta
from ctrlrt._objects.resource import Resource, decode, names_of
from ctrlrt.errors import Error, WiringError

Converter = Callable[[Any], Any]


class ConversionRequest(msgspec.Struct, rename={"desired": "desiredAPIVersion"}):
    uid: str
    desired: str
    objects: list[msgspec.Raw]


class _Head(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: Json = {}


@dataclass
class _Kind:
    hub: type[Resource]
    spokes: dict[str, tuple[type[Resource], Converter, Converter]] = field(default_factory=dict)


class Conversions:
    def __init__(self) -> None:
        self.kinds: dict[tuple[str, str], _Kind] = {}

    def add(self, spoke: type[Resource], hub: type[Resource], to_hub: Converter, from_hub: Converter) -> None:
        gvk, hub_gvk = names_of(spoke).gvk, names_of(hub).gvk
        if gvk == hub_gvk or gvk._replace(version=hub_gvk.version) != hub_gvk:
            raise WiringError(f"{gvk} and {hub_gvk} are not two versions of one kind")
        kind = self.kinds.setdefault((gvk.group, gvk.kind), _Kind(hub))
        if kind.hub is not hub:
            raise WiringError(f"the hub of {gvk.kind} is {kind.hub.__name__}: convert every version to that one")
        if gvk.version in kind.spokes:
            raise WiringError(f"{gvk} has a conversion already")
        kind.spokes[gvk.version] = spoke, to_hub, from_hub

    async def convert_all(self, request: ConversionRequest) -> list[Json]:
        converted = []
        for number, raw in enumerate(request.objects, 1):
            converted.append(await self._convert(bytes(raw), request.desired))
            if number % 50 == 0:
                await anyio.lowlevel.checkpoint()
        return converted

    async def _convert(self, raw: bytes, desired: str) -> Json:
        try:
            head = msgspec.json.decode(raw, type=_Head)
            source, target = (GroupVersionKind.parse(each, head.kind) for each in (head.api_version, desired))
        except ValueError:
            raise Error("an object to convert has no apiVersion or kind") from None
        if source == target:
            unchanged: Json = msgspec.json.decode(raw)
            return unchanged
        kind = self.kinds.get((source.group, source.kind))
        versions = {kind.hub.gvk.version, *kind.spokes} if kind and source.group == target.group else set()
        if kind is None or not versions >= {source.version, target.version}:
            raise Error(f"there is no conversion from {source} to {desired}")
        if source.version in kind.spokes:
            spoke, to_hub, _ = kind.spokes[source.version]
            obj = await _apply(to_hub, decode(spoke, raw), kind.hub)
        else:
            obj = decode(kind.hub, raw)
        if target.version in kind.spokes:
            spoke, _, from_hub = kind.spokes[target.version]
            obj = await _apply(from_hub, obj, spoke)
        # The server lets a conversion change only these two, and refuses one whose other metadata differs.
        edits = {"labels": obj.metadata.labels, "annotations": obj.metadata.annotations}
        metadata = {key: value for key, value in head.metadata.items() if key not in edits}
        metadata |= {key: value for key, value in edits.items() if value}
        return {**obj.to_dict(), "apiVersion": desired, "metadata": metadata}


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
