"""An operator that keeps a journal of its reconciles and signs its writes, so that tests can judge a group of them.

It copies each ConfigMap's `wanted` to `done`. The patch is unguarded, so only a Lease can stop a late one.
In the process whose id a ConfigMap gives as `await` or `block`, the reconcile lasts until the file `go` exists.
"""

import json
import os
import time
from pathlib import Path

import anyio
from pydantic import BaseModel

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap


class Settings(BaseModel):
    folder: Path
    reconcile_time: float = 0
    by_namespace: bool = False


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    go, pid = settings.folder / "go", str(os.getpid())
    journal = os.open(settings.folder / "journal", os.O_WRONLY | os.O_APPEND)

    def note(what: str, name: str) -> None:
        # The monotonic clock is the same for all of a machine's processes.
        os.write(journal, json.dumps([time.monotonic(), int(pid), what, name]).encode() + b"\n")

    async def copy(item: ConfigMap) -> None:
        await anyio.sleep(settings.reconcile_time)
        while item.data.get("await") == pid and not go.exists():
            await anyio.sleep(0.01)
        while item.data.get("block") == pid and not go.exists():
            time.sleep(0.01)
        item.data.update(done=item.data["wanted"], writer=pid, began=str(time.monotonic()))
        await manager.client.patch(item, guarded=False)

    async def reconcile(item: ConfigMap) -> None:
        if item.data.get("done") == item.data.get("wanted"):
            return
        note("start", item.metadata.name)
        try:
            await copy(item)
        except ctrlrt.LeaseLost:
            note("refused", item.metadata.name)
            raise
        finally:
            note("end", item.metadata.name)

    shard_key = (lambda request: request.namespace) if settings.by_namespace else str
    manager.controller(ConfigMap, workers=8, shard_key=shard_key).complete_with_object(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
