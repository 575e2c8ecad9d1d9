"""`--install-crds`."""

from collections.abc import Container, Sequence
from contextlib import suppress

import structlog

from ctrlrt._cache.cluster import Cluster
from ctrlrt._crds.definition import check_needs_no_conversion, crds_for
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Resource, Unstructured
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import AlreadyExists, ConfigError, Error, NoKindMatch

_PATIENCE = 30

log = structlog.get_logger()


async def install_crds(
    cluster: Cluster, kinds: Sequence[type[Resource]], converted: Container[tuple[str, str]], clock: Clock
) -> None:
    """Create those that are missing, and wait until they are served. One that exists is never changed."""
    created = []
    for crd in crds_for(kinds):
        spec = crd["spec"]
        gvk = GroupVersionKind(spec["group"], spec["versions"][0]["name"], spec["names"]["kind"])
        # Asking discovery first needs no permission, so the flag is harmless where the CRDs are there.
        if not await _is_served(cluster, gvk):
            if (gvk.group, gvk.kind) in converted:
                raise ConfigError(
                    f"the CRD of {gvk.kind} must say where its conversion webhook is, which --install-crds cannot "
                    "know, and without it versions would lose data: install it from `ctrlrt manifests`"
                )
            check_needs_no_conversion(crd)
            with suppress(AlreadyExists):
                await cluster.client.create(Unstructured.from_dict(crd))
                log.info("Installed a CRD", crd=crd["metadata"]["name"])
                created.append(gvk)
    for gvk in created:
        with clock.move_on_after(_PATIENCE) as limit:
            while not await _is_served(cluster, gvk):
                await clock.sleep(0.05)
        if limit.cancelled_caught:
            raise Error(f"{gvk} is still not served {_PATIENCE} s after its CRD was created: see the CRD's conditions")


async def _is_served(cluster: Cluster, gvk: GroupVersionKind) -> bool:
    cluster.client.discovery.forget(gvk)
    try:
        await cluster.client.discovery.resource(gvk)
    except NoKindMatch:
        return False
    return True
