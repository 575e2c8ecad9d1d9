"""Reads and trims an object's JSON without decoding its body."""

from datetime import datetime

import msgspec

from ctrlrt._objects.gvk import GroupVersionKind

Parts = dict[str, msgspec.Raw]


class Owner(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A read-only copy of an owner reference, as found in `Metadata.owner_references`."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """A read-only copy of the parts of an object's metadata that predicates and handlers need."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()


class Identity(msgspec.Struct, gc=False, rename="camel"):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class _Identified(msgspec.Struct, gc=False):
    metadata: Identity = msgspec.field(default_factory=Identity)


class _Head(msgspec.Struct, gc=False):
    metadata: Metadata = Metadata()


parts_of = msgspec.json.Decoder(Parts).decode
_head_of = msgspec.json.Decoder(_Head).decode
_decode_identity = msgspec.json.Decoder(Identity).decode
_decode_identified = msgspec.json.Decoder(_Identified).decode


def identity_of(parts: Parts) -> Identity:
    return _decode_identity(parts.get("metadata", b"{}"))


def identity_in(raw: bytes) -> Identity:
    return _decode_identified(raw).metadata


def metadata_of(raw: bytes) -> Metadata:
    return _head_of(raw).metadata


class Trimmer:
    """Prepares objects of one kind for the cache: adds `apiVersion` and `kind`, and drops the unwanted parts."""

    def __init__(self, gvk: GroupVersionKind, *, metadata_only: bool, managed_fields: bool) -> None:
        # Items of a list of built-in objects come without these, and bare metadata comes under another kind.
        self._type = {"apiVersion": gvk.api_version, "kind": gvk.kind}
        self._metadata_only, self._managed_fields = metadata_only, managed_fields

    def __call__(self, parts: Parts) -> bytes:
        metadata = parts_of(parts.get("metadata", b"{}"))
        if not self._managed_fields:
            metadata.pop("managedFields", None)
        body = {} if self._metadata_only else parts
        # The copy drops the encoder's spare capacity, which would stay with every cached object.
        return bytes(memoryview(msgspec.json.encode({**body, **self._type, "metadata": metadata})))
