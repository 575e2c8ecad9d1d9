"""An informer's objects in one namespace, or in all, and how they are kept current.

The watch is the main source. After our own write, the server's response is served until the watch catches up. If the
outcome of a write is unknown, its key is in doubt, and the next read asks the server.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import anyio
import anyio.lowlevel
import msgspec

from ctrlrt._cache.entry import Entry, Key, Packer, as_number, labels_of, same_version
from ctrlrt._cache.replay import replay
from ctrlrt._cache.rewinds import Checkpoint, Rewound
from ctrlrt._cache.scope import Scope
from ctrlrt._cache.store import Mask, Store
from ctrlrt._client.listing import BATCH, Collection
from ctrlrt._objects.envelope import Identity, Parts, identity_of

#: Receives the old entry (None for a new object), the new one (None for a deletion), and whether a list revealed it.
Listener = Callable[[Entry | None, Entry | None, bool], None]

# Past this, doubts that nobody has read are merged into one about everything.
_MAX_DOUBTS = 1024
# Past this, reading objects one by one takes longer than catching up on all of them.
_MAX_READS = 32
_EVERYTHING: Key = ("", "")


@dataclass(slots=True, eq=False)
class Doubt:
    """Ends when the watch reaches `version`, or with a read from the server."""

    version: float


Known = tuple[dict[Key, Mask], dict[Key, Doubt]]


class Partition:
    def __init__(
        self, collection: Collection, scope: Scope, listener: Listener, rewound: Callable[[], None] = lambda: None
    ) -> None:
        self.collection, self.store = collection, Store()
        #: Under a key without a name, a whole namespace is in doubt.
        self.doubts: dict[Key, Doubt] = {}
        self._scope, self._listener, self._rewound = scope, listener, rewound
        self._pack: Callable[[Parts, Identity], Entry] = Packer(
            collection.resource.gvk, collection.metadata_only, scope
        )
        self._catching_up = anyio.Lock()
        self._listed_at = 0
        #: Told when catching up shows that the store must be rebuilt.
        self.on_rewind: Callable[[Rewound], None] = lambda error: None

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.collection, self.store)

    def entry_for(self, parts: Parts, identity: Identity | None = None) -> Entry | None:
        """An entry that is held already is used again: a relist or an echo then costs no memory and little time.

        Only a sharded partition gives None, for an object that is not its to hold.
        """
        identity = identity or identity_of(parts)
        return self._held(identity) or self._pack(parts, identity)

    def _identify(self, parts: Parts) -> Identity | None:
        """None where `entry_for` would give no entry to keep."""
        return identity_of(parts)

    def _held(self, identity: Identity) -> Entry | None:
        held = self.store.get(identity.namespace, identity.name)
        if held is not None and held.version == identity.resource_version != "" and held.uid == identity.uid:
            return held
        return None

    def apply(self, kind: str, parts: Parts, identity: Identity) -> None:
        """Take in one event of the watch."""
        if kind == "BOOKMARK" or (entry := self.entry_for(parts, identity)) is None:
            self.store.advance(identity.resource_version)
            return
        old = self.store.follow((entry.namespace, entry.name), None if kind == "DELETED" else entry)
        self.store.advance(identity.resource_version)
        if kind == "DELETED":
            self._listener(entry, None, False)
        else:
            self._announce(old, entry, False)

    def known_so_far(self) -> Known:
        """The masks and doubts before a list is requested. That list is consistent, so `replace` drops them."""
        return self.store.masks.copy(), self.doubts.copy()

    async def replace(self, entries: list[Entry], version: str, overruled: Known) -> None:
        """Take in a whole list. It gives way to other tasks, which must not read the store meanwhile."""
        store = self.store
        store.lift_floors()
        for number, entry in enumerate(await _missing(store.all_watched(), entries), 1):
            store.follow((entry.namespace, entry.name), None)
            self._listener(entry, None, True)
            if number % BATCH == 0:
                await anyio.lowlevel.checkpoint()
        for number, entry in enumerate(entries, 1):
            old = store.follow((entry.namespace, entry.name), entry)
            if not same_version(old, entry):
                self._announce(old, entry, True)
            if number % BATCH == 0:
                await anyio.lowlevel.checkpoint()
        unheard = [shown for key in store.masks if (shown := store.get(*key)) and not store.has_heard_of(shown)]
        self._overrule(overruled)
        store.advance(version)
        self._listed_at = store.position
        for entry in unheard:
            self._note_if_vanished(entry)

    def _overrule(self, known: Known) -> None:
        masks, doubts = known
        for key, mask in masks.items():
            if self.store.masks.get(key) is mask:
                self.store.lift(key)
        for key, doubt in doubts.items():
            self._end_doubt(key, doubt)

    async def forget_history(self) -> None:
        """After a rewind. Entries stay for `replace` to compare with, but lose their versions, which will be reused."""
        self._rewound()
        self.store.forget_history()
        self.doubts, self._listed_at = {}, 0
        for number, entry in enumerate(self.store.all_watched(), 1):
            self.store.follow((entry.namespace, entry.name), msgspec.structs.replace(entry, version=""))
            if number % BATCH == 0:
                await anyio.lowlevel.checkpoint()

    async def announce_all(self) -> None:
        """Announce every object as new, so that no update predicate hides a change that a rewind undid."""
        for number, entry in enumerate(self.store.all_watched(), 1):
            self._listener(None, entry, True)
            if number % BATCH == 0:
                await anyio.lowlevel.checkpoint()

    def wrote(self, parts: Parts, identity: Identity, *, fits: bool) -> None:
        """Take in the reply to a write. It `fits` if it is in this informer's API version."""
        key, version = (identity.namespace, identity.name), as_number(identity.resource_version)
        if version is None:
            self.doubt(key)
        elif self.store.is_news(key, version) and not self.store.is_gone(key, identity.uid):
            if fits and (selected := self._selects(parts)) is not None:
                self.store.show(key, self._pack(parts, identity) if selected else None, version)
            else:
                self.doubt(key, version)
        elif version <= self._listed_at and fits and self._selects(parts):
            self._note_if_vanished(self._pack(parts, identity))

    def deleted(self, key: Key, uid: str) -> None:
        if not self.store.hide(key, uid):
            self.doubt(key)

    def overtaken(self, entry: Entry, *, missed_deletion: bool) -> None:
        """Another watch of this kind saw a change. If this one will too, readers must not get the older state."""
        key, store, scope = (entry.namespace, entry.name), self.store, self._scope
        if missed_deletion:
            if (shown := store.get(*key)) is not None and shown.uid == entry.uid:
                self.doubt(key)
        elif (version := as_number(entry.version)) and store.is_news(key, version):
            concerned = (
                not scope.selective
                or store.watched(key)
                or (scope.fields.empty and scope.labels.matches(labels_of(entry.raw)))
            )
            if concerned and not store.is_gone(key, entry.uid):
                self.doubt(key, version)

    def doubt(self, key: Key = _EVERYTHING, version: float = math.inf) -> None:
        if len(self.doubts) >= _MAX_DOUBTS:
            position = self.store.position
            self.doubts = {each: doubt for each, doubt in self.doubts.items() if doubt.version > position}
            if len(self.doubts) >= _MAX_DOUBTS // 2:
                self.doubts = {_EVERYTHING: Doubt(max(doubt.version for doubt in self.doubts.values()))}
        self.doubts[key] = Doubt(max(version, self.doubts[key].version if key in self.doubts else 0))

    async def settle(self, namespace: str = "", name: str = "") -> None:
        """End the doubts that bear on one object or, without a name, on a namespace or on everything."""
        if name:
            keys = [key for key in (_EVERYTHING, (namespace, ""), (namespace, name)) if key in self.doubts]
        else:
            keys = sorted(key for key in self.doubts if not namespace or key[0] in ("", namespace))
            open_doubts = [self.doubts[key].version for key in keys if self.doubts[key].version > self.store.position]
            if len(open_doubts) > _MAX_READS:
                self.doubt((namespace, ""), max(open_doubts))
                keys = sorted({(namespace, ""), *keys})
        for key in keys:
            if key[1]:
                await self._ask(key)
            else:
                async with self._catching_up:
                    await self._ask(key)

    async def _ask(self, key: Key) -> None:
        if (doubt := self.doubts.get(key)) is None:
            return
        if doubt.version <= self.store.position:
            self._end_doubt(key, doubt)
            return
        namespace, name = key
        covered = {key: doubt} if name else {k: d for k, d in self.doubts.items() if namespace in ("", k[0])}
        try:
            settled = await (self._read(namespace, name) if name else self._catch_up(namespace))
        except Rewound as error:
            self.on_rewind(error)
            return
        if settled:
            for each, ended in covered.items():
                self._end_doubt(each, ended)

    async def _read(self, namespace: str, name: str = "") -> bool:
        """Download one object or, without a name, all of them."""
        convert = self._any_entry if name else self.entry_for
        entries, listed_at = await self.collection.only(namespace, name).fetch(convert)
        found: dict[Key, Entry | None] = {(entry.namespace, entry.name): entry for entry in entries}
        for each in [(namespace, name)] if name else self.store.keys(namespace):
            found.setdefault(each, None)
        return self._show(found, as_number(listed_at), None if name else namespace)

    def _any_entry(self, parts: Parts) -> Entry:
        identity = identity_of(parts)
        return self._held(identity) or self._pack(parts, identity)

    async def _catch_up(self, namespace: str) -> bool:
        """Show readers a namespace, or all, as it is now, and download only what has changed.

        A consistent list of one item gives the server's version, and a short watch the changes up to it. If the
        server cannot vouch for that watch, a list of metadata tells which objects differ.
        """
        collection = self.collection.only(namespace, "")
        metadata, checkpoint = collection.as_metadata(), self.checkpoint()
        listed, listed_at, more = await collection.first()
        checkpoint.compare([], listed_at)
        if not (version := as_number(listed_at)):
            return await self._read(namespace)
        if more and version > self.store.position:
            # A replay builds on what the store holds, and the watch may not be back yet to check that.
            await checkpoint.verify()
        if version <= self.store.position:
            return True
        if more:
            if replayed := await replay(collection, self.store.position, version, self.entry_for):
                return self._show(*replayed, namespace)
            if version <= self.store.position:
                return True
            if collection.metadata_only:
                return await self._read(namespace)
            listed, listed_at = await metadata.fetch(self._identify)
        return await self._read_differing(namespace, listed, as_number(listed_at))

    async def _read_differing(self, namespace: str, listed: list[Identity], version: int | None) -> bool:
        found: dict[Key, Entry | None] = {(each.namespace, each.name): self._held(each) for each in listed}
        differing = [key for key, entry in found.items() if entry is None]
        if len(differing) > max(_MAX_READS, len(listed) // 2):
            return await self._read(namespace)
        for key in differing:
            await self._read(*key)
        for key in self.store.keys(namespace):
            found.setdefault(key, None)
        for key in differing:
            del found[key]
        return self._show(found, version, namespace)

    def _show(self, found: dict[Key, Entry | None], version: int | None, whole_namespace: str | None) -> bool:
        """Serve what was read. False if the doubt stays: without numeric versions, it does until the watch agrees."""
        store = self.store
        if version is None:
            behind = {key: entry for key, entry in found.items() if not same_version(store.watched(key), entry)}
            for key in found.keys() & store.masks.keys():
                store.lift(key)
            for key, entry in behind.items():
                store.show(key, entry, math.inf)
            return not behind
        for key, entry in found.items():
            covered_by_floor = whole_namespace is not None and key not in store.masks
            if not (covered_by_floor and same_version(store.get(*key), entry)) and store.is_news(key, version):
                # We may have deleted the object while the server was being asked.
                gone = entry.uid if entry and store.is_gone(key, entry.uid) else ""
                store.show(key, None if gone else entry, version, gone)
        if whole_namespace is not None:
            store.hold(whole_namespace, version)
        return True

    def _end_doubt(self, key: Key, doubt: Doubt) -> None:
        """A doubt that arose while the server was being asked is another one, and stays."""
        if self.doubts.get(key) is doubt:
            del self.doubts[key]

    def _selects(self, parts: Parts) -> bool | None:
        """None where only the server can tell: each kind has its own rules for fields."""
        if not self._scope.selective:
            return True
        if not self._scope.labels.matches(labels_of(msgspec.json.encode({"metadata": parts["metadata"]}))):
            return False
        return True if self._scope.fields.empty else None

    def _note_if_vanished(self, entry: Entry) -> None:
        """Announce an object that we wrote or read, but that was created and deleted while the watch was down."""
        store, key = self.store, (entry.namespace, entry.name)
        if not (store.watched(key) or store.get(*key) or store.has_heard_of(entry)):
            store.note_dropped(entry.uid)
            self._listener(None, entry, False)
            self._listener(entry, None, True)

    def _announce(self, old: Entry | None, new: Entry, listed: bool) -> None:
        if old is not None and old.uid != new.uid:
            self._listener(old, None, True)
            old = None
        self._listener(old, new, listed)


async def _missing(held: list[Entry], listed: list[Entry]) -> list[Entry]:
    if not held:
        return []
    names: dict[str, set[str]] = {}
    for number, entry in enumerate(listed, 1):
        names.setdefault(entry.namespace, set()).add(entry.name)
        if number % (40 * BATCH) == 0:
            await anyio.lowlevel.checkpoint()
    return [entry for entry in held if entry.name not in names.get(entry.namespace, ())]
