"""A finalizer: keeps a file for each Backup, and removes it before the Backup may go."""

from pathlib import Path

import anyio
from pydantic import BaseModel, Field

import ctrlrt
from ctrlrt.predicates import generation_changed


class BackupSpec(ctrlrt.Model):
    content: str


class Backup(ctrlrt.Resource, api_version="example.com/v1"):
    spec: BackupSpec


class Settings(BaseModel):
    folder: Path = Field(description="Where the files go.")


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    recorder = manager.recorder("backups")

    def file_of(backup: Backup) -> anyio.Path:
        return anyio.Path(settings.folder, backup.metadata.uid)

    async def reconcile(backup: Backup) -> None:
        await file_of(backup).write_text(backup.spec.content, encoding="utf-8")
        recorder.normal(backup, "Saved", f"Saved generation {backup.metadata.generation}")

    async def clean_up(backup: Backup) -> None:
        await file_of(backup).unlink(missing_ok=True)

    manager.crds(Backup)
    manager.controller(Backup, predicates=[generation_changed]).complete_with_object(
        reconcile, finalizer=ctrlrt.Finalizer("example.com/backup-file", clean_up)
    )


if __name__ == "__main__":
    ctrlrt.run(setup)
