"""A throwaway Kubernetes control plane on loopback: real etcd and kube-apiserver, and no kubelet."""

import contextlib
import http.client
import platform
import secrets
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Self

from ctrlrt.errors import ApiError, Error
from ctrlrt.testing._blocking import request_json
from ctrlrt.testing._collector import Collector
from ctrlrt.testing._kubeconfig import embedded, write_kubeconfig
from ctrlrt.testing._pending.inspector import INSPECTORS, Inspector
from ctrlrt.testing._processes import ProcessGroup, tail
from ctrlrt.testing._programs import etcd_progress_flag, program_path, require_extra
from ctrlrt.testing._served import Served
from ctrlrt.testing._workloads import is_set_up, python_environment, workload_commands

_HOST = "127.0.0.1"
_PATIENCE = 180.0
_START_ATTEMPTS = 5
# The user's proxy and ETCD_* variables must not reach the programs. Before 3.5, etcd runs on Arm only when told to.
_ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("aarch64", "arm64") else {}


class ControlPlane:
    """`with ControlPlane() as plane:` starts it. Nothing is left after the block, or after this process dies.

    `garbage_collector=True` adds kube-controller-manager with its garbage collector, namespace, PVC-protection and
    role aggregation controllers. `workloads=True` adds those, the workload controllers, the scheduler and a simulated
    node. `api_server_flags` are passed on to kube-apiserver. Every method blocks.
    """

    kubeconfig: Path
    """An administrator's kubeconfig, which holds `token`."""
    server: str
    token: str
    ca_file: Path
    """The authority behind the server's certificate and the client certificates that it accepts."""

    def __init__(
        self, *, garbage_collector: bool = False, workloads: bool = False, api_server_flags: Iterable[str] = ()
    ) -> None:
        self._garbage_collector, self._workloads = garbage_collector or workloads, workloads
        self._api_server_flags = tuple(api_server_flags)
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._collector: Collector | None = None

    def __enter__(self) -> Self:
        require_extra("trustme")
        with contextlib.ExitStack() as stack:
            self._group = stack.enter_context(ProcessGroup())
            self._write_credentials()
            self._start_on_free_ports()
            self._served = Served(self.token)
            launch = partial(self._group.start, env=_ENVIRONMENT)
            self._collector = Collector(self.kubeconfig, launch, self._connect, self._served)
            stack.callback(self._stop_controllers)
            self._start_controllers()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """Call the API as an administrator, and return the decoded JSON or else the text. PATCH is a merge patch.

        Raises `NotFound`, or `ApiError` for any other refusal.
        """
        return request_json(self._connect(), method, path, body, self.token)

    def install_crds(self, crds: Iterable[Mapping[str, Any]]) -> None:
        """Create those that are missing, and wait until all are served and listed by discovery."""
        crds = list(crds)
        for crd in crds:
            try:
                self.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
            except ApiError as error:
                if error.code != 409:
                    raise
        for crd in crds:
            self._wait_until_served(crd["spec"])

    def client_certificate(self, user: str = "admin", group: str = "system:masters") -> tuple[bytes, bytes]:
        """Issue a certificate that the server accepts, and return it and its key, as PEM."""
        leaf = self._authority.issue_cert("client.invalid", common_name=user, organization_name=group)
        return leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()

    def kubeconfig_for(self, *, token: str | None = None, certificate: tuple[bytes, bytes] | None = None) -> Path:
        """Write a kubeconfig with other credentials: a ServiceAccount's token, say, or a `client_certificate()`."""
        user = {"token": token} if token else {}
        if certificate:
            user |= {"client-certificate-data": embedded(certificate[0]), "client-key-data": embedded(certificate[1])}
        return write_kubeconfig(self._group.folder, self.server, self.ca_file.read_bytes(), user)

    def restart_api_server(self) -> None:
        """Kill the API server, start it again at the same address, and wait until it is ready."""
        folder = self._group.folder
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://{_HOST}:{self._etcd_port}",
            f"--bind-address={_HOST}",
            f"--advertise-address={_HOST}",
            f"--secure-port={self._port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={folder}/server.crt",
            f"--tls-private-key-file={folder}/server.key",
            f"--client-ca-file={self.ca_file}",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={folder}/server.crt",
            f"--service-account-signing-key-file={folder}/server.key",
            f"--service-account-issuer=https://{_HOST}",
            "--service-cluster-ip-range=10.0.0.0/16",
            # No controller here creates the `default` ServiceAccount, without which Pods would be refused.
            "--disable-admission-plugins=ServiceAccount",
            *self._api_server_flags,
        )
        self._wait_for("the API server", lambda: self.request("GET", "/readyz"))
        self._wait_for("the default namespace", lambda: self.request("GET", "/api/v1/namespaces/default"))

    def compact_history(self) -> None:
        """Forget every change so far, so that a watch or list from an older resourceVersion gets 410.

        This restarts the API server, whose watch cache would otherwise keep serving the history.
        """
        revision = self._call_etcd("/v3/maintenance/status", {})["header"]["revision"]
        try:
            self._call_etcd("/v3/kv/compaction", {"revision": revision, "physical": True})
        except ApiError as error:
            if "has been compacted" not in error.message:
                raise
        self.restart_api_server()

    def snapshot(self) -> Path:
        """Back up etcd with `etcdctl snapshot save`. The file is for `restore`, and goes with the control plane."""
        file = self._group.folder / f"snapshot-{secrets.token_hex(4)}.db"
        self._run(program_path("etcdctl"), f"--endpoints={_HOST}:{self._etcd_port}", "snapshot", "save", str(file))
        return file

    def restore(self, snapshot: Path) -> None:
        """Go back to a `snapshot()`: every later write is undone, and its resourceVersion will be used again.

        The API server is down meanwhile, and is ready at the same address when this returns.
        """
        data, etcdctl = self._group.folder / f"etcd-{secrets.token_hex(4)}", program_path("etcdctl")
        # etcd 3.5 moved this command to etcdutl, and 3.6 has it only there.
        tool = etcdutl if (etcdutl := etcdctl.with_name("etcdutl")).exists() else etcdctl
        self._run(tool, "snapshot", "restore", str(snapshot), f"--data-dir={data}")
        self._stop_controllers()
        self._stop("kube-apiserver")
        self._start_etcd(data)
        self.restart_api_server()
        self._start_controllers()

    def restart_garbage_collector(self) -> None:
        """Kill it and start it afresh, or start it if there was none. It learns of new CRDs without this."""
        assert self._collector is not None
        self._collector.restart()

    def wait(self) -> NoReturn:
        """Block until interrupted. Raises if one of the programs exits."""
        while True:
            self.check_running()
            time.sleep(1)

    def check_running(self) -> None:
        """Raise if one of the programs has exited."""
        if self._collector is not None:
            self._collector.check_running()
        for name, process in self._running.items():
            if process.poll() is not None:
                raise Error(f"{name} exited with {process.returncode}:\n{tail(self._log(name))}")

    def _start_controllers(self) -> None:
        if self._workloads:
            for name, command in workload_commands(self.kubeconfig).items():
                self._running[name] = self._group.start(command, self._log(name), python_environment())
        if self._garbage_collector:
            self.restart_garbage_collector()
            inspector = Inspector(self._connect, self.token, self._call_etcd, self._served, self._workloads)
            INSPECTORS[self._authority.cert_pem.bytes()] = inspector
        if self._workloads:
            self._wait_for("the simulated node", lambda: is_set_up(self.request))

    def _stop_controllers(self) -> None:
        INSPECTORS.pop(self._authority.cert_pem.bytes(), None)
        if self._collector is not None:
            self._collector.stop()
        for name in self._running.keys() - {"etcd", "kube-apiserver"}:
            self._stop(name)

    def _connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(_HOST, self._port, context=self._tls, timeout=60)

    def _write_credentials(self) -> None:
        import trustme

        folder = self._group.folder
        self._authority = trustme.CA()
        self.token, self.ca_file = secrets.token_hex(16), folder / "ca.crt"
        serving = self._authority.issue_cert(_HOST, "localhost")
        self.ca_file.write_bytes(self._authority.cert_pem.bytes())
        (folder / "server.crt").write_bytes(serving.cert_chain_pems[0].bytes())
        (folder / "server.key").write_bytes(serving.private_key_pem.bytes())
        (folder / "tokens.csv").write_text(f'{self.token},admin,1,"system:masters"\n')
        self._tls = ssl.create_default_context(cafile=self.ca_file)

    def _serving_context(self) -> ssl.SSLContext:
        """A TLS context with this server's certificate, for the fault proxy to serve with."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._group.folder / "server.crt", self._group.folder / "server.key")
        return context

    def _start_on_free_ports(self) -> None:
        # Another process can take a port between our finding it free and the server's binding it.
        for attempt in range(1, _START_ATTEMPTS + 1):
            self._port, self._etcd_port, self._peer_port = _free_ports(3)
            try:
                self._start_etcd(self._group.folder / f"etcd-{attempt}")
                self.restart_api_server()
                break
            except Error as error:
                if "address already in use" not in str(error) or attempt == _START_ATTEMPTS:
                    raise
                self._stop("kube-apiserver")
        self.server = f"https://{_HOST}:{self._port}"
        self.kubeconfig = self.kubeconfig_for(token=self.token)

    def _start_etcd(self, data: Path) -> None:
        self._start(
            "etcd",
            f"--data-dir={data}",
            "--unsafe-no-fsync",
            # As kubeadm does. Without it, this etcd leaves the bookmarks of a quiet kind at its last change.
            f"{etcd_progress_flag()}=500ms",
            f"--listen-client-urls=http://{_HOST}:{self._etcd_port}",
            f"--advertise-client-urls=http://{_HOST}:{self._etcd_port}",
            f"--listen-peer-urls=http://{_HOST}:{self._peer_port}",
        )

    def _start(self, name: str, *flags: str) -> None:
        self._stop(name)
        self._log(name).unlink(missing_ok=True)
        self._running[name] = self._group.start([program_path(name), *flags], self._log(name), _ENVIRONMENT)

    def _run(self, program: Path, *arguments: str) -> None:
        log = self._log(program.name)
        log.unlink(missing_ok=True)
        if self._group.start([program, *arguments], log, _ENVIRONMENT).wait(_PATIENCE) != 0:
            raise Error(f"{program.name} failed:\n{tail(log)}")

    def _stop(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def _log(self, name: str) -> Path:
        return self._group.folder / f"{name}.log"

    def _call_etcd(self, path: str, body: Any) -> Any:
        return request_json(http.client.HTTPConnection(_HOST, self._etcd_port, timeout=60), "POST", path, body)

    def _wait_until_served(self, spec: Mapping[str, Any]) -> None:
        plural, group = spec["names"]["plural"], spec["group"]
        roots = [f"/apis/{group}/{version['name']}" for version in spec["versions"] if version["served"]]

        def discovered(root: str) -> bool:
            return any(resource["name"] == plural for resource in self.request("GET", root)["resources"])

        self._wait_for(f"the CRD {plural}.{group}", lambda: all(map(discovered, roots)))
        # Only the stored version can be listed before a conversion webhook runs.
        stored = next(version for version in spec["versions"] if version["storage"])
        if stored["served"]:
            path = f"/apis/{group}/{stored['name']}/{plural}?limit=1"
            self._wait_for(f"the CRD {plural}.{group}", lambda: self.request("GET", path))

    def _wait_for(self, subject: str, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            self.check_running()
            with contextlib.suppress(ApiError, OSError, http.client.HTTPException):
                if ready():
                    return
            time.sleep(0.1)
        raise Error(f"{subject} was not ready after {_PATIENCE:.0f} s:\n{tail(self._log('kube-apiserver'))}")


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((_HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]
