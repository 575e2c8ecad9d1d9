"""Converting objects between the versions of their kind, by way of one of them, the hub."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import anyio.lowlevel
import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Resource, names_of
from ctrlrt.errors import Error, WiringError
from ctrlrt.webhook._keeping import convert_keeping
from ctrlrt.webhook._step import Converter, Step


class ConversionRequest(msgspec.Struct, rename={"desired": "desiredAPIVersion"}):
    uid: str
    desired: str
    objects: list[msgspec.Raw]


class _Head(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str


@dataclass
class _Kind:
    hub: type[Resource]
    #: The step to the hub from each other version.
    spokes: dict[str, Step] = field(default_factory=dict)


class Conversions:
    def __init__(self) -> None:
        self.kinds: dict[tuple[str, str], _Kind] = {}
        self._stored: dict[tuple[str, str], str] = {}

    def declare(self, models: Iterable[type[Resource]]) -> None:
        """Note the storage versions: the first that is declared of each kind."""
        for model in models:
            group, version, kind = names_of(model).gvk
            self._stored.setdefault((group, kind), version)

    def add(self, spoke: type[Resource], hub: type[Resource], to_hub: Converter, from_hub: Converter) -> None:
        gvk, hub_gvk = names_of(spoke).gvk, names_of(hub).gvk
        if gvk == hub_gvk or gvk._replace(version=hub_gvk.version) != hub_gvk:
            raise WiringError(f"{gvk} and {hub_gvk} are not two versions of one kind")
        kind = self.kinds.setdefault((gvk.group, gvk.kind), _Kind(hub))
        if kind.hub is not hub:
            raise WiringError(f"the hub of {gvk.kind} is {kind.hub.__name__}: convert every version to that one")
        if gvk.version in kind.spokes:
            raise WiringError(f"{gvk} has a conversion already")
        kind.spokes[gvk.version] = Step(spoke, hub, to_hub, from_hub)

    async def convert_all(self, request: ConversionRequest) -> list[Json]:
        converted = []
        for number, raw in enumerate(request.objects, 1):
            converted.append(await self.convert(bytes(raw), request.desired))
            if number % 50 == 0:
                await anyio.lowlevel.checkpoint()
        return converted

    async def convert(self, raw: bytes, desired: str) -> Json:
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
        # Of an object whose members an apply removes, the server leaves a null.
        document: Json = {key: value for key, value in msgspec.json.decode(raw).items() if value is not None}
        storage = self._stored.get((source.group, source.kind))
        if source.version in kind.spokes:
            document = await convert_keeping(kind.spokes[source.version], document, storage)
        if target.version in kind.spokes:
            document = await convert_keeping(kind.spokes[target.version].reversed(), document, storage)
        return document
