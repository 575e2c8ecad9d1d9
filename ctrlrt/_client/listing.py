"""Lists and watches of one collection, as bytes: both live reads and informers use these."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

import anyio.lowlevel
import msgspec

from ctrlrt._client.discovery import APIResource
from ctrlrt._client.paths import path_to
from ctrlrt._http.rest import Rest
from ctrlrt._http.status import api_error
from ctrlrt._http.transport import ReplyCut
from ctrlrt._objects.envelope import Identity, Parts, identity_of
from ctrlrt._objects.selectors import FieldSelector
from ctrlrt.errors import Gone, ServerError, TransportError

T = TypeVar("T")

PAGE_SIZE = 500
#: Objects handled between two turns of the event loop.
BATCH = 250
#: etcd stores at most 1.5 MiB an object by default; a line far beyond that is no event.
MAX_EVENT_BYTES = 64 * 2**20
#: How long after its requested end a silent watch counts as dead.
WATCH_GRACE = 5

# A page that failed is followed by one this many times smaller. One that came within this many seconds is doubled.
_SHRINK, _QUICK = 4, 5.0

_MALFORMED = msgspec.MsgspecError, UnicodeDecodeError, RecursionError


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
_decode_event = msgspec.json.Decoder(WatchEvent).decode


class Progress:
    """When a list last advanced. One that has ended counts only as far as it got further than all before it.

    So a list that starts again is given its time, while one that keeps failing at the same place makes no progress.
    """

    def __init__(self) -> None:
        self._furthest = {"bytes": 0, "objects": 0}
        self._record_at = self._running_at = -math.inf

    @property
    def at(self) -> float:
        return max(self._record_at, self._running_at)

    def note(self, unit: Literal["bytes", "objects"], count: int, now: float) -> None:
        if count > self._furthest[unit]:
            self._furthest[unit], self._record_at = count, now
        elif unit == "bytes":
            self._running_at = now

    def end(self) -> None:
        self._running_at = -math.inf


def accept(metadata_only: bool, kind: str = "PartialObjectMetadata") -> str:
    plain = "application/json"
    return f"{plain};as={kind};g=meta.k8s.io;v=v1,{plain}" if metadata_only else plain


@dataclass(frozen=True)
class Collection:
    """The objects of one kind that match some selectors, in one namespace or (if it is empty) in all."""

    rest: Rest
    resource: APIResource
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    progress: Progress = field(default_factory=Progress, init=False, compare=False, repr=False)

    def only(self, namespace: str, name: str) -> "Collection":
        """The part with this namespace and name. An empty one narrows nothing."""
        by_name = str(FieldSelector({"metadata.name": name})) if name else ""
        return replace(
            self, namespace=namespace or self.namespace, fields=",".join(filter(None, (self.fields, by_name)))
        )

    def as_metadata(self) -> "Collection":
        """The same objects, without their content."""
        return replace(self, metadata_only=True)

    async def first(self, **query: str) -> tuple[list[Identity], str, bool]:
        """List the metadata of at most one object. Also gives the resourceVersion, and whether there may be more."""
        page = await self._page({"limit": "1", **query}, metadata_only=True)
        try:
            found = [identity_of(parts) for parts in page.items or ()]
        except _MALFORMED:
            raise self._not_a_list() from None
        return found, page.metadata.version, bool(page.metadata.token)

    def path(self, **query: str) -> str:
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return path_to(self.resource, self.namespace, query={**selectors, **query})

    async def fetch(self, convert: Callable[[Parts], T | None]) -> tuple[list[T], str]:
        """A consistent list, whole or not at all, and its resourceVersion. `convert` gives None to skip an item."""
        try:
            return await self._pages(convert, paged=True)
        except Gone:
            return await self._pages(convert, paged=False)
        finally:
            self.progress.end()

    async def _pages(self, convert: Callable[[Parts], T | None], *, paged: bool) -> tuple[list[T], str]:
        """A page that is cut short is asked for again, smaller. Any other failure shrinks the next list's pages."""
        sizes, key, clock = self.rest.page_sizes, (self.resource.gvk, self.metadata_only), self.rest.clock
        items: list[T] = []
        token, largest, received, arriving = "", PAGE_SIZE, 0, 0

        def note_progress(size: int) -> None:
            nonlocal arriving
            arriving = size
            self.progress.note("bytes", received + size, clock.monotonic())

        while True:
            size, began = min(sizes.get(key, largest), largest), clock.monotonic()
            query = {"limit": str(size) if paged else "", "continue": token}
            try:
                page = await self._page(query, self.metadata_only, note_progress)
            except (TransportError, ServerError) as error:
                sizes[key] = largest = max(1, size // _SHRINK)
                if paged and size > 1 and isinstance(error, ReplyCut):
                    continue
                raise
            if key in sizes and clock.monotonic() - began < _QUICK:
                sizes[key] = min(2 * size, PAGE_SIZE)
            for number, parts in enumerate(page.items or (), 1):
                try:
                    if (item := convert(parts)) is not None:
                        items.append(item)
                except _MALFORMED:
                    raise self._not_a_list() from None
                if number % BATCH == 0:
                    await anyio.lowlevel.checkpoint()
            await anyio.lowlevel.checkpoint()
            received += arriving
            if not (token := page.metadata.token):
                return items, page.metadata.version

    async def _page(
        self, query: dict[str, str], metadata_only: bool, on_progress: Callable[[int], None] | None = None
    ) -> _Page:
        media_type = accept(metadata_only, "PartialObjectMetadataList")
        reply = await self.rest.request("GET", self.path(**query), accept=media_type, on_progress=on_progress)
        try:
            return _decode_page(reply.body)
        except _MALFORMED:
            raise self._not_a_list() from None

    def _not_a_list(self) -> TransportError:
        return TransportError(f"the answer to a list of {self.resource.plural} is not a list")

    @asynccontextmanager
    async def watch(
        self, version: str, seconds: int, *, open_within: float | None = None, **query: str
    ) -> AsyncIterator[AsyncIterator[list[WatchEvent]]]:
        """One watch request, as batches of events. An ERROR event is raised, after the events before it.

        The answer must begin within `open_within` seconds, however long or short the watch is.
        """
        path = self.path(
            watch="true", resourceVersion=version, allowWatchBookmarks="true", timeoutSeconds=str(seconds), **query
        )
        silence = max(seconds + WATCH_GRACE, open_within or 0)
        stream = self.rest.stream(path, accept=accept(self.metadata_only), read_timeout=silence)
        # An exec plug-in may take its time to log in.
        await self.rest.log_in()
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(open_within):
                    chunks = await stack.enter_async_context(stream)
            except TimeoutError:
                raise TransportError(f"the server did not open a watch within {open_within} s") from None
            yield EventStream(chunks, self.rest.error_in)


class EventStream:
    """Cuts a stream of chunks into whole events. Whatever precedes a fault is handed out before it is raised."""

    def __init__(self, chunks: AsyncIterator[bytes], error_in: Callable[[int, bytes], Exception] = api_error) -> None:
        self._chunks, self._error_in = chunks, error_in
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
            except _MALFORMED:
                if not line.strip():
                    continue
                self._fault = UnreadableEvent("the watch sent a line that is not an event")
                break
            if event.type == "ERROR":
                self._fault = self._error_in(0, msgspec.json.encode(event.object))
                break
            events.append(event)
        return events


class UnreadableEvent(TransportError):
    """Resuming would meet the same line again, so only a new list gets past it."""
