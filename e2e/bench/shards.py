"""Replicas at the default lease timings: how soon keys are served after one goes, and what a second one adds.

Hand-overs use `examples/mirror.py`. Throughput uses a reconciler that computes for a while and then writes once.
"""

import argparse
import contextlib
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from ctrlrt._controller.shards import shard_of
from e2e.cluster import Cluster, open_cluster
from e2e.manager import ManagerProcess
from e2e.measure import cpu_seconds, in_parallel

MIRROR = Path(__file__).parents[2] / "examples" / "mirror.py"
COMPUTING = Path(__file__).with_name("computing.py")
SHARDS = 12
MIN_SPEED_UP = 1.6

_WIDGET = ("bench.ctrlrt.dev/v1", "Widget")
_PATIENCE = 900


class Timing(NamedTuple):
    what: str
    seconds: float
    limit: float


def seconds_until(condition: Callable[[], object], began: float, pause: float = 0.05) -> float:
    while not condition():
        if time.monotonic() - began > _PATIENCE:
            raise TimeoutError(f"the replicas had not got there after {_PATIENCE} s")
        time.sleep(pause)
    return time.monotonic() - began


@contextlib.contextmanager
def replicas(cluster: Cluster, namespace: str, program: Path, count: int, *flags: str) -> Iterator[ManagerProcess]:
    flags += (f"--namespace={namespace}", f"--leader-election-namespace={namespace}", "--leader-election-id=bench")
    with ManagerProcess(cluster.kubeconfig, *flags, command=(sys.executable, program), replicas=count) as manager:
        yield manager


def shares(cluster: Cluster, namespace: str) -> list[int]:
    leases = cluster.request("GET", cluster.path("coordination.k8s.io/v1", "Lease", namespace))["items"]
    holders = [each["spec"]["holderIdentity"] for each in leases if "-replica-" not in each["metadata"]["name"]]
    return list(Counter(filter(None, holders)).values())


class Widgets:
    """One in every shard."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster, self._path = cluster, cluster.path(*_WIDGET, namespace)
        self._names = {shard_of(f"{namespace}/w{number}", SHARDS): f"w{number}" for number in range(1000)}.values()
        for name in self._names:
            typed = {"apiVersion": _WIDGET[0], "kind": _WIDGET[1]}
            cluster.create({**typed, "metadata": {"name": name}, "spec": {"message": ""}}, namespace)
        seconds_until(self._served, time.monotonic())

    def served_after(self, process: subprocess.Popen[bytes], number: signal.Signals) -> float:
        """The seconds from the signal until an edit of every Widget, made just after it, has been mirrored."""
        began = time.monotonic()
        process.send_signal(number)
        edit = {"spec": {"message": str(began)}}
        in_parallel(lambda name: self._cluster.request("PATCH", f"{self._path}/{name}", edit), self._names)
        return seconds_until(self._served, began)

    def _served(self) -> bool:
        items = self._cluster.request("GET", self._path)["items"]
        return all(each.get("status", {}).get("observedGeneration") == each["metadata"]["generation"] for each in items)


def sharded_hand_overs(cluster: Cluster) -> Iterator[Timing]:
    cluster.create_namespace("sharded")
    began = time.monotonic()
    with replicas(cluster, "sharded", MIRROR, 3, f"--shards={SHARDS}", "--install-crds") as manager:
        even = seconds_until(lambda: shares(cluster, "sharded") == [4, 4, 4], began)
        yield Timing("Three replicas hold four shards each, from their start", even, 25)
        widgets, (first, second, _) = Widgets(cluster, "sharded"), manager.processes
        yield Timing("A replica's keys are served after SIGKILL", widgets.served_after(first, signal.SIGKILL), 25)
        seconds_until(lambda: shares(cluster, "sharded") == [6, 6], began)
        yield Timing("A replica's keys are served after SIGTERM", widgets.served_after(second, signal.SIGTERM), 3)


def leader_hand_overs(cluster: Cluster) -> Iterator[Timing]:
    for number, limit in ((signal.SIGTERM, 2), (signal.SIGKILL, 20), (signal.SIGSTOP, 20)):
        cluster.create_namespace(namespace := number.name.lower())
        with replicas(cluster, namespace, MIRROR, 1, "--leader-elect", "--install-crds") as leader:
            widgets = Widgets(cluster, namespace)
            with replicas(cluster, namespace, MIRROR, 1, "--leader-elect"):
                seconds = widgets.served_after(leader.processes[0], number)
        yield Timing(f"A standby works after the leader's {number.name}", seconds, limit)


def throughput(cluster: Cluster, count: int, objects: int, milliseconds: float) -> float:
    """Reconciles a second. The objects exist and the shares are even before the clock starts."""
    cluster.create_namespace(namespace := f"computing-{count}")
    path = cluster.path("v1", "ConfigMap", namespace)
    in_parallel(lambda n: cluster.request("POST", path, {"metadata": {"name": f"item-{n}"}}), range(objects))
    with replicas(
        cluster, namespace, COMPUTING, count, f"--shards={SHARDS}", f"--cpu-time={milliseconds}ms"
    ) as manager:
        seconds_until(lambda: shares(cluster, namespace) == [SHARDS // count] * count, time.monotonic())
        began, used = time.monotonic(), cpu_seconds(manager)
        psutil.cpu_percent()
        cluster.request("POST", path, {"metadata": {"name": "start", "labels": {"done": "true"}}})
        left = f"{path}?labelSelector=!done&limit=1"
        seconds = seconds_until(lambda: not cluster.request("GET", left)["items"], began, pause=0.2)
        ours, all_ = (cpu_seconds(manager) - used) / seconds, psutil.cpu_percent() / 100 * (psutil.cpu_count() or 1)
    print(f"{count:8}  {objects / seconds:12.1f}  {ours:20.2f}  {all_ - ours:17.2f}", flush=True)
    return objects / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=1000)
    parser.add_argument("--milliseconds", type=float, default=40, help="the CPU time of one reconcile")
    options, missed = parser.parse_args(), []
    if options.objects < 1 or not options.milliseconds >= 0:
        parser.error("--objects is at least 1, and --milliseconds at least 0")
    with open_cluster() as cluster:
        for timings in (sharded_hand_overs, leader_hand_overs):
            for what, seconds, limit in timings(cluster):
                print(f"{what:56}{seconds:5.1f} s (limit {limit} s)", flush=True)
                if seconds > limit:
                    missed.append(f"{what}: over {limit} s")
        print("replicas  reconciles/s  cores used: replicas  and all the rest")
        one, two = (throughput(cluster, count, options.objects, options.milliseconds) for count in (1, 2))
    print(f"Two replicas did {two / one:.2f} times as much as one.")
    if two / one < MIN_SPEED_UP:
        missed.append(f"Two replicas did less than {MIN_SPEED_UP} times as much")
    for problem in missed:
        print(f"Missed: {problem}.", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
