"""Leader election and sharding, on Leases."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrlrt.client.rest import Rest
    from ctrlrt.manager.leases.coordinator import Coordinator, Duties
    from ctrlrt.manager.leases.options import LeaderElection
    from ctrlrt.telemetry.clock import Clock
    from ctrlrt.telemetry.metrics import Metrics


def coordinator_for(options: LeaderElection, rest: Rest, clock: Clock, metrics: Metrics, duties: Duties) -> Coordinator:
    """Does no I/O. The imports wait until here, so that a manager without Leases never pays for them."""
    from ctrlrt.manager.leases.election import Election
    from ctrlrt.manager.leases.sharding import Sharding
    from ctrlrt.manager.leases.store import Store

    store = Store(options, rest, clock)
    return Sharding(store, metrics, duties) if options.shards else Election(store, metrics, duties)
