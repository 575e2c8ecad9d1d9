"""The transport: pools of HTTP/1.1 connections.

HTTP/1.1 cannot tell a silent connection from a slow server, and what silences one connection (a dead load balancer,
a dropped NAT entry) usually takes the others too. So idle connections are kept only briefly, and after any failure
no connection that was open at the time is used again.
"""

import asyncio
import re
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Self
from weakref import WeakSet

import anyio.lowlevel

from ctrlrt._config.config import Config
from ctrlrt._http.compression import inflate
from ctrlrt._http.connection import IDLE_LIFE, Connection, NotHttp, TooLarge
from ctrlrt._http.dialing import Dialer
from ctrlrt._http.transport import Headers, Pool, ReplyCut, Request, Response, Stream
from ctrlrt.errors import TransportError

MAX_REQUESTS = 100
"""The most requests under way at a time. Watches and Lease renewals do not count."""

_is_target = re.compile(r"[!-~]+").fullmatch
_is_token = re.compile(r"[!#-'*+.^-`|~0-9A-Za-z-]+").fullmatch


class HttpTransport:
    def __init__(self, config: Config) -> None:
        self._server, self._dialer = config.server, Dialer(config)
        self._idle: dict[Pool, deque[Connection]] = {"requests": deque(), "watches": deque(), "leases": deque()}
        self._slots = asyncio.Semaphore(MAX_REQUESTS)
        self._open: WeakSet[Connection] = WeakSet()
        self._generation, self._closed = object(), False
        self._tls: ssl.SSLContext | None = None
        self._header_lines: dict[Headers, bytes] = {}

    async def request(self, request: Request) -> Response:
        response = await self._exchange(request)
        if response.headers.get("Content-Encoding", "").lower() == "gzip":
            try:
                response.body = await inflate(response.body)
            except OSError as error:
                raise self._failure(error, request) from None
        return response

    async def _exchange(self, request: Request) -> Response:
        now = asyncio.get_running_loop().time
        message, limited = self._message(request), request.pool == "requests"
        if limited:
            arrived = now()
            await self._slots.acquire()
            request.queued += now() - arrived
        connection = None
        try:
            deadline = (began := now()) + request.timeout
            connection = self._reuse(request, began) or await self._dial(request, deadline)
            # No other task can run between these checks and the first byte. A task notices its cancellation only when
            # it waits, and with an idle connection it would not wait until its write was out.
            if request.method != "GET":
                await anyio.lowlevel.checkpoint_if_cancelled()
            if request.guard is not None:
                request.guard()
            # A Lease's holder must know by a fixed time whether it still leads, so its deadline is never extended.
            on_progress = None if request.pool == "leases" else partial(_note_progress, connection, request, now)
            connection.send(message, streaming=False, on_progress=on_progress)
            while not connection.complete:
                await connection.wait(deadline)
            return Response(connection.status, connection.headers, connection.take())
        except OSError as error:
            if limited and connection and connection.status and not isinstance(error, NotHttp | TooLarge):
                raise ReplyCut(*self._failure(error, request).args) from None
            raise self._failure(error, request) from None
        finally:
            if connection is not None:
                self._put_back(connection, request.pool, now())
            if limited:
                self._slots.release()

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[Stream]:
        now, message, connection = asyncio.get_running_loop().time, self._message(request), None
        try:
            try:
                connection = self._reuse(request, now()) or await self._dial(request, now() + request.timeout)
                connection.send(message, streaming=True)
                while not connection.status:
                    await connection.wait(now() + request.timeout)
            except OSError as error:
                raise self._failure(error, request) from None
            chunks = _Chunks(connection, request.timeout, lambda error: self._failure(error, request))
            yield Stream(connection.status, connection.headers, chunks)
        finally:
            if connection is not None:
                self._put_back(connection, request.pool, now())

    def disconnect(self) -> None:
        """Close every connection, which fails the exchanges on them."""
        for connection in list(self._open):
            connection.abort()
        for idle in self._idle.values():
            idle.clear()

    async def aclose(self) -> None:
        self._closed = True
        self.disconnect()
        # Sockets are closed by the loop's next turn, and those under TLS by the one after.
        for _ in range(2):
            await asyncio.sleep(0)

    def _message(self, request: Request) -> bytes:
        if (lines := self._header_lines.get(request.headers)) is None:
            if not all(_is_token(name) and value.isprintable() for name, value in request.headers):
                raise ValueError("a header's name or value holds a character that HTTP does not allow")
            if len(self._header_lines) >= 32:
                self._header_lines.clear()
            text = self._dialer.header_lines + "".join(f"{name}: {value}\r\n" for name, value in request.headers)
            lines = self._header_lines[request.headers] = text.encode()
        if not _is_target(request.path):
            raise ValueError("a request's path must be percent-encoded")
        start = f"{request.method} {self._dialer.prefix}{request.path} HTTP/1.1\r\n".encode()
        if request.body is None and request.method == "GET":
            return b"%b%b\r\n" % (start, lines)
        body = request.body or b""
        return b"%b%bContent-Length: %d\r\n\r\n%b" % (start, lines, len(body), body)

    def _reuse(self, request: Request, now: float) -> Connection | None:
        if request.tls is not self._tls:
            self._tls, self._generation = request.tls, object()
        idle = self._idle[request.pool]
        while idle:
            connection = idle.pop()
            # If the event loop was blocked, the connection may have expired without its timer having run.
            if connection.error is None and connection.generation is self._generation and now < connection.deadline:
                return connection
            connection.abort()
        return None

    async def _dial(self, request: Request, deadline: float) -> Connection:
        if not self._closed:
            connection = await self._dialer.dial(request.tls, self._generation, deadline)
            if not self._closed:
                self._open.add(connection)
                return connection
            connection.abort()
        raise TransportError(f"the client for {self._server} is closed")

    def _put_back(self, connection: Connection, pool: Pool, now: float) -> None:
        if connection.reusable and connection.generation is self._generation:
            connection.take()
            connection.expire_at(now + IDLE_LIFE)
            idle = self._idle[pool]
            idle.append(connection)
            while idle[0].error is not None:
                idle.popleft()
        else:
            connection.abort()

    def _failure(self, error: OSError, request: Request) -> TransportError:
        """Exchanges under way finish, but no later one gets a connection that is open now."""
        self._generation = object()
        return self._dialer.explain(error, request.timeout)


def _note_progress(connection: Connection, request: Request, now: Callable[[], float], size: int) -> None:
    connection.expire_at(now() + request.timeout)
    if request.on_progress is not None and connection.status < 300:
        request.on_progress(size)


class _Chunks:
    def __init__(self, connection: Connection, timeout: float, explain: Callable[[OSError], Exception]) -> None:
        self._connection, self._timeout, self._explain = connection, timeout, explain
        self._now = asyncio.get_running_loop().time

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        connection = self._connection
        while not (chunk := connection.take()):
            if connection.complete:
                raise StopAsyncIteration
            try:
                await connection.wait(self._now() + self._timeout)
            except OSError as error:
                raise self._explain(error) from None
        return chunk
