"""Watches the kinds that health checks read, and wakes each check when something that it read has changed.

A check registers its interest before it reads, so it misses no later change. A kind is watched while some
check needs it; until that watch has synced, or if it never does, reads go to the server.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import ctrlrt
from ctrlrt_gardener.managed_resource import health, markers, target
from ctrlrt_gardener.managed_resource.identity import Ref, is_api_version
from ctrlrt_gardener.managed_resource.trees import Json, map_at, maps_at

POD = ctrlrt.GroupVersionKind("", "v1", "Pod")

_BY_LABEL = "managed-resource.label"


class _Topic(NamedTuple):
    """Some objects of a kind: one by its name, Pods by a label, or Events by their subject."""

    kind: ctrlrt.GroupVersionKind
    subject: str


class Observer:
    controller: "ctrlrt.Controller[ctrlrt.Request]"
    """The controller that runs the health checks."""

    def __init__(self, cluster: ctrlrt.Cluster, clock: ctrlrt.Clock) -> None:
        self._cluster = cluster
        self._interested: defaultdict[_Topic, set[ctrlrt.Request]] = defaultdict(set)
        self._topics: defaultdict[ctrlrt.Request, set[_Topic]] = defaultdict(set)
        self._watches = ctrlrt.DynamicWatches(cluster, self._watch, clock)
        cluster.cache.configure(POD, transform=_trim_pod)
        cluster.cache.configure(target.EVENT, fields={"type": "Warning", "involvedObject.kind": "Service"})

    def forget(self, request: ctrlrt.Request) -> None:
        """Drop the request's interests, as before a new check. The watches go on until `release`."""
        for topic in self._topics.pop(request, ()):
            self._interested[topic].discard(request)
            if not self._interested[topic]:
                del self._interested[topic]

    def release(self, request: ctrlrt.Request) -> None:
        """Stop the watches that only the request's earlier checks needed."""
        self._watches.release(request, keep={topic.kind for topic in self._topics.get(request, ())})

    def forget_namespace(self, namespace: str) -> None:
        """Drop the interests of all its requests, and the watches that only they needed."""
        for request in [each for each in self._topics if each.namespace == namespace]:
            self.forget(request)
            self.release(request)

    async def read(self, request: ctrlrt.Request, ref: Ref) -> Json | None:
        """As much of the object as its checks need, in another version if the listed one is no longer served.

        None if it is missing, or its kind is not installed. Raises `NoKindMatch` if it may exist but cannot be read.
        """
        if not (is_api_version(ref.api_version) and ref.kind):
            return None
        discovery = self._cluster.client.discovery
        try:
            return await self._read_as_given(request, ref)
        except ctrlrt.NoKindMatch:
            if await discovery.is_installed(*ref.group_kind) is False:
                return None
        served = await discovery.preferred(*ref.group_kind)
        return await self._read_as_given(request, ref._replace(api_version=served.gvk.api_version))

    async def version_of(self, ref: Ref) -> str | None:
        """The object's resourceVersion, if a running watch knows it."""
        obj = await self._cached(ref)
        return None if obj is None else obj.metadata.resource_version

    async def pods_of(self, request: ctrlrt.Request, deployment: Json) -> list[Json]:
        namespace, selector = deployment["metadata"]["namespace"], target.selector_of(deployment)
        # Any required label finds all its Pods. The one that the fewest Deployments share finds the fewest others.
        labels = _labels(namespace, map_at(deployment, "spec", "selector", "matchLabels"))
        label = min(labels[1:] or labels, key=lambda label: len(self._interested.get(_Topic(POD, label), ())))
        await self._follow(request, _Topic(POD, label))
        if self._watches.synced(POD):
            self._cluster.cache.add_index(POD, _BY_LABEL, _pod_labels)  # In `setup`, it would start the watch.
            pods = await self._cluster.client.list(POD, index=(_BY_LABEL, label), labels=selector)
        else:
            pods = await self._cluster.api_reader.list(POD, namespace=namespace, labels=selector)
        return [pod.to_dict() for pod in pods]

    async def follow_warnings(self, request: ctrlrt.Request, service: Ref) -> None:
        await self._follow(request, _Topic(target.EVENT, f"{service.namespace}/Service/{service.name}"))

    async def _read_as_given(self, request: ctrlrt.Request, ref: Ref) -> Json | None:
        kind = target.gvk_of(ref)
        namespaced = (await self._cluster.client.discovery.resource(kind)).namespaced
        ref = ref._replace(namespace=(ref.namespace or "default") if namespaced else "")
        await self._follow(request, _Topic(kind, f"{ref.namespace}/{ref.name}"))
        # Reporting an object as missing starts a pass, so the server must confirm a cache miss.
        obj = await self._cached(ref) or await _find(self._cluster.api_reader, ref)
        return None if obj is None else obj.to_dict()

    async def _follow(self, request: ctrlrt.Request, topic: _Topic) -> None:
        kind = topic.kind
        self._interested[topic].add(request)
        self._topics[request].add(topic)
        await self._watches.need(kind, by=request)
        if (waited := self._watches.syncing_for(kind)) is not None:
            # The watch will not report an object that is deleted before its first list, so poll, ever less often.
            self.controller.enqueue(request, after=max(1, waited))

    async def _watch(self, kind: ctrlrt.GroupVersionKind) -> ctrlrt.Watch:
        return await self.controller.watch(
            kind, partial(self._wake, kind), cluster=self._cluster, metadata_only=_is_bare(kind), optional=True
        )

    def _wake(self, kind: ctrlrt.GroupVersionKind, event: ctrlrt.Event[Any]) -> list[ctrlrt.Request]:
        topics = [_Topic(kind, subject) for subject in _subjects(kind, event)]
        return [request for topic in topics for request in self._interested.get(topic, ())]

    async def _cached(self, ref: Ref) -> ctrlrt.Resource | None:
        return await _find(self._cluster.client, ref) if self._watches.synced(target.gvk_of(ref)) else None


async def _find(reader: ctrlrt.Reader, ref: Ref) -> ctrlrt.Resource | None:
    if _is_bare(kind := target.gvk_of(ref)):
        return await reader.find(kind, ref.name, namespace=ref.namespace, metadata_only=True)
    return await reader.find(kind, ref.name, namespace=ref.namespace)


def _is_bare(kind: ctrlrt.GroupVersionKind) -> bool:
    """Whether its metadata is enough, which keeps the data of Secrets and ConfigMaps out of memory."""
    return kind != target.EVENT and not health.has_health_check((kind.group, kind.kind))


def _subjects(kind: ctrlrt.GroupVersionKind, event: ctrlrt.Event[Any]) -> Iterator[str]:
    namespace = event.metadata.namespace
    yield f"{namespace}/{event.metadata.name}"
    if kind == POD:
        for metadata in filter(None, [event.metadata, event.old_metadata]):
            yield from _labels(namespace, metadata.labels)
    elif kind == target.EVENT:
        yield f"{namespace}/Service/{event.object['involvedObject'].get('name')}"


def _labels(namespace: str, labels: dict[str, str]) -> list[str]:
    """Index terms for labels. The first stands for the whole namespace, for selectors without `matchLabels`."""
    return [f"{namespace}/", *(f"{namespace}/{key}={value}" for key, value in sorted(labels.items()))]


def _pod_labels(pod: ctrlrt.Unstructured) -> list[str]:
    return _labels(pod.metadata.namespace, pod.metadata.labels)


def _trim_pod(pod: Json) -> Json:
    annotations = map_at(pod, "metadata", "annotations")
    kept = {key: value for key, value in annotations.items() if key == markers.SKIP_HEALTH_CHECK}
    status = {name: value for name, value in map_at(pod, "status").items() if name in ("phase", "reason")}
    status["conditions"] = [
        condition
        for condition in maps_at(pod, "status", "conditions")
        if condition.get("type") in ("Ready", "DisruptionTarget")
    ]
    return {**pod, "metadata": {**pod["metadata"], "annotations": kept}, "spec": {}, "status": status}
