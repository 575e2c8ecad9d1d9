"""Keeps our finalizer on exactly those Secrets that our ManagedResources refer to."""

from collections.abc import Iterator

import structlog

import ctrlrt
from ctrlrt.api.core.v1 import Secret
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource.classes import ResourceClass

RETRY_AFTER = 5.0

_BY_SECRET = "managed-resource.secret"

log = structlog.get_logger()


class SecretLoop:
    def __init__(self, manager: ctrlrt.Manager, ours: ResourceClass) -> None:
        self._manager, self._ours = manager, ours
        manager.cache.add_index(ManagedResource, _BY_SECRET, lambda resource: map(str, self.referenced_by(resource)))

    def referenced_by(self, resource: ManagedResource) -> list[ctrlrt.Request]:
        refs = resource.spec.secret_refs if self._ours.is_responsible(resource) else []
        return [ctrlrt.Request(namespace=resource.metadata.namespace, name=ref.name) for ref in refs]

    async def users_of(self, secret: ctrlrt.Metadata | ctrlrt.Request) -> list[ctrlrt.Request]:
        index = (_BY_SECRET, f"{secret.namespace}/{secret.name}")
        users = await self._manager.client.list(ManagedResource, index=index)
        return [ctrlrt.Request(namespace=secret.namespace, name=user.metadata.name) for user in users]

    def if_new_or_protected(self, event: ctrlrt.Event[ctrlrt.PartialObjectMetadata]) -> Iterator[ctrlrt.Request]:
        secret, old = event.metadata, event.old_metadata
        if old is None or old.uid != secret.uid or self._ours.finalizer in secret.finalizers:
            yield event.request

    def if_unprotected(self, event: ctrlrt.Event[ctrlrt.PartialObjectMetadata]) -> Iterator[ctrlrt.Request]:
        """Wired with a delay, so that whoever removes the finalizer in order to delete the Secret has time to."""
        secret, old = event.metadata, event.old_metadata
        if old is not None and self._ours.finalizer in set(old.finalizers) - set(secret.finalizers):
            yield event.request

    async def reconcile(self, request: ctrlrt.Request) -> ctrlrt.Result | None:
        try:
            return await ctrlrt.retry_on_conflict(lambda: self._edit_finalizers(request))
        except ctrlrt.NotFound:
            return None
        except (ctrlrt.ApiError, ctrlrt.TransportError) as error:
            log.warning("Cannot edit the finalizers of a Secret", error=str(error))
            return ctrlrt.Result(requeue_after=RETRY_AFTER)

    async def _edit_finalizers(self, request: ctrlrt.Request) -> ctrlrt.Result | None:
        client, finalizer = self._manager.client, self._ours.finalizer
        secret = await client.get(Secret, request, metadata_only=True)
        in_use, terminating = bool(await self.users_of(request)), secret.metadata.deletion_timestamp is not None
        if finalizer not in secret.metadata.finalizers:
            if in_use and not terminating:
                await client.add_finalizer(secret, finalizer)
        elif not in_use:
            # Letting go of a terminating Secret cannot be undone, so the cache is not trusted with that.
            if terminating and await self._is_in_use_now(request):
                return ctrlrt.Result(requeue_after=RETRY_AFTER)
            # Not `remove_finalizer`, which would go on if the Secret had begun to terminate meanwhile.
            secret.metadata.finalizers.remove(finalizer)
            await client.patch(secret)
        return None

    async def _is_in_use_now(self, secret: ctrlrt.Request) -> bool:
        resources = await self._manager.api_reader.list(ManagedResource, namespace=secret.namespace)
        return any(secret in self.referenced_by(resource) for resource in resources)
