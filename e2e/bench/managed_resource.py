"""How managed-resource scales: ManagedResources of ten objects each, from the start until two quiet sync periods end.

Run it as `python -m e2e.bench.managed_resource`. Each size gets a new control plane and a new manager.
"""

import argparse
import sys
import time
from typing import NamedTuple

import yaml

import ctrlrt
from ctrlrt_gardener.api import ManagedResource
from e2e import measure
from e2e.cluster import Cluster, Json, open_cluster
from e2e.manager import ManagerProcess

NAMESPACE = "bench"
GROWTH = 10
MAX_CPU_RATIO = 12
MAX_MIB = 200
PATIENCE = 900


class Figures(NamedTuple):
    size: int
    seconds_to_settle: float
    cpu_to_settle: float
    cpu: float
    mib: float
    settled_writes: int


def manifests(name: str) -> list[Json]:
    """Two Deployments, two Services, three Secrets and three ConfigMaps. The server adds defaults to most."""

    def make(api_version: str, kind: str, number: int, **rest: object) -> Json:
        metadata = {"name": f"{name}-{number}", "namespace": NAMESPACE, "labels": {"app": name}}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}

    objects = []
    for number in range(2):
        labels = {"app": name, "part": str(number)}
        container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": 0.1}}}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
        objects.append(make("apps/v1", "Deployment", number, spec=spec))
        objects.append(make("v1", "Service", number, spec={"selector": labels, "ports": [{"port": 80}]}))
    for number in range(3):
        objects.append(make("v1", "Secret", number, stringData={"token": "t" * 200}))
        objects.append(make("v1", "ConfigMap", number, data={"settings": "key = value\n" * 50}))
    return objects


def create(cluster: Cluster, name: str) -> None:
    data = {"objects.yaml": yaml.safe_dump_all(manifests(name))}
    cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}, NAMESPACE)
    resource = ManagedResource.from_dict({"metadata": {"name": name}, "spec": {"secretRefs": [{"name": name}]}})
    cluster.create(resource.to_dict(), NAMESPACE)


def make_available(cluster: Cluster, deployment: Json) -> None:
    """There is no Deployment controller, and health checks would otherwise stop at the first Deployment."""
    status = {"observedGeneration": 1, "conditions": [{"type": "Available", "status": "True"}]}
    path = cluster.path("apps/v1", "Deployment", NAMESPACE, deployment["metadata"]["name"])
    cluster.request("PATCH", f"{path}/status", {"status": status})


def wait_for(cluster: Cluster, manager: ManagerProcess, reason: str, count: int) -> None:
    path = cluster.path(ManagedResource.gvk.api_version, "ManagedResource", NAMESPACE)
    deadline = time.monotonic() + PATIENCE
    while True:
        statuses = [item.get("status", {}) for item in cluster.request("GET", path)["items"]]
        reached = sum(each["reason"] == reason for status in statuses for each in status.get("conditions", ()))
        if reached == count:
            return
        manager.check_running()
        if time.monotonic() > deadline:
            raise ctrlrt.Error(f"only {reached} of {count} ManagedResources reached {reason}")
        time.sleep(1)


def run(size: int, period: float) -> Figures:
    with open_cluster() as cluster:
        assert cluster.plane is not None
        cluster.plane.install_crds([ctrlrt.crd_for(ManagedResource)])
        cluster.create_namespace(NAMESPACE)
        measure.in_parallel(lambda number: create(cluster, f"mr{number}"), range(size))
        began = time.monotonic()
        flags = [f"--{flag}={period:g}s" for flag in ("sync-period", "health-sync-period")]
        with ManagerProcess(cluster.kubeconfig, "--controllers=managed-resource", *flags) as manager:
            wait_for(cluster, manager, "ApplySucceeded", size)
            deployments = cluster.request("GET", cluster.path("apps/v1", "Deployment", NAMESPACE))["items"]
            measure.in_parallel(lambda deployment: make_available(cluster, deployment), deployments)
            wait_for(cluster, manager, "ResourcesHealthy", size)
            settled = measure.wait_until_idle(manager, quiet=min(3, period / 4))
            cpu_to_settle, writes = measure.cpu_seconds(manager), measure.write_requests(cluster)
            time.sleep(2 * period)
            writes = measure.write_requests(cluster) - writes
            cpu, mib = measure.cpu_seconds(manager), measure.peak_rss_mib(manager)
            return Figures(size, settled - began, cpu_to_settle, cpu, mib, writes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=50, help=f"the first size; the second is {GROWTH} times that")
    parser.add_argument("--sync-period", type=float, default=60, help="in seconds, also for health")
    options = parser.parse_args()
    print("ManagedResources  settled after  CPU until then  CPU in all  peak memory  writes once settled", flush=True)
    runs = []
    for size in (options.small, GROWTH * options.small):
        runs.append(run(size, options.sync_period))
        print("{:16}  {:11.1f} s  {:12.2f} s  {:8.2f} s  {:7.0f} MiB  {:19}".format(*runs[-1]), flush=True)
    small, large = runs
    ratio, mib, writes = large.cpu / small.cpu, max(small.mib, large.mib), small.settled_writes + large.settled_writes
    limits = {
        f"CPU grew {ratio:.1f} times (at most {MAX_CPU_RATIO})": ratio <= MAX_CPU_RATIO,
        f"peak memory was {mib:.0f} MiB (under {MAX_MIB})": mib < MAX_MIB,
        f"{writes} write requests over two sync periods (none)": writes == 0,
    }
    for text, met in limits.items():
        print(f"{'met' if met else 'MISSED'}: {text}")
    return 0 if all(limits.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
