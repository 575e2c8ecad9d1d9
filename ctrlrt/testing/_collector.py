"""Runs Kubernetes' garbage collector, and replaces it when a new kind is served: it looks for those only every 30 s."""

import contextlib
import itertools
import subprocess
import threading
from collections.abc import Callable
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from ctrlrt.errors import ApiError, Error
from ctrlrt.testing._processes import tail
from ctrlrt.testing._programs import program_path
from ctrlrt.testing._served import Served, ServedKind

CONTROLLER_MANAGER_FLAGS = ("--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400")

_CONTROLLERS = "garbagecollector,namespace,pvc-protection,clusterrole-aggregation"
_AT_WORK = b"Proceeding to collect garbage"
_INTERVAL = 0.2


class _Process(NamedTuple):
    child: "subprocess.Popen[bytes]"
    log: Path


class Collector:
    """A successor takes over only once it is at work, since a kind that it cannot list holds up its start."""

    def __init__(
        self,
        kubeconfig: Path,
        start: Callable[[list[str | Path], Path], "subprocess.Popen[bytes]"],
        connect: Callable[[], HTTPConnection],
        served: Served,
    ) -> None:
        self._kubeconfig, self._start, self._connect, self._served = kubeconfig, start, connect, served
        self._numbers = itertools.count(1)
        #: The one at work, and perhaps its successor.
        self._processes: list[_Process] = []
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def restart(self) -> None:
        self.stop()
        with contextlib.closing(self._connect()) as connection:
            known = set(self._served.kinds(connection))
        self._launch()
        self._stopping.clear()
        self._thread = threading.Thread(target=self._follow, args=[known], name="ctrlrt-collector", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if self._thread is not None:
            self._stopping.set()
            self._thread.join()
            self._thread = None
        while self._processes:
            self._end(0)

    def check_running(self) -> None:
        with self._lock:
            for child, log in self._processes[:1]:
                if child.poll() is not None:
                    raise Error(f"kube-controller-manager exited with {child.returncode}:\n{tail(log)}")

    def _follow(self, known: set[ServedKind]) -> None:
        previous = known
        with contextlib.closing(self._connect()) as connection:
            while not self._stopping.wait(_INTERVAL):
                try:
                    current = set(self._served.kinds(connection))
                except (ApiError, OSError, HTTPException):
                    connection.close()  # The API server is restarting.
                    continue
                if len(self._processes) == 2:
                    if self._processes[1].child.poll() is not None:
                        self._end(1)
                        known = set()
                    elif _AT_WORK in self._processes[1].log.read_bytes():
                        self._end(0)
                known = known & current
                # CRDs come in batches, and one successor will do for a batch.
                if current == previous and current != known:
                    if len(self._processes) == 2:
                        self._end(1)
                    self._launch()
                    known = current
                previous = current

    def _launch(self) -> None:
        log = self._kubeconfig.with_name(f"kube-controller-manager-{next(self._numbers)}.log")
        flags = [f"--kubeconfig={self._kubeconfig}", f"--controllers={_CONTROLLERS}", *CONTROLLER_MANAGER_FLAGS]
        self._processes.append(_Process(self._start([program_path("kube-controller-manager"), *flags], log), log))

    def _end(self, index: int) -> None:
        with self._lock:
            child, log = self._processes.pop(index)
        child.kill()
        child.wait()
        log.unlink()
