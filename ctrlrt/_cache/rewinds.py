"""Finds out whether the server still has the history that a store came from, which an etcd restore undoes.

Only consistent reads count as evidence. An API server that lags answers those as any other does, or refuses them.
"""

from typing import NamedTuple

from ctrlrt._cache.entry import Entry, as_number
from ctrlrt._cache.store import Store
from ctrlrt._client.listing import Collection
from ctrlrt._objects.envelope import Identity
from ctrlrt.errors import ApiError, Error


class Rewound(Error):
    """The server has lost changes that the cache has seen."""

    def __init__(self, evidence: str) -> None:
        super().__init__(f"the server's history was rewound, as by an etcd restore: {evidence}")


class _Witness(NamedTuple):
    namespace: str
    name: str
    uid: str
    version: str


class Checkpoint:
    """What a store knows at one moment. Every read that starts later must agree with it."""

    def __init__(self, collection: Collection, store: Store) -> None:
        self._collection, self._version, self._deleted = collection, store.newest_version(), store.deleted()
        last = max(store.all_watched(), key=lambda entry: as_number(entry.version) or 0, default=None)
        # Not the entry itself: a checkpoint lasts as long as its watch, and must keep no deleted object in memory.
        self._witness = last and _Witness(last.namespace, last.name, last.uid, last.version)

    def compare(self, entries: list[Entry], version: str) -> None:
        """Raises `Rewound` if a consistent list contradicts this."""
        if 0 < (as_number(version) or 0) < self._version:
            raise Rewound(f"it is at resourceVersion {version}, and the cache at {self._version}")
        if self._deleted and any(entry.uid in self._deleted for entry in entries):
            raise Rewound("an object that was deleted is back")

    async def verify(self) -> None:
        """Check with one or two small reads. Raises `Rewound`, or the error of a request that is worth retrying."""
        collection, witness = self._collection, self._witness
        if not self._version:
            return
        # Any name will do to learn the server's version, and with a namespace it is one key in etcd.
        anywhere = collection.namespace or ("default" if collection.resource.namespaced else "")
        one = collection.only(witness.namespace, witness.name) if witness else collection.only(anywhere, "any")
        try:
            found, version, _ = await one.first()
            self.compare([], version)
            # The new history may have overtaken the cache already. It then lacks the last change that the cache saw.
            if witness and as_number(witness.version) and not _holds(found, witness):
                found, version, _ = await one.first(resourceVersion=witness.version, resourceVersionMatch="Exact")
                if version == witness.version and not _holds(found, witness):
                    raise Rewound(f"the change at resourceVersion {version} is gone")
        except ApiError as error:
            # Other refusals would only be repeated, such as 410 for a version that has been compacted.
            if error.code == 429 or error.code >= 500:
                raise


def _holds(found: list[Identity], witness: _Witness) -> bool:
    return any((each.uid, each.resource_version) == (witness.uid, witness.version) for each in found)
