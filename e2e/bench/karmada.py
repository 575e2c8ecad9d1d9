"""Karmada's controllers in one manager at two sizes: CPU must grow linearly, and a restart must change nothing.

In the case `separate`, each binding is of a Deployment with 3 dependencies and 5 Works. One policy claims every 10
Deployments. In the case `shared`, every Deployment needs the same ConfigMap, and only dependencies-distributor runs.
All are in one namespace, which is the worst case for anything that scans.
"""

import argparse
import re
import statistics
import sys
import time
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from e2e.cluster import Cluster, Json, open_cluster
from e2e.manager import ManagerProcess
from e2e.measure import cpu_seconds, in_parallel, peak_rss_mib, wait_until_idle

CONTROLLERS = "--controllers=dependencies-distributor,binding-status,policy-preemption"
NAMESPACE = "bench"
MEMBERS = [f"member-{number}" for number in range(5)]
BINDINGS_PER_POLICY = 10
SLACK = 1.2
MAX_MIB = 250
SHARED_SLACK = 1.5
EDITS = 3
PATIENCE = 600

_BINDING = ("work.karmada.io/v1alpha2", "ResourceBinding")
_WORK = ("work.karmada.io/v1alpha1", "Work")
_POLICY = ("policy.karmada.io/v1alpha1", "PropagationPolicy")
_DEPLOYMENT = ("apps/v1", "Deployment")
_DEPENDENCIES = [("v1", "ConfigMap"), ("v1", "Secret"), ("v1", "ServiceAccount")]
_BINDING_KEY = "resourcebinding.karmada.io/"


@dataclass
class Figures:
    bindings: int
    cpu: float
    restart_cpu: float
    peak_mib: float
    unsettled: int
    changed_by_restart: int


def create(cluster: Cluster, kind: tuple[str, str], metadata: Json, **body: Json) -> None:
    cluster.create({"apiVersion": kind[0], "kind": kind[1], "metadata": metadata, **body}, NAMESPACE)


def add_policy(cluster: Cluster, number: int) -> None:
    labels = {"matchLabels": {"team": f"team-{number}"}}
    selector = {"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": labels}
    create(cluster, _POLICY, {"name": f"team-{number}"}, spec={"resourceSelectors": [selector]})


def add_workload(cluster: Cluster, number: int) -> None:
    name = f"app-{number}"
    for kind in _DEPENDENCIES:
        create(cluster, kind, {"name": name})
    sources = [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}]
    pod = {"serviceAccountName": name, "containers": [{"name": "app", "image": "app", "envFrom": sources}]}
    spec = {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    }
    create(cluster, _DEPLOYMENT, {"name": name, "labels": {"team": f"team-{number // BINDINGS_PER_POLICY}"}}, spec=spec)

    typed, named = {"apiVersion": "apps/v1", "kind": "Deployment"}, {"namespace": NAMESPACE, "name": name}
    labels = {_BINDING_KEY + "permanent-id": name}
    clusters = [{"name": member, "replicas": 1} for member in MEMBERS]
    scheduled = {"resource": typed | named, "propagateDeps": True, "clusters": clusters}
    create(cluster, _BINDING, {"name": f"{name}-deployment", "labels": labels}, spec=scheduled)

    annotations = {_BINDING_KEY + "namespace": NAMESPACE, _BINDING_KEY + "name": f"{name}-deployment"}
    identifier = {"ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments"}
    report = {"identifier": identifier | named, "health": "Healthy", "status": {"replicas": 1, "readyReplicas": 1}}
    applied = {"type": "Applied", "status": "True", "reason": "Applied", "lastTransitionTime": "2025-01-01T00:00:00Z"}
    status = {"conditions": [applied], "manifestStatuses": [report]}
    for namespace in (f"karmada-es-{member}" for member in MEMBERS):
        metadata = {"namespace": namespace, "name": name, "labels": labels, "annotations": annotations}
        create(cluster, _WORK, metadata, spec={"workload": {"manifests": [{**typed, "metadata": named, "spec": spec}]}})
        cluster.request("PATCH", cluster.path(*_WORK, namespace, name) + "/status", {"status": status})


def items(cluster: Cluster, kind: tuple[str, str]) -> list[Json]:
    found: list[Json] = cluster.request("GET", cluster.path(*kind))["items"]
    return [each for each in found if each["metadata"]["namespace"].startswith((NAMESPACE, "karmada-es-"))]


def count_unsettled(cluster: Cluster, bindings: int) -> int:
    """The claims, summed statuses and attached bindings that are missing."""
    deployments = items(cluster, _DEPLOYMENT)
    claimed = sum(
        "propagationpolicy.karmada.io/name" in each["metadata"].get("annotations", {}) for each in deployments
    )
    summed = sum(each["status"].get("readyReplicas") == len(MEMBERS) for each in deployments)
    attached = sum("requiredBy" in each["spec"] for each in items(cluster, _BINDING))
    return (2 + len(_DEPENDENCIES)) * bindings - claimed - summed - attached


def versions(cluster: Cluster) -> dict[str, str]:
    kinds = [_BINDING, _WORK, _POLICY, _DEPLOYMENT, *_DEPENDENCIES]
    return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for k in kinds for each in items(cluster, k)}


def measure(bindings: int) -> Figures:
    with open_cluster() as cluster:
        with ManagerProcess(cluster.kubeconfig, CONTROLLERS, "--install-crds"):
            pass
        for namespace in (NAMESPACE, *(f"karmada-es-{member}" for member in MEMBERS)):
            cluster.create_namespace(namespace)
        in_parallel(partial(add_policy, cluster), range(-(-bindings // BINDINGS_PER_POLICY)))
        in_parallel(partial(add_workload, cluster), range(bindings))

        def run() -> tuple[float, float]:
            with ManagerProcess(cluster.kubeconfig, CONTROLLERS) as manager:
                wait_until_idle(manager, quiet=5)
                return cpu_seconds(manager), peak_rss_mib(manager)

        cpu, peak = run()
        unsettled, before = count_unsettled(cluster, bindings), versions(cluster)
        restart_cpu, restart_peak = run()
        changed = {uid for uid, _ in before.items() ^ versions(cluster).items()}
        return Figures(bindings, cpu, restart_cpu, max(peak, restart_peak), unsettled, len(changed))


def missed_limits(small: Figures, large: Figures) -> list[str]:
    missed = []
    if large.cpu / small.cpu > (allowed := SLACK * large.bindings / small.bindings):
        missed.append(f"CPU grew more than {allowed:g} times")
    for each in (small, large):
        if each.peak_mib >= MAX_MIB:
            missed.append(f"{each.bindings} bindings took {MAX_MIB} MiB or more")
        if each.unsettled:
            missed.append(f"with {each.bindings} bindings, {each.unsettled} expected results are missing")
        if each.changed_by_restart:
            missed.append(f"with {each.bindings} bindings, a restart changed {each.changed_by_restart} objects")
    return missed


def run_separate(sizes: list[int]) -> list[str]:
    print("bindings  CPU to settle (s)  CPU of a restart (s)  peak (MiB)  changed by the restart", flush=True)
    results = []
    for each in map(measure, sizes):
        row = f"{each.bindings:8}  {each.cpu:17.1f}  {each.restart_cpu:20.1f}  {each.peak_mib:10.0f}"
        print(f"{row}  {each.changed_by_restart:22}", flush=True)
        results.append(each)
    small, large = results
    print(f"{large.bindings / small.bindings:g} times the bindings took {large.cpu / small.cpu:.1f} times the CPU.")
    return missed_limits(small, large)


@dataclass
class SharedFigures:
    bindings: int
    attach_cpu: float
    edit_cpu: float
    settled: bool


def add_sharer(cluster: Cluster, number: int) -> None:
    name = f"app-{number}"
    pod = {"containers": [{"name": "app", "image": "app", "envFrom": [{"configMapRef": {"name": "shared"}}]}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    create(
        cluster, _DEPLOYMENT, {"name": name}, spec={"selector": {"matchLabels": {"app": name}}, "template": template}
    )
    resource = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": NAMESPACE, "name": name}
    clusters = [{"name": member, "replicas": 1} for member in MEMBERS]
    metadata = {"name": f"{name}-deployment", "labels": {_BINDING_KEY + "permanent-id": name}}
    create(cluster, _BINDING, metadata, spec={"resource": resource, "propagateDeps": True, "clusters": clusters})


def workload_reads(cluster: Cluster) -> int:
    """Each sync of a binding reads its Deployment from the server."""
    pattern = r'^apiserver_request_total\{.*resource="deployments".*verb="GET".*\} (\S+)$'
    return int(sum(map(float, re.findall(pattern, cluster.request("GET", "/metrics"), re.M))))


def measure_shared(bindings: int) -> SharedFigures:
    """Attaching is the CPU until it has settled, less that of a start with no bindings. An edit is a median."""
    controllers = "--controllers=dependencies-distributor"
    with open_cluster() as cluster:
        with ManagerProcess(cluster.kubeconfig, controllers, "--install-crds"):
            pass
        cluster.create_namespace(NAMESPACE)
        create(cluster, ("v1", "ConfigMap"), {"name": "shared"})
        path = cluster.path("v1", "ConfigMap", NAMESPACE, "shared")

        def follows() -> bool:
            version = cluster.request("GET", path)["metadata"]["resourceVersion"]
            spec = cluster.request("GET", cluster.path(*_BINDING, NAMESPACE, "shared-configmap"))["spec"]
            return len(spec["requiredBy"]) == bindings and bool(spec["resource"]["resourceVersion"] == version)

        def idle_cpu(manager: ManagerProcess, reads: int = 0) -> float:
            # On a busy machine, a manager that waits for the server looks idle.
            deadline = time.monotonic() + PATIENCE
            while workload_reads(cluster) < reads:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"not every binding was synced within {PATIENCE} s")
                time.sleep(2)
            wait_until_idle(manager, quiet=5)
            return cpu_seconds(manager)

        with ManagerProcess(cluster.kubeconfig, controllers) as manager:
            empty = idle_cpu(manager)
        in_parallel(partial(add_sharer, cluster), range(bindings))
        with ManagerProcess(cluster.kubeconfig, controllers) as manager:
            marks, settled = [idle_cpu(manager, bindings)], follows()
            for number in range(EDITS):
                reads = workload_reads(cluster)
                cluster.request("PATCH", path, {"data": {"edit": str(number)}})
                marks.append(idle_cpu(manager, reads + bindings))
                settled &= follows()
        edit = statistics.median(after - before for before, after in pairwise(marks))
        return SharedFigures(bindings, marks[0] - empty, edit, settled)


def run_shared(sizes: list[int]) -> list[str]:
    print("bindings  CPU to attach (s)  CPU of an edit (s)", flush=True)
    results = []
    for each in map(measure_shared, sizes):
        print(f"{each.bindings:8}  {each.attach_cpu:17.2f}  {each.edit_cpu:18.2f}", flush=True)
        results.append(each)
    small, large = results
    missed = [f"with {each.bindings} bindings, the shared one fell behind" for each in results if not each.settled]
    factor = large.bindings / small.bindings
    for what, less, more in (
        ("attaching", small.attach_cpu, large.attach_cpu),
        ("an edit", small.edit_cpu, large.edit_cpu),
    ):
        if less <= 0:
            missed.append(f"the CPU of {what} is too little to measure with {small.bindings} bindings")
            continue
        print(f"For {what}, {factor:g} times the bindings took {more / less:.1f} times the CPU.")
        if more / less > SHARED_SLACK * factor:
            missed.append(f"the CPU of {what} grew more than {SHARED_SLACK * factor:g} times")
    return missed


CASES = {"separate": (run_separate, [200, 2000]), "shared": (run_shared, [100, 1000])}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, help="run only this one")
    parser.add_argument("--sizes", type=int, nargs=2, metavar=("SMALL", "LARGE"))
    options = parser.parse_args()
    if options.sizes and not 0 < options.sizes[0] < options.sizes[1]:
        parser.error("--sizes takes two numbers of bindings, the smaller first")
    missed = []
    for name, (run, sizes) in CASES.items():
        if options.case in (None, name):
            missed += run(options.sizes or sizes)
    for limit in missed:
        print(f"Missed: {limit}.", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
