"""What a sharded cache saves and costs, on a real API server: `python -m e2e.bench.sharded_cache`.

Three replicas mirror `--count` parents into as many children. Memory is what is resident once they are idle, less that
of the same program with one parent. The exit status is 1 if a limit is missed.
"""

import argparse
import contextlib
import itertools
import json
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from urllib.request import ProxyHandler, build_opener

import psutil

import ctrlrt
from ctrlrt._controller.shards import shard_of
from ctrlrt.testing import ControlPlane
from e2e.bench.mirror import CONFIG_MAPS, WIDGETS, Api
from e2e.bench.shards import SHARDS, seconds_until
from e2e.bench.widgets import widget
from e2e.manager import ManagerProcess
from e2e.measure import Figure, compile_library, exact_cpu_seconds, in_parallel, memory_mib, report
from examples.mirror_children import Widget

MAX_SHARE = 0.45

_EDITS = 2000
# Each group of replicas has Leases of its own, so that none waits for those of the last to expire.
_ELECTIONS = (f"bench-{number}" for number in itertools.count())


class Replicas:
    def __init__(
        self, plane: ControlPlane, parents: int, sharded: bool, allocator: str, stack: contextlib.ExitStack
    ) -> None:
        self._command = ("env", f"PYTHONMALLOC={allocator}", sys.executable, "-m", "e2e.bench.sharded_mirror")
        self._plane, self._parents, self._stack, self._id = plane, parents, stack, next(_ELECTIONS)
        self._flags = ["--namespace=default", "--leader-election-namespace=default", f"--leader-election-id={self._id}"]
        self._flags += [f"--shards={SHARDS}", "--metrics-bind-address=127.0.0.1:0", *["--sharded-cache"] * sharded]
        self.processes: list[psutil.Process] = []

    def add(self, count: int) -> None:
        """Start so many together, and wait until the shares are even and each has reconciled all of its own."""
        manager = ManagerProcess(self._plane.kubeconfig, *self._flags, command=self._command, replicas=count)
        self.processes += [psutil.Process(each.pid) for each in self._stack.enter_context(manager).processes]
        self.settle()

    def settle(self) -> None:
        sizes = Counter(shard_of(f"default/w{number:06}", SHARDS) for number in range(self._parents))

        def is_done(process: psutil.Process) -> bool:
            page = metrics_of(process)
            shards = shards_in(page)
            waiting = _sum(page, "workqueue_depth") + _sum(page, "controller_runtime_active_workers")
            enough = reconciles_in(page) >= sum(sizes[shard] for shard in shards)
            return len(shards) == SHARDS // len(self.processes) and enough and not waiting

        # The second look catches work that had yet to arrive, and leaves time for freeing what has left.
        while True:
            seconds_until(lambda: all(map(is_done, self.processes)), time.monotonic(), pause=1)
            before = self.reconciles()
            time.sleep(3)
            if all(map(is_done, self.processes)) and self.reconciles() == before:
                return

    def reconciles(self) -> list[float]:
        return [reconciles_in(metrics_of(process)) for process in self.processes]

    def cpu_seconds(self) -> list[float]:
        return [exact_cpu_seconds(process.pid) for process in self.processes]

    def mib(self) -> list[float]:
        return [memory_mib(process.pid) for process in self.processes]

    def peak_mib(self) -> list[float]:
        return [memory_mib(process.pid, "VmHWM") for process in self.processes]


@contextlib.contextmanager
def replicas(
    plane: ControlPlane, parents: int, count: int, *, sharded: bool, allocator: str = "default"
) -> Iterator[Replicas]:
    with contextlib.ExitStack() as stack:
        group = Replicas(plane, parents, sharded, allocator, stack)
        group.add(count)
        yield group


def metrics_of(process: psutil.Process) -> str:
    ports = [each.laddr.port for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    if not ports:
        sys.exit(f"the replica {process.pid} has exited")
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{ports[0]}/metrics", timeout=120) as reply:
        return str(reply.read().decode())


def shards_in(page: str) -> set[int]:
    return set(map(int, re.findall(r'^leader_election_master_status\{name="\S+-shard-(\d+)"\} 1', page, re.M)))


def reconciles_in(page: str) -> float:
    return _sum(page, "controller_runtime_reconcile_total", 'result="success"')


def _sum(page: str, metric: str, label: str = "") -> float:
    return sum(map(float, re.findall(rf"^{metric}\{{.*{label}.*\}} (\S+)$", page, re.M)))


def fill(plane: ControlPlane, count: int) -> None:
    """The parents are created while sharded replicas run, which make the children."""
    api = Api(plane)

    def children() -> int:
        page = plane.request("GET", f"{CONFIG_MAPS}?limit=1")
        return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))

    with replicas(plane, 1, 3, sharded=True) as group:
        wanted = children() + count - 1
        in_parallel(lambda number: api.call("POST", WIDGETS, widget(number)), range(1, count))
        seconds_until(lambda: children() == wanted, time.monotonic(), pause=1)
        group.settle()


def foreign_events(plane: ControlPlane, group: Replicas, count: int) -> Iterator[Figure]:
    """Annotate the first replica's parents. That wakes its keys, makes no write, and is of no use to the two others."""
    api, shards = Api(plane), shards_in(metrics_of(group.processes[0]))
    names = [name for name in (f"w{n:06}" for n in range(count)) if shard_of(f"default/{name}", SHARDS) in shards]
    edits = enumerate(itertools.islice(itertools.cycle(names), _EDITS))
    reconciles, began, before = group.reconciles(), time.monotonic(), group.cpu_seconds()
    in_parallel(
        lambda edit: api.call("PATCH", f"{WIDGETS}/{edit[1]}", {"metadata": {"annotations": {"edit": str(edit[0])}}}),
        edits,
    )
    time.sleep(1)
    seconds, busy = time.monotonic() - began, group.cpu_seconds()
    time.sleep(seconds)
    idle = group.cpu_seconds()
    if group.reconciles()[1:] != reconciles[1:]:
        sys.exit("a replica reconciled a key of another's shard")
    used = statistics.mean((busy[n] - before[n]) - (idle[n] - busy[n]) for n in (1, 2))
    yield "Microseconds of CPU for an event of another replica's shard", used / _EDITS * 1e6, None


def gained_shards(group: Replicas, count: int) -> Iterator[Figure]:
    """Stop the last replica. The first one's next reconcile shows that it has loaded a shard."""
    leaving, first = group.processes.pop(), group.processes[0]
    reconciles, began, cpu = group.reconciles()[0], time.monotonic(), group.cpu_seconds()[0]
    leaving.terminate()
    seconds = seconds_until(lambda: reconciles_in(metrics_of(first)) > reconciles, began, pause=0.25)
    loading = group.cpu_seconds()[0] - cpu
    group.settle()
    yield "Seconds from a replica's SIGTERM until another starts on a gained shard", seconds, None
    yield "  seconds of its CPU until then", loading, None
    yield "  in microseconds for each object of the cluster", loading / (2 * count) * 1e6, None
    yield "  seconds of its CPU until both gained shards are reconciled", group.cpu_seconds()[0] - cpu, None


def figures(plane: ControlPlane, count: int) -> Iterator[Figure]:
    plane.install_crds([ctrlrt.crd_for(Widget)])
    plane.request("POST", WIDGETS, widget(0))
    with replicas(plane, 1, 1, sharded=False) as group:
        [empty] = group.mib()
    yield "MiB of the empty process", empty, None
    began = time.monotonic()
    fill(plane, count)
    yield f"Seconds to create and mirror {count:,} parents", time.monotonic() - began, None
    for kind, path in (("parent", WIDGETS), ("child", CONFIG_MAPS)):
        stored = plane.request("GET", f"{path}/w000000")
        del stored["metadata"]["managedFields"]
        yield f"Bytes of a {kind}'s JSON, without managedFields", len(json.dumps(stored, separators=(",", ":"))), None

    with replicas(plane, count, 3, sharded=False) as group:
        whole = min(group.mib()) - empty
    yield "MiB above the empty process with an unsharded cache, the least of three replicas", whole, None
    yield "  in bytes for each object, parents and children alike", whole * 2**20 / (2 * count), None

    def share(mib: float) -> float:
        return (mib - empty) / whole

    with replicas(plane, count, 3, sharded=True) as group:
        for number, mib in enumerate(group.mib(), 1):
            yield f"Sharded, as a ratio of that: replica {number} of three that start together", share(mib), MAX_SHARE
        yield "  the highest peak", share(max(group.peak_mib())), None
        yield "  bytes for each object held", (sum(group.mib()) - 3 * empty) * 2**20 / (2 * count), None
        yield from foreign_events(plane, group, count)
        yield from gained_shards(group, count)

    # `ctrlrt manifests` chooses malloc for a sharded cache.
    for allocator in ("malloc", "default"):
        with replicas(plane, count, 1, sharded=True, allocator=allocator) as group:
            yield f"A replica that starts alone, with PYTHONMALLOC={allocator}", share(group.mib()[0]), None
            group.add(2)
            first, *later = group.mib()
            yield "  once it has given two thirds away", share(first), MAX_SHARE
            yield "  the larger of the two that joined it", share(max(later)), MAX_SHARE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30_000, help="the number of parents")
    count = parser.parse_args().count
    if count < 100:
        parser.error("--count must be at least 100, so that every shard has a parent")
    compile_library()
    with ControlPlane() as plane:
        return int(any(list(map(report, figures(plane, count)))))


if __name__ == "__main__":
    sys.exit(main())
