"""A reflector that also loads the shards that arrive, beside its watch."""

import asyncio
from collections.abc import Callable

import anyio
import structlog

from ctrlrt._cache.backoff import Backoff
from ctrlrt._cache.reflector import Listing, Reflector, Resuming, State
from ctrlrt._cache.rewinds import Rewound
from ctrlrt._cache.sharded_partition import ShardedPartition
from ctrlrt._client.discovery import Discovery
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import Error, Forbidden

# Shards that move together are won one request at a time. A load begins once none has come for this many real seconds,
# or after so many such waits.
_GATHER_SECONDS, _MAX_GATHERS = 0.1, 10

log = structlog.get_logger()


class ShardedReflector(Reflector):
    partition: ShardedPartition

    def __init__(
        self, partition: ShardedPartition, discovery: Discovery, clock: Clock, changed: Callable[[], None]
    ) -> None:
        super().__init__(partition, discovery, clock, changed)
        self._leased, self._arrived = partition.division.lessee.leased, asyncio.Event()
        # One list at a time: an earlier one that ended later would lack the other's shards.
        self._listing = anyio.Lock()
        # Why the last load failed, and since when loads have been failing.
        self._load_failure: tuple[Error, float] | None = None

    def has_loaded(self, shard: int) -> bool:
        """Before its first list it holds up no shard that the list will include: readers wait for that, or raise."""
        partition = self.partition
        will_list = not self.synced and (shard in partition.taking or not self._listing.locked())
        return shard in partition.loaded or will_list

    def staleness(self) -> float:
        return max(super().staleness(), self._clock.monotonic() - self._load_failure[1] if self._load_failure else 0)

    def problem(self) -> Error | None:
        return super().problem() or (self._load_failure[0] if self._load_failure else None)

    async def _keep_up(self) -> None:
        with self._leased.followed(lambda _: self._arrived.set(), lambda _: None):
            while True:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(super()._keep_up)
                    await self._load_arrivals()
                    tasks.cancel_scope.cancel()
                self._good_at, self._state = self._clock.monotonic() - super().staleness(), Listing()

    async def _step(self, state: State) -> State:
        if not isinstance(state, Listing):
            return await super()._step(state)
        async with self._listing:
            await self.partition.widen()
            return await (super()._step(state) if self.partition.taking else self._skip_list())

    async def _skip_list(self) -> Resuming:
        """Without a shard, all that is needed of a list is a version to watch from, and proof that it is allowed."""
        known, checkpoint = self.partition.known_so_far(), self.partition.checkpoint()
        _, version, _ = await self.partition.collection.first()
        await self._replace([], version, known, checkpoint)
        return Resuming(version, just_listed=True)

    async def _load_arrivals(self) -> None:
        """Returns if only a new list and watch can load them.

        Without numeric versions, a list cannot be merged with the watch. And a namespace that is forbidden must hold
        up no other, so it counts as never listed: the shard's keys start, and reads here raise.
        """
        backoff = Backoff()
        while True:
            await self._gather_arrivals()
            try:
                async with self._listing:
                    if self.synced and self._lacks_shards():
                        if not self.partition.store.position:
                            return
                        await self.partition.load()
                backoff, self._load_failure = Backoff(), None
                self._changed()
            except Rewound as error:
                self._start_afresh(error)
            except Error as error:
                if isinstance(error, Forbidden) and self.partition.collection.namespace:
                    self.synced = self.readable = False
                    self._load_failure = None
                    return
                await self._back_off(error, backoff.next(error))

    async def _gather_arrivals(self) -> None:
        await self._arrived.wait()
        for _ in range(_MAX_GATHERS):
            self._arrived.clear()
            await anyio.sleep(_GATHER_SECONDS)
            if not self._arrived.is_set():
                return

    async def _back_off(self, error: Error, delay: float) -> None:
        self._load_failure = error, self._load_failure[1] if self._load_failure else self._clock.monotonic()
        self._changed()
        log.warning(
            "A shard could not be loaded, so its keys wait",
            **self._subject(),
            error=str(error),
            retry_in=round(delay, 1),
        )
        self._arrived.set()
        await self._clock.sleep(delay)

    def _lacks_shards(self) -> bool:
        return not self.partition.loaded.issuperset(self._leased)
