"""Leader election: one Lease, one term, and an error when it ends."""

import structlog

from ctrlrt._leaderelection.coordinator import Coordinator, LeaderCallbacks
from ctrlrt._leaderelection.lock import Lock
from ctrlrt._leaderelection.observer import Observer
from ctrlrt._leaderelection.store import Store
from ctrlrt._leaderelection.tasks import background
from ctrlrt._leaderelection.term import Term
from ctrlrt._telemetry.metrics import Metrics

log = structlog.get_logger()


class Election(Coordinator):
    def __init__(self, store: Store, metrics: Metrics, callbacks: LeaderCallbacks) -> None:
        super().__init__(store, metrics, callbacks, [store.options.id])

    def _lock_on(self, store: Store, name: str) -> Lock:
        return Lock(store, name, self._slow_path)

    def _observe(self, store: Store) -> Observer:
        return Observer(store, store.leader, store.list_leader)

    async def _run(self) -> None:
        lock = self._locks[0]
        log.info("Waiting for the Lease", lease=f"{self._store.namespace}/{lock.name}")
        while True:
            async with background() as tasks:
                tasks.start_soon(self._observer.run)
                term = await self._campaign(lock)
            if await self._lead(lock, term):
                raise term.loss()

    async def _campaign(self, lock: Lock) -> Term:
        while True:
            wanted = self._campaigning and self._observer.available(lock.name)
            if wanted and (term := await lock.acquire(self._observer.lease(lock.name))):
                return term
            await self._observer.wait()

    async def _lead(self, lock: Lock, term: Term) -> bool:
        try:
            return await self._hold_own_lease(lock, term, lambda _: self._work_under(0, term))
        finally:
            self._forget(0)
