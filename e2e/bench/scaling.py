"""The runtime's growth, memory, latency, idle cost and start: `python -m e2e.bench.scaling [NAME ...]`.

The exit status is 1 if a figure is over its limit.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import psutil

import ctrlrt
from ctrlrt.testing import ControlPlane
from e2e.bench import canned
from e2e.bench.pods import pod
from e2e.bench.widgets import widget
from e2e.manager import CTRLRT_MANAGER, ManagerProcess
from e2e.measure import Figure, compile_library, report
from examples import greeting

Json = dict[str, Any]

_IDLE_SECONDS = 60


def _probe(probe: str, make: Callable[[int], Json], count: int, edit_every: float = 0) -> Json:
    async def run() -> bytes:
        async with canned.serve(make, count, edit_every=edit_every) as url:
            with tempfile.NamedTemporaryFile("w") as kubeconfig:
                contexts = [{"name": "c", "context": {"cluster": "c"}}]
                clusters = [{"name": "c", "cluster": {"server": url}}]
                json.dump({"current-context": "c", "contexts": contexts, "clusters": clusters}, kubeconfig)
                kubeconfig.flush()
                flags = [
                    f"--kubeconfig={kubeconfig.name}",
                    f"--probe={probe}",
                    f"--count={count}",
                    "--log-level=warning",
                ]
                return await asyncio.to_thread(
                    subprocess.check_output, [sys.executable, "-m", "e2e.bench.probes", *flags]
                )

    figures: Json = json.loads(asyncio.run(run()))
    return figures


def growth() -> Iterator[Figure]:
    runs = [[_probe("growth", widget, count) for count in (1, 10_000, 100_000)] for _ in range(7)]
    empty, small, large = (
        {name: statistics.median(run[name] for run in size) for name in size[0]} for size in zip(*runs, strict=True)
    )
    for name, title, unit in (("cpu_s", "start-up CPU seconds", 1), ("rss", "MiB", 2**20), ("peak", "peak MiB", 2**20)):
        yield f"{title} above the empty process at 10,000", (small[name] - empty[name]) / unit, None
        yield f"{title} above the empty process at 100,000", (large[name] - empty[name]) / unit, None
        yield "  their ratio", (large[name] - empty[name]) / (small[name] - empty[name]), 11
    for name, title in (("get_us", "a cached get"), ("index_us", "an index look-up")):
        yield f"microseconds for {title} at 10,000", small[name], None
        yield "  at 100,000, as a ratio", large[name] / small[name], 1.25
    yield "longest stall of the event loop at 100,000, in ms", max(run[2]["stall_s"] for run in runs) * 1000, 250


def pods() -> Iterator[Figure]:
    count, sample = 20_000, canned.stamped(pod(12_345), 12_345)
    yield "KiB of a Pod with managedFields", (listed := len(msgspec.json.encode(sample)) / 1024), None
    assert listed >= 5
    del sample["metadata"]["managedFields"]
    yield "KiB without", (size := len(msgspec.json.encode(sample))) / 1024, None
    whole, bare = (
        (_probe(probe, pod, count)["rss"] - _probe(probe, pod, 1)["rss"]) / count for probe in ("pods", "pod-metadata")
    )
    yield "memory of a cached Pod, as a ratio of that", whole / size, 1.3
    yield "KiB of a Pod in a metadata-only watch", bare / 1024, 1.5


def latency() -> Iterator[Figure]:
    figures = _probe("latency", widget, 10_000, edit_every=0.02)
    yield "edits during the backlog", figures["edits"], None
    yield "ms from event to reconcile, 99th percentile", figures["p99_s"] * 1000, 250


def watch_twenty_kinds(manager: ctrlrt.Manager) -> None:
    async def nothing(_: ctrlrt.Request) -> None:
        pass

    kinds = {
        "v1": "ConfigMap Secret Pod Service ServiceAccount Namespace Node PersistentVolume ResourceQuota LimitRange",
        "apps/v1": "Deployment StatefulSet DaemonSet ReplicaSet",
        "batch/v1": "Job CronJob",
        "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    }
    for api_version, names in kinds.items():
        for name in names.split():
            manager.controller(ctrlrt.GroupVersionKind.parse(api_version, name)).complete(nothing)


def idle() -> Iterator[Figure]:
    flags = [f"--controllers=e2e.bench.scaling:{watch_twenty_kinds.__name__}"]
    with ControlPlane(garbage_collector=False) as plane, ManagerProcess(plane.kubeconfig, *flags) as manager:
        time.sleep(2)
        process = psutil.Process(manager.processes[0].pid)
        before = sum(process.cpu_times()[:2])
        time.sleep(_IDLE_SECONDS)
        yield (
            "percent of a core with 20 kinds watched",
            (sum(process.cpu_times()[:2]) - before) / _IDLE_SECONDS * 100,
            0.5,
        )


def start() -> Iterator[Figure]:
    def seconds(command: list[str], until: bytes) -> float:
        began = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            assert process.stdout is not None
            if not any(until in line for line in process.stdout):
                sys.exit(f"{command} failed")
            process.kill()
            return time.monotonic() - began

    with ControlPlane(garbage_collector=False) as plane:
        plane.install_crds([ctrlrt.crd_for(greeting.Greeting)])
        commands: list[tuple[list[str], bytes]] = [
            ([sys.executable, "-c", "import aiohttp; from pydantic import BaseModel; print(1, flush=True)"], b"1"),
            ([str(CTRLRT_MANAGER), "--help"], b"usage"),
            ([sys.executable, greeting.__file__, f"--kubeconfig={plane.kubeconfig}"], b"manager started"),
        ]
        rounds = [[seconds(*command) for command in commands] for _ in range(9)]
    imports, usage, operator = map(statistics.median, zip(*rounds, strict=True))
    yield "seconds to import aiohttp and pydantic's BaseModel", imports, None
    yield "ctrlrt-manager --help, as a ratio of that", usage / imports, 2
    yield "examples/greeting.py until its cache has synced, as a ratio", operator / imports, 2


def main() -> int:
    benchmarks = {each.__name__: each for each in (growth, pods, latency, idle, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=list(benchmarks), metavar="NAME", help=f"from {', '.join(benchmarks)}"
    )
    names, missed = parser.parse_args().names, False
    if unknown := set(names) - benchmarks.keys():
        parser.error(f"no benchmark is named {unknown.pop()}")
    compile_library()
    for name in names:
        for title, value, limit in benchmarks[name]():
            missed |= report((f"{name:9}{title}", value, limit))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
