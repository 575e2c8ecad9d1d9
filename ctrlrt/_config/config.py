"""Where a cluster is, and who we are to it."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ctrlrt._config.files import FilePath, read_file
from ctrlrt._config.plugins import ConfigurationToken, CredentialPlugin
from ctrlrt._config.urls import is_host_name, proxy_for, server_url
from ctrlrt.errors import ConfigError

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, kw_only=True, repr=False)
class Config:
    """How to reach one API server, and with which credentials.

    Files are read again while running, so they may rotate. `*_data` is PEM.
    Raises `ConfigError` for a malformed address, or settings that contradict each other.
    """

    server: str
    namespace: str = "default"

    ca_file: FilePath | None = None
    ca_data: bytes | str | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None
    """None follows HTTPS_PROXY, HTTP_PROXY and NO_PROXY; an empty string means no proxy."""
    disable_compression: bool = False
    """Saves both sides some CPU on large lists, where the network is fast."""

    token: str | None = None
    token_file: FilePath | None = None
    username: str | None = None
    password: str | None = None
    cert_file: FilePath | None = None
    cert_data: bytes | str | None = None
    key_file: FilePath | None = None
    key_data: bytes | str | None = None
    plugin: CredentialPlugin | None = field(default=None, hash=False)
    """The exec plugin or auth provider that `load` found."""

    impersonate_user: str | None = None
    impersonate_uid: str | None = None
    impersonate_groups: Sequence[str] = field(default=(), hash=False)
    impersonate_extra: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        server = server_url(self.server)
        object.__setattr__(self, "server", str(server).rstrip("/"))
        proxy_for(server, self.proxy_url or "")
        if self.tls_server_name and not is_host_name(self.tls_server_name):
            raise ConfigError("tls-server-name is not a host name; give a name that the server's certificate holds")
        if self.insecure_skip_tls_verify and (self.ca_file or self.ca_data):
            raise ConfigError("a certificate authority is given with insecure-skip-tls-verify; remove one of them")
        if bool(self.cert_file or self.cert_data) != bool(self.key_file or self.key_data):
            raise ConfigError("a client certificate and its key go together; add the one that is missing")
        if self.username and (self.token or self.token_file):
            raise ConfigError("both a token and a username are given; remove one of them")
        if not self.impersonate_user and (self.impersonate_uid or self.impersonate_groups or self.impersonate_extra):
            raise ConfigError("groups, a UID or extras are impersonated without a user; name the user too")
        if any(isinstance(names, str) for names in (self.impersonate_groups, *self.impersonate_extra.values())):
            raise ConfigError("impersonated groups and extras are lists; put the single value in one")

    def __repr__(self) -> str:
        return f"Config(server={self.server!r}, namespace={self.namespace!r})"

    @classmethod
    def load(cls, kubeconfig: FilePath | None = None, context: str | None = None) -> Self:
        """Load the first of: the given file, the files in KUBECONFIG, the pod's service account, ~/.kube/config.

        Raises `ConfigError` if there is none, or if the first is unusable: trying the next could reach another cluster.
        """
        if kubeconfig:
            paths = [_expand(kubeconfig)]
        elif listed := os.environ.get("KUBECONFIG"):
            paths = [path for name in listed.split(os.pathsep) if name and _exists(path := _expand(name))]
            if not paths:
                raise ConfigError("KUBECONFIG names no file that exists; correct it, or pass --kubeconfig")
        elif not context and _cluster_address() and _exists(SERVICE_ACCOUNT / "token"):
            return cls.in_cluster()
        elif _exists(default := _expand("~/.kube/config")):
            paths = [default]
        else:
            raise ConfigError(
                f"no cluster is configured: {default} does not exist; "
                "pass --kubeconfig, set KUBECONFIG, or run in a pod that mounts its service account token"
            )
        # A pod never needs the YAML parser.
        from ctrlrt._config.kubeconfig import load_kubeconfig

        return load_kubeconfig(paths, context, cls)

    @classmethod
    def from_untrusted(
        cls, kubeconfig: bytes | str, *, allow_commands: Iterable[str] = (), allow_fields: Iterable[str] = ()
    ) -> Self:
        """The current context of a kubeconfig that somebody else wrote, given as its text.

        Raises `ConfigError`, before anything is run or read, if it is broken or would use this process's programs,
        files or network settings. `allow_commands` names the credential plugins that it may run, and `allow_fields`
        the refused fields that it may set, such as `proxy-url`. Raises `WiringError` if either is not such a list.
        """
        from ctrlrt._config.untrusted import Allowed, untrusted_keywords

        return cls(**untrusted_keywords(kubeconfig, Allowed(allow_commands, allow_fields)))

    @classmethod
    def in_cluster(cls) -> Self:
        """The cluster that runs this pod, as the pod's service account. Raises `ConfigError` outside a pod."""
        if not (server := _cluster_address()):
            raise ConfigError("this is not a pod: KUBERNETES_SERVICE_HOST and _PORT are not set; use a kubeconfig")
        if not _exists(SERVICE_ACCOUNT / "token"):
            raise ConfigError(f"there is no token in {SERVICE_ACCOUNT}; set the pod's automountServiceAccountToken")
        return cls(
            server=server,
            namespace=pod_namespace() or "default",
            ca_file=SERVICE_ACCOUNT / "ca.crt",
            token_file=SERVICE_ACCOUNT / "token",
        )


def pod_namespace() -> str:
    """The namespace of the pod that this process runs in. Empty outside a pod."""
    file = SERVICE_ACCOUNT / "namespace"
    return read_file(file, "pod's namespace").decode().strip() if _exists(file) else ""


def as_config(value: "Config | Configuration") -> Config:
    if isinstance(value, Config):
        return value
    # The import is slow, and a caller who holds a Configuration has done it already.
    client = sys.modules.get("kubernetes_asyncio.client")
    if client is None or not isinstance(value, client.Configuration):
        raise ConfigError(
            f"expected a Config or a kubernetes-asyncio Configuration, not a {type(value).__name__}; "
            "Config.load reads a kubeconfig"
        )
    if value.proxy_headers:
        raise ConfigError("a Configuration's proxy_headers are not supported; put the credentials in the proxy's URL")
    return Config(
        server=value.host,
        ca_file=value.ssl_ca_cert if value.verify_ssl else None,
        insecure_skip_tls_verify=not value.verify_ssl,
        tls_server_name=value.tls_server_name,
        proxy_url=value.proxy or (None if getattr(value, "trust_env", True) else ""),
        username=value.username,
        password=value.password,
        cert_file=value.cert_file,
        key_file=value.key_file or value.cert_file,
        plugin=ConfigurationToken(value),
    )


def _cluster_address() -> str | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port):
        return None
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def _expand(path: FilePath) -> Path:
    # Path.expanduser raises if there is no home directory, as in many containers.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _exists(path: Path) -> bool:
    """A file that cannot be examined counts, so that reading it reports why."""
    try:
        return path.exists()
    except OSError:
        return True
