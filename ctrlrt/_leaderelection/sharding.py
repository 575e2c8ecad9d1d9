"""Sharding: each replica holds a Lease of its own, by which the others count it, and its share of the shards' Leases.

Only the shards' Leases keep two replicas off one key. The assignment only says which to ask for or give up,
so replicas that briefly see different things may balance badly, but never overlap.
"""

from contextlib import suppress
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from ctrlrt._leaderelection.balance import assign
from ctrlrt._leaderelection.coordinator import Coordinator, LeaderCallbacks
from ctrlrt._leaderelection.lease import (
    ACCEPTING_ANNOTATION,
    GROUP_LABEL,
    SHARD_KEYS_ANNOTATION,
    SHARDS_ANNOTATION,
    is_replica,
    is_shard,
    replica_name,
    shard_name,
)
from ctrlrt._leaderelection.lock import Lock
from ctrlrt._leaderelection.observer import Observer
from ctrlrt._leaderelection.store import Store
from ctrlrt._leaderelection.tasks import background
from ctrlrt._leaderelection.term import Term
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import Conflict, Error, NotFound

# Renewals queue behind these requests, and the assignment may change meanwhile.
_TAKEN_AT_ONCE = 16

log = structlog.get_logger()


class Sharding(Coordinator):
    def __init__(self, store: Store, metrics: Metrics, callbacks: LeaderCallbacks) -> None:
        self._group, count = store.options.id, store.options.shards or 1
        super().__init__(store, metrics, callbacks, [shard_name(self._group, shard) for shard in range(count)])
        self._membership = self._lock_on(store, replica_name(self._group, store.uuid))
        #: The shards being taken, held or released, each with the event that asks for it to be handed over.
        self._tended: dict[int, anyio.Event] = {}
        self._taking: set[int] = set()

    def _held_elsewhere(self, shard: int) -> bool:
        return self._observer.holder(self._names[shard]) not in ("", self._store.identity)

    def stop_campaigning(self) -> None:
        super().stop_campaigning()
        self._announce(accepting=False)

    async def release(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(super().release)
            await self._membership.release(delete=True)

    def _lock_on(self, store: Store, name: str) -> Lock:
        marks = {GROUP_LABEL: self._group}, {SHARDS_ANNOTATION: str(len(self._names))}
        return Lock(store, name, self._slow_path, *marks)

    def _observe(self, store: Store) -> Observer:
        return Observer(store, store.group, store.list_group)

    async def _run(self) -> None:
        if self.shard_keys:
            self._membership.annotate(SHARD_KEYS_ANNOTATION, self.shard_keys)
        async with background() as tasks:
            tasks.start_soon(self._observer.run)
            tasks.start_soon(self._sweep)
            if self.forwarder:
                tasks.start_soon(self.forwarder.run, self._held_elsewhere)
            while True:
                # Shards end with the membership: a rival may start once that has expired.
                membership = await self._join()
                await self._hold_own_lease(self._membership, membership, partial(self._balance, membership))

    async def _join(self) -> Term:
        self._announce(accepting=False)
        while True:
            try:
                if term := await self._membership.acquire(await self._store.find(self._membership.name)):
                    return term
            except Error as error:
                self._store.warn("Could not join the other replicas", error)
            await self._store.clock.sleep(self._store.options.retry_period)

    async def _balance(self, membership: Term, tasks: TaskGroup) -> None:
        log.info("Joined the replicas", lease=membership.lease, shards=len(self._locks))
        while True:
            # A replica that cannot see which shards are free must not be left any.
            accepting = self._campaigning and self._observer.current
            self._announce(accepting=accepting)
            for shard, replica in enumerate(self._assignment() if accepting else ()):
                if replica != self._store.identity:
                    if shard in self._tended and shard not in self._taking:
                        self._tended[shard].set()
                elif self._can_take(shard):
                    self._taking.add(shard)
                    self._tended[shard] = anyio.Event()
                    tasks.start_soon(self._tend, shard, membership)
            await self._observer.wait()

    def _can_take(self, shard: int) -> bool:
        idle = shard not in self._tended and len(self._taking) < _TAKEN_AT_ONCE
        return idle and self._observer.available(self._names[shard])

    def _announce(self, *, accepting: bool) -> None:
        self._membership.annotate(ACCEPTING_ANNOTATION, str(accepting).lower())

    def _assignment(self) -> list[str]:
        identity, holder = self._store.identity, self._observer.holder
        holders = [identity if shard in self._terms else holder(name) for shard, name in enumerate(self._names)]
        replicas = {
            holder(lease.name)
            for lease in self._observer.leases()
            if lease.metadata.annotations.get(ACCEPTING_ANNOTATION) == "true"
        }
        return assign(holders, replicas - {""} | {identity})

    async def _tend(self, shard: int, membership: Term) -> None:
        """One attempt at a shard, and the term that it wins."""
        try:
            if term := await self._take(shard, membership):
                await self._hold(shard, term)
            else:
                await self._store.clock.sleep(self._store.options.retry_period / 2)
        finally:
            self._forget(shard)
            del self._tended[shard]
            self._observer.changed.set()

    async def _take(self, shard: int, membership: Term) -> Term | None:
        lock = self._locks[shard]
        try:
            # The Lease may have been renewed since this task was started.
            if not self._observer.available(lock.name):
                return None
            return await lock.acquire(self._observer.lease(lock.name), membership)
        finally:
            self._taking.remove(shard)
            # There is room for another, and the assignment may have changed by now.
            self._observer.changed.set()

    async def _hold(self, shard: int, term: Term) -> None:
        if self._campaigning and term.holds():
            async with background() as tasks:
                tasks.start_soon(self._work_under, shard, term)
                tasks.start_soon(self._drain_when_asked, shard, term, tasks.cancel_scope)
                await self._locks[shard].keep(term)
                self._cancel_work(shard)
                return
        await self._release(shard)

    async def _drain_when_asked(self, shard: int, term: Term, renewals: anyio.CancelScope) -> None:
        await self._tended[shard].wait()
        if shard not in self._terms:
            renewals.cancel()
        elif term.holds():
            log.info("Handing over a shard", lease=term.lease)
            await self._callbacks.drain(shard)
            self._forget(shard)
            renewals.cancel()

    async def _sweep(self) -> None:
        """The holder of shard 0 deletes what killed replicas and an earlier, larger number of shards left behind."""
        in_use = {*self._names, self._membership.name}
        while True:
            await self._store.clock.sleep(self._store.options.retry_period)
            stale = [
                lease
                for lease in self._observer.leases()
                if lease.name not in in_use
                and (is_replica(self._group, lease.name) or is_shard(self._group, lease.name))
                and not self._observer.holder(lease.name)
            ]
            try:
                for lease in stale if 0 in self._terms else ():
                    with suppress(Conflict, NotFound):
                        await self._store.delete(lease)
            except Error as error:
                self._store.warn("Could not delete an expired Lease", error)
