"""Deletes Bundles and ImageScans whose GitRepo is gone."""

import structlog

import ctrlrt
from ctrlrt.workqueue import RateLimiter
from ctrlrt_fleet.api import GitRepo, ImageScan
from ctrlrt_fleet.bundle.version import VersionGuard

log = structlog.get_logger()


async def purge_if_orphaned(manager: ctrlrt.Manager, obj: ctrlrt.Resource, repo: str) -> bool:
    """Delete the object unless its GitRepo exists, and tell whether it did. The server confirms a cache miss."""
    for reader in (manager.client, manager.api_reader):
        if repo and await reader.find(GitRepo, repo, namespace=obj.metadata.namespace, metadata_only=True):
            return False
    await manager.client.delete(obj, guarded=True, missing_ok=True)
    log.info("Deleted an orphan", kind=obj.kind, gitRepo=repo)
    return True


def setup_image_scans(manager: ctrlrt.Manager, rate_limiter: RateLimiter[ctrlrt.Request], guard: VersionGuard) -> None:
    async def reconcile(key: ctrlrt.Request) -> None:
        scan = await manager.client.find(ImageScan, key)
        if scan and not scan.metadata.deletion_timestamp:
            await purge_if_orphaned(manager, scan, scan.spec.gitrepo_name)

    async def scans_of(event: ctrlrt.Event[ctrlrt.PartialObjectMetadata]) -> list[ctrlrt.Request]:
        if event.type != "delete":
            return []
        namespace = event.metadata.namespace
        scans = await manager.client.list(ImageScan, namespace=namespace, metadata_only=True)
        return [ctrlrt.Request(namespace=namespace, name=scan.metadata.name) for scan in scans]

    # As its primary kind, ImageScan would bring permission to write a status that is not ours.
    controller = manager.controller(None, name="imagescan-orphan", rate_limiter=rate_limiter, plannable=True)
    controller.watches(ImageScan).watches(GitRepo, scans_of, metadata_only=True).complete(guard.guarded(reconcile))
