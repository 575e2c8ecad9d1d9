"""The objects of one watch, with masks over those of which we know a newer state.

Readers see the newest that is known. The watch's own entry for a masked key waits in the mask, so that events stay
in the watch's order, and returns once the watch has caught up.
"""

import heapq
import math
from collections import OrderedDict
from dataclasses import dataclass

from ctrlrt._cache.entry import Entry, Key, as_number, same_version
from ctrlrt._cache.index import Index, Indexer

_NONE: dict[str, Entry] = {}


@dataclass(slots=True, eq=False)
class Mask:
    """Holds until the watch has reached `version`, and has dropped the UID `gone` if there is one."""

    watched: Entry | None
    version: float
    gone: str = ""


class _Recent(OrderedDict[str, None]):
    def add(self, uid: str) -> None:
        self[uid] = None
        if len(self) > 256:
            self.popitem(last=False)


class Store:
    def __init__(self) -> None:
        self.size = 0
        self.indexes: dict[object, Index] = {}
        self.masks: dict[Key, Mask] = {}
        self._namespaces: dict[str, dict[str, Entry]] = {}
        #: How far the watch has come.
        self.position = 0
        self._due: list[tuple[float, Key]] = []
        # For a namespace, or under "" for all, the version of a list that readers have been shown whole.
        self._floors: dict[str, int] = {}
        # UIDs that the watch dropped: a deletion's event often comes before the reply to its request.
        self._dropped = _Recent()
        # UIDs that we deleted: under a selector, a lagging watch can drop one and then bring it back.
        self._deleted = _Recent()

    def get(self, namespace: str, name: str) -> Entry | None:
        return self._namespaces.get(namespace, _NONE).get(name)

    def entries(self, namespace: str = "") -> list[Entry]:
        if namespace:
            return list(self._namespaces.get(namespace, _NONE).values())
        return [entry for names in self._namespaces.values() for entry in names.values()]

    def index(self, name: object, indexer: Indexer) -> Index:
        """Ask again after each `await`: compacting drops the indexes, and one that was dropped hears of no change."""
        if name not in self.indexes:
            self.indexes[name] = Index(indexer, self.entries())
        return self.indexes[name]

    def tables(self) -> list[dict[str, Entry]]:
        """The store's own dicts, for a caller that replaces entries by equal ones."""
        return list(self._namespaces.values())

    def keys(self, namespace: str) -> list[Key]:
        """The keys, including those that a mask hides."""
        shown = [(entry.namespace, entry.name) for entry in self.entries(namespace)]
        return shown + [key for key in self.masks if namespace in ("", key[0])]

    def watched(self, key: Key) -> Entry | None:
        return self.masks[key].watched if key in self.masks else self.get(*key)

    def all_watched(self) -> list[Entry]:
        if not self.masks:
            return self.entries()
        plain = [entry for entry in self.entries() if (entry.namespace, entry.name) not in self.masks]
        return plain + [mask.watched for mask in self.masks.values() if mask.watched is not None]

    def follow(self, key: Key, entry: Entry | None, *, late: bool = False) -> Entry | None:
        """Store the watch's entry for a key, and return the previous one.

        It is `late` if the watch has passed over its event, and a list has now shown that it is still current.
        """
        if self._floors and not late and key not in self.masks and (floor := self._floor(key[0])):
            self.show(key, self.get(*key), floor)
        if entry is not None and entry.uid in self._deleted and key not in self.masks:
            self.show(key, None, 0, gone=entry.uid)
        if (mask := self.masks.get(key)) is None:
            old = self._set(key, entry)
        else:
            old, mask.watched = mask.watched, entry
            if mask.gone:
                self._lift_if_passed(key, self.position)
        if old is not None and (entry is None or entry.uid != old.uid):
            self._dropped.add(old.uid)
        return old

    def evict(self, key: Key) -> None:
        """Let go of the watch's entry for an object that is not known to be gone."""
        if (mask := self.masks.get(key)) is None:
            self._set(key, None)
        else:
            mask.watched = None
            self._lift_if_passed(key, self.position)

    def advance(self, version: str) -> None:
        """Note that the watch has delivered every event up to `version`."""
        self.position = position = as_number(version) or 0
        while self._due and self._due[0][0] <= position:
            self._lift_if_passed(heapq.heappop(self._due)[1], position)
        if self._floors:
            self._floors = {namespace: floor for namespace, floor in self._floors.items() if floor > position}

    def is_news(self, key: Key, version: int) -> bool:
        """Whether readers may be seeing something older than the key's state at `version`."""
        mask = self.masks.get(key)
        return version > max(self.position, self._floor(key[0]), mask.version if mask else 0)

    def is_gone(self, key: Key, uid: str) -> bool:
        return uid in self._deleted or (key in self.masks and self.masks[key].gone == uid != "")

    def has_heard_of(self, entry: Entry) -> bool:
        """Whether the watch holds this very object, or has lately dropped it."""
        watched = self.watched((entry.namespace, entry.name))
        return (watched is not None and watched.uid == entry.uid) or entry.uid in self._dropped

    def note_dropped(self, uid: str) -> None:
        self._dropped.add(uid)

    def show(self, key: Key, entry: Entry | None, version: float, gone: str = "") -> None:
        """Show readers `entry` until the watch reaches `version`."""
        self.masks[key] = Mask(self.watched(key), version, gone)
        self._set(key, entry)
        if version < math.inf:
            heapq.heappush(self._due, (version, key))

    def hide(self, key: Key, uid: str) -> bool:
        """Lay a tombstone over an object that is gone. False if readers see another, whose age is then unknown."""
        shown, known = self.get(*key), uid in self._dropped or self.is_gone(key, uid)
        if uid:
            self._deleted.add(uid)
        if shown is None or shown.uid != uid:
            return known
        self.show(key, None, self.masks[key].version if key in self.masks else 0, gone=uid)
        return True

    def hold(self, namespace: str, version: int) -> None:
        """Readers now see a whole namespace as of `version`, so older events must not show."""
        if version > self.position:
            self._floors[namespace] = max(version, self._floors.get(namespace, 0))

    def lift(self, key: Key) -> None:
        if (mask := self.masks.pop(key, None)) is not None:
            self._set(key, mask.watched)

    def lift_floors(self) -> None:
        self._floors.clear()

    def newest_version(self) -> int:
        """The highest resourceVersion that the server is known to have reached."""
        masked = (int(mask.version) for mask in self.masks.values() if mask.version < math.inf)
        return max([self.position, *self._floors.values(), *masked])

    def deleted(self) -> frozenset[str]:
        """UIDs that we have lately deleted."""
        return frozenset(self._deleted)

    def forget_history(self) -> None:
        """Drop the masks, versions and deleted UIDs, which a restore makes wrong. The watch's entries remain."""
        for key in list(self.masks):
            self.lift(key)
        self.position = 0
        for record in (self._due, self._floors, self._dropped, self._deleted):
            record.clear()

    def _floor(self, namespace: str) -> int:
        return max(self._floors.get(namespace, 0), self._floors.get("", 0)) if self._floors else 0

    def _lift_if_passed(self, key: Key, position: int) -> None:
        mask = self.masks.get(key)
        if mask is None or mask.version > position:
            return
        if mask.watched and self.is_gone(key, mask.watched.uid):
            mask.gone = mask.watched.uid
            self._set(key, None)
        else:
            self.lift(key)

    def _set(self, key: Key, entry: Entry | None) -> Entry | None:
        namespace, name = key
        names = self._namespaces.get(namespace, _NONE)
        old = names.get(name)
        if entry is not None:
            if names is _NONE:
                names = self._namespaces[namespace] = {}
            # The entry's own string, so that the name is held once.
            names[entry.name] = entry
        elif old is not None:
            del names[name]
            if not names:
                del self._namespaces[namespace]
        self.size += (entry is not None) - (old is not None)
        if self.indexes and not same_version(old, entry):
            for index in self.indexes.values():
                index.note(key, entry)
        return old
