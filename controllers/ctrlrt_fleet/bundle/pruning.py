"""Deletes BundleDeployments. That uninstalls software, so the server confirms each reason that the cache gave."""

from collections.abc import Callable, Sequence

import structlog

import ctrlrt
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt_fleet.api import Bundle, BundleDeployment
from ctrlrt_fleet.bundle.inventory import Inventory
from ctrlrt_fleet.bundle.summary import Found
from ctrlrt_fleet.bundle.targets import Match, select

log = structlog.get_logger()


def unwanted(bundle: ctrlrt.Request, found: Sequence[Found], matches: Sequence[Match]) -> list[Found]:
    """The members of the Bundle's set that are for none of these clusters."""
    wanted = {match.cluster.deployment_namespace for match in matches if match.deployed}
    stray = [each for each in found if each.key.namespace not in wanted or each.key.name != bundle.name]
    return [each for each in stray if each.membership.prunable_by(bundle)]


class Pruner:
    def __init__(self, manager: ctrlrt.Manager, inventory: Inventory) -> None:
        self._client, self._server, self._inventory = manager.client, manager.api_reader, inventory

    async def prune_all(self, key: ctrlrt.Request) -> None:
        """Delete the set of a Bundle that is gone.

        No cache is asked. After an etcd restore one may lack deployments that are back, or hold a Bundle that is not.
        """
        # Listed first, so that none can belong to a Bundle that was made after the server said that there was none.
        if not (doomed := unwanted(key, await self._inventory.live_deployments(key), [])):
            return
        if await self._server.find(Bundle, key, metadata_only=True) is not None:
            raise _behind(key)
        for each in doomed:
            await self._delete(each, "its Bundle is gone")

    async def prune(self, key: ctrlrt.Request, found: Sequence[Found], matches: Sequence[Match]) -> None:
        """Delete what no cluster wants."""
        if not (doomed := unwanted(key, found, matches)):
            return
        if (bundle := await self._live_bundle(key)) is None:
            await self.prune_all(key)
            return
        survey = await self._inventory.survey(bundle, live=True)
        confirmed = unwanted(key, doomed, select(bundle.spec, survey.clusters, survey.groups))
        for each in confirmed:
            await self._delete(each, "no cluster wants it")
        if len(confirmed) < len(doomed):
            raise _behind(key)

    async def evict(
        self, key: ctrlrt.Request, found: Sequence[Found], matches: Sequence[Match], changed: Callable[[Found], bool]
    ) -> None:
        """Delete the deployments of changed clusters that no longer match."""
        suspects = [each for each in found if changed(each) and each.membership.bundle == key]
        matching = {match.cluster.key for match in matches} if suspects else ()
        suspects = [
            each for each in suspects if not (each.membership.cluster in matching or each.membership.terminating)
        ]
        if not suspects or (bundle := await self._live_bundle(key)) is None:
            return
        survey = await self._inventory.survey(bundle, live=True)
        left = {cluster.key for cluster in survey.clusters}
        left -= {match.cluster.key for match in select(bundle.spec, survey.clusters, survey.groups)}
        for each in suspects:
            if each.membership.cluster in left:
                await self._delete(each, "its cluster no longer matches")

    async def _live_bundle(self, key: ctrlrt.Request) -> Bundle | None:
        """Nothing is deleted while the cached Bundle differs from the server's."""
        if (live := await self._server.find(Bundle, key)) is None:
            return None
        cached = await self._client.find(Bundle, key, metadata_only=True)
        if _revision(live) != _revision(cached) or live.metadata.deletion_timestamp:
            raise _behind(key)
        return live

    async def _delete(self, found: Found, reason: str) -> None:
        key = found.key
        metadata = ObjectMeta(name=key.name, namespace=key.namespace, uid=found.uid, resource_version=found.version)
        # Guarded, since a label that spares it may have come in the meantime.
        await self._client.delete(BundleDeployment(metadata=metadata), guarded=True, missing_ok=True)
        log.info("Deleted a BundleDeployment", deployment=str(key), reason=reason)


def _revision(bundle: ctrlrt.Resource | None) -> tuple[str, int] | None:
    return None if bundle is None else (bundle.metadata.uid, bundle.metadata.generation)


def _behind(key: ctrlrt.Request) -> ctrlrt.Conflict:
    return ctrlrt.Conflict(f"the cache is behind the server, so deployments of the Bundle {key} are kept for now")
