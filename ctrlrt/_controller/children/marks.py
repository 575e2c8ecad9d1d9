"""The annotation that makes an object a child, and the finalizer that goes with it on the parent."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from ctrlrt._cache.entry import Entry
from ctrlrt._client.ensure.wanted import ANNOTATION_PREFIX, annotation_of
from ctrlrt._objects.envelope import Metadata, metadata_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.request import Request

PREFIX = "children.ctrlrt.dev/"
ANNOTATION = f"{PREFIX}member"
PLACES_PREFIX = "places.ctrlrt.dev/"

_IN_JSON = ANNOTATION.encode()

#: What deletes a child with its parent: the garbage collector, our finalizer, or nothing.
Cleanup = Literal["owner", "finalizer", "never"]


class Name(NamedTuple):
    """Names an object in any version of its kind."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> Request:
        return Request(namespace=self.namespace, name=self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Mark(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Other controllers copy annotations, so a mark names the object that it was written on, and counts only there."""

    #: The controller's field manager.
    set: str
    parent: Name
    uid: str
    child: Name
    cleanup: Cleanup
    #: Whether the child is in another cluster than its parent.
    remote: bool = False
    #: The name of its member cluster. Another name may reach the same server, and must leave the child alone.
    cluster: str = ""

    @property
    def subject(self) -> str:
        """The child, for a message."""
        return f"Cluster {self.cluster}: {self.child}" if self.cluster else str(self.child)

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


_decode = msgspec.json.Decoder(Mark).decode


def name_of(gvk: GroupVersionKind, namespace: str, name: str) -> Name:
    return Name(gvk.group, gvk.kind, namespace, name)


def mark_on(gvk: GroupVersionKind, metadata: Metadata) -> Mark | None:
    """The object's own mark. One that was copied from another object, or that cannot be read, is none."""
    mark = _written_in(metadata.annotations)
    return mark if mark and mark.child == (gvk.group, gvk.kind, metadata.namespace, metadata.name) else None


def index_term(parent_uid: str, cluster: str) -> str:
    """Members that share a server all cache each other's children, and none must have to go through them."""
    return f"{parent_uid} {cluster}" if cluster else parent_uid


def index_terms(entry: Entry) -> tuple[str, ...]:
    """The cache's index of children. It also finds copied marks."""
    mark = _written_in(metadata_of(entry.raw).annotations) if _IN_JSON in entry.raw else None
    return (index_term(mark.uid, mark.cluster),) if mark else ()


def finalizer_of(set_name: str) -> str:
    return PREFIX + annotation_of(set_name).removeprefix(ANNOTATION_PREFIX)


def places_annotation_of(set_name: str) -> str:
    return PLACES_PREFIX + finalizer_of(set_name).removeprefix(PREFIX)


def _written_in(annotations: Mapping[str, str]) -> Mark | None:
    if (text := annotations.get(ANNOTATION)) is None:
        return None
    try:
        return _decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None
