"""Events that come from your own code and not from the cluster."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from ctrlrt._cache.entry import Entry
from ctrlrt._controller.event import Event
from ctrlrt._controller.pipeline import Pipeline
from ctrlrt._objects.resource import Resource, decode, origin_of

T = TypeVar("T", bound=Resource)

BUFFER = 1024


class Channel(Generic[T]):
    """Carries objects, as generic events, to each controller of this process that `.watches` it.

    With shards, a key that the controller makes of an event is passed to the replica that holds its shard.
    """

    def __init__(self) -> None:
        self._pipelines: list[Pipeline] = []

    async def send(self, obj: T) -> None:
        """Send the object as it is now. Nothing is dropped: while a controller is 1024 events behind, this waits.

        Raises `TypeError` if it is not a `Resource`.
        """
        if not isinstance(obj, Resource):
            raise TypeError(f"a channel carries objects of a ctrlrt.Resource class, not a {type(obj).__name__}")
        metadata, decoder = obj.metadata, _decoder_for(obj)
        raw = msgspec.json.encode(obj.to_dict())
        entry = Entry(metadata.namespace, metadata.name, metadata.uid, metadata.resource_version, raw)
        for pipeline in self._pipelines.copy():
            await pipeline.room(BUFFER)
            if pipeline in self._pipelines:
                pipeline.offer(Event("generic", obj.gvk, decoder, entry))


def pipelines_of(channel: Channel[Any]) -> list[Pipeline]:
    """The pipelines that it sends to. A subscription adds and removes its own."""
    return channel._pipelines  # noqa: SLF001 - the library's one way into a Channel


def _decoder_for(obj: Resource) -> Callable[[Entry], Any]:
    model, origin = type(obj), origin_of(obj)
    transformed = origin is not None and origin.transformed
    return lambda entry: decode(model, entry.raw, transformed=transformed)
