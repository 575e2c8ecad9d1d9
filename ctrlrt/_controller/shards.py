"""Which keys this replica may work on. A leader is the holder of the only shard."""

import hashlib
from collections.abc import Callable

from ctrlrt._cache.division import Lessee
from ctrlrt._cache.roster import Roster


def shard_of(text: str, count: int) -> int:
    """Part of the stored format: replicas of different releases must agree on it."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") % count


class Shards:
    def __init__(self, count: int) -> None:
        self.count = count
        #: A shard joins as soon as its Lease is won, so that sharded caches can load it. It leaves just after `held`.
        self.leased = Roster[int]()
        #: Told whenever a sharded cache may have loaded a shard.
        self.on_loaded: Callable[[], None] = lambda: None
        #: None with a single shard: a standby then keeps a whole cache, and so takes over at once.
        self.lessee = Lessee(count, self.leased, lambda: self.on_loaded()) if count > 1 else None
        #: A shard joins before its first key may start, and leaves once its reconciles have ended or been cancelled.
        self.held = Roster[int]()
        #: For each shard whose keys may start, a check that raises `LeaseLost` once this replica no longer holds it.
        self.guards: dict[int, Callable[[], None]] = {}
        #: Tells the forwarder that a key is waiting for another replica. None under plain leader election.
        self.on_parked: Callable[[], None] | None = None
