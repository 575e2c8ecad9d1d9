from contextlib import AsyncExitStack

import pytest

import ctrlrt
from tests.leaderelection.group import Group


@pytest.fixture
async def group(control_plane, namespace):
    async with AsyncExitStack() as stack:
        yield Group(control_plane, namespace, stack)


@pytest.fixture
def replica(start, namespace):
    """No Lease expires during a test, so each hand-over is a release."""

    def replica(setup, shards=2, **options):
        timings = {"lease_duration": 120, "renew_deadline": 100, "retry_period": 0.5}
        election = ctrlrt.LeaderElection(id="demo", namespace=namespace, shards=shards, **timings)
        return start(setup, leader_election=election, **options)

    return replica
