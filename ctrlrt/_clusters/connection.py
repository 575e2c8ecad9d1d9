"""Requests to a member cluster, which may be away and whose words are not trusted."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self
from urllib.parse import unquote

import anyio
import msgspec
import structlog

from ctrlrt._clusters.availability import Availability
from ctrlrt._clusters.patience import Patience
from ctrlrt._config.config import Config
from ctrlrt._config.credentials import Credential
from ctrlrt._http.pools import HttpTransport
from ctrlrt._http.redaction import without_credentials
from ctrlrt._http.rest import DEFAULT_TIMEOUT, Rest
from ctrlrt._http.status import describe_code
from ctrlrt._http.transport import Headers, Pool, Request, Response, Stream
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import ApiError, Cause, ConfigError, Error, Forbidden, NotFound, TransportError, Unauthorized

#: The member is probed each time that a request has been under way for this long.
HANG_SECONDS = 2.0
#: The time that it has to answer a probe.
PROBE_SECONDS = 3.0

_NOT_FOUND = re.compile(r'([\w-]+)[\w.-]* "([^"]+)" not found')
_NOT_AN_API_SERVER = "it does not answer as an API server would; check the server's address"


class _Versions(msgspec.Struct):
    versions: list[str]


class MemberRest(Rest):
    """Sends nothing while the member is unavailable or after it has left. `used` is told of each request."""

    def __init__(
        self, config: Callable[[], Config], clock: Clock, metrics: Metrics, gate: Availability, used: Callable[[], None]
    ) -> None:
        super().__init__(config, clock=clock, metrics=metrics)
        self.member, self._gate, self._used = gate.name, gate, used
        # The last two, as a reply to the one before a renewal may still come.
        self._authorizations: tuple[str, ...] = ()

    def check(self) -> None:
        self._used()
        self._gate.check()

    async def available(self) -> None:
        await self._gate.available()

    async def log_in(self) -> None:
        async with self._watched(""):
            await super().log_in()

    def error_in(self, status: int, body: bytes, retry_after: str | None = None) -> ApiError:
        error = super().error_in(status, body, retry_after)
        return type(error)(
            self._harmless(error.message),
            code=error.code,
            reason=self._harmless(error.reason),
            causes=[Cause(*map(self._harmless, cause)) for cause in error.causes],
            retry_after=error.retry_after,
        )

    def disconnect(self) -> None:
        """Close every connection. New ones can be made."""
        if isinstance(transport := vars(self).get("_transport"), HttpTransport):
            transport.disconnect()

    async def probe(self) -> str | None:
        """Why the member cannot be used, in words of our own, or None."""
        try:
            # A credential plug-in may be slow. Nobody waits for it then, but it must be able to finish.
            with Patience(PROBE_SECONDS, lambda: self._gate.note("logging in takes too long")):
                await super().log_in()
            # Unlike /version, this is refused to a caller whom the server does not know.
            msgspec.json.decode((await self._ask("/api", PROBE_SECONDS)).body, type=_Versions)
        except (Unauthorized, Forbidden) as error:
            return f"{describe_code(error.code)}; renew the credentials, or check whom they name"
        except ApiError as error:
            busy = error.code == 429 or error.code >= 500
            return describe_code(error.code) + ("" if busy else f", so {_NOT_AN_API_SERVER}")
        except Error as error:
            return self._harmless(str(error))
        except (ValueError, RecursionError):
            return _NOT_AN_API_SERVER
        try:
            # It makes two checks of etcd, each of which fails only after 2 s.
            await self._ask("/readyz", 2 * PROBE_SECONDS)
        except Error as error:
            # A server can fail its other checks and still work, and a gateway may not offer this page.
            if "[-]etcd failed" in str(error):
                return "its API server cannot reach etcd"
        return None

    @asynccontextmanager
    async def stream(
        self, path: str, *, accept: str = "application/json", read_timeout: float, pool: Pool = "watches"
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        async with AsyncExitStack() as stack:
            async with self._watched(path):
                opening = super().stream(path, accept=accept, read_timeout=read_timeout, pool=pool)
                chunks = await stack.enter_async_context(opening)
            yield _Chunks(chunks, self._gate)

    async def _exchange(self, request: Request, headers: Headers, secret: bool) -> Response:
        async with self._watched(request.path):
            return await super()._exchange(request, headers, secret)

    @asynccontextmanager
    async def _watched(self, path: str) -> AsyncIterator[None]:
        self._used()
        with self._gate.required(), Patience(HANG_SECONDS, self._gate.suspect):
            try:
                yield
            except Error as error:
                if _may_concern_all(error, path):
                    await self._gate.verdict()
                raise

    async def _ask(self, path: str, seconds: float) -> Response:
        """One attempt, in the pool that no other request can hold up."""
        headers = self._headers("application/json", "identity")
        with anyio.CancelScope() as limit, Patience(seconds, limit.cancel):
            return await self._attempt(Request("GET", path, "leases", DEFAULT_TIMEOUT, headers), headers, False)
        raise TransportError(f"no answer from {self.config.server}: timed out after {seconds:g} s")

    async def _send(self, request: Request, headers: Headers, credential: Credential) -> Response:
        self._note_sent(credential.headers)
        return await super()._send(request, headers, credential)

    async def _open(self, stack: AsyncExitStack, request: Request) -> Stream:
        self._note_sent(request.headers)
        return await super()._open(stack, request)

    def _note_sent(self, headers: Headers) -> None:
        if (value := dict(headers).get("Authorization")) and value not in self._authorizations:
            self._authorizations = (*self._authorizations[-1:], value)

    def _log_warning(self, warning: str, method: str, path: str) -> None:
        with structlog.contextvars.bound_contextvars(cluster=self.member):
            super()._log_warning(self._harmless(warning), method, path)

    def _harmless(self, text: str) -> str:
        passwords = [self.config.password] if self.config.password else []
        return without_credentials(text, [*(each.split(" ", 1)[-1] for each in self._authorizations), *passwords])


class _Chunks:
    """A stream that is cut because the member has left, or is unavailable, says so."""

    def __init__(self, chunks: AsyncIterator[bytes], gate: Availability) -> None:
        self._chunks, self._gate = chunks, gate

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._chunks)
        except TransportError:
            self._gate.check()
            raise


def _may_concern_all(error: Error, path: str) -> bool:
    if isinstance(error, NotFound):
        # A gateway that has lost the cluster answers 404 too, but does not name the object that we asked for.
        named = _NOT_FOUND.fullmatch(error.message)
        return not (named and set(named.groups()) <= set(map(unquote, path.partition("?")[0].split("/"))))
    if isinstance(error, ApiError):
        return error.code in (401, 403, 429) or not 400 <= error.code < 500
    return isinstance(error, TransportError | ConfigError)
