"""A loopback proxy that stands between a client and a control plane, records requests and inflicts faults."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Self

import aiohttp
import anyio
from aiohttp import web
from yarl import URL

from ctrlrt.testing._controlplane import ControlPlane
from ctrlrt.testing._exchange import Exchange, Finished, reset_connection
from ctrlrt.testing._faults import Fault, Selection, Stage
from ctrlrt.testing._kubeconfig import write_kubeconfig
from ctrlrt.testing._traffic import ProxiedRequest, Traffic

_HOST = "127.0.0.1"
# These describe one connection or one encoding of the body, and each side of the proxy has its own.
_NOT_RELAYED = {"accept-encoding", "connection", "content-encoding", "content-length", "host", "transfer-encoding"}


class FaultProxy(Traffic):
    """`async with FaultProxy(control_plane) as proxy:`, then give `proxy.kubeconfig` to the code under test.

    It relays JSON requests and watches with the caller's own token; not client certificates, exec or followed logs.
    """

    kubeconfig: Path
    server: str

    def __init__(self, control_plane: ControlPlane) -> None:
        self.requests = []
        self._plane = control_plane
        self._faults: list[Fault] = []
        self._silent: set[web.RequestHandler] = set()
        self._open_watches: dict[Exchange, anyio.CancelScope] = {}
        self._interrupted: dict[Exchange, Fault] = {}

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=self._plane.ca_file))
            self._upstream = await stack.enter_async_context(
                aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
            )
            # Bound but never listening: it keeps the port ours while connections are refused.
            reservation = stack.enter_context(socket.socket())
            reservation.bind((_HOST, 0))
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            self._port = reservation.getsockname()[1]
            self._tls = self._plane._serving_context()
            self._http = web.Server(self._handle, handler_cancellation=True, access_log=None)
            await self._listen()
            stack.push_async_callback(self._shut_down)
            self.server = f"https://{_HOST}:{self._port}"
            self.kubeconfig = self.kubeconfig_for(token=self._plane.token)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.move_on_after(10, shield=True):
            await self._stack.aclose()

    def kubeconfig_for(self, *, token: str) -> Path:
        """Write a kubeconfig that goes through the proxy with another token."""
        ca_file = self._plane.ca_file
        return write_kubeconfig(ca_file.parent, self.server, ca_file.read_bytes(), {"token": token})

    def when(
        self, method: str | None = None, path: str = "*", *, watch: bool | None = None, times: int | None = None
    ) -> Selection:
        """Choose requests for a fault: `proxy.when("PATCH", "*/status", times=1).drop_reply()`.

        `path` is a shell-style pattern for the whole path, without the query. Older faults strike first.
        Raises `ValueError` if `method` is not an HTTP method.
        """
        if method is not None and not method.isalpha():
            raise ValueError(f"{method!r} is no HTTP method, so no request would match; give a path as path=")
        return Selection(lambda request: request.matches(method, path, watch), times, self._add)

    def after_writes(self, count: int) -> Selection:
        """Choose every write but the next `count`. With `silence()`, the server sees a program that crashed there."""
        spared: list[ProxiedRequest] = []

        def is_later_write(request: ProxiedRequest) -> bool:
            if not request.write or any(request is other for other in spared):
                return False
            if len(spared) < count:
                spared.append(request)
                return False
            return True

        return Selection(is_later_write, None, self._add)

    def reset_connections(self) -> None:
        """Reset every open connection, idle ones too. New ones work."""
        for connection in self._http.connections:
            reset_connection(connection.transport)

    def silence_connections(self) -> None:
        """Make every open connection, idle ones too, swallow all traffic for good. New ones work."""
        self._silent.clear()
        self._silent.update(self._http.connections)

    @contextlib.asynccontextmanager
    async def refusing_connections(self) -> AsyncIterator[None]:
        """Play a server that is down: reset open connections, and refuse new ones until the block is left."""
        self._listener.close()
        self.reset_connections()
        try:
            yield
        finally:
            await self._listen()

    async def _listen(self) -> None:
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._http, _HOST, self._port, ssl=self._tls, reuse_port=True)

    async def _shut_down(self) -> None:
        self._listener.close()
        self.reset_connections()
        await self._http.shutdown(1)

    def _add(self, fault: Fault) -> None:
        self._faults = [*(other for other in self._faults if other._in_force()), fault]
        for exchange, scope in self._open_watches.items():
            if not scope.cancel_called and fault._strikes(Stage.OPEN_WATCH, exchange.request):
                self._interrupted[exchange] = fault
                scope.cancel()

    async def _strike(self, stage: Stage, exchange: Exchange) -> None:
        # Looks again after each fault, as more may have been added while that one held the exchange.
        struck: list[Fault] = []
        while fault := next((f for f in self._faults if f not in struck and f._strikes(stage, exchange.request)), None):
            struck.append(fault)
            await fault._action(exchange)

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        request = ProxiedRequest(
            method=incoming.method,
            path=incoming.path,
            query=dict(incoming.query),
            content_type=incoming.headers.get("Content-Type", ""),
            headers=incoming.headers,
            body=await incoming.content.read(),
        )
        self.requests.append(request)
        exchange = Exchange(request, incoming, self._silent)
        with contextlib.suppress(Finished):
            try:
                await exchange.hang_if_silenced()
                await self._strike(Stage.REQUEST, exchange)
                relay = self._relay_watch if request.watch else self._relay
                await relay(exchange, URL(self._plane.server + incoming.raw_path, encoded=True))
            except (aiohttp.ClientError, ConnectionError):
                await exchange.reset()
        return exchange.response

    async def _relay_watch(self, exchange: Exchange, url: URL) -> None:
        try:
            with anyio.CancelScope() as self._open_watches[exchange]:
                await self._relay(exchange, url)
        finally:
            del self._open_watches[exchange]
            fault = self._interrupted.pop(exchange, None)
        if fault:
            await fault._action(exchange)

    async def _relay(self, exchange: Exchange, url: URL) -> None:
        request = exchange.request
        async with self._upstream.request(
            request.method,
            url,
            headers=_relayed(request.headers),
            data=request.body or None,
            skip_auto_headers=("Content-Type",),
            allow_redirects=False,
        ) as reply:
            exchange.set_head(reply.status, _relayed(reply.headers))
            if request.watch and reply.ok:
                await exchange.send(b"")
                async for line in _lines(reply.content):
                    await self._relay_piece(exchange, line)
                await exchange.hang_if_silenced()
            else:
                await self._relay_piece(exchange, await reply.read())

    async def _relay_piece(self, exchange: Exchange, piece: bytes) -> None:
        exchange.pending = piece
        await self._strike(Stage.REPLY, exchange)
        await exchange.send(exchange.pending)


def _relayed(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _NOT_RELAYED]


async def _lines(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """aiohttp's own line reader refuses lines as long as an object can be."""
    rest = b""
    async for chunk in stream.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line + b"\n"
