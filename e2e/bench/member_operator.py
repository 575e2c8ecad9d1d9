"""The operator that `members.py` measures. It has the default workers, and answers each edit in its member."""

import time

import structlog
from pydantic import BaseModel

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap

#: A ConfigMap of this name is read from its member's server every `POLL_SECONDS`.
POLLED, POLL_SECONDS = "polled", 2.0

log = structlog.get_logger()


class Settings(BaseModel):
    fleet: str


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    members = manager.clusters(ctrlrt.KubeconfigSecrets(labels={"fleet": settings.fleet}))

    async def reconcile(request: ctrlrt.ClusterRequest) -> ctrlrt.Result | None:
        member = members[request.cluster]
        if request.name == POLLED:
            await member.api_reader.get(ConfigMap, request.name, namespace=request.namespace)
            return ctrlrt.Result(requeue_after=POLL_SECONDS)
        item = await member.client.get(ConfigMap, request.name, namespace=request.namespace)
        log.info("reconciled", fleet=settings.fleet, edit=int(item.data["edit"]), at=time.monotonic())
        if item.data.get("seen", "0") != item.data["edit"]:
            item.data["seen"] = item.data["edit"]
            await member.client.patch(item)
        return None

    manager.controller(ConfigMap, cluster=members).complete(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
