"""Watches of kinds that are known only at run time."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Hashable
from dataclasses import dataclass, field

from ctrlrt._cache.cluster import Cluster
from ctrlrt._client.reader import Reader
from ctrlrt._controller.watch import Watch
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import WiringError


@dataclass
class _Running:
    watch: Watch
    since: float
    keys: set[Hashable] = field(default_factory=set)


class DynamicWatches:
    """Keeps one watch of each kind in `cluster`, for as long as some key needs that kind.

    `start` begins a watch, as in `lambda gvk: controller.watch(gvk, handler, optional=True)`. It is first called by
    `need`, so it may name a controller that is completed later.
    """

    def __init__(self, cluster: Cluster, start: Callable[[GroupVersionKind], Awaitable[Watch]], clock: Clock) -> None:
        self._cluster, self._start, self._clock = cluster, start, clock
        self._running: dict[GroupVersionKind, _Running] = {}
        self._starting = asyncio.Lock()

    @property
    def kinds(self) -> frozenset[GroupVersionKind]:
        """The kinds that are watched now, whether or not they have synced."""
        return frozenset(self._running)

    async def need(self, gvk: GroupVersionKind, *, by: Hashable = None) -> None:
        """Watch the kind until the key `by` is released, or for good without one. It does not wait for the sync.

        Raises `NoKindMatch` if the kind is not served. A kind that does not support watches is left unwatched.
        """
        if gvk not in self._running:
            if not {"list", "watch"} <= (await self._cluster.client.discovery.resource(gvk)).verbs:
                return
            async with self._starting:
                if gvk not in self._running:
                    self._running[gvk] = _Running(await self._start(gvk), self._clock.monotonic())
        self._running[gvk].keys.add(by)

    def release(self, key: Hashable, *, keep: Container[GroupVersionKind] = ()) -> None:
        """Note that the key needs no kinds but those in `keep`, and stop the watches that no other key needs."""
        for gvk, running in list(self._running.items()):
            if gvk not in keep:
                running.keys.discard(key)
                if not running.keys:
                    del self._running[gvk]
                    running.watch.stop()

    def synced(self, gvk: GroupVersionKind) -> bool:
        """Whether the kind is watched, and the handler has been given every object that was there at the start."""
        return gvk in self._running and self._running[gvk].watch.synced

    def syncing_for(self, gvk: GroupVersionKind) -> float | None:
        """Seconds for which the kind's watch has been trying to sync, or None if it has synced or there is none."""
        if gvk not in self._running or self.synced(gvk):
            return None
        return self._clock.monotonic() - self._running[gvk].since

    async def wait_synced(self, gvk: GroupVersionKind, *, timeout: float) -> None:
        """Wait until the kind has synced or is released.

        Raises `WiringError` if it is not watched, and `TimeoutError` after `timeout` seconds. The watch keeps trying.
        """
        if gvk not in self._running:
            raise WiringError(f"{gvk} is not watched: no key needs it, or it does not support watches")
        with self._clock.move_on_after(timeout):
            return await self._running[gvk].watch.wait_synced()
        raise TimeoutError(f"the watch of {gvk} has not synced in {timeout:g} s")

    def reader(self, gvk: GroupVersionKind) -> Reader:
        """The cached client if the kind has synced, and otherwise the reader that asks the server.

        So a read never waits for a watch, and it raises the error that keeps the kind from being listed.
        """
        return self._cluster.client if self.synced(gvk) else self._cluster.api_reader
