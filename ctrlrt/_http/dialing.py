"""Opening a connection to the server: directly or through a proxy, with or without TLS."""

import asyncio
import base64
import copy
import os
import socket
import ssl
from contextlib import suppress
from functools import cache
from gzip import BadGzipFile
from ipaddress import ip_address

from yarl import URL

from ctrlrt._config.config import Config
from ctrlrt._config.tls import SameNameAuthorities
from ctrlrt._config.urls import proxy_for
from ctrlrt._http.connection import MAX_BODY_BYTES, Connection, NotHttp, TooLarge
from ctrlrt._http.transport import ConnectionLost
from ctrlrt.errors import TransportError

CONNECT_TIMEOUT = 10.0
# How long one of a name's addresses may hold up the others.
_FALLBACK_SECONDS = 2.0


class Unreachable(OSError):
    """Connecting failed. The message is safe to show, as it quotes no other library."""


class Dialer:
    def __init__(self, config: Config) -> None:
        server = self._server = URL(config.server)
        proxy = self._proxy = proxy_for(server, config.proxy_url)
        self._secure = server.scheme == "https"
        self._host_name = (config.tls_server_name or server.raw_host or "").rstrip(".")
        self._name = f"{config.server} (through the proxy {proxy.origin()})" if proxy else config.server
        # Without TLS there is no tunnel: the proxy is given the whole URL, and its password with each request.
        forwarded = proxy is not None and not self._secure
        #: What goes before each request's path, and the header lines that each must have.
        self.prefix = (str(server.origin()) if forwarded else "") + server.raw_path.rstrip("/")
        self.header_lines = f"Host: {server.host_port_subcomponent}\r\n" + (self._proxy_login() if forwarded else "")

    async def dial(self, tls: ssl.SSLContext | None, generation: object, deadline: float) -> Connection:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout_at(min(deadline, loop.time() + CONNECT_TIMEOUT)):
                if isinstance(tls, SameNameAuthorities):
                    return await tls.try_each(lambda context: self._open(loop, context, generation))
                return await self._open(loop, (tls or _system_trust()) if self._secure else None, generation)
        except (Unreachable, NotHttp, ConnectionResetError):
            raise
        except TimeoutError:
            problem = "connecting timed out; check the address and the network"
        except ssl.SSLCertVerificationError as error:
            reason = str(error.verify_message or "not valid").rstrip(".")
            problem = f"its certificate is refused ({reason}); check the CA and tls-server-name"
        except ssl.SSLError as error:
            problem = f"the TLS handshake failed ({error.reason}); check the address and its scheme"
        except OSError as error:
            problem = f"{_reason(error)}; check the address, and that the server is running"
        raise Unreachable(problem)

    def explain(self, error: OSError, timeout: float) -> TransportError:
        """The error to show users. It quotes no library's message, which may hold a proxy's password or a reply."""
        kind: type[TransportError] = TransportError
        if isinstance(error, Unreachable):
            problem = str(error)
        elif isinstance(error, TimeoutError):
            problem = f"timed out after {timeout:g} s"
        elif isinstance(error, NotHttp):
            problem = "the reply is not HTTP; check the address and its scheme"
        elif isinstance(error, TooLarge):
            problem = f"the reply is over the limit of {MAX_BODY_BYTES >> 20} MiB"
        elif isinstance(error, BadGzipFile):
            kind, problem = ConnectionLost, "the compressed reply is damaged or ended early"
        elif isinstance(error, ssl.SSLError):
            kind, problem = ConnectionLost, f"TLS failed ({error.reason}); check the client certificate"
        else:
            kind, problem = ConnectionLost, "the connection was reset or ended early"
        return kind(f"no answer from {self._name}: {problem}")

    async def _open(
        self, loop: asyncio.AbstractEventLoop, tls: ssl.SSLContext | None, generation: object
    ) -> Connection:
        if (proxy := self._proxy) is None:
            return await _connect(loop, self._server, tls, self._host_name, generation)
        proxy_tls = _system_trust() if proxy.scheme == "https" else None
        outer = await _connect(loop, proxy, proxy_tls, proxy.raw_host or "", generation)
        if tls is None:
            return outer
        try:
            await self._tunnel(outer)
            inner = Connection(generation)
            inner.transport = await loop.start_tls(outer.transport, inner, tls, server_hostname=self._host_name)
        except BaseException:
            outer.abort()
            raise
        return inner

    async def _tunnel(self, outer: Connection) -> None:
        target = f"{self._server.host_subcomponent}:{self._server.port}"
        outer.send(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{self._proxy_login()}\r\n".encode(), streaming=True)
        while not outer.status:
            await outer.wait(float("inf"))
        if outer.status != 200:
            raise Unreachable(f"the proxy answered {outer.status}; check its address and credentials")
        if outer.error is not None:
            raise copy.copy(outer.error)

    def _proxy_login(self) -> str:
        if self._proxy is None or not (self._proxy.user or self._proxy.password):
            return ""
        login = f"{self._proxy.user or ''}:{self._proxy.password or ''}"
        return f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"


async def _connect(
    loop: asyncio.AbstractEventLoop, url: URL, tls: ssl.SSLContext | None, host_name: str, generation: object
) -> Connection:
    """Tries each address in turn. One that is merely slow gets another try, with no limit, after the others."""
    addresses = await _resolve(loop, url.raw_host or "", url.port or 0)
    tries: list[tuple[str, int, float | None]] = [(*address, _FALLBACK_SECONDS) for address in addresses]
    while True:
        host, port, limit = tries.pop(0)
        try:
            async with asyncio.timeout(limit if tries else None) as attempt:
                return await _connect_to(host, port, tls, host_name, Connection(generation))
        except OSError as error:
            if not tries or isinstance(error, ssl.SSLError):
                raise
            if attempt.expired():
                tries.append((host, port, None))


async def _connect_to(
    host: str, port: int, tls: ssl.SSLContext | None, host_name: str, connection: Connection
) -> Connection:
    loop = asyncio.get_running_loop()
    try:
        await loop.create_connection(
            lambda: connection, host, port, ssl=tls, server_hostname=host_name if tls else None
        )
    except BaseException:
        # A handshake may be done by the time that it is cancelled, and uvloop would write on to the closed socket.
        connection.abort()
        raise
    return connection


async def _resolve(loop: asyncio.AbstractEventLoop, host: str, port: int) -> list[tuple[str, int]]:
    with suppress(ValueError):
        return [(str(ip_address(host)), port)]
    found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys((str(address[0]), int(address[1])) for *_, address in found))


@cache
def _system_trust() -> ssl.SSLContext:
    return ssl.create_default_context()


def _reason(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "the host name is not known"
    return os.strerror(error.errno).lower() if error.errno else "cannot connect"
