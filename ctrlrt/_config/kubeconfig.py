"""Reading and merging kubeconfig files as kubectl does. Errors name places in a file, never its values."""

import base64
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ctrlrt._config.auth_providers import AuthProvider
from ctrlrt._config.files import read_file
from ctrlrt._config.kubeconfig_format import (
    ClusterSection,
    ContextSection,
    ExecSection,
    Kubeconfig,
    Named,
    UserSection,
    parse_kubeconfig,
)
from ctrlrt._config.plugins import CredentialPlugin, ExecPlugin
from ctrlrt._config.urls import is_loopback, server_url
from ctrlrt._objects.yaml_reader import YamlReader
from ctrlrt.errors import ConfigError

EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
EXEC_EXTENSION = "client.authentication.k8s.io/exec"


Entry = TypeVar("Entry", bound=Named)
T = TypeVar("T")


def load_kubeconfig(paths: Sequence[Path], context_name: str | None, make: Callable[..., T]) -> T:
    """Calls `make` with the keywords of the `Config` that a context describes. The first file to define a name wins."""
    files = [(path.absolute().parent, _read(path)) for path in paths]
    try:
        return make(**_resolve(files, context_name))
    except ConfigError as error:
        raise ConfigError(f"kubeconfig {os.pathsep.join(map(str, paths))}: {error}") from None


def context_names(path: Path) -> list[str]:
    return [context.name or "" for context in _read(path).contexts or ()]


def _resolve(files: Sequence[tuple[Path, Kubeconfig]], context_name: str | None) -> dict[str, Any]:
    contexts = _merge("context", ((folder, file.contexts) for folder, file in files))
    clusters = _merge("cluster", ((folder, file.clusters) for folder, file in files))
    users = _merge("user", ((folder, file.users) for folder, file in files))

    context_name = context_name or next((file.current_context for _, file in files if file.current_context), None)
    if not context_name:
        raise ConfigError(f"no current-context is set; set it or pass --context ({_choices('context', contexts)})")
    context = _find("context", context_name, contexts)[1].context or ContextSection()

    cluster_folder, named_cluster = _find("cluster", context.cluster or "", clusters)
    cluster = named_cluster.cluster or ClusterSection()
    if not cluster.server:
        raise ConfigError(f"the cluster {context.cluster!r} has no server; add one like https://host:6443")
    user_folder, user = cluster_folder, UserSection()
    if context.user and users:
        user_folder, named_user = _find("user", context.user, users)
        user = named_user.user or user
    return config_keywords(context, cluster, cluster_folder, user, user_folder)


def config_keywords(
    context: ContextSection, cluster: ClusterSection, cluster_folder: Path, user: UserSection, user_folder: Path
) -> dict[str, Any]:
    """The keywords of the `Config` for one context. This reads the files that the sections name."""
    server = server_url(cluster.server or "")
    keywords = {"namespace": context.namespace or "default", **_cluster_keywords(cluster, cluster_folder)}
    keywords |= _impersonation_keywords(user)
    # Like kubectl, never send a kubeconfig's credentials over a network in the clear.
    if server.scheme == "https" or is_loopback(server.host):
        keywords |= _credential_keywords(user, user_folder)
        keywords["plugin"] = _plugin(user, user_folder, cluster, keywords["ca_file"])
    return keywords


def _merge(what: str, sections: Iterable[tuple[Path, list[Entry] | None]]) -> dict[str, tuple[Path, Entry]]:
    """Each entry with the folder of its file, which its relative paths start from."""
    merged: dict[str, tuple[Path, Entry]] = {}
    for folder, entries in sections:
        own = {}
        for entry in entries or ():
            if entry.name in own:
                raise ConfigError(f"one file defines the {what} {entry.name!r} twice; remove or rename one")
            own[entry.name or ""] = folder, entry
        merged = own | merged
    return merged


def _find(what: str, name: str, entries: Mapping[str, tuple[Path, Entry]]) -> tuple[Path, Entry]:
    if name not in entries:
        raise ConfigError(f"there is no {what} {name!r}; add it or name another ({_choices(what, entries)})")
    return entries[name]


def _choices(what: str, entries: Mapping[str, object]) -> str:
    names = sorted(entries)
    return f"its {what}s: {', '.join(names[:10])}{', ...' if names[10:] else ''}" if names else f"it has no {what}s"


def _cluster_keywords(cluster: ClusterSection, folder: Path) -> dict[str, Any]:
    ca_data = _decode(cluster.certificate_authority_data, "certificate-authority-data")
    return {
        "server": cluster.server,
        "ca_data": ca_data,
        "ca_file": None if ca_data else _locate(cluster.certificate_authority, folder, "certificate-authority"),
        "insecure_skip_tls_verify": bool(cluster.insecure_skip_tls_verify),
        "tls_server_name": cluster.tls_server_name or None,
        "proxy_url": cluster.proxy_url or None,
        "disable_compression": bool(cluster.disable_compression),
    }


def _impersonation_keywords(user: UserSection) -> dict[str, Any]:
    return {
        "impersonate_user": user.as_user or None,
        "impersonate_uid": user.as_uid or None,
        "impersonate_groups": tuple(user.as_groups or ()),
        "impersonate_extra": user.as_user_extra or {},
    }


def _credential_keywords(user: UserSection, folder: Path) -> dict[str, Any]:
    cert_data = _decode(user.client_certificate_data, "client-certificate-data")
    key_data = _decode(user.client_key_data, "client-key-data")
    return {
        "token": user.token or None,
        "token_file": _locate(user.token_file, folder, "tokenFile"),
        "username": user.username or None,
        "password": user.password or None,
        "cert_data": cert_data,
        "cert_file": None if cert_data else _locate(user.client_certificate, folder, "client-certificate"),
        "key_data": key_data,
        "key_file": None if key_data else _locate(user.client_key, folder, "client-key"),
    }


def _plugin(user: UserSection, folder: Path, cluster: ClusterSection, ca_file: Path | None) -> CredentialPlugin | None:
    """As in kubectl, a credential that is given outright wins, and the plugin is not run."""
    if user.token or user.token_file or user.username:
        return None
    if user.auth_provider and user.auth_provider.name:
        settings = {key: value for key, value in (user.auth_provider.config or {}).items() if value}
        return AuthProvider(user.auth_provider.name, settings, folder)
    if user.exec in (None, ExecSection()) or user.client_certificate or user.client_certificate_data:
        return None
    assert user.exec
    return _exec_plugin(user.exec, folder, cluster, ca_file)


def _exec_plugin(section: ExecSection, folder: Path, cluster: ClusterSection, ca_file: Path | None) -> ExecPlugin:
    if not section.command:
        raise ConfigError("the user's exec section has no command; name the credential plugin there")
    if section.api_version not in EXEC_VERSIONS:
        raise ConfigError(f"the user's exec.apiVersion must be {' or '.join(EXEC_VERSIONS)}")
    if (mode := section.interactive_mode or "IfAvailable") not in ("Never", "IfAvailable", "Always"):
        raise ConfigError("the user's exec.interactiveMode must be Never, IfAvailable or Always")
    return ExecPlugin(
        api_version=section.api_version,
        command=str(folder / section.command) if os.sep in section.command else section.command,
        args=tuple(section.args or ()),
        env={variable.name: variable.value or "" for variable in section.env or () if variable.name},
        install_hint=section.install_hint or "",
        cluster=_cluster_info(cluster) if section.provide_cluster_info else None,
        ca_file=ca_file,
        interactive_mode=mode,
    )


def _cluster_info(cluster: ClusterSection) -> dict[str, Any]:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": cluster.certificate_authority_data,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
        "config": next((each.extension for each in cluster.extensions or () if each.name == EXEC_EXTENSION), None),
    }
    return {key: value for key, value in info.items() if value}


def refuse_placeholder(text: str | None, field: str) -> None:
    """What `kubectl config view` prints in place of a secret is valid base64, and a well-formed token."""
    if text in ("DATA+OMITTED", "REDACTED"):
        raise ConfigError(f"{field} was blanked out by `kubectl config view`; run that again with --raw")


def _decode(text: str | None, field: str) -> bytes | None:
    refuse_placeholder(text, field)
    try:
        return base64.b64decode("".join((text or "").split()), validate=True) or None
    except ValueError:
        raise ConfigError(f"{field} is not base64; copy it again, or use `kubectl config view --raw`") from None


def _locate(path: str | None, folder: Path, field: str) -> Path | None:
    """Reads the file once, so that a wrong path is reported at the start."""
    if not path:
        return None
    read_file(folder / path, field)
    return folder / path


def _read(path: Path) -> Kubeconfig:
    return parse_kubeconfig(YamlReader(read_file(path, "kubeconfig")), f"the kubeconfig {path}")
