"""What the manager sees of leader election and sharding. A leader is the holder of the only shard, number 0."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import anyio
import structlog
from anyio.abc import TaskGroup

from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.shards import Shards
from ctrlrt._leaderelection.agreement import Agreement
from ctrlrt._leaderelection.forwarding import Forwarder
from ctrlrt._leaderelection.lock import Lock
from ctrlrt._leaderelection.observer import Observer
from ctrlrt._leaderelection.placement import place, stop_when_usable
from ctrlrt._leaderelection.store import Store
from ctrlrt._leaderelection.tasks import background
from ctrlrt._leaderelection.term import Term
from ctrlrt._telemetry.metrics import Metrics

log = structlog.get_logger()


class LeaderCallbacks(Protocol):
    """How the coordinator starts and stops the reconciles and runnables of a shard."""

    def gained(self, shard: int, guard: Callable[[], None]) -> None:
        """Start the shard's work. `guard` raises `LeaseLost` from the moment that this work may no longer write."""

    async def drain(self, shard: int) -> None:
        """Return once no work of the shard is running or will start."""

    def lost(self, shard: int) -> None:
        """Cancel the shard's work at once."""


class Twins:
    """The Leases in the pod's namespace, which a replica holds as well as those in its kubeconfig's.

    There is one for each shard, and only the holder of a shard's first Lease asks for its twin.
    """

    def __init__(self, store: Store, locks: Sequence[Lock], observer: Observer) -> None:
        self.store, self.locks, self.observer = store, locks, observer

    async def acquire(self, shard: int, first: Term) -> Term:
        """Wait for the twin. Its term is over when the `first` is."""
        lock, observer = self.locks[shard], self.observer
        while True:
            wanted = first.holds() and observer.available(lock.name)
            if wanted and (term := await lock.acquire(observer.lease(lock.name), first)):
                return term
            await observer.wait()


class Coordinator(ABC):
    #: With shards, what passes keys between the replicas.
    forwarder: Forwarder | None = None
    #: With shards, the digest of the controllers' shard keys. Set before `run`.
    shard_keys = ""

    def __init__(self, store: Store, metrics: Metrics, callbacks: LeaderCallbacks, names: Sequence[str]) -> None:
        self._store, self._callbacks, self._names = store, callbacks, names
        self._campaigning = True
        self._twins: Twins | None = None
        self._terms: dict[int, Term] = {}
        status = metrics.gauge("leader_election_master_status", "1 while this replica holds the Lease.", ("name",))
        self._status = [status.labels(name) for name in names]
        self._slow_path = metrics.counter(
            "leader_election_slowpath_total", "Renewals that had to read the Lease after a failed update.", ("name",)
        ).labels(store.options.id)

    async def run(self) -> None:
        """Campaign and renew until cancelled, which also fails every guard.

        Raises `LeaseLost` if a leader loses its Lease.
        """
        first, second, left_out = await place(self._store, self._names[0])
        self._store.namespace = first.namespace
        async with background() as tasks:
            if second:
                self._twins = Twins(second, [self._lock_on(second, n) for n in self._names], self._observe(second))
                tasks.start_soon(self._twins.observer.run)
            if left_out:
                tasks.start_soon(stop_when_usable, left_out, self._names[0])
            await self._run()

    async def release(self) -> None:
        """Hand back the Leases, after `run` has ended and only if no work is left running. Never raises."""
        async with anyio.create_task_group() as tasks:
            for shard in range(len(self._names)):
                tasks.start_soon(self._release, shard)

    def forward_keys(self, shards: Shards, controllers: Sequence[ControllerInternals[Any]]) -> None:
        """Have generic events reach the holder of their key's shard. Called before `run`."""
        self.forwarder = Forwarder(self._store, shards, controllers)

    def stop_campaigning(self) -> None:
        """Acquire no more Leases, but keep renewing those that are held."""
        self._campaigning = False

    def held(self) -> list[dict[str, Any]]:
        now = self._store.clock.monotonic()
        return [
            {
                "lease": term.lease,
                "shard": shard,
                "holder": self._store.identity,
                "heldSeconds": round(now - term.began, 3),
                "remainingSeconds": round(term.remaining(), 3),
            }
            for shard, term in sorted(self._terms.items())
            if term.holds()
        ]

    @abstractmethod
    async def _run(self) -> None: ...

    @abstractmethod
    def _lock_on(self, store: Store, name: str) -> Lock: ...

    @abstractmethod
    def _observe(self, store: Store) -> Observer: ...

    @cached_property
    def _locks(self) -> list[Lock]:
        return [self._lock_on(self._store, name) for name in self._names]

    @cached_property
    def _observer(self) -> Observer:
        return self._observe(self._store)

    async def _hold_own_lease(self, lock: Lock, term: Term, work: Callable[[TaskGroup], Awaitable[None]]) -> bool:
        """Renew the Lease that shows this replica to its rivals, and `work` until the term is over.

        If there is a rival, give the Lease back instead, and return False once the rival has gone.
        """
        stores = [self._store, *([self._twins.store] if self._twins else [])]
        broken: Agreement | None = None

        async def work_if_agreed(tasks: TaskGroup) -> None:
            nonlocal broken
            for agreement in (Agreement(store, self.shard_keys) for store in stores):
                if not await agreement.holds():
                    broken = agreement
                    tasks.cancel_scope.cancel()
                    return
            await work(tasks)

        async with background() as tasks:
            tasks.start_soon(work_if_agreed, tasks)
            await lock.keep(term)
            for shard, held in list(self._terms.items()):
                held.end(term.ending)
                self._cancel_work(shard)
        if broken:
            await lock.release(delete=bool(self._store.options.shards))
            await broken.wait()
        return broken is None

    async def _work_under(self, shard: int, term: Term) -> None:
        """Start the shard's work. If its Lease has a twin, take that first and keep it: losing it ends the `term`."""
        if self._twins is None:
            self._start_work(shard, term)
            return
        twin = await self._twins.acquire(shard, term)
        self._start_work(shard, twin)
        await self._twins.locks[shard].keep(twin)
        term.end(f"the Lease {twin.lease} was lost, as {twin.ending}")
        self._cancel_work(shard)

    async def _release(self, shard: int) -> None:
        """Release the twin first, so that the next holder finds both Leases free. The two share one time limit."""
        with self._store.clock.move_on_after(self._store.options.renew_deadline):
            if self._twins:
                await self._twins.locks[shard].release()
            await self._locks[shard].release()

    def _start_work(self, shard: int, term: Term) -> None:
        if self._campaigning and term.holds():
            self._terms[shard] = term
            self._status[shard].set(1)
            log.info("Acquired the Lease", lease=term.lease, holder=self._store.identity)
            self._callbacks.gained(shard, term.guard)

    def _cancel_work(self, shard: int) -> None:
        if term := self._forget(shard):
            self._callbacks.lost(shard)
            log.error("Lost the Lease", lease=term.lease, reason=term.ending)

    def _forget(self, shard: int) -> Term | None:
        self._status[shard].set(0)
        return self._terms.pop(shard, None)
