"""The cluster under test, seen from outside: through `kubectl proxy`, so with any kubeconfig and none of our client."""

import contextlib
import http.client
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ctrlrt.errors import ApiError, Error, NotFound
from ctrlrt.testing import ControlPlane, program_path
from ctrlrt.testing._blocking import request_json
from ctrlrt.testing._processes import ProcessGroup, tail

Json = dict[str, Any]

# The garbage collector looks for new kinds every 30 s, and then has to list them.
_COLLECTOR_LAG = 35


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(120)
        self.sock.connect(str(self._path))


class Cluster:
    """A blocking client that threads may share."""

    def __init__(self, kubeconfig: Path, proxy_socket: Path, plane: ControlPlane | None) -> None:
        self.kubeconfig = kubeconfig
        self.plane = plane
        """The local control plane, unless the cluster was given."""
        self._socket = proxy_socket
        self._resources: dict[tuple[str, str], Json] = {}

    def request(self, method: str, path: str, body: Any = None) -> Any:
        return request_json(_UnixConnection(self._socket), method, path, body)

    def path(self, api_version: str, kind: str, namespace: str | None = None, name: str = "") -> str:
        """The URL path of an object or, without a name, of its collection."""
        root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        if (api_version, kind) not in self._resources:
            for served in self.request("GET", root)["resources"]:
                if "/" not in served["name"]:
                    self._resources[api_version, served["kind"]] = served
        resource = self._resources.get((api_version, kind))
        if resource is None:
            raise NotFound(f"the server has no kind {api_version} {kind}", code=404)
        scope = f"/namespaces/{namespace}" if resource["namespaced"] and namespace else ""
        return f"{root}{scope}/{resource['name']}/{quote(name, safe='')}".rstrip("/")

    def create(self, obj: Json, namespace: str = "default") -> Any:
        namespace = obj["metadata"].get("namespace", namespace)
        return self.request("POST", self.path(obj["apiVersion"], obj["kind"], namespace), obj)

    def create_namespace(self, name: str) -> None:
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    @contextlib.contextmanager
    def installing_crds(self) -> Iterator[None]:
        """After this block, the garbage collector knows the CRDs that were installed in it."""
        before = self._crds()
        yield
        if self._crds() <= before:
            return
        if self.plane:
            self.plane.restart_garbage_collector()
        else:
            time.sleep(_COLLECTOR_LAG)

    def _crds(self) -> set[str]:
        listing = self.request("GET", self.path("apiextensions.k8s.io/v1", "CustomResourceDefinition"))
        return {crd["metadata"]["uid"] for crd in listing["items"]}


@contextlib.contextmanager
def open_cluster(kubeconfig: Path | None = None) -> Iterator[Cluster]:
    """Connect to the cluster of `kubeconfig`, or else start a local control plane with its garbage collector."""
    with contextlib.ExitStack() as stack:
        plane = None
        if kubeconfig is None:
            plane = stack.enter_context(ControlPlane(garbage_collector=True))
            kubeconfig = plane.kubeconfig
        group = stack.enter_context(ProcessGroup())
        # The socket grants the kubeconfig's rights, so it lies in a folder that only this user can enter.
        proxy_socket, log = group.folder / "api", group.folder / "kubectl.log"
        flags = [f"--kubeconfig={kubeconfig}", f"--unix-socket={proxy_socket}"]
        proxy = group.start([program_path("kubectl"), "proxy", *flags], log)
        while b"Starting to serve" not in log.read_bytes():
            if proxy.poll() is not None:
                raise Error(f"cannot use the kubeconfig {kubeconfig}:\n{tail(log)}")
            time.sleep(0.05)
        cluster = Cluster(kubeconfig, proxy_socket, plane)
        try:
            cluster.request("GET", "/api")
        except ApiError as error:
            raise Error(f"cannot reach the cluster of {kubeconfig}: {error}\n{tail(log)}") from None
        yield cluster
