"""The sections of a kubeconfig, and reading them from text."""

from typing import Any

import msgspec

from ctrlrt._objects.yaml_reader import YamlReader
from ctrlrt.errors import ConfigError, YamlError


class _Section(msgspec.Struct, rename="kebab"):
    """Any field may be null or missing, and unknown ones are ignored."""


class Named(_Section):
    name: str | None = None


class _Extension(Named):
    extension: Any = None


class _Variable(Named):
    value: str | None = None


class _Provider(Named):
    config: dict[str, str | None] | None = None


class ExecSection(msgspec.Struct, rename="camel"):
    api_version: str | None = None
    command: str | None = None
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: str | None = None


class ClusterSection(_Section):
    server: str | None = None
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool | None = None
    tls_server_name: str | None = None
    proxy_url: str | None = None
    disable_compression: bool | None = None
    extensions: list[_Extension] | None = None


class UserSection(_Section):
    token: str | None = None
    token_file: str | None = msgspec.field(default=None, name="tokenFile")
    username: str | None = None
    password: str | None = None
    client_certificate: str | None = None
    client_certificate_data: str | None = None
    client_key: str | None = None
    client_key_data: str | None = None
    exec: ExecSection | None = None
    auth_provider: _Provider | None = None
    as_user: str | None = msgspec.field(default=None, name="as")
    as_uid: str | None = None
    as_groups: list[str] | None = None
    as_user_extra: dict[str, list[str]] | None = None


class ContextSection(_Section):
    cluster: str | None = None
    user: str | None = None
    namespace: str | None = None


class _NamedCluster(Named):
    cluster: ClusterSection | None = None


class _NamedUser(Named):
    user: UserSection | None = None


class _NamedContext(Named):
    context: ContextSection | None = None


class Kubeconfig(_Section):
    current_context: str | None = None
    clusters: list[_NamedCluster] | None = None
    users: list[_NamedUser] | None = None
    contexts: list[_NamedContext] | None = None


def parse_kubeconfig(reader: YamlReader, subject: str) -> Kubeconfig:
    """Like kubectl, reads only the first document. An error begins with `subject`, and quotes none of the text."""
    try:
        _, document = next(iter(reader), (1, {}))
        if isinstance(document, str):
            raise ConfigError(
                f"{subject} is one piece of text, not YAML or JSON with clusters; "
                "if it is base64, decode it, or else look for a stray line, quote or no-break space at its start"
            )
        return msgspec.convert(document, Kubeconfig)
    except YamlError as error:
        problem = f"is not valid YAML or JSON ({error}); correct it, or get the file again"
    except msgspec.ValidationError as error:
        problem = (
            f"has a field of the wrong type ({error}); correct it, "
            "with quotes round text that looks like a number or a boolean"
        )
    raise ConfigError(f"{subject} {problem}")
