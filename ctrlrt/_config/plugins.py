"""Credentials that something else issues: an exec plugin, or kubernetes-asyncio's hook."""

import base64
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Protocol

import anyio
import anyio.to_thread
import msgspec

from ctrlrt._config.files import FilePath, read_file
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import ConfigError

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

PLUGIN_TIMEOUT = 60.0
LOGIN_TIMEOUT = 600.0
"""For an exec plugin without the terminal, which may still wait for somebody to log in with a browser."""
MAX_OUTPUT_MIB = 1


@dataclass(frozen=True, repr=False)
class IssuedCredential:
    """An Authorization header, or a client certificate and its key, and when they expire."""

    authorization: str | None = None
    cert: bytes | None = None
    key: bytes | None = None
    expires: datetime | None = None


class CredentialPlugin(Protocol):
    """A source of credentials that expire, such as a kubeconfig's exec plug-in."""

    async def issue(self, clock: Clock, *, rejected: bool) -> IssuedCredential:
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
    interactive_mode: str = "IfAvailable"

    async def issue(self, clock: Clock, *, rejected: bool) -> IssuedCredential:
        if self.interactive_mode != "Never" and os.isatty(0):
            return self._parse(await self._run(interactive=True))
        if self.interactive_mode == "Always":
            raise self._error("needs a terminal, and standard input is none; run in one, or change its interactiveMode")
        with clock.move_on_after(LOGIN_TIMEOUT):
            return self._parse(await self._run(interactive=False))
        raise self._error(f"did not finish within {LOGIN_TIMEOUT:g} s; run it by hand to see what it waits for")

    async def _run(self, *, interactive: bool) -> bytes:
        info = await anyio.to_thread.run_sync(self._exec_info, interactive)
        env = {**os.environ, **self.env, "KUBERNETES_EXEC_INFO": info}
        try:
            process = await anyio.open_process(
                [self.command, *self.args], env=env, stdin=None if interactive else subprocess.DEVNULL, stderr=None
            )
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "its arguments or variables are not valid"
            fix = self.install_hint.strip() or "install it, or correct the kubeconfig's exec section"
            raise self._error(f"cannot be started: {cause}; {fix}") from None
        output = bytearray()
        async with process:
            assert process.stdout
            try:
                async for chunk in process.stdout:
                    output += chunk
                    if len(output) > MAX_OUTPUT_MIB << 20:
                        raise self._error(f"printed more than {MAX_OUTPUT_MIB} MiB; it must print one ExecCredential")
            except BaseException:
                # Leaving the block waits for the process, also after `Task.cancel` or `asyncio.timeout`.
                with suppress(ProcessLookupError):
                    process.kill()
                raise
        if process.returncode:
            raise self._error(f"failed with exit code {process.returncode}; run it by hand, and log in if it asks")
        return bytes(output)

    def _exec_info(self, interactive: bool) -> str:
        spec: dict[str, Any] = {"interactive": interactive}
        if self.cluster is not None:
            spec["cluster"] = dict(self.cluster)
            if self.ca_file:
                ca = read_file(self.ca_file, "certificate authority")
                spec["cluster"]["certificate-authority-data"] = base64.b64encode(ca).decode()
        return json.dumps({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}, default=str)

    def _parse(self, output: bytes) -> IssuedCredential:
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
        return IssuedCredential(
            authorization=f"Bearer {status.token}" if status.token else None,
            cert=cert.encode() if cert else None,
            key=key.encode() if key else None,
            expires=status.expiration_timestamp,
        )

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"the credential plugin {self.command} {problem}")


@dataclass(frozen=True, repr=False)
class ConfigurationToken:
    """The token of a kubernetes-asyncio `Configuration`, which its hook or its owner may replace at any time."""

    configuration: "Configuration"

    async def issue(self, clock: Clock, *, rejected: bool) -> IssuedCredential:
        authorization = await self.configuration.get_api_key_with_prefix("BearerToken")
        return IssuedCredential(authorization, expires=clock.now() + timedelta(seconds=10))
