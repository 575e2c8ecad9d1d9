"""A controller's CRDs and role, installed from what `ctrlrt manifests` prints."""

import contextlib
import json
import secrets
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from ctrlrt.errors import ApiError, Error
from ctrlrt.testing import program_path
from ctrlrt.testing._processes import ProcessGroup
from e2e.cluster import Cluster, Json
from e2e.manager import CTRLRT_MANAGER

_PATIENCE = 60


@contextlib.contextmanager
def generated_role(controller: str, flags: Sequence[str], cluster: Cluster) -> Iterator[Path]:
    """A kubeconfig with nothing but the token of a new ServiceAccount. CRDs that exist stay as they are."""
    name = f"e2e-{secrets.token_hex(4)}"
    home = f"{name}-system"
    manifests = [controller, f"--name={name}", "--only=namespace,crds,rbac", "--", *flags]
    documents = list(yaml.safe_load_all(_output(CTRLRT_MANAGER.with_name("ctrlrt"), "manifests", *manifests)))
    for document in documents:
        try:
            cluster.create(document)
        except ApiError as error:
            if error.code != 409:
                raise
    deadline = time.monotonic() + _PATIENCE
    for document in documents:
        while not _is_in_force(document, f"system:serviceaccount:{home}:{name}", cluster):
            if time.monotonic() > deadline:
                raise Error(f"{document['kind']} {document['metadata']['name']} has no effect after {_PATIENCE} s")
            time.sleep(0.05)
    request = cluster.request("POST", f"{cluster.path('v1', 'ServiceAccount', home, name)}/token", {"spec": {}})
    view = ["config", "view", "--minify", "--flatten", "--output=json"]
    config = json.loads(_output(program_path("kubectl"), f"--kubeconfig={cluster.kubeconfig}", *view))
    config["users"][0]["user"] = {"token": request["status"]["token"]}
    config["contexts"][0]["context"]["namespace"] = home
    with ProcessGroup() as group:
        (kubeconfig := group.folder / "kubeconfig").write_text(json.dumps(config))
        yield kubeconfig


def _is_in_force(document: Json, user: str, cluster: Cluster) -> bool:
    if document["kind"] == "CustomResourceDefinition":
        spec = document["spec"]
        try:
            return bool(cluster.path(f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"]))
        except ApiError:
            return False
    if document["kind"] in ("Role", "ClusterRole"):
        rule, namespace = document["rules"][0], document["metadata"].get("namespace", "")
        resource, _, subresource = rule["resources"][0].partition("/")
        attributes = {"namespace": namespace, "group": rule["apiGroups"][0], "verb": rule["verbs"][0]}
        spec = {"user": user, "resourceAttributes": attributes | {"resource": resource, "subresource": subresource}}
        review = cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return bool(review["status"]["allowed"])
    return True


def _output(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise Error(result.stderr)
    return result.stdout
