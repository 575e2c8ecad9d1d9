"""The record, on a parent, of the member clusters and selected namespaces that may hold its children.

Such a place can be out of reach when the parent is deleted, and then only the record tells whether to wait for it. A
place is recorded before the first write there, and dropped once the server has confirmed that it holds no child.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal, NamedTuple

import anyio
import msgspec

from ctrlrt._client.client import parts_of_client
from ctrlrt._controller.children.deleting import handle_of
from ctrlrt._controller.children.kinds import metadata_in
from ctrlrt._controller.children.marks import places_annotation_of
from ctrlrt._controller.children.membership import UNRECORDED, ChildSet
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import Metadata
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import Resource, Unstructured
from ctrlrt.errors import Conflict

_ATTEMPTS = 5
# How many places one write records ahead of their use. All of an object's annotations must fit in 256 KiB.
_MAX_SPARE = 500


class Place(NamedTuple):
    sort: Literal["cluster", "namespace"]
    name: str


class _Record(msgspec.Struct, omit_defaults=True):
    #: The parent's, since a copy of the parent has none of its children.
    uid: str
    clusters: list[str] = []
    namespaces: list[str] = []


_decode = msgspec.json.Decoder(_Record).decode


class Places:
    """For one reconcile. A record that was lost, or that somebody else wrote, counts as naming all `members`.

    `parent` is the object that the reconciler holds, which a write keeps up to date.
    """

    def __init__(
        self, children: ChildSet, members: Callable[[], Iterable[str]], parent: Resource | None = None
    ) -> None:
        self._set, self._members, self._parent = children, members, parent
        self._keys = [places_annotation_of(name) for name in children.names]
        self._view = KindView(children.parent_kind, Unstructured)
        seen = self._read(parent.metadata.annotations) if parent else None
        self.missing, self._recorded = seen is None, seen or set()
        #: Whether this reconcile has come to a new place.
        self.extended = False
        self._spare: set[Place] = set()
        self._lock = anyio.Lock(fast_acquire=True)

    def __contains__(self, place: Place) -> bool:
        return place in self._recorded

    def __bool__(self) -> bool:
        return bool(self._recorded)

    def named(self, sort: str) -> list[str]:
        """Without those that this reconcile has only recorded ahead of their use."""
        return sorted(place.name for place in self._recorded - self._spare if place.sort == sort)

    def may_hold(self, place: Place) -> bool:
        return place in self._recorded and place not in self._spare

    async def begin(self, *, new: bool) -> None:
        """Give the parent a record, even an empty one, so that its loss can be noticed."""
        await self._save(new=new)

    async def load(self) -> None:
        """Ask the server for the record."""
        self._recorded = (await self._fetch(new=False))[1]

    async def add(self, place: Place, likely: Callable[[], Iterable[str]] = tuple) -> None:
        """Call it before a write there.

        A write of the parent for each place would cost the square of their number. So a reconcile's second new place
        also records the `likely` next ones, and `drop` takes back those that were not used.
        """
        if self.may_hold(place):
            return
        async with self._lock:
            if place not in self._recorded:
                ahead = sorted(likely(), key=lambda name: (name < place.name, name)) if self.extended else []
                new = [each for name in ahead if (each := Place(place.sort, name)) not in self._recorded]
                await self._save(add=[place], spare=new[:_MAX_SPARE])
                self.extended = True
            self._spare.discard(place)

    async def drop(self, empty: Collection[Place] = ()) -> None:
        """Forget places that hold no child, and those that were recorded ahead in vain."""
        if empty or self._spare:
            async with self._lock:
                await self._save(drop=empty, drop_spare=True)

    async def _save(
        self,
        *,
        add: Collection[Place] = (),
        spare: Collection[Place] = (),
        drop: Collection[Place] = (),
        drop_spare: bool = False,
        new: bool = False,
    ) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            metadata, stored = await self._fetch(new=new)
            wanted = stored.union(add, spare).difference(drop, self._spare if drop_spare else ())
            try:
                await self._write(metadata, wanted)
            except Conflict:
                if not attempts_left:
                    raise
            else:
                self._recorded, self._spare = wanted, self._spare.union(set(spare) - stored) & wanted
                return

    async def _fetch(self, *, new: bool) -> tuple[Metadata, set[Place]]:
        """The whole object is fetched, since only that has its managedFields."""
        parent = self._set.parent
        raw = await parts_of_client(self._set.client).sender.live.fetch(self._view, parent.namespace, parent.name)
        if raw is None or (live := msgspec.json.decode(raw))["metadata"]["uid"] != self._set.uid:
            raise Conflict(f"{parent} has gone during the pass", code=409, reason="Conflict")
        stored = self._read((metadata := metadata_in(live)).annotations)
        if new if stored is None else not self._is_edited(live):
            return metadata, stored or set()
        self._spare.clear()
        return metadata, {*(self._recorded if stored is None else stored), *map(in_cluster, self._members())}

    async def _write(self, metadata: Metadata, places: set[Place]) -> None:
        clusters, namespaces = (sorted(n for s, n in places if s == sort) for sort in ("cluster", "namespace"))
        text = msgspec.json.encode(_Record(self._set.uid, clusters, namespaces)).decode()
        change = {**dict.fromkeys(self._keys), self._keys[0]: text}
        if all(metadata.annotations.get(key) == value for key, value in change.items()):
            return
        # The reconciler's object must not take on a spec that the pass has not seen.
        parent = self._parent
        if parent is None or parent.metadata.resource_version != metadata.resource_version:
            parent = handle_of(self._view, metadata)
        await self._set.client.patch(parent, {"metadata": {"annotations": change}}, field_manager=self._set.names[0])

    def _read(self, annotations: Mapping[str, str]) -> set[Place] | None:
        try:
            records = [_decode(annotations[key]) for key in self._keys if key in annotations]
        except (msgspec.DecodeError, RecursionError):
            return None
        if not (records := [record for record in records if record.uid == self._set.uid]):
            return None
        clusters = {in_cluster(name) for record in records for name in record.clusters}
        return clusters | {in_namespace(name) for record in records for name in record.namespaces}

    def _is_edited(self, live: Json) -> bool:
        """As by `kubectl replace` with an old copy. Whoever changes a field takes it from its earlier managers."""
        return any(
            f"f:{key}" in entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:annotations", ())
            for entry in live["metadata"].get("managedFields", ())
            if entry.get("manager") not in (*self._set.names, UNRECORDED)
            for key in self._keys
        )


def in_cluster(name: str) -> Place:
    return Place("cluster", name)


def in_namespace(name: str) -> Place:
    return Place("namespace", name)
