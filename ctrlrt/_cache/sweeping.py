"""Frees what a sharded informer held for the shards that have left."""

import asyncio
from collections.abc import Callable

from anyio.abc import TaskStatus

from ctrlrt._cache.partition import Partition
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.sharded_partition import ShardedPartition


async def free_leaving_shards(
    leased: Roster[int], partitions: Callable[[], list[Partition]], *, task_status: TaskStatus[None]
) -> None:
    """For ever. Shards that leave together cost one pass over the objects."""
    due = asyncio.Event()

    def sharded() -> list[ShardedPartition]:
        return [partition for partition in partitions() if isinstance(partition, ShardedPartition)]

    def left(shard: int) -> None:
        for partition in sharded():
            partition.leave(shard)
        due.set()

    with leased.followed(lambda _: None, left):
        task_status.started()
        while True:
            await due.wait()
            due.clear()
            for partition in sharded():
                await partition.sweep()
