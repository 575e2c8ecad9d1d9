"""Leader election: one Lease, one term, and an error when it ends."""

from functools import cached_property

import structlog

from ctrlrt.errors import ConfigError
from ctrlrt.manager.leases.agreement import wait_for_agreement
from ctrlrt.manager.leases.coordinator import Coordinator, Duties
from ctrlrt.manager.leases.lease import Lease
from ctrlrt.manager.leases.lock import Lock
from ctrlrt.manager.leases.observer import Observer
from ctrlrt.manager.leases.store import Store
from ctrlrt.manager.leases.tasks import background
from ctrlrt.manager.leases.term import Term
from ctrlrt.telemetry.metrics import Metrics

log = structlog.get_logger()


class Election(Coordinator):
    def __init__(self, store: Store, metrics: Metrics, duties: Duties) -> None:
        super().__init__(store, metrics, duties, [store.options.id])
        self._lock = Lock(store, store.options.id, self._slow_path)

    @cached_property
    def _observer(self) -> Observer:
        return Observer(self._store, self._store.leader, self._read)

    async def run(self) -> None:
        log.info("Waiting for the Lease", lease=f"{self._store.namespace}/{self._lock.name}")
        async with background() as tasks:
            tasks.start_soon(self._observer.run)
            term = await self._campaign()
        try:
            async with background() as tasks:
                tasks.start_soon(self._lead, term)
                await self._lock.keep(term)
                self._cancel_work(0)
        except ConfigError:
            await self.release()
            raise
        finally:
            self._forget(0)
        raise term.loss()

    async def release(self) -> None:
        await self._lock.release()

    async def _read(self) -> tuple[list[Lease], str]:
        lease = await self._store.find(self._lock.name)
        return ([lease], lease.metadata.resource_version) if lease else ([], "")

    async def _campaign(self) -> Term:
        name = self._lock.name
        while True:
            wanted = self._campaigning and self._observer.available(name)
            if wanted and (term := await self._lock.acquire(self._observer.lease(name))):
                return term
            await self._observer.wait()

    async def _lead(self, term: Term) -> None:
        await wait_for_agreement(self._store)
        self._start_work(0, term)
