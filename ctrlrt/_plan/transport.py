"""The transport that every client gets while a plan runs."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import anyio.lowlevel
import msgspec

from ctrlrt._client.discovery import Discovery
from ctrlrt._client.sending import JSON
from ctrlrt._config.config import Config
from ctrlrt._http.diversion import ReadOnly, check_only_reads, only_reads
from ctrlrt._http.rest import Rest
from ctrlrt._http.transport import Request, Response, Stream, Transport
from ctrlrt._plan import reads
from ctrlrt._plan.kinds import Kinds, OwnCRDs
from ctrlrt._plan.overlay import Activity, Overlay
from ctrlrt._plan.result import Change
from ctrlrt._plan.upstream import DRY_SUBRESOURCES, Address, Refused, Upstream, answer, query_of, refusal
from ctrlrt._plan.writes import Write
from ctrlrt._telemetry.clock import Clock

_GROUP_VERSION = re.compile(r"/apis/([^/?]+)/([^/?]+)")


class Servers:
    """The `Diversion` of one plan. Clients of one server share its overlay, whatever their credentials."""

    def __init__(self, home: str, declared: OwnCRDs, clock: Clock, activity: Activity) -> None:
        self._home, self._declared, self._clock, self._activity = home, declared, clock, activity
        self._loop = asyncio.get_running_loop()
        self._servers: dict[str, tuple[Overlay, Kinds]] = {}
        self._transports: dict[Transport, PlanningTransport] = {}

    def __call__(self, config: Config, inner: Transport) -> Transport:
        if asyncio.get_running_loop() is not self._loop:
            return ReadOnly(config, inner)
        if config.server not in self._servers:
            overlay = Overlay(self._activity)
            self._servers[config.server] = (
                overlay,
                Kinds(overlay, self._declared if config.server == self._home else OwnCRDs()),
            )
        if inner not in self._transports:
            rest = Rest(config, clock=self._clock, transport=inner)
            rest.diversion = ReadOnly
            self._transports[inner] = PlanningTransport(
                inner, *self._servers[config.server], Discovery(rest), self._clock
            )
        return self._transports[inner]

    def changes(self) -> list[Change]:
        def numbered() -> Iterator[tuple[int, Change]]:
            for server, (overlay, _) in self._servers.items():
                yield from overlay.changes("" if server == self._home else server)

        return [change for _, change in sorted(numbered(), key=lambda each: each[0])]


@dataclass
class PlanningTransport:
    inner: Transport
    overlay: Overlay
    kinds: Kinds
    #: Of the real server.
    discovery: Discovery
    clock: Clock

    async def request(self, request: Request) -> Response:
        self.overlay.activity.requests += 1
        try:
            await anyio.lowlevel.checkpoint()
            return await (self._read if only_reads(request.method, request.path) else self._write)(request)
        except Refused as error:
            return error.response
        finally:
            self.overlay.activity.requests -= 1

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[Stream]:
        address, query = Address.parse(request.path), query_of(request)
        if address is None or "watch" not in query:
            check_only_reads(request.method, request.path)
            async with self.inner.stream(request) as stream:
                yield stream
        elif "sendInitialEvents" in query:
            # As from a server without streaming lists. The cache then asks for a plain one.
            yield Stream(400, {}, _nothing())
        else:
            self.overlay.shelf(address).watched = True
            async with aclosing(reads.watch(self.overlay, address, query, _header(request, "Accept"))) as events:
                yield Stream(200, {}, events)

    async def aclose(self) -> None:
        """The client closes its own transport."""

    async def _read(self, request: Request) -> Response:
        if found := _GROUP_VERSION.fullmatch(request.path):
            return await self._discover(request, found[1], found[2])
        address = Address.parse(request.path)
        if request.method != "GET" or address is None or address.subresource not in DRY_SUBRESOURCES:
            return await self.inner.request(request)
        kind = await self.kinds.find(self.discovery, address)
        upstream = Upstream(self.inner, request) if kind is None or kind.served else None
        if address.name:
            return answer(await reads.get(self.overlay, upstream, address))
        accept = _header(request, "Accept")
        return answer(await reads.list_objects(self.overlay, upstream, address, query_of(request), accept))

    async def _discover(self, request: Request, group: str, version: str) -> Response:
        response = await self.inner.request(request)
        if response.status not in (200, 404):
            return response
        planned = [
            {"name": name, "kind": resource.gvk.kind, "namespaced": resource.namespaced, "verbs": ["list", "watch"]}
            for resource in await self.kinds.only_planned(self.discovery, group, version)
            for name in (resource.plural, *(f"{resource.plural}/{each}" for each in resource.subresources))
        ]
        if not planned:
            return response
        served = msgspec.json.decode(response.body).get("resources") if response.status == 200 else None
        return answer({"resources": [*(served or ()), *planned]})

    async def _write(self, request: Request) -> Response:
        address = Address.parse(request.path)
        if address is None or address.subresource not in DRY_SUBRESOURCES or request.method == "GET":
            check_only_reads(request.method, request.path)
        assert address is not None
        try:
            body = msgspec.json.decode(request.body or b"{}", type=dict | list)
        except ValueError:
            raise refusal(400, "BadRequest", "a plan can only follow a write whose body is JSON") from None
        # Recording an Event is no change to show, but deleting one is.
        if address.plural == "events" and address.group in ("", "events.k8s.io") and request.method != "DELETE":
            return answer(body)
        if (kind := await self.kinds.find(self.discovery, address)) is None:
            raise refusal(404, "NotFound", "the server could not find the requested resource")
        upstream, content_type = Upstream(self.inner, request), _header(request, "Content-Type")
        now = self.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        write = Write(
            self.overlay,
            self.kinds,
            kind,
            upstream,
            request.method,
            address,
            query_of(request),
            content_type,
            body,
            now,
        )
        return answer(await write.run())


def _header(request: Request, name: str) -> str:
    return dict(request.headers).get(name, JSON)


async def _nothing() -> AsyncIterator[bytes]:
    yield b""
