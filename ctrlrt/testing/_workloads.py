"""The programs that `ControlPlane(workloads=True)` adds."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ctrlrt.testing._collector import CONTROLLER_MANAGER_FLAGS
from ctrlrt.testing._node.images import NODE
from ctrlrt.testing._programs import program_path

# Not those that put a ServiceAccount and a ConfigMap into each namespace, nor the one that expects a node's heartbeat.
_CONTROLLERS = (
    "cronjob,daemonset,deployment,disruption,endpoint,endpointslice,ephemeral-volume,job,persistentvolume-binder,"
    "pv-protection,replicaset,replicationcontroller,statefulset,ttl-after-finished"
)
# One node stands in for a cluster of any size, so no Pod keeps another off it, whichever test it belongs to.
_IGNORED_RULES = ("InterPodAffinity", "NodePorts", "NodeResourcesFit", "PodTopologySpread", "VolumeRestrictions")


def workload_commands(kubeconfig: Path) -> dict[str, list[str | Path]]:
    """Each program's command, by its name. The scheduler's configuration is written beside the kubeconfig."""
    scheduling = kubeconfig.with_name("scheduler.json")
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 500, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 1,
        "profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": name} for name in _IGNORED_RULES]}}}],
    }
    scheduling.write_text(json.dumps(configuration))
    return {
        "kube-scheduler": [program_path("kube-scheduler"), f"--config={scheduling}", "--secure-port=0"],
        "workload-controllers": [
            program_path("kube-controller-manager"),
            f"--kubeconfig={kubeconfig}",
            f"--controllers={_CONTROLLERS}",
            # The binder retries after a conflict only this often.
            "--pvclaimbinder-sync-period=1s",
            # Otherwise it creates a folder under /usr/libexec.
            f"--flex-volume-plugin-dir={kubeconfig.with_name('volume-plugins')}",
            *CONTROLLER_MANAGER_FLAGS,
        ],
        "simulated-node": [
            sys.executable,
            "-P",
            "-m",
            "ctrlrt.testing._node",
            f"--kubeconfig={kubeconfig}",
            "--health-probe-bind-address=0",
            "--metrics-bind-address=0",
        ],
    }


def is_set_up(request: Callable[[str, str], Any]) -> bool:
    """Whether the node takes Pods, and there is a default StorageClass."""
    tainted = request("GET", f"/api/v1/nodes/{NODE}")["spec"].get("taints")
    return bool(request("GET", "/apis/storage.k8s.io/v1/storageclasses")["items"] and not tainted)


def python_environment() -> dict[str, str]:
    """With this, the node imports the same ctrlrt as this process."""
    return {"PYTHONPATH": os.pathsep.join(sys.path)}
