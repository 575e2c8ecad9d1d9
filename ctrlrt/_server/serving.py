"""An HTTP server on the manager's event loop. `aiohttp.web` is imported only when one is started."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

import anyio
import anyio.to_thread
import structlog

from ctrlrt._server.address import Address
from ctrlrt.errors import ConfigError, WiringError

if TYPE_CHECKING:
    from aiohttp.web import BaseRequest, Response

_IDLE_SECONDS = 90
# How long requests that are under way may hold up the end.
_CLOSING_SECONDS = 2

log = structlog.get_logger()


class Reply(NamedTuple):
    status: int
    body: str | bytes
    content_type: str = "text/plain; charset=utf-8"


NOT_FOUND = Reply(404, "404 page not found\n")


class Server:
    """`flag` is the one that gave the address. `tls` is called at the start. A handler ends if its caller hangs up."""

    def __init__(
        self,
        name: str,
        flag: str,
        address: Address,
        handle: Callable[["BaseRequest"], Awaitable[Reply]],
        tls: Callable[[], ssl.SSLContext] | None = None,
    ) -> None:
        self.address = address
        #: The port that it has, while it runs.
        self.port: int | None = None
        self._name, self._flag, self._handle, self._tls = name, flag, handle, tls

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        from aiohttp import web

        # aiohttp's own log quotes malformed requests, which may hold a token.
        silent = logging.Logger("aiohttp.server", logging.CRITICAL + 1)
        http = web.Server(
            self._respond, handler_cancellation=True, access_log=None, logger=silent, keepalive_timeout=_IDLE_SECONDS
        )
        tls = self._tls() if self._tls else None
        with await anyio.to_thread.run_sync(self._listen) as listening:
            self.port = port = listening.getsockname()[1]
            listener = await asyncio.get_running_loop().create_server(http, sock=listening, ssl=tls)
            log.info("serving", server=self._name, address=str(self.address._replace(port=port)), tls=tls is not None)
            try:
                yield
            finally:
                self.port = None
                listener.close()
                transports = [connection.transport for connection in http.connections]
                http.pre_shutdown()
                with anyio.CancelScope(shield=True):
                    # Yield to the event loop once, so that idle connections close.
                    await asyncio.sleep(0)
                    await http.shutdown(_CLOSING_SECONDS / 2)
                for transport in filter(None, transports):
                    transport.abort()

    def _listen(self) -> socket.socket:
        try:
            return self.address.listen()
        except (socket.gaierror, UnicodeError):
            reason = "the host name is not known"
        except OSError as error:
            reason = os.strerror(error.errno or 0).lower()
        raise ConfigError(f"cannot listen on {self.address}: {reason}; change {self._flag}")

    async def _respond(self, request: "BaseRequest") -> "Response":
        from aiohttp import web

        try:
            status, body, content_type = await self._handle(request)
        except web.HTTPException:
            raise
        except Exception as error:
            log.error("An HTTP handler failed", server=self._name, exc_info=error)
            status, body, content_type = Reply(500, "internal server error\n")
        headers = {"Content-Type": content_type, "X-Content-Type-Options": "nosniff", "Server": "ctrlrt"}
        return web.Response(status=status, body=body.encode() if isinstance(body, str) else body, headers=headers)


def port_of(server: Server | None, argument: str) -> int:
    if server is None or server.port is None:
        raise WiringError(f"there is no port unless the manager is running and was given {argument}")
    return server.port
