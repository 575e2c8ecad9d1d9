"""Lets syncs that need the same thing, such as a write to a shared binding, wait for each other and do it once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio

from ctrlrt import BadRequest, Error, Forbidden, Invalid, LeaseLost

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
R = TypeVar("R")

#: How many syncs may wait beside those that run. More makes larger batches, but a new key waits behind all of them.
MAX_WAITING = 256


class Turns:
    """Limits how many syncs run at once. They get their turns in the order in which they asked."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._holders: set[object] = set()

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Hold a turn for a whole sync. The sync may give it up and take another meanwhile."""
        await self.take()
        try:
            yield
        finally:
            self.give_up()

    async def take(self) -> None:
        await self._free.acquire()
        self._holders.add(asyncio.current_task())

    def give_up(self) -> None:
        if (task := asyncio.current_task()) in self._holders:
            self._holders.remove(task)
            self._free.release()


@dataclass(eq=False)
class _Member(Generic[T, R]):
    item: T
    outcome: tuple[R] | Error | None = None


@dataclass
class _Batch(Generic[T, R]):
    members: list[_Member[T, R]]
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    running: anyio.CancelScope | None = None


class Batcher(Generic[K, T, R]):
    """Calls `run` once for the items that were submitted under one key, and gives each submitter the result.

    The first to submit goes to the back of the line for a turn, so its batch gathers the syncs that are already
    waiting, and a sync that is alone is not delayed. Every submitter stays inside its own reconcile until the call has
    ended. So a shard is not handed over with an item outstanding, and a crash loses only unfinished syncs.
    """

    def __init__(self, turns: Turns, run: Callable[[K, list[T]], Awaitable[R]]) -> None:
        self._turns, self._run = turns, run
        self._gathering: dict[K, _Batch[T, R]] = {}

    async def submit(self, key: K, item: T) -> R:
        """The caller must hold a turn, which other syncs can use while it waits for the batch."""
        member = _Member[T, R](item)
        # A batch ends without an outcome if one of its syncs is cancelled or loses its Lease. The rest form another.
        while member.outcome is None:
            if key in self._gathering:
                await self._follow(self._gathering[key], member)
            else:
                await self._lead(key, _Batch([member]))
        if isinstance(member.outcome, Error):
            raise member.outcome
        return member.outcome[0]

    async def _follow(self, batch: _Batch[T, R], member: _Member[T, R]) -> None:
        batch.members.append(member)
        self._turns.give_up()
        try:
            await batch.ended.wait()
        except asyncio.CancelledError:
            # Its shard may be another replica's now, so nothing more is written for it.
            if batch.running is None:
                batch.members.remove(member)
            else:
                batch.running.cancel()
            raise
        await self._turns.take()

    async def _lead(self, key: K, batch: _Batch[T, R]) -> None:
        self._gathering[key] = batch
        try:
            try:
                self._turns.give_up()
                await asyncio.sleep(0)  # Syncs that have just been woken get in line first.
                await self._turns.take()
            finally:
                del self._gathering[key]
            with anyio.CancelScope() as batch.running:
                await self._settle(key, batch.members)
        finally:
            batch.ended.set()

    async def _settle(self, key: K, members: list[_Member[T, R]]) -> None:
        outcome: tuple[R] | Error
        try:
            outcome = (await self._run(key, [member.item for member in members]),)
        except LeaseLost:
            raise
        except Error as error:
            outcome = error
        # The server may object to a single item, which must not fail the others.
        if isinstance(outcome, BadRequest | Forbidden | Invalid) and (half := len(members) // 2):
            await self._settle(key, members[:half])
            await self._settle(key, members[half:])
            return
        for member in members:
            member.outcome = outcome
