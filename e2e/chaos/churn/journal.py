"""A file to which all replicas append what they do, so that its lines are in the order in which things happened."""

import json
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

What = Literal["clean-up", "delete event", "read as missing", "task began", "task ended", "killed", "census"]


class Settings(BaseModel):
    journal: Path


class Note(NamedTuple):
    pid: int
    what: What
    name: str
    detail: Any


class Journal:
    def __init__(self, file: Path) -> None:
        self.file, self._read_to = file, 0

    def note(self, what: What, name: str = "", detail: Any = None, *, pid: int = 0) -> None:
        """One write, which the kernel does not mix with another process's."""
        with self.file.open("ab", buffering=0) as file:
            file.write(json.dumps(Note(pid or os.getpid(), what, name, detail)).encode() + b"\n")

    def news(self) -> list[Note]:
        """The notes since the last call."""
        with self.file.open("rb") as file:
            file.seek(self._read_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        return [Note(*json.loads(line)) for line in lines]
