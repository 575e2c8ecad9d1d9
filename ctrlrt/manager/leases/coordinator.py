"""What the manager sees of leader election and sharding. A leader is the holder of the only shard, number 0."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import structlog

from ctrlrt.manager.leases.store import Store
from ctrlrt.manager.leases.term import Term
from ctrlrt.telemetry.metrics import Metrics

log = structlog.get_logger()


class Duties(Protocol):
    """The work that Leases guard."""

    def gained(self, shard: int, guard: Callable[[], None]) -> None:
        """Start the shard's work. `guard` raises `LeaseLost` from the moment that this work may no longer write."""

    async def drain(self, shard: int) -> None:
        """Return once no work of the shard is running or will start."""

    def lost(self, shard: int) -> None:
        """Cancel the shard's work at once."""


class Coordinator(ABC):
    def __init__(self, store: Store, metrics: Metrics, duties: Duties, names: Sequence[str]) -> None:
        self._store, self._duties, self._names = store, duties, names
        self._campaigning = True
        self._terms: dict[int, Term] = {}
        status = metrics.gauge("leader_election_master_status", "1 while this replica holds the Lease.", ("name",))
        self._status = [status.labels(name) for name in names]
        self._slow_path = metrics.counter(
            "leader_election_slowpath_total", "Renewals that had to read the Lease after a failed update.", ("name",)
        ).labels(store.options.id)

    @abstractmethod
    async def run(self) -> None:
        """Campaign and renew until cancelled, which also fails every guard.

        Raises `LeaseLost` if a leader loses its Lease, and `ConfigError` if replicas disagree on the shards.
        """

    @abstractmethod
    async def release(self) -> None:
        """Hand back the Leases, after `run` has ended and only if no work is left running. Never raises."""

    def stop_campaigning(self) -> None:
        """Gain nothing more, but keep renewing."""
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

    def _start_work(self, shard: int, term: Term) -> None:
        if self._campaigning and term.holds():
            self._terms[shard] = term
            self._status[shard].set(1)
            log.info("Acquired the Lease", lease=term.lease, holder=self._store.identity)
            self._duties.gained(shard, term.guard)

    def _cancel_work(self, shard: int) -> None:
        if term := self._forget(shard):
            self._duties.lost(shard)
            log.error("Lost the Lease", lease=term.lease, reason=term.ending)

    def _forget(self, shard: int) -> Term | None:
        self._status[shard].set(0)
        return self._terms.pop(shard, None)
