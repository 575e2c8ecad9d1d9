"""One request on its way through the fault proxy, and the ways in which its reply can be written or spoiled."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Mapping
from typing import NoReturn

import anyio
from aiohttp import web

from ctrlrt.testing._traffic import ProxiedRequest


class Finished(Exception):
    """A fault has dealt with the exchange, so nothing more is relayed."""


class Exchange:
    def __init__(self, request: ProxiedRequest, incoming: web.BaseRequest, silent: set[web.RequestHandler]) -> None:
        self.request = request
        self.response = web.StreamResponse()
        self.pending = b""
        """What is about to be relayed: a whole body, or one watch event."""
        self._incoming = incoming
        self._silent = silent

    async def hang_if_silenced(self) -> None:
        if self._incoming.protocol in self._silent:
            await anyio.sleep_forever()

    def set_head(self, status: int, headers: Mapping[str, str] | list[tuple[str, str]]) -> None:
        self.request.status = status
        self.response = web.StreamResponse(status=status, headers=headers)

    async def send(self, data: bytes) -> None:
        """Send `data`, after the head if that has not gone yet."""
        await self.hang_if_silenced()
        await self.response.prepare(self._incoming)
        await self.response.write(data)

    async def answer(self, status: int, headers: Mapping[str, str], body: bytes) -> NoReturn:
        if not self.response.prepared:
            self.set_head(status, headers)
        await self.send(body)
        raise Finished

    async def cut(self, *, cleanly: bool) -> NoReturn:
        await self.send(self.pending[: len(self.pending) // 2])
        if not cleanly and self._incoming.transport:
            self._incoming.transport.close()
        raise Finished

    async def reset(self) -> NoReturn:
        await self.hang_if_silenced()
        reset_connection(self._incoming.transport)
        raise Finished


def reset_connection(transport: asyncio.Transport | None) -> None:
    if transport is None or transport.is_closing():
        return
    with contextlib.suppress(OSError):
        # Closing with a linger time of zero sends RST rather than FIN.
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.abort()
