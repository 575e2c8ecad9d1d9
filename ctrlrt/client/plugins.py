"""Credentials that something else issues: an exec plugin, an auth provider, or kubernetes-asyncio's hook."""

import base64
import importlib
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Protocol

import anyio
import anyio.to_thread
import msgspec

from ctrlrt.client.files import FilePath, read_file
from ctrlrt.errors import ConfigError
from ctrlrt.telemetry.clock import Clock

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

PLUGIN_TIMEOUT = 60.0
MAX_OUTPUT_MIB = 1


@dataclass(frozen=True, repr=False)
class Issued:
    authorization: str | None = None
    cert: bytes | None = None
    key: bytes | None = None
    expires: datetime | None = None


class Plugin(Protocol):
    async def issue(self, clock: Clock, *, rejected: bool) -> Issued:
        """Called at first, on expiry, and with `rejected` after the server has refused the last credential."""


class _ExecStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _ExecStatus


@dataclass(frozen=True, repr=False)
class ExecPlugin:
    """A program that prints an ExecCredential. As under kubectl, its error output is this process's."""

    api_version: str
    command: str
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    install_hint: str = ""
    cluster: Mapping[str, Any] | None = None
    ca_file: FilePath | None = None

    async def issue(self, clock: Clock, *, rejected: bool) -> Issued:
        with clock.move_on_after(PLUGIN_TIMEOUT):
            return self._parse(await self._run())
        raise self._error(f"did not finish within {PLUGIN_TIMEOUT:g} s; run it by hand to see what it waits for")

    async def _run(self) -> bytes:
        env = {**os.environ, **self.env, "KUBERNETES_EXEC_INFO": await anyio.to_thread.run_sync(self._exec_info)}
        try:
            process = await anyio.open_process(
                [self.command, *self.args], env=env, stdin=subprocess.DEVNULL, stderr=None
            )
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "its arguments or variables are not valid"
            fix = self.install_hint.strip() or "install it, or correct the kubeconfig's exec section"
            raise self._error(f"cannot be started: {cause}; {fix}") from None
        output = bytearray()
        async with process:
            assert process.stdout
            async for chunk in process.stdout:
                output += chunk
                if len(output) > MAX_OUTPUT_MIB << 20:
                    with suppress(ProcessLookupError):
                        process.kill()
                    raise self._error(f"printed more than {MAX_OUTPUT_MIB} MiB; it must print one ExecCredential")
        if process.returncode:
            raise self._error(f"failed with exit code {process.returncode}; run it by hand, and log in if it asks")
        return bytes(output)

    def _exec_info(self) -> str:
        spec: dict[str, Any] = {"interactive": False}
        if self.cluster is not None:
            spec["cluster"] = dict(self.cluster)
            if self.ca_file:
                ca = read_file(self.ca_file, "certificate authority")
                spec["cluster"]["certificate-authority-data"] = base64.b64encode(ca).decode()
        return json.dumps({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}, default=str)

    def _parse(self, output: bytes) -> Issued:
        try:
            credential = msgspec.json.decode(output, type=_ExecCredential)
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, msgspec.ValidationError) else "not JSON"
            raise self._error(f"did not print an ExecCredential ({cause}); run it by hand to see why") from None
        if credential.api_version != self.api_version:
            raise self._error(f"does not answer in {self.api_version}; correct the kubeconfig's exec.apiVersion")
        status = credential.status
        cert, key = status.client_certificate_data, status.client_key_data
        if bool(cert) != bool(key) or not (cert or status.token):
            raise self._error("must print a token, or a certificate with its key; run it by hand to see why it did not")
        return Issued(
            authorization=f"Bearer {status.token}" if status.token else None,
            cert=cert.encode() if cert else None,
            key=key.encode() if key else None,
            expires=status.expiration_timestamp,
        )

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"the credential plugin {self.command} {problem}")


class AuthProvider:
    """A kubeconfig's `auth-provider`. kubernetes-asyncio renews its token, which is then kept in memory only."""

    # For each provider, the setting that holds its token, and the one without which it cannot renew it.
    SETTINGS = {"oidc": ("id-token", "refresh-token"), "gcp": ("access-token", "cmd-path")}

    def __init__(self, name: str, settings: Mapping[str, str]) -> None:
        if name not in self.SETTINGS:
            raise ConfigError(f"the auth-provider {name!r} is not supported; use its exec plugin instead")
        self._name = name
        self._settings = {"client-secret": "", "cmd-args": "", **settings}
        self._token_key, self._renewal_key = self.SETTINGS[name]

    async def issue(self, clock: Clock, *, rejected: bool) -> Issued:
        if self._settings.get(self._renewal_key):
            expires = self._expiry()
            if rejected or not self._settings.get(self._token_key) or (expires and expires <= clock.now()):
                await self._renew(clock)
        if not (token := self._settings.get(self._token_key)):
            raise self._error(f"has no {self._token_key} and no {self._renewal_key}")
        return Issued(f"Bearer {token}", expires=self._expiry())

    def _expiry(self) -> datetime | None:
        """None if it cannot be told, which leaves it to a 401."""
        with suppress(ValueError, LookupError, TypeError, OverflowError, OSError):
            if self._name == "gcp":
                return datetime.fromisoformat(self._settings["expiry"]).astimezone(UTC)
            claims = base64.urlsafe_b64decode(self._settings["id-token"].split(".")[1] + "==")
            return datetime.fromtimestamp(json.loads(claims)["exp"], UTC)
        return None

    async def _renew(self, clock: Clock) -> None:
        # The import takes long enough to hold up other work.
        await anyio.to_thread.run_sync(importlib.import_module, "kubernetes_asyncio")
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader

        # The loader renews a token that is missing, and writes the new one into these settings.
        settings = {key: value for key, value in self._settings.items() if key != self._token_key}
        kubeconfig = {
            "clusters": [{"name": "only", "cluster": {}}],
            "users": [{"name": "only", "user": {"auth-provider": {"name": self._name, "config": settings}}}],
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        }
        with clock.move_on_after(PLUGIN_TIMEOUT):
            try:
                await KubeConfigLoader(kubeconfig, "only").load_and_set(Configuration())
            except Exception as error:
                # Its messages can quote the whole user entry.
                raise self._error(f"could not renew its token ({type(error).__name__})") from None
            self._settings = settings
            return
        raise self._error(f"did not renew its token within {PLUGIN_TIMEOUT:g} s")

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"the auth-provider {self._name} {problem}; log in again, or use an exec plugin")


@dataclass(frozen=True, repr=False)
class ConfigurationToken:
    """The token of a kubernetes-asyncio `Configuration`, which its hook or its owner may replace at any time."""

    configuration: "Configuration"

    async def issue(self, clock: Clock, *, rejected: bool) -> Issued:
        authorization = await self.configuration.get_api_key_with_prefix("BearerToken")
        return Issued(authorization, expires=clock.now() + timedelta(seconds=10))
