"""Frees what one cluster's sharded informers held for the shards that have left."""

import asyncio
from collections.abc import Iterable
from typing import Any

import anyio
from anyio.abc import TaskStatus

from ctrlrt._cache.compacting import compact
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.sharded_partition import ShardedPartition
from ctrlrt._client.ensure.memory import Memory
from ctrlrt._objects.request import Request

# Compacting is done once no shard has left for this many real seconds, so that one hand-over costs it once.
_QUIET_SECONDS = 1
# It is worth its pause only if at least this many objects have been freed, and half as many as stay.
_MIN_FREED = 2000


class Sweeper:
    def __init__(self, leased: Roster[int], informers: Iterable[Informer], ensured: Memory) -> None:
        self._leased, self._informers, self._ensured = leased, informers, ensured
        self._due = asyncio.Event()

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """For ever. Shards that leave together cost one pass over the objects."""
        most = 0
        with self._leased.followed(lambda _: None, self._left):
            task_status.started()
            while True:
                await self._due.wait()
                most = max(most, self._size())
                await self._sweep()
                with anyio.move_on_after(_QUIET_SECONDS):
                    await self._due.wait()
                if not self._due.is_set() and most - self._size() >= max(_MIN_FREED, self._size() // 2):
                    self._compact()
                    most = 0

    def _left(self, shard: int) -> None:
        for partition in self._partitions():
            partition.leave(shard)
        self._due.set()

    async def _sweep(self) -> None:
        self._due.clear()
        for partition in self._partitions():
            await partition.sweep()

    def _compact(self) -> None:
        tables: list[dict[str, Any]] = [*self._ensured.settled.values()]
        for partition in self._partitions():
            # Each is built again at its next look-up.
            partition.store.indexes = {}
            tables += partition.store.tables()
        compact(tables, _is_ours_alone)

    def _size(self) -> int:
        return sum(partition.store.size for partition in self._partitions())

    def _partitions(self) -> list[ShardedPartition]:
        return [each for informer in self._informers for each in informer.held if isinstance(each, ShardedPartition)]


def _is_ours_alone(value: Any) -> bool:
    """A key of a user's class is never copied."""
    return isinstance(value, Entry) or (type(value.key) is Request and value.fight is None)
