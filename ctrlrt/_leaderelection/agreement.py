"""Keeps replicas that divide the keys differently from working at the same time.

A replica first writes its own Lease, and then reads the others'. So of any two, at least the later sees the earlier.
One that sees a rival gives its Lease back, and waits without one. So it keeps nobody else from working, and no two
wait for each other.
"""

import random
from contextlib import suppress

from ctrlrt._leaderelection.lease import SHARD_KEYS_ANNOTATION, SHARDS_ANNOTATION, Lease, is_replica
from ctrlrt._leaderelection.store import Store
from ctrlrt.errors import ConfigError, Error, Forbidden


class Agreement:
    """Finds the rivals in one namespace: the replicas with another number of shards, or other shard keys."""

    def __init__(self, store: Store, shard_keys: str) -> None:
        self._store, self._shard_keys = store, shard_keys
        #: Each rival's Lease, and since when it has not been renewed.
        self._rivals: dict[str, tuple[Lease, float]] = {}

    async def holds(self) -> bool:
        """Whether there is no rival. If this replica held its own Lease before the call, it may then work."""
        leases, now = await self._read(), self._store.clock.monotonic()
        last, self._rivals = self._rivals, {}
        for lease in leases:
            seen, since = last.get(lease.name, (lease, now))
            self._rivals[lease.name] = lease, since if seen.spec == lease.spec else now
        return not self._rivals

    async def wait(self) -> None:
        """Return once the rivals have left or expired."""
        store = self._store
        while self._rivals:
            rival, _ = next(iter(self._rivals.values()))
            store.warn("Waiting for replicas that divide the keys differently to stop", self._disagreement(rival))
            # At random, so that two replicas that gave way to each other do not meet again.
            await store.clock.sleep(store.options.retry_period * random.uniform(0.1, 0.6))
            await self.holds()
            await self._vacate_expired()

    async def _vacate_expired(self) -> None:
        """Once vacated, a Lease is ignored by the next read, and no later replica waits for it to expire."""
        store = self._store
        for lease, since in list(self._rivals.values()):
            if store.clock.monotonic() - since >= store.duration(lease):
                try:
                    await store.vacate(lease)
                    del self._rivals[lease.name]
                except Error as error:
                    store.warn("Could not free an expired Lease", error)

    async def _read(self) -> list[Lease]:
        while True:
            try:
                return [lease for lease in await self._other_leases() if lease.holder]
            except Error as error:
                self._store.warn("Could not read the other replicas' Leases", error)
                await self._store.clock.sleep(self._store.options.retry_period)

    async def _other_leases(self) -> list[Lease]:
        options = self._store.options
        if options.shards:
            leader, ours = await self._store.find(options.id), (str(options.shards), self._shard_keys)
            replicas = [lease for lease in await self._replicas() if _division(lease) != ours]
            return [leader, *replicas] if leader else replicas
        # A role written for client-go may not allow lists. No sharded replica can be running under such a role.
        with suppress(Forbidden):
            return await self._replicas()
        return []

    async def _replicas(self) -> list[Lease]:
        leases, _ = await self._store.list_group()
        return [lease for lease in leases if is_replica(self._store.options.id, lease.name)]

    def _disagreement(self, rival: Lease) -> ConfigError:
        ours, (theirs, _) = str(self._store.options.shards or "no"), _division(rival)
        other = f"{rival.holder} (Lease {self._store.namespace}/{rival.name})"
        if ours == theirs:
            return ConfigError(f"a controller's shard_key or sharded differs between this replica and {other}")
        return ConfigError(
            f"replicas disagree on the number of shards: this one has {ours} shards, and {other} has {theirs} shards"
        )


def _division(lease: Lease) -> tuple[str, str]:
    annotations = lease.metadata.annotations
    return annotations.get(SHARDS_ANNOTATION, "no"), annotations.get(SHARD_KEYS_ANNOTATION, "")
