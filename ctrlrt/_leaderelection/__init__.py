"""Leader election and sharding, on Leases."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrlrt._http.rest import Rest
    from ctrlrt._leaderelection.coordinator import Coordinator, LeaderCallbacks
    from ctrlrt._leaderelection.options import LeaderElection
    from ctrlrt._telemetry.clock import Clock
    from ctrlrt._telemetry.metrics import Metrics


def coordinator_for(
    options: LeaderElection, rest: Rest, clock: Clock, metrics: Metrics, callbacks: LeaderCallbacks
) -> Coordinator:
    """Does no I/O. The imports wait until here, so that a manager without Leases never pays for them."""
    from ctrlrt._leaderelection.election import Election
    from ctrlrt._leaderelection.sharding import Sharding
    from ctrlrt._leaderelection.store import Store

    store = Store(options, rest, clock)
    return Sharding(store, metrics, callbacks) if options.shards else Election(store, metrics, callbacks)
