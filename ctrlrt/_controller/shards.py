"""Which keys this replica may work on. A leader is the holder of the only shard."""

import hashlib
from collections.abc import Callable

from ctrlrt._cache.roster import Roster


def shard_of(text: str, count: int) -> int:
    """Part of the stored format: replicas of different releases must agree on it."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") % count


class Shards:
    def __init__(self, count: int) -> None:
        self.count = count
        #: A shard joins before its first key may start, and leaves once its reconciles have ended or been cancelled.
        self.held = Roster[int]()
        #: For each shard whose keys may start, a check that raises `LeaseLost` once this replica no longer holds it.
        self.guards: dict[int, Callable[[], None]] = {}
        #: Tells the forwarder that a key is waiting for another replica. None under plain leader election.
        self.on_parked: Callable[[], None] | None = None
