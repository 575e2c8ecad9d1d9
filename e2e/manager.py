"""The manager under test, as a process."""

import contextlib
import os
import subprocess
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from ctrlrt.errors import Error
from ctrlrt.testing import program_path
from ctrlrt.testing._processes import ProcessGroup, tail

CTRLRT_MANAGER = Path(sysconfig.get_path("scripts"), "ctrlrt-manager")
_READY = b"manager started"
_PATIENCE = 120


class ManagerProcess:
    """`with ManagerProcess(kubeconfig, "--controllers=bundle") as manager:` starts it and waits until it is ready.

    `command` may be any other program that calls `ctrlrt.run`. Its `replicas` are started and stopped together.
    """

    log: Path
    """The output of every replica and every start. It is removed when the block is left."""

    def __init__(
        self, kubeconfig: Path, *flags: str, command: Sequence[str | Path] = (CTRLRT_MANAGER,), replicas: int = 1
    ) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []
        self._command = [*command, f"--kubeconfig={kubeconfig}", *flags]
        self._replicas = replicas
        self._running = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.log = stack.enter_context(ProcessGroup()).folder / "manager.log"
            self.log.touch()
            stack.callback(self.stop)
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(self) -> None:
        """Start it, unless it runs already."""
        if self.processes:
            return
        folders = [os.environ.get("PATH", os.defpath), *(str(program_path(p).parent) for p in ("helm", "kustomize"))]
        env = os.environ | {"PATH": os.pathsep.join(folders)}
        wanted = self._starts() + self._replicas
        group = self._running.enter_context(ProcessGroup())
        self.processes = [group.start(self._command, self.log, env) for _ in range(self._replicas)]
        deadline = time.monotonic() + _PATIENCE
        while self._starts() < wanted:
            self.check_running()
            if time.monotonic() > deadline:
                raise Error(f"the manager was not ready after {_PATIENCE} s:\n{tail(self.log)}")
            time.sleep(0.05)

    def stop(self) -> None:
        """SIGKILL it and its children, so that a restart is also a crash test."""
        self._running.close()
        self.processes = []

    def check_running(self) -> None:
        """Raise if a replica has exited by itself."""
        for process in self.processes:
            if process.poll() is not None:
                raise Error(f"the manager exited with {process.returncode}:\n{tail(self.log, 40)}")

    def _starts(self) -> int:
        return self.log.read_bytes().count(_READY)
