"""What an administrator can do to the whole cluster: restore etcd, and stop serving a CRD's version."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.to_thread import run_sync

from ctrlrt.errors import NotFound
from ctrlrt.testing import eventually
from e2e.chaos.workloads import KINDS
from e2e.cluster import Cluster

RESTORE, UNSERVED = UPSETS = "etcd restore", "unserved version"

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def inventory(cluster: Cluster) -> dict[str, tuple[str, str]]:
    """The kind and name of each object that is not being deleted, by UID, so that one made again is another."""
    return {
        metadata["uid"]: (kind, metadata["name"])
        for kind in KINDS
        for item in cluster.request("GET", collection_path(cluster, kind))["items"]
        if "deletionTimestamp" not in (metadata := item["metadata"])
    }


def collection_path(cluster: Cluster, kind: str) -> str:
    api_version, bare_kind = kind.split()
    return cluster.path(api_version, bare_kind)


def is_custom(kind: str) -> bool:
    return "." in kind


@asynccontextmanager
async def unserved(cluster: Cluster, kind: str) -> AsyncIterator[None]:
    """The kind's version has `served: false` during the block, and can be listed again after it."""
    path = collection_path(cluster, kind)
    _, _, group, version, plural = path.split("/")
    crd = f"{_CRDS}/{plural}.{group}"
    versions = (await run_sync(cluster.request, "GET", crd))["spec"]["versions"]
    without = [each | {"served": False} if each["name"] == version else each for each in versions]

    async def is_served() -> bool:
        try:
            await run_sync(cluster.request, "GET", path)
        except NotFound:
            return False
        return True

    await run_sync(cluster.request, "PATCH", crd, {"spec": {"versions": without}})
    yield
    await run_sync(cluster.request, "PATCH", crd, {"spec": {"versions": versions}})
    await eventually(is_served, timeout=60)
