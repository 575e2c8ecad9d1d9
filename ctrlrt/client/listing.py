"""Lists and watches of one collection, as bytes: what both live reads and informers are made of."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import anyio.lowlevel
import msgspec

from ctrlrt.client.discovery import APIResource
from ctrlrt.client.paths import path_to
from ctrlrt.client.rest import Rest
from ctrlrt.client.status import api_error
from ctrlrt.errors import Gone, TransportError
from ctrlrt.objects.envelope import Parts
from ctrlrt.objects.selectors import FieldSelector

T = TypeVar("T")

PAGE_SIZE = 500
#: Objects handled between two turns of the event loop.
BATCH = 250
#: etcd stores at most 1.5 MiB an object by default; a line far beyond that is no event.
MAX_EVENT_BYTES = 64 * 2**20
#: How long after its requested end a silent watch counts as dead.
WATCH_GRACE = 5

_PIECE_BYTES, _MAX_MISSES = 2**20, 20
# The head of a list as Go writes it, with only plain members before the items, and the start of the first item.
_ITEMS = re.compile(rb'(\{(?:"\w+":(?:"[^"\\]*"|\{[^{}\\]*\}),)*"items":\[)(\{"\w+":)')


class _ListMeta(msgspec.Struct, rename={"token": "continue", "version": "resourceVersion"}):
    token: str = ""
    version: str = ""


class _Page(msgspec.Struct):
    # Required, so that some other JSON with status 200 can never pass for an empty list.
    metadata: _ListMeta
    items: list[Parts] | None


class WatchEvent(msgspec.Struct, gc=False):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Parts


_decode_page = msgspec.json.Decoder(_Page).decode
_decode_items = msgspec.json.Decoder(list[Parts]).decode
_decode_event = msgspec.json.Decoder(WatchEvent).decode


def _pieces(body: bytes) -> Iterator[_Page]:
    """A page, in pieces if it is too large to decode in one turn of the event loop. The last has its metadata.

    A cut is tried wherever something begins as the first item does. It is right if what lies before it parses as
    whole items, which cannot happen inside an item or a string.
    """
    found = _ITEMS.match(body) if len(body) > 2 * _PIECE_BYTES else None
    head, start = (found[1], found.end(1)) if found else (b"", 0)
    cut, misses = start + _PIECE_BYTES, 0
    while found and misses < _MAX_MISSES and (cut := body.find(b"}," + found[2], cut) + 1):
        try:
            items = _decode_items(b"[%b]" % body[start:cut])
        except msgspec.DecodeError:
            misses += 1
            continue
        yield _Page(_ListMeta(), items)
        start, cut, misses = cut + 1, cut + _PIECE_BYTES, 0
    yield _decode_page(head + body[start:])


def accept(metadata_only: bool, form: str = "PartialObjectMetadata") -> str:
    plain = "application/json"
    return f"{plain};as={form};g=meta.k8s.io;v=v1,{plain}" if metadata_only else plain


@dataclass(frozen=True)
class Collection:
    """The objects of one kind that match some selectors, in one namespace or (if it is empty) in all."""

    rest: Rest
    resource: APIResource
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False

    def only(self, namespace: str, name: str) -> "Collection":
        """The part with this namespace and name. An empty one narrows nothing."""
        by_name = str(FieldSelector({"metadata.name": name})) if name else ""
        return replace(
            self, namespace=namespace or self.namespace, fields=",".join(filter(None, (self.fields, by_name)))
        )

    def path(self, **query: str) -> str:
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return path_to(self.resource, self.namespace, query={**selectors, **query})

    async def fetch(self, convert: Callable[[Parts], T]) -> tuple[list[T], str]:
        """A consistent list, whole or not at all, and its resourceVersion."""
        try:
            return await self._pages(convert, str(PAGE_SIZE))
        except Gone:
            return await self._pages(convert, "")

    async def _pages(self, convert: Callable[[Parts], T], limit: str) -> tuple[list[T], str]:
        items: list[T] = []
        token = ""
        while True:
            path = self.path(limit=limit, **{"continue": token})
            reply = await self.rest.request("GET", path, accept=accept(self.metadata_only, "PartialObjectMetadataList"))
            try:
                for page in _pieces(reply.body):
                    for number, parts in enumerate(page.items or (), 1):
                        items.append(convert(parts))
                        if number % BATCH == 0:
                            await anyio.lowlevel.checkpoint()
                    await anyio.lowlevel.checkpoint()
            except (msgspec.MsgspecError, RecursionError):
                raise TransportError(f"the answer to a list of {self.resource.plural} is not a list") from None
            if not (token := page.metadata.token):
                return items, page.metadata.version

    @asynccontextmanager
    async def watch(self, version: str, seconds: int, **query: str) -> AsyncIterator[AsyncIterator[list[WatchEvent]]]:
        """One watch request, as batches of events. An ERROR event is raised, after the events before it."""
        path = self.path(
            watch="true", resourceVersion=version, allowWatchBookmarks="true", timeoutSeconds=str(seconds), **query
        )
        stream = self.rest.stream(path, accept=accept(self.metadata_only), read_timeout=seconds + WATCH_GRACE)
        async with stream as chunks:
            yield EventStream(chunks)


class EventStream:
    """Cuts a stream of chunks into whole events. Whatever precedes a fault is handed out before it is raised."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._unfinished = bytearray()
        self._fault: Exception | None = None

    def __aiter__(self) -> "EventStream":
        return self

    async def __anext__(self) -> list[WatchEvent]:
        while self._fault is None:
            chunk = await anext(self._chunks, None)
            if chunk is None:
                if self._unfinished.strip():
                    raise TransportError("the watch ended in the middle of an event")
                raise StopAsyncIteration
            if events := self._parse(self._lines(chunk)):
                return events
        raise self._fault

    def _lines(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > MAX_EVENT_BYTES:
            self._fault = TransportError(f"a watch event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")
        return lines

    def _parse(self, lines: list[bytes]) -> list[WatchEvent]:
        events = []
        for line in lines:
            try:
                event = _decode_event(line)
            except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
                if not line.strip():
                    continue
                self._fault = UnreadableEvent("the watch sent a line that is not an event")
                break
            if event.type == "ERROR":
                self._fault = api_error(0, msgspec.json.encode(event.object))
                break
            events.append(event)
        return events


class UnreadableEvent(TransportError):
    """Resuming would meet the same line again, so only a new list gets past it."""
