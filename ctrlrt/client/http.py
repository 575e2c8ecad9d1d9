"""The transport on aiohttp.

HTTP/1.1 cannot tell a silent connection from a slow server, and what silences one connection (a dead load balancer,
a dropped NAT entry) usually takes the others too. So idle connections are kept only briefly, and after any failure
no connection that was open at the time is used again.
"""

import math
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, Self
from weakref import WeakKeyDictionary

import aiohttp
import anyio
from aiohttp.abc import AbstractStreamWriter
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from ctrlrt.client.config import Config
from ctrlrt.client.transport import ConnectionLost, Pool, Request, Response, Stream
from ctrlrt.client.urls import proxy_for
from ctrlrt.errors import LeaseLost, TransportError

IDLE_LIFE = 4.0
"""Longer than the gap between lease renewals. With a request's default limit, it bounds a silence to under 40 s."""
CONNECT_TIMEOUT = 10.0
CONNECTION_LIMITS: dict[Pool, int] = {"requests": 100, "watches": 0, "leases": 0}

_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


class HttpTransport:
    def __init__(self, config: Config) -> None:
        server = URL(config.server)
        self._scheme, self._authority, self._prefix = server.scheme, server.raw_authority, server.raw_path.rstrip("/")
        self._server_hostname = config.tls_server_name if server.scheme == "https" else None
        self._proxy = proxy_for(server, config.proxy_url)
        self._name = f"{config.server} (through the proxy {self._proxy.origin()})" if self._proxy else config.server
        self._sessions: dict[Pool, aiohttp.ClientSession] = {}
        self._connectors: list[_Connector] = []
        self._closed = False

    async def request(self, request: Request) -> Response:
        try:
            response = await self._send(request, _total_timeout(request.timeout))
            return Response(response.status, response.headers, await response.read())
        except _FAILURES as error:
            raise self._failure(error, request) from None

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[Stream]:
        try:
            response = await self._send(request, _silence_timeout(request.timeout))
        except _FAILURES as error:
            raise self._failure(error, request) from None
        try:
            chunks = _Chunks(response.content, lambda error: self._failure(error, request))
            yield Stream(response.status, response.headers, chunks)
        finally:
            if response.connection:
                _abort(response.connection)
            response.close()

    async def aclose(self) -> None:
        self._closed = True
        while self._sessions:
            # Closing waits for unsent bytes, which a silent peer never takes.
            with anyio.move_on_after(1, shield=True):
                await self._sessions.popitem()[1].close()

    def _send(self, request: Request, timeout: aiohttp.ClientTimeout) -> Awaitable[aiohttp.ClientResponse]:
        session = self._sessions.get(request.pool) or self._open(request.pool)
        path, _, query = request.path.partition("?")
        return session.request(
            request.method,
            URL.build(
                scheme=self._scheme,
                authority=self._authority,
                path=self._prefix + path,
                query_string=query,
                encoded=True,
            ),
            headers=request.headers,
            data=_GuardedBody(request.body or b"", request.guard) if request.guard else request.body,
            timeout=timeout,
            ssl=request.tls or True,
            server_hostname=self._server_hostname,
            proxy=self._proxy,
            allow_redirects=False,
        )

    def _open(self, pool: Pool) -> aiohttp.ClientSession:
        if self._closed:
            raise TransportError(f"the client for {self._name} is closed")
        connector = _Connector(CONNECTION_LIMITS[pool])
        self._connectors.append(connector)
        session = self._sessions[pool] = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(_send_once,),
            # The server sends a Warning header for each unknown field, which can pass the default of 128.
            max_headers=2048,
        )
        return session

    def _failure(self, error: BaseException, request: Request) -> TransportError | LeaseLost:
        if isinstance(error, _Dropped):
            error = error.args[0]
        if isinstance(error.__cause__, LeaseLost):
            return error.__cause__
        for connector in self._connectors:
            connector.retire_connections()
        kind, problem = _describe(error, request.timeout)
        return kind(f"no answer from {self._name}: {problem}")


class _Connector(aiohttp.TCPConnector):
    def __init__(self, limit: int) -> None:
        super().__init__(limit=limit, keepalive_timeout=IDLE_LIFE)
        self._era = 0
        self._eras: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def retire_connections(self) -> None:
        """Exchanges under way finish, but no later one gets a connection that is open now."""
        self._era += 1

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        while True:
            connection = await super().connect(*args, **kwargs)
            if self._eras.setdefault(connection.protocol, self._era) == self._era:
                return connection
            _abort(connection)


def _abort(connection: Connection) -> None:
    """A polite close would keep the socket until a silent peer had answered it."""
    if connection.transport:
        connection.transport.abort()
    connection.close()


class _Dropped(aiohttp.ClientError):
    """Wraps the errors after which aiohttp would send a PUT or DELETE again, although the first may have landed."""


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Dropped(error) from None


class _GuardedBody(aiohttp.BytesPayload):
    """aiohttp holds the headers back for the body, so no other task can run between this check and the first byte."""

    def __init__(self, body: bytes, guard: Callable[[], None]) -> None:
        super().__init__(body)
        self._guard = guard

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self._guard()
        await super().write_with_length(writer, content_length)


class _Chunks:
    def __init__(self, content: aiohttp.StreamReader, translate: Callable[[BaseException], Exception]) -> None:
        self._content, self._translate = content, translate

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = await self._content.readany()
        except _FAILURES as error:
            raise self._translate(error) from None
        if not chunk:
            raise StopAsyncIteration
        return chunk


@lru_cache(maxsize=32)
def _total_timeout(seconds: float) -> aiohttp.ClientTimeout:
    # aiohttp takes a limit of zero or less for none at all.
    return aiohttp.ClientTimeout(total=max(seconds, 0.001), sock_connect=CONNECT_TIMEOUT, ceil_threshold=math.inf)


def _silence_timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=min(seconds, CONNECT_TIMEOUT), sock_read=seconds, ceil_threshold=math.inf)


def _describe(error: BaseException, timeout: float) -> tuple[type[TransportError], str]:
    """In our own words: aiohttp's can quote a proxy's password, or the bytes that it could not parse."""
    cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = str(getattr(error.certificate_error, "verify_message", "not valid")).rstrip(".")
            return TransportError, f"its certificate is refused ({reason}); check the CA and tls-server-name"
        case aiohttp.ClientHttpProxyError():
            return TransportError, f"the proxy answered {error.status}; check its address and credentials"
        case aiohttp.ConnectionTimeoutError():
            return TransportError, "connecting timed out; check the address and the network"
        case TimeoutError():
            return TransportError, f"timed out after {timeout:g} s"
        case aiohttp.ClientConnectorError() if isinstance(cause, ssl.SSLError):
            return TransportError, f"the TLS handshake failed ({cause.reason}); check the address and its scheme"
        case aiohttp.ClientConnectorError() if not isinstance(cause, ConnectionResetError):
            return TransportError, f"{_reason(error.os_error)}; check the address, and that the server is running"
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return TransportError, "the reply is not HTTP; check the address and its scheme"
    if isinstance(error.__cause__, ssl.SSLError):
        return ConnectionLost, f"TLS failed ({error.__cause__.reason}); check the client certificate"
    return ConnectionLost, "the connection was reset or ended early"


def _reason(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "the host name is not known"
    return os.strerror(error.errno).lower() if error.errno else "cannot connect"
