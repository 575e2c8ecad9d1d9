"""How bundle scales: one templated Bundle on many clusters, each of which then reports ready, and a restart.

Run it as `python -m e2e.bench.bundle`. Each size gets a new control plane and a new manager. CPU time includes helm's,
and is counted from when the idle manager is given the Bundle, so that its start does not flatter the ratio.
"""

import argparse
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import ctrlrt
from ctrlrt_fleet.api import API_VERSION
from e2e import measure
from e2e.cluster import Cluster, Json, open_cluster
from e2e.manager import ManagerProcess

NAMESPACE = "bench"
GROWTH = 10
MAX_CPU_RATIO = 15
MAX_MIB = 250
PATIENCE = 900

BUNDLE = {
    "apiVersion": API_VERSION,
    "kind": "Bundle",
    "metadata": {"name": "app"},
    "spec": {
        "targets": [{"clusterSelector": {}}],
        "resources": [{"name": "cm.yaml", "content": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: app\n"}],
        "helm": {
            "values": {
                "host": "${ .ClusterName }.${ .ClusterLabels.zone | lower }.example.com",
                "replicas": "${ .ClusterValues.replicas }",
                "zone": "global.fleet.clusterLabels.zone",
            }
        },
    },
}


class Figures(NamedTuple):
    size: int
    seconds: float
    cpu: float
    mib: float
    restart_writes: int


def register(cluster: Cluster, number: int) -> None:
    name = f"c{number:05}"
    cluster.create_namespace(name)
    metadata = {"name": name, "labels": {"zone": f"Z{number % 7}"}}
    spec = {"templateValues": {"replicas": number % 5}}
    cluster.create({"apiVersion": API_VERSION, "kind": "Cluster", "metadata": metadata, "spec": spec}, NAMESPACE)
    path = cluster.path(API_VERSION, "Cluster", NAMESPACE, name)
    cluster.request("PATCH", f"{path}/status", {"status": {"namespace": name}})


def report_ready(cluster: Cluster, deployment: Json) -> None:
    status = {"appliedDeploymentID": deployment["spec"]["deploymentID"], "ready": True, "nonModified": True}
    path = cluster.path(API_VERSION, "BundleDeployment", deployment["metadata"]["namespace"], "app")
    cluster.request("PATCH", f"{path}/status", {"status": status})


def wait_for(cluster: Cluster, manager: ManagerProcess, state: str, count: int) -> None:
    path = cluster.path(API_VERSION, "Bundle", NAMESPACE, "app")
    deadline = time.monotonic() + PATIENCE
    while (reached := cluster.request("GET", path).get("status", {}).get("summary", {}).get(state, 0)) != count:
        manager.check_running()
        if time.monotonic() > deadline:
            raise ctrlrt.Error(f"only {reached} of {count} clusters reached {state}")
        time.sleep(0.25)


@contextlib.contextmanager
def watching_memory(manager: ManagerProcess) -> Iterator[Callable[[], float]]:
    """Helm is gone by the end, so its share of the peak has to be seen while it runs."""
    samples, done = [0.0], threading.Event()

    def sample() -> None:
        while not done.wait(0.05):
            samples.append(measure.peak_rss_mib(manager))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield lambda: max(samples)
    finally:
        done.set()
        thread.join()


def run(size: int) -> Figures:
    flags = "--controllers=bundle", "--install-crds"
    with open_cluster() as cluster, ManagerProcess(cluster.kubeconfig, *flags) as manager:
        cluster.create_namespace(NAMESPACE)
        measure.in_parallel(lambda number: register(cluster, number), range(size))
        measure.wait_until_idle(manager)
        with watching_memory(manager) as peak:
            began, idle_cpu = time.monotonic(), measure.cpu_seconds(manager)
            cluster.create(BUNDLE, NAMESPACE)
            wait_for(cluster, manager, "waitApplied", size)
            deployments = cluster.request("GET", cluster.path(API_VERSION, "BundleDeployment"))["items"]
            measure.in_parallel(lambda deployment: report_ready(cluster, deployment), deployments)
            wait_for(cluster, manager, "ready", size)
            seconds = measure.wait_until_idle(manager) - began
            cpu = measure.cpu_seconds(manager) - idle_cpu
        writes = measure.write_requests(cluster)
        manager.stop()
        manager.start()
        with watching_memory(manager) as restart_peak:
            measure.wait_until_idle(manager)
        return Figures(size, seconds, cpu, max(peak(), restart_peak()), measure.write_requests(cluster) - writes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=100, help=f"the first size; the second is {GROWTH} times that")
    size = parser.parse_args().small
    print("clusters  all ready after       CPU  peak memory  writes on a restart", flush=True)
    runs = []
    for clusters in (size, GROWTH * size):
        runs.append(run(clusters))
        print("{:8}  {:13.1f} s  {:6.2f} s  {:7.0f} MiB  {:19}".format(*runs[-1]), flush=True)
    ratio, mib = runs[1].cpu / runs[0].cpu, max(each.mib for each in runs)
    writes = sum(each.restart_writes for each in runs)
    limits = {
        f"CPU grew {ratio:.1f} times (at most {MAX_CPU_RATIO})": ratio <= MAX_CPU_RATIO,
        f"peak memory was {mib:.0f} MiB (under {MAX_MIB})": mib < MAX_MIB,
        f"{writes} write requests on a restart over settled state (none)": writes == 0,
    }
    print(*(f"{'met' if met else 'MISSED'}: {text}" for text, met in limits.items()), sep="\n")
    return 0 if all(limits.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
