"""Which keys this replica may work on. A leader is the holder of the only shard."""

import hashlib
from collections.abc import Callable


def shard_of(text: str, count: int) -> int:
    """Part of the stored format: replicas of different releases must agree on it."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") % count


class Shards:
    def __init__(self, count: int) -> None:
        self.count = count
        #: For each shard that is open for work, the check that raises `LeaseLost` once it no longer is.
        self.guards: dict[int, Callable[[], None]] = {}
        #: Tells whoever passes keys to other replicas that one is waiting. None under plain leader election.
        self.on_parked: Callable[[], None] | None = None
