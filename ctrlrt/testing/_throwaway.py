"""An existing throwaway cluster, such as kind, in the place of a control plane of our own."""

import contextlib
import json
import ssl
import tempfile
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn, Self

from anyio.from_thread import start_blocking_portal

from ctrlrt._config.config import Config
from ctrlrt._config.files import read_file
from ctrlrt._config.kubeconfig import context_names
from ctrlrt._http.creations import creation_listeners
from ctrlrt._http.rest import Rest
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import ApiError, ConfigError, Error
from ctrlrt.testing._controlplane import ControlPlane
from ctrlrt.testing._kubeconfig import write_kubeconfig
from ctrlrt.testing._leftovers import Leftovers
from ctrlrt.testing._programs import require_extra

_PATIENCE = 60.0
_TOKEN_SECONDS = 24 * 3600
_servers_in_use: set[str] = set()


class NeedsOwnControlPlane(Error):
    """The plug-in skips the test that raises this."""

    def __init__(self, subject: str) -> None:
        super().__init__(f"{subject} needs a local control plane, and --throwaway-cluster names another cluster")


def is_throwaway(config: Config) -> bool:
    return config.server in _servers_in_use


def require_own_control_plane(config: Config, subject: str) -> None:
    if is_throwaway(config):
        raise NeedsOwnControlPlane(subject)


def load_named(kubeconfig: Path) -> Config:
    """With several contexts, the choice would rest on whichever `kubectl config use-context` came last."""
    if len(names := context_names(kubeconfig)) > 1:
        raise ConfigError(
            f"{kubeconfig} has {len(names)} contexts; give a file with only the throwaway cluster's, "
            "as `kind get kubeconfig` or `kubectl config view --minify --flatten --context=NAME` prints it"
        )
    return Config.load(kubeconfig)


class ThrowawayCluster(ControlPlane):
    """Leaving the block deletes what this process created there. It starts no program, so it works on Windows too."""

    def __init__(self, kubeconfig: Path) -> None:
        super().__init__(garbage_collector=True)
        self.kubeconfig, self._config = kubeconfig, load_named(kubeconfig)
        self.server = self._config.server

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ctrlrt-")))
            # A loop in a thread of its own lets `request` block, even under a test's loop.
            self._portal = stack.enter_context(start_blocking_portal())
            self._rest = Rest(self._config, clock=Clock())
            stack.callback(self._portal.call, self._rest.aclose)
            self.request("GET", "/version")
            leftovers = Leftovers(self._rest)
            stack.callback(self._portal.call, leftovers.remove)
            creation_listeners.append(leftovers.note)
            stack.callback(creation_listeners.remove, leftovers.note)
            _servers_in_use.add(self.server)
            stack.callback(_servers_in_use.discard, self.server)
            self._stack = stack.pop_all()
        return self

    def request(self, method: str, path: str, body: Any = None) -> Any:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        send = partial(self._rest.request, method, path, data, content_type=content_type, accept="*/*")
        text = self._portal.call(send).body.decode()
        try:
            return json.loads(text)
        except ValueError:  # The transport does not keep the Content-Type.
            return text

    @cached_property
    def token(self) -> str:  # type: ignore[override]
        """That of a new administrator. kind's has only a client certificate, which the fault proxy cannot relay."""
        metadata = {"generateName": "test-"}
        namespace = self.request("POST", "/api/v1/namespaces", {"metadata": metadata})["metadata"]["name"]
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self.request("POST", accounts, {"metadata": {"name": "admin"}})
        binding = {
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "admin", "namespace": namespace}],
        }
        self.request("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
        user = f"system:serviceaccount:{namespace}:admin"
        review = {"spec": {"user": user, "resourceAttributes": {"verb": "*", "group": "*", "resource": "*"}}}
        ask = partial(self.request, "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        self._wait_for("the role of a new administrator", lambda: ask()["status"]["allowed"])
        issued = self.request("POST", f"{accounts}/admin/token", {"spec": {"expirationSeconds": _TOKEN_SECONDS}})
        return str(issued["status"]["token"])

    @cached_property
    def ca_file(self) -> Path:  # type: ignore[override]
        """The cluster's authority and the fault proxy's, since the proxy uses one file for both of its sides."""
        config = self._config
        theirs = config.ca_data or (config.ca_file and read_file(config.ca_file, "certificate authority"))
        if not theirs or config.tls_server_name or config.proxy_url:
            raise NeedsOwnControlPlane("Without a plain server address and authority in the kubeconfig, this test")
        require_extra("trustme")
        import trustme

        self._authority, file = trustme.CA(), self._folder / "ca.crt"
        file.write_bytes(b"\n".join([_as_bytes(theirs), self._authority.cert_pem.bytes()]))
        return file

    def kubeconfig_for(self, *, token: str | None = None, certificate: tuple[bytes, bytes] | None = None) -> Path:
        if certificate:
            raise NeedsOwnControlPlane("A client certificate")
        return write_kubeconfig(self._folder, self.server, self.ca_file.read_bytes(), {"token": token} if token else {})

    def restart_garbage_collector(self) -> None:
        """The cluster's own finds a new CRD within 30 s."""

    def client_certificate(self, user: str = "admin", group: str = "system:masters") -> NoReturn:
        raise NeedsOwnControlPlane("client_certificate()")

    def restart_api_server(self) -> NoReturn:
        raise NeedsOwnControlPlane("restart_api_server()")

    def compact_history(self) -> NoReturn:
        raise NeedsOwnControlPlane("compact_history()")

    def snapshot(self) -> NoReturn:
        raise NeedsOwnControlPlane("snapshot()")

    def restore(self, snapshot: Path) -> NoReturn:
        raise NeedsOwnControlPlane("restore()")

    def _serving_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert("127.0.0.1").configure_cert(context)
        return context

    def _wait_for(self, subject: str, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with contextlib.suppress(ApiError):
                if ready():
                    return
            time.sleep(0.1)
        raise Error(f"{subject} was not ready after {_PATIENCE:.0f} s")


def _as_bytes(pem: bytes | str) -> bytes:
    return pem.encode() if isinstance(pem, str) else pem
