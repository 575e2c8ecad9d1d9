"""Reads the objects of a kind that a controller owns."""

import copy
from collections.abc import Container
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec

from ctrlrt._cache.cached_reads import CachedReads
from ctrlrt._cache.cluster import Cluster
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import NamespaceNotCached, Scope
from ctrlrt._client.client import Client, ClientParts, parts_of_client
from ctrlrt._client.listing import Collection
from ctrlrt._client.live import Stored, Target, whole
from ctrlrt._clusters.clusters import Clusters
from ctrlrt._controller.children.marks import ANNOTATION, Mark, Name, index_term, index_terms, mark_on
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import Metadata, metadata_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import PartialObjectMetadata, Unstructured
from ctrlrt._telemetry.tasks import side_by_side
from ctrlrt.errors import NoKindMatch, WiringError


class Marked(NamedTuple):
    """An object that carries a mark of its own."""

    kind: "OwnedKind"
    metadata: Metadata
    mark: Mark


@dataclass(frozen=True)
class OwnedKind:
    """One call of `.owns`, in one cluster."""

    view: KindView
    client: Client
    #: Whether `client` is that of another cluster than the parent's.
    remote: bool
    #: The name of that cluster, if it is a member.
    cluster: str = ""

    @property
    def parts(self) -> ClientParts:
        return parts_of_client(self.client)

    @property
    def optional(self) -> bool:
        return isinstance(source := self.parts.source, CachedReads) and source.is_optional(self.view)

    @property
    def selection(self) -> Roster[str] | None:
        """The namespaces that the cache holds in the parent's cluster, if they can change."""
        return namespaces if not self.remote and isinstance(namespaces := self._scope.namespaces, Roster) else None

    async def stored(self, target: Target) -> Stored | None:
        """The whole object. A cache's word that there is none is enough, since the write that follows only creates."""
        source = self.parts.source
        if isinstance(source, CachedReads):
            _, entry = await source.entry(self.view, target.namespace, target.name)
            if entry is None:
                return None
            if self.view.metadata_only or self._scope.transform is not None:
                return await self.fetch(target)
        return await source.stored(self.view, target, managed_fields=True)

    async def current(self, target: Target) -> Stored | None:
        """As `stored`, for a caller that needs no `managedFields` and so spares a request."""
        source = self.parts.source
        if not isinstance(source, CachedReads) or self.view.metadata_only or self._scope.transform is not None:
            return await self.stored(target)
        _, entry = await source.entry(self.view, target.namespace, target.name)
        return Stored(entry.raw) if entry else None

    async def fetch(self, target: Target) -> Stored | None:
        return await self.parts.sender.live.stored(KindView(self.view.gvk, Unstructured), target, managed_fields=True)

    def check_cached(self, child: Name, body: Json) -> None:
        """Raise `WiringError` if pruning would not find the child, because of its namespace or a transform."""
        scope = self._scope
        if not scope.covers(child.namespace):
            if isinstance(scope.namespaces, Roster):
                raise scope.refusal(child.kind, child.namespace)
            raise NamespaceNotCached(
                f"{child} was not written, since it could never be pruned: the cache holds that kind only in "
                f"{', '.join(sorted(scope.namespaces))}. Widen it with --namespace, or with "
                f"cache.configure({child.kind}, all_namespaces=True)"
            )
        if scope.transform is None:
            return
        document = copy.deepcopy(body)
        try:
            returned = scope.transform(document)
        except Exception:
            return  # It may need what only the server fills in. Where it fails, the cache holds the whole object.
        kept = (document if returned is None else returned).get("metadata", {})
        if ANNOTATION not in (kept.get("annotations") or {}) or (
            body["metadata"].get("ownerReferences") and not kept.get("ownerReferences")
        ):
            raise WiringError(
                f"{child} was not written, since it could never be pruned: the cache's transform of that kind "
                f"must keep metadata.ownerReferences and the annotation {ANNOTATION}"
            )

    async def marked(self, parent_uid: str, but: Container[str], fresh: bool) -> list[Marked]:
        """The objects whose mark names that parent, `but` for those with these UIDs.

        If `fresh`, the server vouches for the answer, which also has the objects that have left the cache's selector.
        """
        source, scope = self.parts.source, self._scope
        if not isinstance(source, CachedReads):
            found = await self._listed()
        else:
            narrowed = fresh and (scope.selective or scope.transform is not None)
            term = index_term(parent_uid, self.cluster)
            try:
                entries = await source.indexed(self.view, index_terms, term, fresh=fresh and not narrowed)
            except NoKindMatch:
                return []  # Its CRD is gone. For a kind that may still have objects, the cache raises another error.
            found = await self._listed() if narrowed else [entry.raw for entry in entries if entry.uid not in but]
        return [
            Marked(self, metadata, mark)
            for metadata in sorted(map(metadata_of, found), key=lambda each: (each.namespace, each.name))
            if (mark := mark_on(self.view.gvk, metadata)) and metadata.uid not in but
            if (mark.uid, mark.remote, mark.cluster) == (parent_uid, self.remote, self.cluster)
        ]

    async def _listed(self) -> list[bytes]:
        live, found = self.parts.sender.live, []
        resource, trim = await live.resource(self.view.gvk), whole(KindView(self.view.gvk, PartialObjectMetadata))
        for namespace in sorted(self._scope.namespaces) if resource.namespaced and not self._scope.everywhere else [""]:
            with live.served(resource):
                found += (await Collection(live.rest, resource, namespace, "", "", True).fetch(trim))[0]
        return found

    @property
    def _scope(self) -> Scope:
        source = self.parts.source
        return source.scope_of(self.view) if isinstance(source, CachedReads) else _EVERYTHING


_EVERYTHING = Scope()


@dataclass(frozen=True)
class MemberKind:
    """One call of `.owns`, for all present and future members."""

    view: KindView
    members: Clusters
    remote: bool = True


#: What one call of `.owns` declares.
Owned = OwnedKind | MemberKind


def owned_kind(view: KindView, cluster: Cluster | Clusters, parents: Cluster) -> Owned:
    if isinstance(cluster, Clusters):
        return MemberKind(view, cluster)
    return OwnedKind(view, cluster.client, cluster is not parents)


async def marked_among(
    kinds: list[OwnedKind], parent_uid: str, *, but: Container[str] = (), fresh: bool = False
) -> list[Marked]:
    """As `OwnedKind.marked`, with the kind that was owned last first. Two views of a kind may hold one object."""
    reads = [partial(kind.marked, parent_uid, but, fresh) for kind in reversed(kinds)]
    # The server takes about a second to vouch for a quiet kind.
    found = await side_by_side(reads) if fresh else [await read() for read in reads]
    return [*{each.metadata.uid: each for of_a_kind in found for each in of_a_kind}.values()]


def metadata_in(document: Json) -> Metadata:
    return msgspec.convert(document["metadata"], Metadata)
