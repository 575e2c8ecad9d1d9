"""Follows objects that carry a finalizer after they have left the cache's selector.

The finalizer stays on them, since dropping it would leak whatever the clean-up frees. A second watch, of metadata and
without the selector, tells when one is deleted. All it relies on is stored on the object, so a restart loses nothing.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import anyio
import msgspec

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.entry import Entry, Packer
from ctrlrt._cache.informer import Informer
from ctrlrt._cache.scope import Scope
from ctrlrt._client.live import Target
from ctrlrt._controller.claims import Claims
from ctrlrt._controller.event import Event
from ctrlrt._controller.pipeline import Pipeline
from ctrlrt._controller.result import Result
from ctrlrt._controller.subscriptions import KindSubscription
from ctrlrt._objects.envelope import Metadata, identity_in, metadata_of, parts_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import PartialObjectMetadata, Unstructured, decode
from ctrlrt._objects.selectors import FieldSelector, only_terms
from ctrlrt.errors import Conflict, NotFound

# Seconds that another instance has to finish a deletion, before an Event says why this one does not.
_PATIENCE = 300.0


class _PrivateView(KindView):
    """Equal only to itself, so that its settings never reach users' metadata-only reads of the kind."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


class Departures:
    """For one controller's finalizer. The cache may be configured after the controller, so use it only once running."""

    def __init__(self, cluster: Cluster, view: KindView, finalizer: Callable[[], str]) -> None:
        self._cluster, self.informers, self._view, self._name_finalizer = (
            cluster,
            cluster_internals(cluster).informers,
            view,
            finalizer,
        )
        self.unselected = _PrivateView(view.gvk, PartialObjectMetadata)

    def subscription(self, pipeline: Pipeline) -> KindSubscription:
        """The second watch. Its pipeline takes `wakes` as its predicate."""
        return _DepartureSubscription(self, pipeline)

    @cached_property
    def possible(self) -> bool:
        """Whether an object can leave the selector at all. If so, this also sets up the cache for the second watch."""
        scope, lasting = self._scope, _lasting(self._view, self._scope.fields)
        if scope.labels.empty and lasting == scope.fields:
            return False
        self.informers.scopes[self.unselected] = Scope(
            scope.namespaces, fields=lasting, transform=self._trim, resync=0, sharded=scope.sharded
        )
        if self._view in self.informers.optional:
            self.informers.optional.add(self.unselected)
        return True

    def wakes(self, event: Event[Any]) -> bool:
        """Passes the start of a deletion, and later changes of labels or claims, unless the first watch sees them."""
        new, old = event.metadata, event.old_metadata
        if not self._awaits_cleanup(new) or (self._scope.fields.empty and self._scope.labels.matches(new.labels)):
            return False
        return old is None or not self._awaits_cleanup(old) or _placement(old) != _placement(new)

    async def needs_claim(self, entry: Entry) -> bool:
        """Whether a cached object must be claimed before any work is done for it."""
        if self._scope.transform is not None:
            # The transform may have dropped the annotation.
            _, other = await cluster_internals(self._cluster).reads.entry(self.unselected, entry.namespace, entry.name)
            entry = other or entry
        metadata = metadata_of(entry.raw)
        if self._finalizer in metadata.finalizers:
            return not self._claims.include_ours(metadata.annotations)
        return metadata.deletion_timestamp is None

    async def claim(self, entry: Entry) -> None:
        """Save the finalizer and our claim in one write, unless the object has changed. Read the cache again after it.

        The whole object is fetched, since a cached one may lack the fields that other instances select by.
        """
        reads, gvk = cluster_internals(self._cluster).reads, self._view.gvk
        raw = await reads.live.fetch(KindView(gvk, Unstructured), entry.namespace, entry.name)
        if raw is None or (metadata := metadata_of(raw)).resource_version != entry.version:
            reads.own_writes.doubt(Target(await reads.live.resource(gvk), entry.namespace, entry.name))
            return
        change: dict[str, Any] = {"annotations": self._claims.with_ours(msgspec.json.decode(raw))}
        if self._finalizer not in metadata.finalizers and metadata.deletion_timestamp is None:
            change["finalizers"] = [*metadata.finalizers, self._finalizer]
        with suppress(Conflict, NotFound):
            await self._cluster.client.patch(decode(Unstructured, raw), {"metadata": change})

    async def find(self, request: Request) -> tuple[Informer, Entry] | Result | None:
        """Look up a key that the cache lacks. Returns the object if we must clean it up, else the result."""
        _, entry = await cluster_internals(self._cluster).reads.entry(self.unselected, request.namespace, request.name)
        if entry is None or not self._awaits_cleanup(metadata := metadata_of(entry.raw)):
            return None
        if not self._claims.include_ours(metadata.annotations):
            return self._leave_to_others(entry, metadata)
        informer = self.informers.get(self._view)
        raw = await cluster_internals(self._cluster).reads.live.fetch(self._view, request.namespace, request.name)
        if raw is None or not self._awaits_cleanup(metadata := metadata_of(raw)):
            return None
        if not self._claims.include_ours(metadata.annotations):
            return None
        return informer, Packer(informer.gvk, informer.metadata_only, self._scope)(parts_of(raw), identity_in(raw))

    @cached_property
    def _finalizer(self) -> str:
        return self._name_finalizer()

    @cached_property
    def _scope(self) -> Scope:
        return self.informers.scope_of(self._view)

    @cached_property
    def _claims(self) -> Claims:
        return Claims(self._finalizer, self._scope)

    def _awaits_cleanup(self, metadata: Metadata) -> bool:
        return metadata.deletion_timestamp is not None and self._finalizer in metadata.finalizers

    def _trim(self, document: dict[str, Any]) -> dict[str, Any]:
        """The second watch holds every object of the kind, so it keeps only what is read here."""
        metadata, name = document["metadata"], self._claims.annotation
        kept = {key: metadata[key] for key in ("labels", "finalizers", "deletionTimestamp") if key in metadata}
        if claims := (metadata.get("annotations") or {}).get(name):
            kept["annotations"] = {name: claims}
        return {"metadata": kept}

    def _leave_to_others(self, entry: Entry, metadata: Metadata) -> Result | None:
        assert metadata.deletion_timestamp is not None
        waited = (cluster_internals(self._cluster).rest.clock.now() - metadata.deletion_timestamp).total_seconds()
        if waited < _PATIENCE:
            return Result(requeue_after=max(_PATIENCE - waited, 1))
        selector = ",".join(filter(None, (self._claims.ours.labels, self._claims.ours.fields)))
        message = (
            f"The instance that selects {selector} leaves the finalizer {self._finalizer} alone, since the object "
            "may belong to another instance. If no other instance selects the object, edit it to match "
            "that selector, and the clean-up will run"
        )
        self.informers.warn(self._view.gvk, entry, "CleanupUnclaimed", message)
        return None


class _DepartureSubscription(KindSubscription):
    def __init__(self, departures: Departures, pipeline: Pipeline) -> None:
        super().__init__(departures.informers, departures.unselected, pipeline)
        self._departures = departures

    async def run(self) -> None:
        if self._departures.possible:
            await super().run()
        else:
            self.synced.set()
            await anyio.sleep_forever()


def _placement(metadata: Metadata) -> object:
    return metadata.labels, metadata.annotations


def _lasting(view: KindView, fields: FieldSelector) -> FieldSelector:
    """The terms that no object can leave, so that an agent on each node need not watch every Pod.

    Names never change, nor does a Pod's node once it is set.
    """
    is_pod = (view.gvk.group, view.gvk.kind) == ("", "Pod")
    return only_terms(
        fields,
        lambda path, equal, value: (
            path in ("metadata.name", "metadata.namespace")
            or (is_pod and path == "spec.nodeName" and equal and value != "")
        ),
    )
