"""Reading a kubeconfig that somebody else wrote. It may borrow nothing from this process, and no error quotes it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ctrlrt._config.auth_providers import PROVIDERS
from ctrlrt._config.kubeconfig import config_keywords, refuse_placeholder
from ctrlrt._config.kubeconfig_format import (
    ClusterSection,
    ContextSection,
    Kubeconfig,
    Named,
    UserSection,
    parse_kubeconfig,
)
from ctrlrt._config.urls import server_url
from ctrlrt._objects.yaml_reader import YamlReader
from ctrlrt.errors import ConfigError, WiringError

MAX_SIZE = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 20_000
# Authorities that share a name cost a TLS context each, with all the others in it.
MAX_AUTHORITIES = 32
# Signing with an enormous key would hold up the event loop at each handshake.
MAX_CLIENT_PEM = 16 << 10

_READS = "which would read a file of the operator's"
_READS_PEM = f"{_READS}; embed it with `kubectl config view --minify --flatten`"
#: What each refused field would do, and what to write in its place.
_REFUSED = {
    "certificate-authority": _READS_PEM,
    "client-certificate": _READS_PEM,
    "client-key": _READS_PEM,
    "tokenFile": f"{_READS}; give the token itself, as token",
    "idp-certificate-authority": f"{_READS}; embed it as idp-certificate-authority-data",
    "auth-provider": "which would run a program or call another server; give a token or a client certificate",
    "env": "which can make an exec plugin load other code; remove it",
    "proxy-url": "which would replace the operator's own proxy settings; remove it",
    "insecure-skip-tls-verify": "which would let anybody pose as the cluster; give certificate-authority-data",
}

Entry = TypeVar("Entry", bound=Named)


class Allowed:
    """The exceptions that an operator's author has made."""

    def __init__(self, commands: Iterable[str], fields: Iterable[str]) -> None:
        self.commands = _names(commands, 'allow_commands is a list of programs, such as ["aws"]')
        self.fields = _names(fields, 'allow_fields is a list of a kubeconfig\'s fields, such as ["proxy-url"]')
        if unknown := self.fields - _REFUSED.keys():
            raise WiringError(
                f"allow_fields cannot allow {min(unknown)!r}: choose from {', '.join(_REFUSED)}, "
                "and name an exec plugin in allow_commands"
            )


def untrusted_keywords(text: bytes | str, allowed: Allowed) -> dict[str, Any]:
    """The keywords of the `Config` for the current context. What only other contexts use is ignored."""
    reader = YamlReader(text, max_depth=MAX_DEPTH, max_values=MAX_VALUES)
    if len(text) > MAX_SIZE:
        raise ConfigError("the kubeconfig is larger than 1 MiB; cut it down with `kubectl config view --minify --raw`")
    context, cluster, user = _current(parse_kubeconfig(reader, "the kubeconfig"))
    _refuse_borrowing(cluster, user, allowed)
    if user.exec and user.exec.command:
        # It never gets the operator's terminal, and its hint would be quoted in errors.
        user.exec.interactive_mode, user.exec.install_hint = "Never", None
    folder = Path.cwd()
    keywords = config_keywords(context, cluster, folder, user, folder)
    refuse_placeholder(user.token, "token")
    _check_headers(user)
    _check_pems(keywords["ca_data"] or b"", keywords["cert_data"] or b"", keywords["key_data"] or b"")
    return keywords


def _names(given: Iterable[str], complaint: str) -> frozenset[str]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        names = tuple(given)
        if all(isinstance(name, str) and name for name in names):
            return frozenset(names)
    raise WiringError(complaint)


def _current(file: Kubeconfig) -> tuple[ContextSection, ClusterSection, UserSection]:
    if not file.clusters:
        raise ConfigError("the kubeconfig has no clusters; give the output of `kubectl config view --minify --flatten`")
    if not file.current_context:
        raise ConfigError("the kubeconfig has no current-context; set it with `kubectl config use-context`")
    context = _only(file.contexts, file.current_context, "context", "current-context").context or ContextSection()
    cluster = _only(file.clusters, context.cluster, "cluster", "its current context").cluster
    if not (cluster and cluster.server):
        raise ConfigError("the kubeconfig's cluster has no server; add one like https://host:6443")
    user = _only(file.users, context.user, "user", "its current context").user if context.user else None
    return context, cluster, user or UserSection()


def _only(entries: Sequence[Entry] | None, name: str | None, what: str, named_by: str) -> Entry:
    found = [entry for entry in entries or () if (entry.name or "") == (name or "")]
    if not found:
        raise ConfigError(f"the kubeconfig lacks the {what} that {named_by} names; add it, or correct the name")
    if found[1:]:
        raise ConfigError(f"the kubeconfig defines the {what} that {named_by} names twice; remove or rename one")
    return found[0]


def _refuse_borrowing(cluster: ClusterSection, user: UserSection, allowed: Allowed) -> None:
    # Without TLS it could aim requests at whatever trusts the operator's address, such as a sidecar.
    if server_url(cluster.server or "").scheme != "https":
        raise ConfigError("the kubeconfig's server does not use HTTPS; write it like https://host:6443")
    if user.exec and user.exec.command:
        _check_command(user.exec.command, "an exec plugin", allowed)
    for field in _guarded_fields(cluster, user):
        if field not in allowed.fields:
            raise ConfigError(
                f"the kubeconfig sets {field}, {_REFUSED[field]}, "
                f"or have the operator's author add {field} to allow_fields"
            )
    if (provider := user.auth_provider) and provider.name:
        if provider.name not in PROVIDERS:
            raise ConfigError("the kubeconfig's auth-provider is not supported; give a token or a client certificate")
        if command := (provider.config or {}).get("cmd-path"):
            _check_command(command, "an auth-provider's cmd-path", allowed)


def _guarded_fields(cluster: ClusterSection, user: UserSection) -> Iterator[str]:
    provider = user.auth_provider
    values = {
        "auth-provider": provider and provider.name,
        "idp-certificate-authority": provider and (provider.config or {}).get("idp-certificate-authority"),
        "env": user.exec and user.exec.env,
        "tokenFile": user.token_file,
        "client-certificate": user.client_certificate,
        "client-key": user.client_key,
        "certificate-authority": cluster.certificate_authority,
        "proxy-url": cluster.proxy_url,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
    }
    return (field for field, value in values.items() if value)


def _check_command(command: str, what: str, allowed: Allowed) -> None:
    if command not in allowed.commands:
        raise ConfigError(
            f"the kubeconfig has {what}, which would run a program as the operator; give a token or a client "
            "certificate, or have the operator's author add the command, spelled as it is there, to allow_commands"
        )


def _check_headers(user: UserSection) -> None:
    """Sending checks these too, but its message would quote an extra's key."""
    headers: dict[str, Sequence[str | None]] = {
        "token": [(user.token or "").strip()],
        "as": [user.as_user],
        "as-uid": [user.as_uid],
        "as-groups": user.as_groups or [],
        "as-user-extra": [value for values in (user.as_user_extra or {}).values() for value in values],
    }
    for field, values in headers.items():
        if not all(value.isprintable() for value in values if value):
            raise ConfigError(f"the kubeconfig's {field} has a line break or a control character in it; remove that")


def _check_pems(authorities: bytes, certificate: bytes, key: bytes) -> None:
    # Counted in the text that `tls_context` reads.
    if authorities.decode("ascii", "ignore").count("-----BEGIN") > MAX_AUTHORITIES:
        raise ConfigError(
            f"certificate-authority-data holds more than {MAX_AUTHORITIES} certificates; keep only the cluster's own"
        )
    for field, pem in (("client-certificate-data", certificate), ("client-key-data", key)):
        if len(pem) > MAX_CLIENT_PEM:
            raise ConfigError(f"{field} is larger than {MAX_CLIENT_PEM >> 10} KiB; check that it is the right file")
        # Even a failing attempt to decrypt it runs as many rounds as the key asks for.
        if b"ENCRYPTED" in pem:
            raise ConfigError(f"{field} holds an encrypted key; decrypt it with `openssl pkey`")
