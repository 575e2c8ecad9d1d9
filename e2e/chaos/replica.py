"""One manager process, known by its log, its metrics and the operating system's view of it."""

import http.client
import json
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from ctrlrt.testing import program_path
from ctrlrt.testing._processes import ProcessGroup
from e2e.manager import CTRLRT_MANAGER

_SERVERS = ("--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0")


class Replica:
    """It is started at once, and ends with `group` at the latest."""

    def __init__(self, group: ProcessGroup, kubeconfig: Path, flags: Sequence[str]) -> None:
        self.log = group.folder / f"{len(list(group.folder.glob('*.log')))}.log"
        folders = [os.environ.get("PATH", os.defpath), *(str(program_path(p).parent) for p in ("helm", "kustomize"))]
        command = [str(CTRLRT_MANAGER), f"--kubeconfig={kubeconfig}", "--log-format=json", *_SERVERS, *flags]
        self.process = group.start(command, self.log, os.environ | {"PATH": os.pathsep.join(folders)})

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    @property
    def started(self) -> bool:
        return self.said("manager started")

    @property
    def leads(self) -> bool:
        return self.alive and self.said("Acquired the Lease")

    def said(self, text: str) -> bool:
        return text.encode() in self.log.read_bytes()

    def lines(self) -> list[dict[str, Any]]:
        written = self.log.read_text(errors="replace").split("\n")[:-1]
        return [json.loads(line) if line.startswith("{") else {"event": line} for line in written]

    def tracebacks(self) -> list[str]:
        """Faults are expected, and are logged without one. So each is a bug, but for uvloop's on an ill-timed reset."""
        ours = (line for line in self.lines() if not line["event"].startswith("Fatal error on SSL protocol"))
        texts = ("\n".join(map(str, line.values())) for line in ours)
        return [text for text in texts if "Traceback (most recent call last)" in text]

    def get(self, server: str, path: str) -> tuple[int, str]:
        with self.log.open() as lines:
            address = next(json.loads(line)["address"] for line in lines if f'"server": "{server}"' in line)
        with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def metrics(self) -> dict[str, float]:
        """The sum of the series of each name."""
        sums: dict[str, float] = {}
        for family in text_string_to_metric_families(self.get("metrics", "/metrics")[1]):
            for sample in family.samples:
                sums[sample.name] = sums.get(sample.name, 0) + sample.value
        return sums
