"""A cached object: its JSON, beside the little that the cache itself needs to know."""

import sys
from typing import Any

import msgspec
import structlog

from ctrlrt._cache.scope import Scope, Transform
from ctrlrt._client.ensure.wanted import ANNOTATION_PREFIX
from ctrlrt._objects.envelope import Identity, Parts, Trimmer, parts_of
from ctrlrt._objects.gvk import GroupVersionKind

#: A namespace and a name.
Key = tuple[str, str]

_ENSURED = ANNOTATION_PREFIX.encode()

log = structlog.get_logger()


class Entry(msgspec.Struct, gc=False):
    """Never changed once made. The garbage collector does not track it, so a large cache does not slow collections."""

    namespace: str
    name: str
    uid: str
    version: str
    raw: bytes
    #: Kept, out of readers' sight, for the objects that `ensure` has written: it tells drift by them.
    managed_fields: bytes = b""


class _Labels(msgspec.Struct, gc=False):
    labels: dict[str, str] | None = None


class _Labelled(msgspec.Struct, gc=False):
    metadata: _Labels


_decode_labelled = msgspec.json.Decoder(_Labelled).decode


def labels_of(raw: bytes) -> dict[str, str]:
    return _decode_labelled(raw).metadata.labels or {}


def same_version(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.version == other.version != "" and one.uid == other.uid


def as_number(version: str) -> int | None:
    """Within one kind, resourceVersions that are integers can be compared. An aggregated server may use others."""
    return int(version) if version.isascii() and version.isdigit() and len(version) < 100 else None


class Packer:
    """Makes entries of the objects of one informer."""

    def __init__(self, gvk: GroupVersionKind, metadata_only: bool, scope: Scope) -> None:
        self._gvk, self._transform = gvk, scope.transform
        self._trim = Trimmer(gvk, metadata_only=metadata_only, managed_fields=scope.managed_fields)

    def __call__(self, parts: Parts, identity: Identity) -> Entry:
        raw = self._trim(parts)
        if self._transform is not None:
            raw = self._transformed(raw, self._transform, identity)
        owners = bytes(parts_of(parts["metadata"]).get("managedFields", b"")) if _ENSURED in raw else b""
        namespace = sys.intern(identity.namespace)
        return Entry(namespace, identity.name, identity.uid, identity.resource_version, raw, owners)

    def _transformed(self, raw: bytes, transform: Transform, identity: Identity) -> bytes:
        """The identity always survives, since guarded writes depend on it."""
        try:
            document: dict[str, Any] = msgspec.json.decode(raw)
            if (returned := transform(document)) is not None:
                document = returned
            kept = {key: value for key, value in msgspec.to_builtins(identity).items() if value}
            head = {"apiVersion": self._gvk.api_version, "kind": self._gvk.kind}
            whole = {**document, **head, "metadata": {**document.get("metadata", {}), **kept}}
            return bytes(memoryview(msgspec.json.encode(whole)))
        except Exception as error:
            subject = {"kind": self._gvk.kind, "namespace": identity.namespace, "name": identity.name}
            log.error("A transform failed, so the object is cached whole", **subject, error=type(error).__name__)
            return raw
