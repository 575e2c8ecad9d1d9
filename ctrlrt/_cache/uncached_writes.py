"""Our latest writes in namespaces that the cache does not hold, which a list of all namespaces would miss."""

from collections import defaultdict

from ctrlrt._cache.entry import Entry, Key
from ctrlrt._cache.scope import Scope
from ctrlrt._objects.envelope import identity_in
from ctrlrt._objects.gvk import GroupVersionKind

# Of each kind. Nothing tells when these objects are deleted, so without a limit they would pile up.
_MAX_OBJECTS = 64


class UncachedWrites:
    def __init__(self) -> None:
        self._by_kind: defaultdict[tuple[str, str], dict[Key, Entry]] = defaultdict(dict)

    def note(self, gvk: GroupVersionKind, raw: bytes) -> None:
        identity, entries = identity_in(raw), self._by_kind[gvk.group, gvk.kind]
        key = identity.namespace, identity.name
        entries.pop(key, None)
        entries[key] = Entry(*key, identity.uid, identity.resource_version, raw)
        if len(entries) > _MAX_OBJECTS:
            del entries[next(iter(entries))]

    def forget(self, gvk: GroupVersionKind, entry: Entry) -> None:
        """A later write of the same name stays."""
        entries, key = self._by_kind[gvk.group, gvk.kind], (entry.namespace, entry.name)
        if entries.get(key) is entry:
            del entries[key]

    def outside(self, gvk: GroupVersionKind, scope: Scope) -> list[Entry]:
        entries = self._by_kind.get((gvk.group, gvk.kind), {})
        return [entry for entry in entries.values() if not scope.covers(entry.namespace)]
