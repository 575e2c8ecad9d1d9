"""A channel: copies a file into every ConfigMap labelled `example.com/file-sync`, whenever either changes."""

from pathlib import Path

import anyio
from pydantic import BaseModel, Field

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap


class Settings(BaseModel):
    file: Path = Field(description="The file to copy.")
    poll_period: ctrlrt.Duration = Field(default=2, gt=0, description="How often the file is looked at.")


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    client, file, changed = manager.client, anyio.Path(settings.file), ctrlrt.Channel[ConfigMap]()

    async def poll() -> None:
        seen = None
        while True:
            if (content := await file.read_bytes()) != seen:
                seen = content
                for config_map in await client.list(ConfigMap):
                    await changed.send(config_map)
            await manager.clock.sleep(settings.poll_period)

    async def reconcile(config_map: ConfigMap) -> None:
        config_map.data["content"] = await file.read_text(encoding="utf-8")
        await client.patch(config_map)

    manager.cache.configure(ConfigMap, labels="example.com/file-sync")
    manager.permissions(ConfigMap, verbs=["patch"])
    # Each replica has its own copy of the file, so each polls.
    manager.add(poll, needs_lease=False)
    manager.controller(ConfigMap, name="file-sync").watches(changed).complete_with_object(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
