"""Follows Leases, and tells by the local clock alone which of them have expired."""

import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

import anyio
import msgspec

from ctrlrt._client.listing import Collection
from ctrlrt._leaderelection.lease import Lease
from ctrlrt._leaderelection.store import Store, decode
from ctrlrt._leaderelection.tasks import MIN_WAIT, Signal, background
from ctrlrt.errors import Error

Read = Callable[[], Awaitable[tuple[list[Lease], str]]]
"""Gives the Leases as they are now, and the resourceVersion to watch from, if there is one."""

_WATCH_SECONDS = 300


@dataclass(slots=True)
class _Sighting:
    lease: Lease
    expires: float
    deleted: bool = False


class Observer:
    """A holder renews every retry period, so a watch that is quiet for two has died or has nothing to show.

    Either way the Leases are read afresh. Where no watch works, that is client-go's polling.
    """

    def __init__(self, store: Store, collection: Collection, read: Read) -> None:
        self._store, self._collection, self._read, self._clock = store, collection, read, store.clock
        self._sightings: dict[str, _Sighting] = {}
        self._patience = max(2.2 * store.options.retry_period, 1)
        self._heard = -math.inf
        self.changed = Signal(store.clock)
        """Set by whatever may change a decision, which a timely renewal does not."""

    @property
    def current(self) -> bool:
        """Whether the server has been heard from lately."""
        return self._clock.monotonic() - self._heard < self._patience + self._store.options.renew_deadline

    def lease(self, name: str) -> Lease | None:
        sighting = self._sightings.get(name)
        return sighting.lease if sighting and not sighting.deleted else None

    def leases(self) -> Iterator[Lease]:
        return (sighting.lease for sighting in self._sightings.values() if not sighting.deleted)

    def holder(self, name: str) -> str:
        """Who may still be working under the Lease, if anybody."""
        sighting = self._sightings.get(name)
        return sighting.lease.holder if sighting and self._clock.monotonic() < sighting.expires else ""

    def available(self, name: str) -> bool:
        return self.current and self.holder(name) in ("", self._store.identity)

    async def wait(self) -> None:
        """Wait until a Lease changes or expires, and no longer than a retry period."""
        now = self._clock.monotonic()
        for name in [name for name, seen in self._sightings.items() if seen.deleted and seen.expires <= now]:
            del self._sightings[name]
        expiries = [max(seen.expires - now, MIN_WAIT) for seen in self._sightings.values() if seen.expires > now]
        await self.changed.wait(min([self._store.options.retry_period, *expiries]))

    async def run(self) -> None:
        while True:
            began = self._clock.monotonic()
            try:
                if version := await self._refresh():
                    await self._watch(version)
            except Error as error:
                self._store.warn("Could not watch the Leases", error)
            await self._clock.sleep(max(began + self._store.options.retry_period - self._clock.monotonic(), 0))

    async def _refresh(self) -> str:
        leases, version = await self._read()
        self._hear()
        for name in self._sightings.keys() - {lease.name for lease in leases}:
            self._see_deleted(name)
        for lease in leases:
            self._see(lease)
        return version

    async def _watch(self, version: str) -> None:
        async with background() as tasks:
            tasks.start_soon(self._end_when_quiet, tasks.cancel_scope)
            async with self._collection.watch(version, _WATCH_SECONDS) as batches:
                async for batch in batches:
                    for event in batch:
                        if event.type != "BOOKMARK":
                            self._apply(event.type, decode(msgspec.json.encode(event.object), Lease))

    async def _end_when_quiet(self, watch: anyio.CancelScope) -> None:
        while (left := self._heard + self._patience - self._clock.monotonic()) > 0:
            await self._clock.sleep(max(left, MIN_WAIT))
        watch.cancel()

    def _apply(self, change: str, lease: Lease) -> None:
        self._hear()
        self._see(lease)
        if change == "DELETED":
            self._see_deleted(lease.name)

    def _hear(self) -> None:
        if not self.current:
            self.changed.set()
        self._heard = self._clock.monotonic()

    def _see(self, lease: Lease) -> None:
        old, now = self._sightings.get(lease.name), self._clock.monotonic()
        if old and not old.deleted and old.lease.spec == lease.spec:
            expires = old.expires
        else:
            expires = now + self._store.duration(lease)
        self._sightings[lease.name] = _Sighting(lease, expires)
        renewal = old and not old.deleted and now < old.expires <= expires and old.lease.holder == lease.holder
        if not (old and renewal and old.lease.metadata.annotations == lease.metadata.annotations):
            self.changed.set()

    def _see_deleted(self, name: str) -> None:
        """The holder works on until it notices, so deleting a Lease does not free it at once."""
        sighting = self._sightings[name]
        if not sighting.deleted:
            sighting.deleted = True
            sighting.expires = min(sighting.expires, self._clock.monotonic() + self._store.own_duration)
            self.changed.set()
