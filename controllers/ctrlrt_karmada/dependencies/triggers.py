"""Which changes lead to a parent being synced."""

from collections.abc import Iterable
from typing import Any

from ctrlrt import Channel, Event, Manager, PartialObjectMetadata, Request, Resource, Unstructured
from ctrlrt_karmada.api.work import ResourceBinding
from ctrlrt_karmada.dependencies.matching import (
    Candidate,
    dependency_term,
    matches,
    object_terms,
    recorded_dependencies,
)
from ctrlrt_karmada.dependencies.names import PARENT_FINALIZER

_BY_DEPENDENCY = "dependencies-distributor/dependency"


def needs_sync(event: Event[ResourceBinding]) -> bool:
    old = event.old_metadata
    if old and old.generation == event.metadata.generation:
        return False
    if PARENT_FINALIZER in event.metadata.finalizers:
        return True
    spec = event.object.spec
    if event.type == "create":
        return spec.propagate_deps and bool(spec.clusters)
    return spec.propagate_deps or bool(event.old and event.old.spec.propagate_deps)


def specification(obj: Resource) -> dict[str, Any]:
    """The object without its status and the metadata that changes with every write."""
    document = obj.to_dict()
    document.pop("status", None)
    for key in ("resourceVersion", "managedFields"):
        document["metadata"].pop(key, None)
    return document


class ParentWaker:
    """Sends the parents that need a changed object down a channel.

    It is a handler, not a controller of its own: a kind is watched only by replicas whose parents need it.
    """

    def __init__(self, manager: Manager, channel: Channel[PartialObjectMetadata]) -> None:
        self._client, self._channel = manager.client, channel
        manager.cache.add_index(ResourceBinding, _BY_DEPENDENCY, _terms, metadata_only=True)

    async def wake(self, event: Event[Unstructured]) -> Iterable[Request]:
        states = [
            Candidate(event.gvk.api_version, event.gvk.kind, metadata.namespace, metadata.name, metadata.labels)
            for metadata in (event.metadata, event.old_metadata)
            if metadata
        ]
        parents = await self._parents(states)
        # Only now is the object decoded: most are nobody's dependency.
        if parents and (event.old is None or specification(event.old) != specification(event.object)):
            for parent in parents:
                await self._channel.send(parent)
        return ()

    async def _parents(self, states: list[Candidate]) -> list[PartialObjectMetadata]:
        found = {
            binding.metadata.uid: binding
            for term in {term for state in states for term in object_terms(state)}
            for binding in await self._client.list(ResourceBinding, index=(_BY_DEPENDENCY, term), metadata_only=True)
        }
        return [
            binding
            for binding in found.values()
            if any(matches(each, obj) for each in recorded_dependencies(binding.metadata.annotations) for obj in states)
        ]


def _terms(binding: Resource) -> Iterable[str]:
    if binding.metadata.deletion_timestamp:
        return ()
    return map(dependency_term, recorded_dependencies(binding.metadata.annotations))
