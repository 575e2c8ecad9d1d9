"""The seam between ctrlrt and the network. Credentials, retries and typed errors all live above it."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import Literal, Protocol

from ctrlrt._config.credentials import Headers as Headers
from ctrlrt.errors import TransportError

Pool = Literal["requests", "watches", "leases"]
"""Each has its own connections, so that no number of watches or requests can hold up a lease renewal."""


@dataclass(slots=True)
class Request:
    """One HTTP request, as the transport takes it."""

    method: str
    path: str
    """Percent-encoded, with its query, and without the prefix that the server's URL may have."""
    pool: Pool
    timeout: float
    """Limits each silence of the server, but the whole exchange in the pool for Leases."""
    headers: Headers = field(repr=False)
    body: bytes | None = field(default=None, repr=False)
    tls: SSLContext | None = None
    guard: Callable[[], None] | None = None
    """Raises if the write is no longer allowed. A transport that waits before it sends must call it after the wait."""
    on_progress: Callable[[int], None] | None = None
    """Told how many bytes of a successful reply have come so far."""
    queued: float = 0.0
    """The seconds that it has waited for a free slot, which the transport adds to. They count towards no limit."""


@dataclass(slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes = field(repr=False)


@dataclass(slots=True)
class Stream:
    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class ConnectionLost(TransportError):
    """The connection was reset or ended early, so a read is worth repeating."""


class ReplyCut(ConnectionLost):
    """The reply began, and then ended early or stalled. A smaller one may get through."""


class Transport(Protocol):
    """Sends each request at most once, returns any status, and raises `TransportError` for no complete answer."""

    async def request(self, request: Request) -> Response: ...

    def stream(self, request: Request) -> AbstractAsyncContextManager[Stream]: ...

    async def aclose(self) -> None: ...
