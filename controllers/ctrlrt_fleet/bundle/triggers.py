"""Which Bundles a change concerns. Naming too many costs only a pass that writes nothing."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ctrlrt
from ctrlrt.predicates import annotations_changed, any_of, changed, generation_changed, labels_changed
from ctrlrt_fleet.api import REPO_LABEL, Bundle, BundleNamespaceMapping, Cluster
from ctrlrt_fleet.bundle.inventory import NAMESPACE
from ctrlrt_fleet.bundle.objectset import SET_ID_ANNOTATION, bundle_of
from ctrlrt_fleet.bundle.targets import mapping_selectors

Keys = list[ctrlrt.Request]

_BY_AUDIENCE = "bundle-audience"
_ANY_CLUSTER = "*"


def _deployment_namespace(cluster: Cluster) -> str:
    return cluster.status.namespace


# Agents write a Cluster's status all the time, and only `status.namespace` matters here.
cluster_changed = any_of(generation_changed, labels_changed, annotations_changed, changed(_deployment_namespace))


def is_news(event: ctrlrt.Event[Any]) -> bool:
    """False for events of the first list, since every Bundle gets a pass at the start anyway."""
    return not event.initial


class Triggers:
    def __init__(self, manager: ctrlrt.Manager, note_cluster_change: Callable[[ctrlrt.Request, str], None]) -> None:
        self._client, self._covers = manager.client, manager.cluster.covers
        self._note_cluster_change = note_cluster_change
        manager.cache.add_index(Bundle, _BY_AUDIENCE, _audience, metadata_only=True)

    def of_deployment(self, metadata: ctrlrt.Metadata) -> Keys:
        # A Bundle outside our namespaces is somebody else's, and must not be taken for one that is gone.
        key = bundle_of(metadata.labels)
        return [key] if key and self._covers(key.namespace) else []

    async def of_cluster(self, event: ctrlrt.Event[Cluster]) -> Keys:
        metadata, keys = event.metadata, []
        for namespace, selector in await self._offered_to(metadata.namespace):
            for audience in (_ANY_CLUSTER, f"fleet-agent-{metadata.name}"):
                index = _BY_AUDIENCE, audience
                keys += _keys(
                    await self._client.list(
                        Bundle, metadata_only=True, namespace=namespace, labels=selector, index=index
                    )
                )
        for key in keys:
            self._note_cluster_change(key, f"{metadata.namespace}/{metadata.name}")
        return keys

    async def of_group(self, metadata: ctrlrt.Metadata) -> Keys:
        return await self._bundles(await self._offered_to(metadata.namespace))

    async def of_mapping(self, metadata: ctrlrt.Metadata) -> Keys:
        return await self._bundles([(metadata.namespace, ctrlrt.Selector(""))])

    async def of_namespace(self, metadata: ctrlrt.Metadata) -> Keys:
        return await self._bundles(await self._mapped_to(metadata.labels))

    async def of_git_repo(self, event: ctrlrt.Event[Any]) -> Keys:
        if event.type != "delete":
            return []
        bundles = await self._client.list(Bundle, metadata_only=True, namespace=event.metadata.namespace)
        return _keys(bundle for bundle in bundles if bundle.metadata.labels.get(REPO_LABEL) == event.metadata.name)

    async def _offered_to(self, name: str) -> list[tuple[str, ctrlrt.Selector]]:
        """Where the Bundles for a namespace's clusters are, and which of them there."""
        namespace = await self._client.find(NAMESPACE, name, metadata_only=True)
        own = [(name, ctrlrt.Selector(""))] if self._covers(name) else []
        return own + (await self._mapped_to(namespace.metadata.labels) if namespace else [])

    async def _mapped_to(self, labels: Mapping[str, str]) -> list[tuple[str, ctrlrt.Selector]]:
        # A mapping that cannot be read fails the Bundles of its own namespace, and must not hide other changes.
        mappings = await self._client.list(BundleNamespaceMapping, on_invalid=lambda _: None)
        return [
            (mapping.metadata.namespace, selectors[0])
            for mapping in mappings
            if (selectors := mapping_selectors(mapping)) and selectors[1].matches(labels)
        ]

    async def _bundles(self, places: Iterable[tuple[str, ctrlrt.Selector]]) -> Keys:
        keys = []
        for namespace, selector in places:
            keys += _keys(await self._client.list(Bundle, metadata_only=True, namespace=namespace, labels=selector))
        return keys


def _audience(bundle: ctrlrt.PartialObjectMetadata) -> list[str]:
    for_agent = bundle.metadata.annotations.get(SET_ID_ANNOTATION) == "fleet-manage-agent"
    return [bundle.metadata.name if for_agent else _ANY_CLUSTER]


def _keys(bundles: Iterable[ctrlrt.PartialObjectMetadata]) -> Keys:
    return [ctrlrt.Request(namespace=bundle.metadata.namespace, name=bundle.metadata.name) for bundle in bundles]
