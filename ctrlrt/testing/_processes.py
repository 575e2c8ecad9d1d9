"""Child processes and a temporary folder that cannot outlive this process, even if it gets SIGKILL.

The children join the process group of a small janitor, which waits on a pipe from us. However we end, the kernel
closes the pipe, and the janitor kills the group and removes the folder. Unlike a parent-death signal, this also
reaches grandchildren, and does not fire when merely the starting thread ends.
"""

import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from ctrlrt.errors import Error

_JANITOR = """
import os, shutil, signal, sys, time
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
os.read(0, 1)
group, folder = os.getpid(), sys.argv[1]
if os.fork():
    os.wait()
    sys.exit()
os.setsid()  # The fork leaves the group, so as to survive it.
os.killpg(group, signal.SIGKILL)
for _ in range(50):  # A dying process may still add a file.
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.exists(folder):
        break
    time.sleep(0.1)
"""


class ProcessGroup:
    """Leaving the block kills everything started in it, descendants included, and removes `folder`."""

    def __enter__(self) -> Self:
        if sys.platform == "win32":
            raise Error(
                "a local control plane does not run on Windows: use WSL, FakeClient, "
                "or a cluster such as kind with pytest's --throwaway-cluster"
            )
        self.folder = Path(tempfile.mkdtemp(prefix="ctrlrt-"))
        self._children: list[subprocess.Popen[bytes]] = []
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _JANITOR, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.kill()
            child.wait()
        # Write a byte, since a fork of ours may hold the pipe open. The janitor's output ends once it has cleaned up.
        self._janitor.communicate(b"\n")

    def start(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a program, appending its output to `log`."""
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                process_group=self._janitor.pid,
            )
        self._children.append(child)
        return child


def tail(log: Path, lines: int = 15) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])
