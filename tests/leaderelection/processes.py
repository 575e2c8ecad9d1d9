"""Replicas as processes, and what the journal and the server's history say about them."""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

from ctrlrt.testing import program_path
from ctrlrt.testing._processes import ProcessGroup

JOURNALING = Path(__file__).with_name("journaling.py")
SHORT = {"lease-duration": 4, "renew-deadline": 3, "retry-period": 0.5}
#: No Lease expires within a test's patience, so only a release can explain a hand-over.
LONG = {"lease-duration": 120, "renew-deadline": 100, "retry-period": 0.5}


class Note(NamedTuple):
    at: float
    pid: int
    what: str
    name: str


class Replicas(ProcessGroup):
    """`cluster` is anything with a `kubeconfig` and a `request` method."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace, self._logs = cluster, namespace, {}
        self.leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self.config_maps = f"/api/v1/namespaces/{namespace}/configmaps"

    def __exit__(self, *error):
        for pid, log in self._logs.items():
            print(f"--- replica {pid}\n{log.read_text()}")
        super().__exit__(*error)

    def launch(self, timings, *flags, program=JOURNALING):
        command = [sys.executable, program, f"--kubeconfig={self.cluster.kubeconfig}", "--log-format=json", *flags]
        command += [f"--namespace={self.namespace}", f"--leader-election-namespace={self.namespace}"]
        command += [f"--leader-election-{name}={value}" for name, value in {"id": "demo", **timings}.items()]
        if program == JOURNALING:
            (self.folder / "journal").touch()
            command.append(f"--folder={self.folder}")
        log = self.folder / f"{len(self._logs)}.log"
        process = self.start(command, log)
        self._logs[process.pid] = log
        return process

    def output(self, process):
        return self._logs[process.pid].read_text()

    def pids(self):
        """The process behind each identity that has held a Lease."""
        return {
            json.loads(line)["holder"]: pid
            for pid, log in self._logs.items()
            for line in _whole_lines(log)
            if "Acquired the Lease" in line
        }

    def holders(self, prefix):
        """The process that holds each Lease whose name starts so."""
        leases, pids = self.cluster.request("GET", self.leases)["items"], self.pids()
        chosen = [lease for lease in leases if lease["metadata"]["name"].startswith(prefix)]
        return [pids.get(lease["spec"]["holderIdentity"]) for lease in chosen]

    def journal(self):
        return [Note(*json.loads(line)) for line in _whole_lines(self.folder / "journal")]

    def create(self, name, **data):
        return self.cluster.request("POST", self.config_maps, {"metadata": {"name": name}, "data": data})

    def data(self):
        items = self.cluster.request("GET", self.config_maps)["items"]
        return {item["metadata"]["name"]: item.get("data", {}) for item in items}

    def record(self, path):
        """Start watching a collection. Gives a function for every version of its objects from now until its call."""
        since = version_of(self.cluster.request("GET", path))
        file, watch = self.folder / path.rpartition("/")[2], f"{path}?watch=true&resourceVersion={since}"
        self.start([program_path("kubectl"), f"--kubeconfig={self.cluster.kubeconfig}", "get", "--raw", watch], file)

        def so_far():
            return [json.loads(line)["object"] for line in _whole_lines(file)]

        def history():
            latest = max(map(version_of, self.cluster.request("GET", path)["items"]))
            until(lambda: any(version_of(each) >= latest for each in so_far()))
            return so_far()

        return history


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def until(condition, patience=60):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {patience} s"
        time.sleep(0.05)
    return value


def _whole_lines(file):
    return file.read_text().split("\n")[:-1]
