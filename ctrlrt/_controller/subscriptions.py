"""The three things that a controller can watch: a kind, a channel and a function."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import anyio

from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer
from ctrlrt._cache.informers import Informers
from ctrlrt._controller.channel import Channel, pipelines_of
from ctrlrt._controller.event import Event, Introduced, Relisted, Replayed
from ctrlrt._controller.pipeline import Pipeline
from ctrlrt._controller.user_errors import run_task
from ctrlrt._objects.kind_view import KindView
from ctrlrt.errors import ServerError

K = TypeVar("K")


@dataclass(frozen=True)
class Function(Generic[K]):
    """A source of keys: `produce(enqueue)` runs in every replica, and afresh whenever one gains a Lease.

    With shards, each key is passed to its shard's holder. If it raises, the manager stops.
    """

    produce: Callable[[Callable[[K], None]], Awaitable[None]]


class Subscription(ABC):
    """A source, attached to one controller."""

    def __init__(self) -> None:
        self.synced = asyncio.Event()

    @property
    def idle(self) -> bool:
        return True

    def awaited(self) -> str:
        """What keeps it from being synced and idle, for the test kit's messages."""
        return self.obstacle() or "a source or a handler"

    def obstacle(self) -> str:
        """The error that keeps it from syncing, if any."""
        return ""

    @abstractmethod
    async def run(self) -> None: ...

    def replay(self, shards: frozenset[int]) -> None:  # noqa: B027
        """Send a create event for every existing object again, for the keys of these shards."""

    def introduce(self, members: frozenset[str]) -> None:  # noqa: B027
        """As `replay`, for the keys of these members."""

    async def drained(self) -> None:  # noqa: B027
        """Wait until the events that `replay` has sent so far have been handled."""

    def detach(self) -> None:  # noqa: B027
        """Called once it is stopped, whether or not it ever ran."""


class KindSubscription(Subscription):
    def __init__(self, informers: Informers, view: KindView, pipeline: Pipeline) -> None:
        super().__init__()
        self._informers, self.view, self._pipeline = informers, view, pipeline
        #: The name of the member that it is in, if any.
        self.cluster = ""
        self._informer: Informer | None = None

    @property
    def idle(self) -> bool:
        return self._pipeline.idle

    def obstacle(self) -> str:
        informer = self._informer
        if informer is None or informer.failure is None or self._goes_without(informer):
            return ""
        return f"{self.view.gvk}: {informer.failure}"

    async def run(self) -> None:
        informer = self._informer = self._informers.get(self.view)
        self._decode = partial(informer.decode, self.view.model)
        self._announce([entry for partition in informer.held for entry in partition.store.all_watched()])
        informer.subscribers.append(self._hear)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._pipeline.run)
                while not (informer.usable or self._goes_without(informer)):
                    await informer.changed()
                await self._pipeline.drained()
                self.synced.set()
        finally:
            self._informer = None
            self._informers.unsubscribe(informer, self._hear)

    def replay(self, shards: frozenset[int]) -> None:
        for partition in self._informer.held if self._informer else ():
            for entry in partition.store.entries():
                self._pipeline.offer(Replayed(self.view.gvk, self._decode, entry, shards, self.cluster))

    def introduce(self, members: frozenset[str]) -> None:
        for partition in self._informer.held if self._informer else ():
            for entry in partition.store.entries():
                self._pipeline.offer(Introduced(self.view.gvk, self._decode, entry, members, self.cluster))

    async def drained(self) -> None:
        await self._pipeline.drained()

    def _goes_without(self, informer: Informer) -> bool:
        """An optional kind holds up no controller, even while reads of it raise."""
        away = not informer.following and isinstance(informer.failure, ServerError)
        return (informer.absent or away) and self.view in self._informers.optional

    def _announce(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._pipeline.offer(Event("create", self.view.gvk, self._decode, entry, None, True, False, self.cluster))

    def _hear(self, old: Entry | None, new: Entry | None, listed: bool) -> None:
        gvk, make = self.view.gvk, Relisted if listed else Event
        if new is None:
            assert old is not None
            event = make("delete", gvk, self._decode, old, None, False, listed, self.cluster)
        elif old is None:
            initial = listed and self._informer is not None and not self._informer.has_listed(new.namespace)
            event = make("create", gvk, self._decode, new, None, initial, False, self.cluster)
        else:
            event = make("update", gvk, self._decode, new, old, False, False, self.cluster)
        self._pipeline.offer(event)


class ChannelSubscription(Subscription):
    """It listens from the moment that it is wired, so nothing that is sent before the start is lost."""

    def __init__(self, channel: Channel[Any], pipeline: Pipeline) -> None:
        super().__init__()
        self._channel, self._pipeline = channel, pipeline
        pipelines_of(channel).append(pipeline)

    @property
    def idle(self) -> bool:
        return self._pipeline.idle

    async def run(self) -> None:
        self.synced.set()
        await self._pipeline.run()

    def detach(self) -> None:
        pipelines_of(self._channel).remove(self._pipeline)


class FunctionSubscription(Subscription):
    def __init__(self, source: Function[Any], enqueue: Callable[[Any], None]) -> None:
        super().__init__()
        self._source, self._enqueue = source, enqueue
        self._attempt: anyio.CancelScope | None = None
        #: Whether the function has neither given a key nor returned.
        self.silent = True

    async def run(self) -> None:
        self.synced.set()
        while True:
            with anyio.CancelScope() as self._attempt:
                await run_task(partial(self._source.produce, self._give), "a function source")
                self.silent = False
                await anyio.sleep_forever()

    def _give(self, key: Any) -> None:
        self.silent = False
        self._enqueue(key)

    def replay(self, shards: frozenset[int]) -> None:
        if self._attempt:
            self._attempt.cancel()
