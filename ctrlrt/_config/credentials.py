"""The headers and TLS context that identify us, kept current as files rotate and tokens expire."""

import base64
import math
from dataclasses import dataclass
from ssl import SSLContext
from urllib.parse import quote

import anyio
import anyio.to_thread
import structlog

from ctrlrt._config.config import Config
from ctrlrt._config.files import FilePath, read_file
from ctrlrt._config.plugins import IssuedCredential
from ctrlrt._config.single_flight import SingleFlight
from ctrlrt._config.tls import Pems, tls_context
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import ConfigError

Headers = tuple[tuple[str, str], ...]

RELOAD_PERIOD = 60.0

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, repr=False)
class Credential:
    headers: Headers
    tls: SSLContext | None


class Credentials:
    def __init__(self, config: Config, clock: Clock) -> None:
        self._config, self._clock = config, clock
        self._current: Credential | None = None
        self._due = -math.inf
        self._rejected: Credential | None = None
        self._issued: IssuedCredential | None = None
        self._tls: tuple[Pems, SSLContext] | None = None
        self._loading = SingleFlight[Credential]()
        # Reconcilers may fill the default thread pool, and a lease renewal must not queue behind them.
        self._thread = anyio.CapacityLimiter(1)

    def fresh(self) -> Credential | None:
        """The current credential, unless it is time to `load`."""
        return self._current if self._clock.monotonic() < self._due else None

    async def load(self) -> Credential:
        return await self._loading.run(self._load)

    async def replace(self, rejected: Credential) -> Credential | None:
        """Another credential to try after a 401, if there is one. All who were refused the same one share a load."""
        # A load that is already under way may know nothing of the rejection, so it can take two.
        while rejected is self._current:
            self._rejected = rejected
            self.expire()
            await self.load()
        credential = self.fresh() or await self.load()
        return None if credential == rejected else credential

    def expire(self) -> None:
        """Have the next request read the files again."""
        self._due = -math.inf

    async def _load(self) -> Credential:
        plugin, issued = self._config.plugin, self._issued
        rejected = self._current is not None and self._rejected is self._current
        if plugin and (issued is None or rejected or self._lifetime() <= 0):
            self._issued = await plugin.issue(self._clock, rejected=rejected)
        try:
            credential = await anyio.to_thread.run_sync(self._read, limiter=self._thread)
        except ConfigError as error:
            if self._current is None:
                raise
            # A rotation may be half done. If the old credential no longer works, its failure brings us back here.
            log.warning("Keeping the previous credentials", error=str(error))
            credential = Credential(self._current.headers, self._current.tls)
        # A new object tells `replace` that a rejection has been dealt with, even if nothing changed.
        if self._current is None or rejected or credential != self._current:
            self._current = credential
        self._due = self._clock.monotonic() + min(RELOAD_PERIOD, self._lifetime())
        return self._current

    def _lifetime(self) -> float:
        if self._issued is None or self._issued.expires is None:
            return math.inf
        return (self._issued.expires - self._clock.now()).total_seconds()

    def _read(self) -> Credential:
        headers = _impersonation(self._config)
        if authorization := self._authorization():
            headers.append(("Authorization", authorization.strip()))
        for name, value in headers:
            if not value.isprintable():
                raise ConfigError(f"the value for {name} has a line break or a control character in it; remove that")
        return Credential(tuple(headers), self._context() if self._config.server.startswith("https:") else None)

    def _authorization(self) -> str | None:
        config = self._config
        if config.token_file:
            if not (token := read_file(config.token_file, "token file").decode("utf-8-sig", "surrogateescape").strip()):
                raise ConfigError(f"the token file {config.token_file} is empty; write the token to it")
            return f"Bearer {token}"
        if config.token:
            return f"Bearer {config.token.strip()}"
        if self._issued and self._issued.authorization:
            return self._issued.authorization
        if config.username:
            pair = f"{config.username}:{config.password or ''}".encode(errors="replace")
            return f"Basic {base64.b64encode(pair).decode()}"
        return None

    def _context(self) -> SSLContext:
        """The same object while nothing has changed, since connections are pooled by their context."""
        config, issued = self._config, self._issued or IssuedCredential()
        pems = Pems(
            ca=_pem(config.ca_data, config.ca_file, "certificate authority"),
            cert=issued.cert or _pem(config.cert_data, config.cert_file, "client certificate"),
            key=issued.key or _pem(config.key_data, config.key_file, "client key"),
        )
        if self._tls is None or self._tls[0] != pems:
            self._tls = pems, tls_context(pems, verify=not config.insecure_skip_tls_verify)
        return self._tls[1]


def _pem(data: bytes | str | None, path: FilePath | None, what: str) -> bytes | None:
    if data:
        return data.encode() if isinstance(data, str) else data
    return read_file(path, what) if path else None


def _impersonation(config: Config) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", config.impersonate_user), ("Impersonate-Uid", config.impersonate_uid)]
    headers += [("Impersonate-Group", group) for group in config.impersonate_groups]
    for key, values in config.impersonate_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='', errors='replace')}", value) for value in values]
    return [(name, value) for name, value in headers if value]
