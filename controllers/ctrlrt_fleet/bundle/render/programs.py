"""Runs helm and kustomize in a folder of their own, with nothing of our environment and with limits."""

import contextlib
import marshal
import math
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import anyio

import ctrlrt
from ctrlrt_fleet.bundle.errors import BundleError, RenderError

MIB = 1024 * 1024
MAX_MEMORY = 512 * MIB
MAX_OUTPUT = 32 * MIB

_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))
_MAX_MESSAGE = 2000
_OUT_OF_MEMORY = ("out of memory", "cannot allocate memory", "pthread_create failed")
# Only CPU time is held against a Bundle. A busy machine is not its fault, so a run that waits this long is tried again.
_PATIENCE_FACTOR = 12


class ProgramFailed(RenderError):
    """The program refused its input. The text is its own."""


class LimitExceeded(RenderError):
    """The program needed more time, memory or output than one run may have."""


@dataclass(frozen=True)
class Program:
    """One of the two programs. `command` is a path, or a name to find on PATH at each use."""

    name: str
    command: str
    cpu_seconds: float
    clock: ctrlrt.Clock

    async def run(self, arguments: Sequence[str], files: Mapping[str, bytes]) -> bytes:
        """Run in a new folder that holds `files`, whose names must be vetted, and return the output."""
        seconds = math.ceil(self.cpu_seconds)
        limits = {"RLIMIT_CORE": 0, "RLIMIT_CPU": seconds, "RLIMIT_DATA": MAX_MEMORY, "RLIMIT_FSIZE": MAX_OUTPUT + 1}
        request = {"command": [self._locate(), *arguments], "files": dict(files), "limits": limits}
        with self.clock.move_on_after(seconds * _PATIENCE_FACTOR):
            return self._output(await _supervised(request), seconds)
        raise BundleError(f"{self.name} did not finish within {seconds * _PATIENCE_FACTOR} s")

    def _locate(self) -> str:
        if path := shutil.which(self.command):
            return str(Path(path).absolute())
        raise BundleError(
            f"this Bundle needs the program {self.name}, and {self.command!r} was not found: install "
            f"{self.name} on the controller's PATH, or give its path with --{self.name}-binary"
        )

    def _output(self, reply: dict[str, Any], seconds: int) -> bytes:
        if "fault" in reply:
            raise BundleError(f"cannot run {self.name}: {reply['fault']}")
        if "bad_name" in reply:
            raise RenderError(reply["bad_name"])
        code, stderr = reply["code"], reply["stderr"]
        stdout: bytes = reply["stdout"]
        if len(stdout) > MAX_OUTPUT:
            raise LimitExceeded(f"{self.name} printed more than its limit of {MAX_OUTPUT // MIB} MiB")
        if code == 0:
            return stdout
        if code == 1:
            message = stderr.split("Error: ", 1)[-1].partition("\n\nUse --debug")[0]
            raise ProgramFailed(message.strip()[:_MAX_MESSAGE])
        # A crash report is full of addresses, which would change the Bundle's status at each try.
        if reply["out_of_memory"] or any(sign in stderr for sign in _OUT_OF_MEMORY):
            raise LimitExceeded(f"{self.name} needed more than its limit of {MAX_MEMORY // MIB} MiB of memory")
        if code < 0 and reply["seconds"] > seconds / 2:  # The kernel's count for the limit is a rough one.
            raise LimitExceeded(f"{self.name} needed more than its limit of {seconds} s of CPU time")
        if code < 0:
            raise BundleError(f"{self.name} was ended by signal {-code}")
        raise RenderError(f"{self.name} crashed with status {code}")


class Programs(NamedTuple):
    helm: Program
    kustomize: Program


async def _supervised(request: dict[str, Any]) -> dict[str, Any]:
    # In a session of its own, it is spared a signal to our process group, and so lives to clean up.
    with anyio.CancelScope(shield=True):
        process = await anyio.open_process(_SUPERVISOR, stderr=subprocess.DEVNULL, start_new_session=True)
    assert process.stdin and process.stdout
    try:
        with contextlib.suppress(anyio.BrokenResourceError, ConnectionError, EOFError):
            await process.stdin.send(marshal.dumps(request))
            reply: dict[str, Any] = marshal.loads(b"".join([chunk async for chunk in process.stdout]))
            return reply
        return {"fault": "its supervising process ended without an answer"}
    finally:
        with anyio.CancelScope(shield=True):
            await process.aclose()
