"""Registers the node, and reports on the Pods that are scheduled to it."""

import contextlib
import ipaddress
import itertools
from typing import Any

import ctrlrt
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Node, PersistentVolumeClaim, Pod, Secret
from ctrlrt.testing._node import needs, status
from ctrlrt.testing._node.images import NODE
from ctrlrt.testing._node.needs import Json

# Reserved for benchmarks, so an operator that calls a Pod is unlikely to reach some real host.
_POD_NETWORK = ipaddress.IPv4Network("198.18.0.0/15")
_WATCHED: tuple[type[ctrlrt.Resource], ...] = (ConfigMap, Namespace, PersistentVolumeClaim, Secret)
_KINDS: dict[str, type[ctrlrt.Resource]] = {kind.gvk.kind: kind for kind in _WATCHED} | {"Job": Job}


def setup(manager: ctrlrt.Manager) -> None:
    kubelet = _Kubelet(manager)
    manager.cache.configure(Pod, fields={"spec.nodeName": NODE})
    manager.cache.add_index(Pod, "references", _references)
    manager.cache.add_index(Pod, "address", lambda pod: [pod.status.pod_ip or ""])
    manager.on_start(kubelet.register)
    controller = manager.controller(Pod, workers=8)
    for kind in _WATCHED:
        controller.watches(kind, kubelet.pods_that_need, metadata_only=True)
    controller.complete(kubelet.reconcile)


def _references(pod: Pod) -> list[str]:
    return [f"{kind}/{name}" for kind, name in needs.references(pod.to_dict())]


class _Kubelet:
    def __init__(self, manager: ctrlrt.Manager) -> None:
        self._client, self._server = manager.client, manager.api_reader
        self._numbers = itertools.count(1)

    async def register(self) -> None:
        labels = {"kubernetes.io/hostname": NODE, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        labels |= {"topology.kubernetes.io/region": NODE, "topology.kubernetes.io/zone": NODE}
        # For show: the scheduler is told to ignore resources. With no address, the API server never calls the node.
        capacity = {"cpu": "1000", "memory": "10Ti", "ephemeral-storage": "1Pi", "pods": "100000"}
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
        node = Node.model_validate(
            {
                "metadata": {"name": NODE, "labels": labels},
                "status": {"capacity": capacity, "allocatable": capacity, "conditions": [ready]},
            }
        )
        with contextlib.suppress(ctrlrt.AlreadyExists):
            await self._client.create(node)
            # The API server taints a new node as not ready.
            await self._client.patch(node, {"spec": {"taints": None}}, guarded=False)

    async def pods_that_need(self, event: ctrlrt.Event[Any]) -> list[ctrlrt.Request]:
        index = ("references", f"{event.gvk.kind}/{event.metadata.name}")
        pods = await self._client.list(Pod, namespace=event.metadata.namespace, index=index)
        return [ctrlrt.Request(namespace=pod.metadata.namespace, name=pod.metadata.name) for pod in pods]

    async def reconcile(self, request: ctrlrt.Request) -> None:
        if (pod := await self._client.find(Pod, request)) is None:
            return
        if pod.metadata.deletion_timestamp is None or pod.metadata.finalizers:
            await self._report(pod)
        if pod.metadata.deletion_grace_period_seconds:
            await self._client.delete(pod, grace_period=0, missing_ok=True)

    async def _report(self, pod: Pod) -> None:
        document = pod.to_dict()
        if status.finished(document) or not (changes := status.changes(document, await self._related(document))):
            return
        if not pod.status.pod_ip and status.has_network(document["status"] | changes):
            address = await self._free_address()
            changes |= {"podIP": address, "podIPs": [{"ip": address}]}
        await self._client.patch_status(pod, {"status": changes})

    async def _related(self, pod: Json) -> needs.Related:
        """From the server: a cache could still lack the news that an image crashes, and a Job would complete."""
        related = {}
        for kind, name in needs.references(pod):
            namespace = "" if kind == "Namespace" else pod["metadata"]["namespace"]
            # The server accepts some references that no object can match.
            with contextlib.suppress(ctrlrt.NotFound, ValueError):
                related[kind, name] = (await self._server.get(_KINDS[kind], name, namespace=namespace)).to_dict()
        return related

    async def _free_address(self) -> str:
        while True:
            address = str(_POD_NETWORK[next(self._numbers) % _POD_NETWORK.num_addresses])
            if not await self._client.list(Pod, index=("address", address)):
                return address
