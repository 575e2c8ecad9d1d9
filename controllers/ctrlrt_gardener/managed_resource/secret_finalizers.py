"""Removes the finalizers that earlier releases, and old versions of Gardener, put on Secrets.

Gardener v1.92 and later never remove them, so after a swap back they would keep Secrets and namespaces terminating.
Nothing depends on them: a pass that misses a Secret prunes nothing, and deletion goes by `status.resources`.
"""

import structlog

import ctrlrt
from ctrlrt.api.core.v1 import Secret
from ctrlrt_gardener.managed_resource.classes import ResourceClass

log = structlog.get_logger()


def remove_from_secrets(manager: ctrlrt.Manager, ours: ResourceClass) -> None:
    """Covers Secrets that nothing refers to any more, and those that are restored from a backup later."""

    def if_held(event: ctrlrt.Event[ctrlrt.PartialObjectMetadata]) -> list[ctrlrt.Request]:
        return [event.request] if any(map(ours.covers_finalizer, event.metadata.finalizers)) else []

    async def reconcile(request: ctrlrt.Request) -> None:
        secret = await manager.client.find(Secret, request, metadata_only=True)
        if secret is None:
            return
        for finalizer in list(filter(ours.covers_finalizer, secret.metadata.finalizers)):
            await manager.client.remove_finalizer(secret, finalizer)
            log.info("Removed a finalizer from a Secret", finalizer=finalizer)

    (
        manager.controller(None, name="managed-resource-secret", workers=1, plannable=True)
        .watches(Secret, if_held, metadata_only=True)
        .complete(reconcile)
    )
