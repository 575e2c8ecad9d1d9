"""From values that a function finds in objects, back to those objects."""

from collections.abc import Callable, Iterable

from ctrlrt._cache.entry import Entry, Key
from ctrlrt.errors import DecodeError

Indexer = Callable[[Entry], tuple[str, ...]]


class Index:
    """Changes are queued, and indexed just before a look-up, so an unused index costs no decoding."""

    def __init__(self, indexer: Indexer, entries: Iterable[Entry]) -> None:
        self._indexer = indexer
        self._keys: dict[str, set[Key]] = {}
        self._values: dict[Key, tuple[str, ...]] = {}
        self.pending = {(entry.namespace, entry.name): entry for entry in entries}
        #: Objects whose values are not known, so that any look-up might be missing them.
        self.invalid: dict[Key, DecodeError] = {}

    def note(self, key: Key, entry: Entry | None) -> None:
        if entry is None:
            self.pending.pop(key, None)
            self._drop(key)
        else:
            self.pending[key] = entry

    def work_in(self, limit: int) -> None:
        for _ in range(min(limit, len(self.pending))):
            key, entry = self.pending.popitem()
            self._drop(key)
            try:
                values = self._indexer(entry)
            except DecodeError as error:
                self.invalid[key] = error.with_traceback(None)
                continue
            if values:
                self._values[key] = values
                for value in values:
                    self._keys.setdefault(value, set()).add(key)

    def keys(self, value: str) -> Iterable[Key]:
        return self._keys.get(value, ())

    def _drop(self, key: Key) -> None:
        self.invalid.pop(key, None)
        for value in self._values.pop(key, ()):
            keys = self._keys[value]
            keys.discard(key)
            if not keys:
                del self._keys[value]
