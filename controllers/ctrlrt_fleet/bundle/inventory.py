"""Reads a pass's inputs. A pass looks at every cluster, so each version of an object is decoded only once."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import anyio

import ctrlrt
from ctrlrt_fleet.api import Bundle, BundleDeployment, BundleNamespaceMapping, Cluster, ClusterGroup
from ctrlrt_fleet.bundle.objectset import HASH_LABEL, bundle_of, set_hash
from ctrlrt_fleet.bundle.summary import Found
from ctrlrt_fleet.bundle.targets import Candidate, Group, mapping_selectors

R = TypeVar("R", bound=ctrlrt.Resource)
V = TypeVar("V")

NAMESPACE = ctrlrt.GroupVersionKind("", "v1", "Namespace")

_BY_SET = "bundle-set"
_MAX_LOOKUPS = 10


class Survey(NamedTuple):
    """The clusters that a Bundle could be for."""

    clusters: list[Candidate]
    groups: list[Group]


class _Digests(Generic[R, V]):
    """Digests of cached objects. One lasts as long as some Bundle's memory holds it, and all Bundles share it."""

    def __init__(self, client: ctrlrt.Client, kind: type[R], digest: Callable[[R], V]) -> None:
        self._client, self._kind, self._digest = client, kind, digest
        self._known: WeakValueDictionary[tuple[str, str], V] = WeakValueDictionary()

    async def of(self, listed: Iterable[ctrlrt.PartialObjectMetadata]) -> list[V]:
        digests = []
        for metadata in (obj.metadata for obj in listed):
            digest = self._known.get((metadata.uid, metadata.resource_version))
            if digest := digest or await self.find(metadata.namespace, metadata.name):
                digests.append(digest)
        return digests

    async def find(self, namespace: str, name: str) -> V | None:
        if (obj := await self._client.find(self._kind, name, namespace=namespace)) is None:
            return None
        await anyio.lowlevel.checkpoint()
        return self._known.setdefault((obj.metadata.uid, obj.metadata.resource_version), self._digest(obj))


class Inventory:
    def __init__(self, manager: ctrlrt.Manager) -> None:
        self._client, self._server = manager.client, manager.api_reader
        self._clusters = _Digests(self._client, Cluster, Candidate.of)
        self._deployments = _Digests(self._client, BundleDeployment, Found.of)
        # A mapping can target clusters outside --namespace, and an unseen cluster would lose its deployment.
        for kind in (Cluster, BundleDeployment):
            manager.cache.configure(kind, all_namespaces=True)
            manager.cache.configure(kind, all_namespaces=True, metadata_only=True)
        manager.cache.configure(ClusterGroup, all_namespaces=True)
        manager.cache.add_index(BundleDeployment, _BY_SET, _sets, metadata_only=True)

    async def survey(self, bundle: Bundle, *, live: bool = False) -> Survey:
        """From the cache, or else from the server."""
        reader = self._server if live else self._client
        survey = Survey([], [])
        for namespace in await _namespaces(reader, bundle):
            if live:
                survey.clusters.extend(map(Candidate.of, await reader.list(Cluster, namespace=namespace)))
            else:
                survey.clusters.extend(await self._cached_clusters(bundle, namespace))
            survey.groups.extend(map(Group.of, await reader.list(ClusterGroup, namespace=namespace)))
        return survey

    async def deployments(self, bundle: ctrlrt.Request) -> list[Found]:
        """The BundleDeployments with the Bundle's hash or with its name in their labels, in any namespace."""
        index = _BY_SET, set_hash(bundle)
        return await self._deployments.of(await self._client.list(BundleDeployment, metadata_only=True, index=index))

    async def live_deployments(self, bundle: ctrlrt.Request) -> list[Found]:
        """The BundleDeployments with the Bundle's hash, from the server."""
        labels = {HASH_LABEL: set_hash(bundle)}
        return [Found.of(each) for each in await self._server.list(BundleDeployment, labels=labels)]

    async def deployment(self, namespace: str, name: str) -> Found | None:
        return await self._deployments.find(namespace, name)

    async def _cached_clusters(self, bundle: Bundle, namespace: str) -> list[Candidate]:
        names = {target.cluster_name for target in bundle.spec.targets}
        if "" in names or len(names) > _MAX_LOOKUPS:
            return await self._clusters.of(await self._client.list(Cluster, metadata_only=True, namespace=namespace))
        # Each cluster has a Bundle of its own for its agent, and these must not each go through all the others.
        return [cluster for name in sorted(names) if (cluster := await self._clusters.find(namespace, name))]


async def _namespaces(reader: ctrlrt.Reader, bundle: Bundle) -> list[str]:
    names = {bundle.metadata.namespace}
    for mapping in await reader.list(BundleNamespaceMapping, namespace=bundle.metadata.namespace):
        if (selectors := mapping_selectors(mapping)) and selectors[0].matches(bundle.metadata.labels):
            chosen = await reader.list(NAMESPACE, metadata_only=True, labels=selectors[1])
            names.update(namespace.metadata.name for namespace in chosen)
    return sorted(names)


def _sets(deployment: ctrlrt.PartialObjectMetadata) -> list[str]:
    labels = deployment.metadata.labels
    named = bundle_of(labels)
    return [labels.get(HASH_LABEL, ""), set_hash(named) if named else ""]
