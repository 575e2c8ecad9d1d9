"""Tracks keys from generic events, function sources and `enqueue`, which replaying the cache would not bring back."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

import structlog

from ctrlrt._controller.shards import Shards

K = TypeVar("K", bound=Hashable)

# A replica may stand by for ever, so the keys that it cannot pass on need a limit.
MAX_KEPT = 100_000

log = structlog.get_logger()


class GenericKeys(Generic[K]):
    """Remembers each key until it has been reconciled here, or passed to its shard's holder."""

    def __init__(self, controller: str, shards: Shards | None) -> None:
        self._controller, self._shards = controller, shards
        #: The shard of each key that is queued or running here.
        self.unfinished: dict[K, int] = {}
        # By shard, those that wait to be passed on.
        self._parked: dict[int, dict[K, None]] = {}
        # Those that can only wait for this replica to gain their shard.
        self._kept: OrderedDict[K, None] = OrderedDict()
        self._dropped, self._explained = 0, False

    def __len__(self) -> int:
        """How many keys wait for another replica, or for a shard."""
        return len(self._kept) + sum(map(len, self._parked.values()))

    def park(self, key: K, shard: int) -> None:
        assert self._shards is not None
        self.unfinished.pop(key, None)
        if self._shards.on_parked:
            self._parked.setdefault(shard, {})[key] = None
            self._shards.on_parked()
        else:
            self._keep(key)

    def park_unfinished(self) -> None:
        for key, shard in list(self.unfinished.items()):
            self.park(key, shard)

    def unpark(self) -> list[K]:
        """Give up all waiting keys."""
        keys = [*self._kept, *(key for parked in self._parked.values() for key in parked)]
        self._kept.clear()
        self._parked.clear()
        return keys

    def forget(self, leaving: Callable[[K], bool]) -> None:
        places: list[dict[K, Any]] = [self.unfinished, self._kept, *self._parked.values()]
        for known in places:
            for key in list(filter(leaving, known)):
                del known[key]

    def waiting_shards(self) -> Iterable[int]:
        return (shard for shard, keys in self._parked.items() if keys)

    def parked_in(self, shard: int) -> list[K]:
        return list(self._parked.get(shard, ()))

    def remove(self, key: K, shard: int) -> None:
        del self._parked[shard][key]

    def keep_here(self, key: K, reason: str) -> None:
        """Keep a key that cannot be sent to another replica, until this one gains its shard."""
        if not self._explained:
            self._explained = True
            log.error(
                "A key cannot be passed to its shard's holder, so it is reconciled only if that replica makes it too. "
                "Make the key class a frozen dataclass with typed fields",
                controller=self._controller,
                key=str(key),
                reason=reason,
            )
        self._keep(key)

    def _keep(self, key: K) -> None:
        self._kept[key] = None
        self._kept.move_to_end(key)
        if len(self._kept) > MAX_KEPT:
            oldest, _ = self._kept.popitem(last=False)
            if self._dropped % MAX_KEPT == 0:
                log.warning(
                    "Too many keys wait for this replica to gain a Lease, so the oldest are dropped",
                    controller=self._controller,
                    key=str(oldest),
                    limit=MAX_KEPT,
                    dropped=self._dropped + 1,
                )
            self._dropped += 1
