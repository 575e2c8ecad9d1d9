"""Keeps replicas that divide the keys differently from working at the same time.

A replica first writes its own Lease, and then reads the others'. So of any two, at least the later sees the earlier.
"""

from contextlib import suppress

import structlog

from ctrlrt._leaderelection.lease import SHARDS_ANNOTATION, Lease, is_replica
from ctrlrt._leaderelection.store import Store
from ctrlrt.errors import ConfigError, Error, Forbidden

log = structlog.get_logger()


async def wait_for_agreement(store: Store) -> None:
    """Return once every replica that disagrees with us has left or expired. Raise `ConfigError` if one is alive."""
    rivals = await _rivals(store)
    since = store.clock.monotonic()
    if rivals:
        holders = [lease.holder for lease in rivals.values()]
        log.warning("Waiting for the Leases of replicas with another number of shards to expire", holders=holders)
    while rivals:
        await store.clock.sleep(store.options.retry_period / 2)
        waited = store.clock.monotonic() - since
        current = await _rivals(store)
        rivals = {name: first for name, first in rivals.items() if name in current}
        for name, first in rivals.items():
            if current[name].spec != first.spec:
                raise _disagreement(store, current[name])
            if waited >= store.duration(first):
                # Once vacated, the Lease is ignored by the next read, and no later replica waits for it to expire.
                try:
                    await store.vacate(current[name])
                except Error as error:
                    store.warn("Could not free an expired Lease", error)


async def _rivals(store: Store) -> dict[str, Lease]:
    while True:
        try:
            leases = await _other_leases(store)
            return {lease.name: lease for lease in leases if lease.holder}
        except Error as error:
            store.warn("Could not read the other replicas' Leases", error)
            await store.clock.sleep(store.options.retry_period)


async def _other_leases(store: Store) -> list[Lease]:
    if store.options.shards:
        leader = await store.find(store.options.id)
        replicas = [lease for lease in await _replicas(store) if _shards(lease) != str(store.options.shards)]
        return [leader, *replicas] if leader else replicas
    # A role written for client-go may not allow lists. No sharded replica can be running under such a role.
    with suppress(Forbidden):
        return await _replicas(store)
    return []


async def _replicas(store: Store) -> list[Lease]:
    leases, _ = await store.list_group()
    return [lease for lease in leases if is_replica(store.options.id, lease.name)]


def _shards(lease: Lease) -> str:
    return lease.metadata.annotations.get(SHARDS_ANNOTATION, "no")


def _disagreement(store: Store, rival: Lease) -> ConfigError:
    return ConfigError(
        f"replicas disagree on the number of shards: this one has {store.options.shards or 'no'} shards, and "
        f"{rival.holder} has {_shards(rival)} shards (Lease {store.namespace}/{rival.name}); "
        "give all the same --shards, or stop the others before changing it"
    )
