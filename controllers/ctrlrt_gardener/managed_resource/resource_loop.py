"""Decides what is due for a ManagedResource: nothing, a pass, or the deletion of its objects."""

from collections import defaultdict

import anyio
import structlog

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import conditions, markers, target, triggers
from ctrlrt_gardener.managed_resource.autoscalers import Autoscalers
from ctrlrt_gardener.managed_resource.classes import ResourceClass
from ctrlrt_gardener.managed_resource.deleting import Deleter
from ctrlrt_gardener.managed_resource.observer import Observer
from ctrlrt_gardener.managed_resource.passes import DELETION_POLL, Context, Memory, Pass, Snapshot
from ctrlrt_gardener.managed_resource.plan import refs_of
from ctrlrt_gardener.managed_resource.settings import Settings

_IDENTITY = "cluster-identity"
# Decoding is bound by the processor, and a Secret of the largest allowed size takes a hundred megabytes meanwhile.
_DECODERS_AT_ONCE = 2

log = structlog.get_logger()


class ResourceLoop:
    """A pass reads everything from the servers, so a lagging watch can delay it, but never mislead it.

    The caches serve to skip it: while they show all that the last pass saw unchanged, another would do nothing.
    """

    def __init__(
        self,
        manager: ctrlrt.Manager,
        cluster: ctrlrt.Cluster,
        observer: Observer,
        ours: ResourceClass,
        settings: Settings,
    ) -> None:
        self._manager, self._observer, self._ours, self._settings = manager, observer, ours, settings
        deleter = Deleter(manager, cluster, keep_garbage_collectable=settings.keep_garbage_collectable)
        decoders = anyio.CapacityLimiter(_DECODERS_AT_ONCE)
        self._context = Context(manager, cluster, settings, Autoscalers(cluster), deleter, decoders)
        self._memories: defaultdict[ctrlrt.Request, Memory] = defaultdict(Memory)
        self._cluster_id = settings.cluster_id

    async def start(self) -> None:
        if self._cluster_id not in ("<cluster>", "<default>"):
            return
        found = await self._manager.api_reader.find(ConfigMap, _IDENTITY, namespace="kube-system")
        identity = found.data.get(_IDENTITY) if found else None
        if identity is None and self._cluster_id == "<cluster>":
            raise ctrlrt.ConfigError(
                f"--cluster-id=<cluster> needs the key {_IDENTITY} in the ConfigMap kube-system/{_IDENTITY}; "
                "create it, or pass <default> or an id"
            )
        self._cluster_id = identity or ""

    def forget(self, request: ctrlrt.Request) -> None:
        self._memories.pop(request, None)

    def forget_namespace(self, namespace: str) -> None:
        for request in [each for each in self._memories if each.namespace == namespace]:
            self.forget(request)

    async def reconcile(self, request: ctrlrt.Request) -> ctrlrt.Result | None:
        if memory := self._memories.get(request):
            if memory.snapshot and await self._still_holds(request, memory.snapshot):
                return ctrlrt.Result(requeue_after=self._settings.sync_period)
            memory.snapshot = None
        try:
            # Every write to the ManagedResource is guarded, so a conflict starts over from what it now says.
            return await ctrlrt.retry_on_conflict(lambda: self._attend(request))
        except ctrlrt.NotFound:
            self.forget(request)
            return None

    async def _attend(self, request: ctrlrt.Request) -> ctrlrt.Result | None:
        client, ours = self._manager.client, self._ours
        resource = await self._manager.api_reader.get(ManagedResource, request)
        if awaited := ours.waits_for(resource):
            log.info("Waiting for another class's finalizer to be removed", finalizers=awaited)
        if not ours.may_act(resource) or triggers.waits_for_state(resource):
            return None
        if resource.metadata.annotations.get(markers.OPERATION) == "reconcile":
            await client.patch(resource, {"metadata": {"annotations": {markers.OPERATION: None}}})
        if triggers.is_ignored(resource):
            await self._context.save(resource, *conditions.IGNORED)
            return None
        if resource.metadata.deletion_timestamp is not None or not ours.is_responsible(resource):
            self.forget(request)
            return await self._delete(resource) if ours.holds(resource) else None
        if not ours.holds(resource):
            resource.metadata.finalizers.append(ours.finalizer)
            await client.patch(resource)
        origin = f"{self._cluster_id}:{request}" if self._cluster_id else str(request)
        return await Pass(self._context, resource, origin, self._memories[request]).run()

    async def _delete(self, resource: ManagedResource) -> ctrlrt.Result | None:
        if not resource.spec.keep_objects:
            await self._context.save(resource, conditions.deleting(resource))
            refs, with_claims = refs_of(resource.status.resources), resource.spec.delete_persistent_volume_claims
            to_keep = "set spec.keepObjects to keep all remaining objects"
            if lingering := await self._context.deleter.delete(refs, with_claims=with_claims, to_keep=to_keep):
                await self._context.save(resource, conditions.deletion_pending(lingering))
                return ctrlrt.Result(requeue_after=DELETION_POLL)
        resource.metadata.finalizers = [name for name in resource.metadata.finalizers if name != self._ours.finalizer]
        await self._manager.client.patch(resource)
        return None

    async def _still_holds(self, request: ctrlrt.Request, snapshot: Snapshot) -> bool:
        client = self._manager.client
        try:
            resource = await client.get(ManagedResource, request, metadata_only=True)
            if resource.metadata.resource_version != snapshot.resource_version:
                return False
            for name, version in snapshot.secrets.items():
                secret = await client.get(Secret, name, namespace=request.namespace, metadata_only=True)
                if secret.metadata.resource_version != version:
                    return False
            for ref, version in snapshot.objects.items():
                if await self._observer.version_of(ref) != version:
                    return False
            return await self._context.autoscalers.cached(list(snapshot.objects)) == snapshot.autoscalers
        except target.FAILURES:
            return False
