"""Which shards need an object of a kind that is cached with `sharded=True`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from ctrlrt._cache.roster import Roster
from ctrlrt._objects.envelope import Identity, Parts
from ctrlrt._objects.request import Request


@dataclass(frozen=True)
class Lessee:
    """This replica, as the caches see it."""

    count: int
    #: The shards whose Leases it holds. Their keys start only once every sharded cache has loaded them.
    leased: Roster[int]
    #: Called whenever a cache may have loaded one.
    on_loaded: Callable[[], None]


class Parentage(Protocol):
    """One controller's `.owns` of the kind."""

    def parents_of(self, identity: Identity, parts: Parts) -> Iterable[Request]:
        """The keys that this object's events wake."""

    def reconciled_parent(self, uid: str) -> Request | None:
        """The key of the running reconcile, if that is this controller's and its object has this UID."""


@dataclass(frozen=True)
class Placement:
    """One controller's watch of the kind. It wakes an object's own key or, with a `parentage`, its parent's."""

    #: None if this replica's caches are not divided, as without `--shards`.
    lessee: Lessee | None
    shard: Callable[[Request], int]
    parentage: Parentage | None


class Division:
    """An object is in the shard of each key that it wakes, and so may be in several or in none."""

    def __init__(self, lessee: Lessee, placements: Iterable[Placement]) -> None:
        self.lessee, self._placements = lessee, tuple(placements)

    def shards_of(self, identity: Identity, parts: Parts) -> frozenset[int]:
        shards: list[int] = []
        for each in self._placements:
            if each.parentage is None:
                keys: Iterable[Request] = (Request(namespace=identity.namespace, name=identity.name),)
            else:
                keys = each.parentage.parents_of(identity, parts)
            try:
                shards += map(each.shard, keys)
            except Exception:
                # A `shard_key` has failed. The object's event must reach a handler, which reports that.
                return _shared(frozenset(range(self.lessee.count)))
        return _shared(frozenset(shards))

    def places_by_name(self, key: Request, loaded: frozenset[int]) -> bool:
        """Whether any object with this key would be in one of these shards, whoever owns it."""
        try:
            return any(each.parentage is None and each.shard(key) in loaded for each in self._placements)
        except Exception:
            return False

    def shard_of_children(self, parent_uid: str) -> int | None:
        """A shard that all of this parent's children are in. It is known only during the parent's own reconcile."""
        for each in self._placements:
            if each.parentage is not None and (key := each.parentage.reconciled_parent(parent_uid)) is not None:
                return each.shard(key)
        return None


@lru_cache(maxsize=4096)
def _shared(shards: frozenset[int]) -> frozenset[int]:
    """Every entry refers to a set, so equal ones must be one object."""
    return shards
