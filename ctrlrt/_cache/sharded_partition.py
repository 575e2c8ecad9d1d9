"""A partition that holds only the objects of this replica's shards. Its watch still brings every event.

Masks are not filtered, so our own write shows whatever shard its object is in. Once the watch has passed it, a reader
of another shard's object asks the server.
"""

from collections.abc import Callable
from contextlib import nullcontext

import anyio.lowlevel

from ctrlrt._cache.division import Division
from ctrlrt._cache.entry import Entry, Key, as_number
from ctrlrt._cache.partition import Known, Listener, Partition
from ctrlrt._cache.scope import Scope
from ctrlrt._client.listing import BATCH, Collection
from ctrlrt._objects.envelope import Identity, Parts, identity_of
from ctrlrt._objects.request import Request


class Placed(Entry, gc=False):
    """Its shards are worked out before any transform, which may drop the owner references."""

    shards: frozenset[int] = frozenset()


class ShardedPartition(Partition):
    """`released` is told the key and UID of an object that may be alive, but is not held any more."""

    def __init__(
        self,
        collection: Collection,
        scope: Scope,
        listener: Listener,
        rewound: Callable[[], None],
        division: Division,
        released: Callable[[Key, str], None],
    ) -> None:
        super().__init__(collection, scope, self._tell, rewound)
        self.division, self._subscribers, self._released = division, listener, released
        #: The shards whose objects are taken in. It grows only just before a list, and shrinks at any time.
        self.taking = frozenset[int]()
        #: Those of them that a list has made whole.
        self.loaded = frozenset[int]()
        self._packer, self._pack = self._pack, self._place
        # During a load, the keys that the watch has had news of.
        self._touched: set[Key] | None = None

    def entry_for(self, parts: Parts, identity: Identity | None = None) -> Entry | None:
        """None for another shard's object, unless it has just left ours: subscribers must then hear where it went."""
        identity = identity or identity_of(parts)
        entry = self._held(identity)
        shards = entry.shards if isinstance(entry, Placed) else self.division.shards_of(identity, parts)
        if self.taking.isdisjoint(shards):
            key = identity.namespace, identity.name
            if self.store.watched(key) is None and not self._keeps(self.store.get(*key)):
                return None
        return entry or self._place(parts, identity, shards)

    def apply(self, kind: str, parts: Parts, identity: Identity) -> None:
        key = identity.namespace, identity.name
        if self._touched is not None:
            self._touched.add(key)
        super().apply(kind, parts, identity)
        if kind == "DELETED":
            # `ensure` may have written it, even if it was never held.
            self._released(key, identity.uid)

    def would_hold(self, namespace: str, name: str) -> bool:
        """Whether the store's lack of this key proves that there is no such object."""
        return self.division.places_by_name(Request(namespace=namespace, name=name), self.loaded)

    async def fetch(self, collection: Collection, wanted: Callable[[Entry], bool]) -> list[Entry]:
        """Objects of any shard, from the server, in the form that the store would hold. They are not kept."""

        def convert(parts: Parts) -> Entry | None:
            entry = self._packer(parts, identity_of(parts))
            return entry if wanted(entry) else None

        return (await collection.fetch(convert))[0]

    async def widen(self) -> None:
        """Call it before a list. A catch-up that began earlier would have passed over the new shards' objects."""
        async with self._catching_up:
            self.taking = frozenset(self.division.lessee.leased)

    async def replace(self, entries: list[Entry], version: str, overruled: Known) -> None:
        # A catch-up that ended meanwhile would take the store for whole, and hide the new shards' objects.
        async with self._catching_up if self.taking != self.loaded else nullcontext():
            await super().replace(entries, version, overruled)
        self.loaded = self.taking

    async def load(self) -> None:
        """Add the shards that have arrived, with one list, while the watch goes on. It needs numeric versions.

        Subscribers are not told, since the controllers replay a shard when its keys may start.
        """
        async with self._catching_up:
            self.taking, self._touched = frozenset(self.division.lessee.leased), set()
            try:
                known, checkpoint = self.known_so_far(), self.checkpoint()
                entries, version = await self._list()
                checkpoint.compare(entries, version)
                await self._adopt(entries, self._touched)
            finally:
                self._touched = None
            # The list is consistent, so it also shows what the last holder wrote, however far the watch lags.
            self.store.lift_floors()
            self._overrule(known)
            listed_at = as_number(version)
            for key, mask in self.store.masks.copy().items():
                # It may stem from a catch-up to the same version, which left the new shards out.
                if mask.version == listed_at and not mask.gone:
                    self.store.lift(key)
            self._show({**dict.fromkeys(self.store.keys("")), **_by_key(entries)}, listed_at, "")
            self.loaded = self.taking

    def leave(self, shard: int) -> None:
        """Its objects stay until `sweep`. They cannot go stale meanwhile, as their next event evicts them."""
        self.taking, self.loaded = self.taking - {shard}, self.loaded - {shard}

    async def sweep(self) -> None:
        """Free the objects of the shards that have left."""
        for number, entry in enumerate(self.store.all_watched(), 1):
            if not self._keeps(entry) and self.store.watched((entry.namespace, entry.name)) is entry:
                self._evict(entry)
            if number % (4 * BATCH) == 0:
                await anyio.lowlevel.checkpoint()

    async def _list(self) -> tuple[list[Entry], str]:
        """Replicas that start together give shards away during their first load. Those objects are freed at once."""
        slots: list[Entry | None] = []
        taken = self.taking

        def take(parts: Parts) -> int | None:
            nonlocal taken
            if taken is not self.taking:
                taken, slots[:] = self.taking, [each if self._keeps(each) else None for each in slots]
            if (entry := self.entry_for(parts)) is None:
                return None
            slots.append(entry)
            return len(slots) - 1

        # A list whose pages expire starts again, and only the positions that it then gives count.
        positions, version = await self.collection.fetch(take)
        return [entry for position in positions if (entry := slots[position]) is not None], version

    async def _adopt(self, entries: list[Entry], touched: set[Key]) -> None:
        """Store the objects whose last event the watch has passed over. The others come by the watch."""
        store = self.store
        for number, entry in enumerate(entries, 1):
            key = entry.namespace, entry.name
            passed_over = key not in touched and (as_number(entry.version) or 0) <= store.position
            if passed_over and self._keeps(entry) and store.watched(key) is None:
                store.follow(key, entry, late=True)
            if number % BATCH == 0:
                await anyio.lowlevel.checkpoint()

    def _identify(self, parts: Parts) -> Identity | None:
        identity = identity_of(parts)
        return None if self.taking.isdisjoint(self.division.shards_of(identity, parts)) else identity

    def _tell(self, old: Entry | None, new: Entry | None, listed: bool) -> None:
        """An object that moves to another shard is announced as the update that it is, and then let go."""
        if self._keeps(new) or self._keeps(old):
            self._subscribers(old, new, listed)
        if new is not None:
            if not self._keeps(new):
                # So that a write of ours that is still masked is not taken for an object that has vanished.
                self.store.note_dropped(new.uid)
                self._evict(new)
        elif old is not None and not self._keeps(old):
            self._released((old.namespace, old.name), old.uid)

    def _evict(self, entry: Entry) -> None:
        self.store.evict(key := (entry.namespace, entry.name))
        self._released(key, entry.uid)

    def _keeps(self, entry: Entry | None) -> bool:
        return isinstance(entry, Placed) and not self.taking.isdisjoint(entry.shards)

    def _place(self, parts: Parts, identity: Identity, shards: frozenset[int] | None = None) -> Entry:
        plain = self._packer(parts, identity)
        shards = self.division.shards_of(identity, parts) if shards is None else shards
        return Placed(plain.namespace, plain.name, plain.uid, plain.version, plain.raw, plain.managed_fields, shards)


def _by_key(entries: list[Entry]) -> dict[Key, Entry]:
    return {(entry.namespace, entry.name): entry for entry in entries}
