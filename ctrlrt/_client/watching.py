"""The plain watch verb, for scripts and tests. Controllers use informers, which also repair faults."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from ctrlrt._client.listing import Collection
from ctrlrt._client.live import whole
from ctrlrt._objects.envelope import metadata_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import R, decode
from ctrlrt._telemetry.clock import Clock

Changes = AsyncIterator[tuple[str, R]]

_WATCH_SECONDS = 25
# Requests start at least this far apart, since a proxy or a stopping server may end each one at once.
PACE_SECONDS = 1.0


@asynccontextmanager
async def follow(collection: Collection, view: KindView) -> AsyncIterator[Changes[Any]]:
    """Lists on entry, so that no change made inside the block can be missed or merged with another."""
    items, listed_at = await collection.fetch(whole(view))

    async def changes() -> AsyncGenerator[tuple[str, Any]]:
        for raw in items:
            yield "ADDED", decode(view.model, raw, server=collection.rest.config.server)
        async with aclosing(changes_since(collection, view, listed_at)) as later:
            async for change in later:
                yield change

    async with aclosing(changes()) as stream:
        yield stream


async def changes_since(collection: Collection, view: KindView, version: str) -> AsyncGenerator[tuple[str, Any]]:
    """Each change after `version`. A watch that the server ends is resumed, and one that fails raises."""
    trim = whole(view)
    # Real time: the server ends watches by it, and a test's manual clock would never end the pause.
    clock = Clock()
    while True:
        next_at = clock.monotonic() + PACE_SECONDS
        async with collection.watch(version, _WATCH_SECONDS) as batches:
            async for batch in batches:
                for event in batch:
                    raw = trim(event.object)
                    version = metadata_of(raw).resource_version
                    if event.type != "BOOKMARK":
                        yield event.type, decode(view.model, raw, server=collection.rest.config.server)
        if (pause := next_at - clock.monotonic()) > 0:
            await clock.sleep(pause)
