"""Which objects have their replicas or resources set by a HorizontalPodAutoscaler or an Hvpa."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import ctrlrt
from ctrlrt_gardener.managed_resource import target
from ctrlrt_gardener.managed_resource.identity import Equivalences, Ref
from ctrlrt_gardener.managed_resource.merge import Scaling
from ctrlrt_gardener.managed_resource.trees import map_at, value_at

HPA = ctrlrt.GroupVersionKind("autoscaling", "v1", "HorizontalPodAutoscaler")
HVPA = ctrlrt.GroupVersionKind("autoscaling.k8s.io", "v1alpha1", "Hvpa")

_BY_TARGET = "managed-resource.target"


class Scaled(NamedTuple):
    """What one autoscaler does, and to which object."""

    target: Ref
    scaling: Scaling


class Autoscalers:
    """Either kind may be missing from the cluster; any other failure to list one is raised."""

    def __init__(self, cluster: ctrlrt.Cluster) -> None:
        self._cluster = cluster

    async def cached(self, refs: Sequence[Ref]) -> list[Scaled]:
        """The cached autoscalers whose targets have the namespace and name of one of `refs`.

        This may miss some, as when a kind is not served just now. Only `live` can show that an object has none.
        """
        found: list[ctrlrt.Unstructured] = []
        places = dict.fromkeys(map(_place, refs))
        for kind in (HPA, HVPA):
            with suppress(ctrlrt.NoKindMatch):
                served = (await self._cluster.client.discovery.preferred(kind.group, kind.kind)).gvk
                self._cluster.cache.add_index(served, _BY_TARGET, _target_places)
                for place in places:
                    found += await self._cluster.client.list(served, index=(_BY_TARGET, place))
        return [scaled for obj in found for scaled in _scaled(obj)]

    async def live(self, namespace: str) -> list[Scaled]:
        """Raises `NoKindMatch` if autoscalers may exist that no served version shows."""
        found: list[ctrlrt.Unstructured] = []
        reader = self._cluster.api_reader
        for kind in (HPA, HVPA):
            try:
                found += await reader.list(kind, namespace=namespace)
            except ctrlrt.NoKindMatch:
                reader.discovery.forget(kind)  # Discovery remembers a missing kind for a moment.
                if served := await target.served_version(reader.discovery, (kind.group, kind.kind)):
                    found += await reader.list(served, namespace=namespace)
        return [scaled for obj in found for scaled in _scaled(obj)]


def scaling_by_key(autoscalers: Iterable[Scaled], equivalences: Equivalences) -> dict[str, Scaling]:
    by_key: dict[str, Scaling] = {}
    for ref, scaling in autoscalers:
        key = equivalences.key(ref)
        by_key[key] = by_key.get(key, Scaling.NONE) | scaling
    return by_key


def _place(ref: Ref) -> str:
    return f"{ref.namespace}/{ref.name}"


def _target_places(autoscaler: ctrlrt.Unstructured) -> list[str]:
    return [_place(scaled.target) for scaled in _scaled(autoscaler)]


def _scaled(autoscaler: ctrlrt.Unstructured) -> Iterator[Scaled]:
    """What the autoscaler scales, or nothing if its target is malformed."""
    spec = autoscaler.get("spec")
    if autoscaler.kind == HPA.kind:
        reference, scaling = map_at(spec, "scaleTargetRef"), Scaling.HORIZONTAL
    else:
        reference, scaling = map_at(spec, "targetRef"), Scaling.NONE
        for part, direction in (("hpa", Scaling.HORIZONTAL), ("vpa", Scaling.VERTICAL)):
            if value_at(spec, part, "deploy") is True:
                scaling |= direction
    api_version, kind, name = (reference.get(field, "") for field in ("apiVersion", "kind", "name"))
    if all(isinstance(text, str) for text in (api_version, kind, name)):
        yield Scaled(Ref(api_version, kind, autoscaler.metadata.namespace, name), scaling)
