"""The CPU-heavy operator that `shards.py` measures. It waits for a ConfigMap named `start`, then labels all others."""

import hashlib
import time

from pydantic import BaseModel

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap


class Settings(BaseModel):
    cpu_time: ctrlrt.Duration


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    client = manager.client

    async def everything(event: ctrlrt.Event[ConfigMap]) -> list[ctrlrt.Request]:
        items = await client.list(ConfigMap, namespace=event.metadata.namespace)
        return [ctrlrt.Request(namespace=item.metadata.namespace, name=item.metadata.name) for item in items]

    async def reconcile(item: ConfigMap) -> None:
        if "done" in item.metadata.labels or not await client.find(
            ConfigMap, "start", namespace=item.metadata.namespace
        ):
            return
        digest, enough = b"", time.thread_time() + settings.cpu_time
        while time.thread_time() < enough:
            for _ in range(100):
                digest = hashlib.sha256(digest).digest()
        item.data["digest"], item.metadata.labels["done"] = digest.hex(), "true"
        await client.patch(item)

    builder = manager.controller(ConfigMap, workers=4)
    builder.watches(ConfigMap, everything, predicates=[lambda event: event.metadata.name == "start"])
    builder.complete_with_object(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
