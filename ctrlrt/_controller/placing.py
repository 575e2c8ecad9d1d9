"""Tells a cache which keys a controller's watch wakes, so that a sharded one holds just the objects that they need."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.division import Placement
from ctrlrt._controller.children.marks import mark_on
from ctrlrt._controller.event import Handler
from ctrlrt._controller.owners import for_object
from ctrlrt._controller.scheduler import Scheduler
from ctrlrt._objects.envelope import Identity, Metadata, Parts
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import PartialObjectMetadata, Unstructured, names_of
from ctrlrt._telemetry.reconciliation import current_reconciliation

_decode_metadata = msgspec.json.Decoder(Metadata).decode


def note_watch(
    controller: str,
    scheduler: Scheduler[Any],
    cluster: Cluster,
    view: KindView,
    handler: Handler[Any, Any],
    parent: tuple[Cluster, KindView] | None,
) -> None:
    """`parent` is the controller's primary kind if the watch comes from `.owns`.

    Raises `WiringError` for a watch of a sharded view that begins after the manager's start.
    """
    placement, lessee = None, scheduler.shards.lessee if scheduler.shards else None
    if parent is not None:
        placement = Placement(lessee, scheduler.shard, _Parentage(controller, view.gvk, *parent))
    elif handler is for_object:
        placement = Placement(lessee, scheduler.shard, None)
    cluster_internals(cluster).informers.divisions.note_watch(controller, view, placement)


class _Parentage:
    """An object's parents are its controller and the one that its mark names. They differ only after a hand edit."""

    def __init__(self, controller: str, child: GroupVersionKind, cluster: Cluster, view: KindView) -> None:
        self._controller, self._child, self._view = controller, child, view
        self._cluster, self._kind = cluster_internals(cluster), (view.gvk.group, view.gvk.kind)
        has_model = view.model not in (Unstructured, PartialObjectMetadata)
        self._namespaced = names_of(view.model).namespaced if has_model else None

    def parents_of(self, identity: Identity, parts: Parts) -> set[Request]:
        metadata = _decode_metadata(parts.get("metadata", b"{}"))
        parents = {
            Request(namespace=namespace, name=owner.name)
            for owner in metadata.owner_references
            if owner.controller and (owner.api_version.rpartition("/")[0], owner.kind) == self._kind
            for namespace in self._owners_namespaces(identity.namespace)
        }
        if (mark := mark_on(self._child, metadata)) and mark.parent[:2] == self._kind:
            parents.add(mark.parent.key)
        return parents

    def reconciled_parent(self, uid: str) -> Request | None:
        reconciliation, informer = current_reconciliation.get(), self._cluster.informers.existing(self._view)
        if reconciliation is None or reconciliation.controller != self._controller or informer is None:
            return None
        key = reconciliation.key
        assert isinstance(key, Request)
        partition = informer.partition(key.namespace)
        entry = partition.store.get(key.namespace, key.name) if partition else None
        return key if entry is not None and entry.uid == uid else None

    def _owners_namespaces(self, childs: str) -> Iterator[str]:
        """Only the server knows the scope of a kind that has no model. Until it has said, either may be right."""
        if self._namespaced is None and (resource := self._cluster.reads.discovery.known(self._view.gvk)):
            self._namespaced = resource.namespaced
        if self._namespaced is not False:
            yield childs
        if self._namespaced is not True:
            yield ""
