"""The transports of a run. They record writes, hide other runs' objects, and let a disturbance strike.

They sit inside the process, unlike the fault proxy, so a crash falls exactly between two instructions of the operator.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

import anyio
import anyio.lowlevel
import msgspec

from ctrlrt._config.config import Config
from ctrlrt._http.pools import HttpTransport
from ctrlrt._http.transport import Request, Response, Stream, Transport
from ctrlrt._objects.envelope import Identity, Parts, identity_in, identity_of
from ctrlrt._plan.upstream import Address, query_of
from ctrlrt.errors import TransportError
from ctrlrt.testing._explore.isolation import Territory
from ctrlrt.testing._explore.journal import Change, Journal, Write


class Saboteur(Protocol):
    """Is asked around each of the operator's writes."""

    async def before(self, write: Write) -> None: ...

    async def after(self, write: Write, response: Response, change: Change | None) -> None: ...


class _Event(msgspec.Struct):
    type: str
    object: Parts


class SharedConnections:
    """One pool for all the clients of all runs, since TLS handshakes would otherwise cost more than the requests."""

    def __init__(self, config: Config) -> None:
        self._config, self._pool = config, HttpTransport(config)
        self._context: ssl.SSLContext | None = None

    def instead_of(self, config: Config, own: Transport) -> Transport:
        return self if config == self._config else own

    async def request(self, request: Request) -> Response:
        return await self._pool.request(self._shared(request))

    def stream(self, request: Request) -> AbstractAsyncContextManager[Stream]:
        return self._pool.stream(self._shared(request))

    async def aclose(self) -> None:
        await self._pool.aclose()

    def _shared(self, request: Request) -> Request:
        """Each client makes its own TLS context from the same files, and a pool starts afresh with each new one."""
        self._context = self._context or request.tls
        return replace(request, tls=self._context)


@dataclass
class Tap:
    """The steps' transport."""

    inner: Transport
    journal: Journal
    territory: Territory

    async def request(self, request: Request) -> Response:
        if write := Write.of(request):
            return await self._write(write, request)
        response = await self.inner.request(request)
        if request.method == "GET" and response.status == 200 and (address := Address.parse(request.path)):
            self.journal.read(response)
            if not address.name and address.namespace != self.territory.namespace:
                response = replace(response, body=self._visible_items(response.body))
            if address.plural == "secrets":
                found = msgspec.json.decode(response.body)
                self.journal.recorder.read_secrets([found] if address.name else found.get("items") or [])
        return response

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[Stream]:
        async with self.inner.stream(request) as stream:
            address = Address.parse(request.path)
            if address is None or stream.status != 200 or "watch" not in query_of(request):
                yield stream
                return
            self.territory.wide |= not address.namespace
            async with aclosing(self._events(address.plural, stream.chunks)) as events:
                yield replace(stream, chunks=events)

    async def aclose(self) -> None:
        """The client closes its own transport."""

    async def _write(self, write: Write, request: Request) -> Response:
        return (await self._send(write, request, by_operator=False))[0]

    async def _send(self, write: Write, request: Request, *, by_operator: bool) -> tuple[Response, Change | None]:
        await self.territory.will_write(write.address)
        known = self.journal.newest
        response = await self.inner.request(request)
        if change := self.journal.note(write, request, response, known, by_operator):
            self.territory.wrote(change)
        return response, change

    def _visible_items(self, body: bytes) -> bytes:
        page = msgspec.json.decode(body, type=Parts)
        items = msgspec.json.decode(page.get("items", b"null"), type=list[msgspec.Raw] | None) or ()
        return msgspec.json.encode(
            {**page, "items": [item for item in items if not self.territory.hides(identity_in(item))]}
        )

    async def _events(self, plural: str, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        rest = b""
        async for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            for line in filter(None, lines):
                event = msgspec.json.decode(line, type=_Event)
                identity = Identity() if event.type == "ERROR" else identity_of(event.object)
                if not self.territory.hides(identity):
                    if plural == "secrets":
                        self.journal.recorder.read_secrets([msgspec.json.decode(line)["object"]])
                    await self._deliver(plural, identity)
                    yield line + b"\n"

    async def _deliver(self, plural: str, identity: Identity) -> None:
        self.journal.saw(identity.resource_version)


@dataclass
class Lag:
    """Holds back the watch events of one kind."""

    plural: str
    #: Whether an event has had to wait.
    struck: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Line:
    """One process's link to the server."""

    def __init__(self, saboteur: Saboteur, lag: Callable[[], Lag | None]) -> None:
        self.saboteur, self.lag = saboteur, lag
        self.dead = False
        #: How many writes the server has yet to answer.
        self.writing = 0
        #: How many requests of any sort it has yet to answer.
        self.asking = 0
        #: Set once the run has been observed.
        self.buried = asyncio.Event()

    async def freeze_if_dead(self) -> None:
        """Stop a dead process's task where it is. Its `finally` blocks run only when nothing they do can count."""
        if self.dead:
            with anyio.CancelScope(shield=True):
                await self.buried.wait()
            await self.refuse_if_dead()

    async def refuse_if_dead(self) -> None:
        if self.dead:
            await anyio.lowlevel.checkpoint()
            raise TransportError("the process has crashed")


@dataclass
class OperatorTap(Tap):
    """The operator's transport."""

    line: Line

    async def request(self, request: Request) -> Response:
        await self.line.refuse_if_dead()
        self.line.asking += 1
        try:
            return await super().request(request)
        finally:
            self.line.asking -= 1

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[Stream]:
        await self.line.refuse_if_dead()
        if "sendInitialEvents" in query_of(request):
            # A streaming list waits for etcd's next progress report. After this answer the cache asks for a plain one.
            yield Stream(400, {}, _nothing())
        else:
            async with super().stream(request) as stream:
                yield stream

    async def _write(self, write: Write, request: Request) -> Response:
        line = self.line
        await line.saboteur.before(write)
        await line.freeze_if_dead()
        line.writing += 1
        try:
            # A write that is on its way when the process dies lands all the same, and must be recorded.
            with anyio.CancelScope(shield=True):
                response, change = await self._send(write, request, by_operator=True)
        finally:
            line.writing -= 1
        if not line.dead:
            await line.saboteur.after(write, response, change)
        await line.freeze_if_dead()
        return response

    async def _deliver(self, plural: str, identity: Identity) -> None:
        await super()._deliver(plural, identity)
        if identity.name:
            self.journal.heard[self.journal.step, plural] = None
            self.journal.events += 1
        if (lag := self.line.lag()) and lag.plural == plural:
            lag.struck |= bool(identity.name)
            await lag.over.wait()


async def _nothing() -> AsyncIterator[bytes]:
    yield b""
