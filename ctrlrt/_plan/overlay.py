"""The objects of one API server that a plan has written, and the events that those writes would cause.

A plan's watches bring its own events alone, so edits that others make meanwhile cannot keep it running. Its
resourceVersions lie above any that a server gives out, which makes the cache take them for the newest.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

from ctrlrt._objects import Json
from ctrlrt._objects.patches import same
from ctrlrt._plan.result import Change
from ctrlrt._plan.upstream import Address
from ctrlrt._telemetry.reconciliation import current_reconciliation

FIRST_VERSION = 2**62

#: A namespace and a name.
Key = tuple[str, str]


@dataclass
class Record:
    """One object. From its first write on, the plan reads it here and no longer from the server.

    The documents are replaced and never edited, so they may share values.
    """

    #: As the server had it. None if it had none.
    base: Json | None
    current: Json | None
    unverified: str = ""
    controllers: dict[str, None] = field(default_factory=dict)
    generated_name: bool = False
    #: The resourceVersion of its first planned change.
    first_change: int = 0

    @property
    def is_stored(self) -> bool:
        """Whether the server has this very object, so that a write to it can be tried there."""
        return self.base is not None and self.current is not None and _uid(self.base) == _uid(self.current)


class Transition(NamedTuple):
    version: int
    old: Json | None
    new: Json | None


class Listed(NamedTuple):
    """What a list first showed of an object, and so what the cache may hold."""

    uid: str
    version: str
    labels: dict[str, str] | None


class Shelf:
    """The records and events of one kind, in all its versions."""

    def __init__(self) -> None:
        self.records: dict[Key, Record] = {}
        self.listed: dict[Key, Listed] = {}
        self.locks: defaultdict[Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.history: list[Transition] = []
        self.watched = False
        self.grown = asyncio.Event()

    @property
    def version(self) -> int:
        return self.history[-1].version if self.history else FIRST_VERSION


@dataclass
class Activity:
    """What the overlays of all servers tell the engine."""

    #: How many writes have changed something.
    changes: int = 0
    #: How many requests are under way.
    requests: int = 0
    #: How many keys, of all controllers, did not come from a planned object.
    first_keys: int = 0
    #: The controller and key of each reconcile that has changed something. The scheduler takes them out.
    writers: set[tuple[str, object]] = field(default_factory=set)
    notes: dict[str, None] = field(default_factory=dict)
    versions: Iterator[int] = field(default_factory=lambda: count(FIRST_VERSION + 1))


class Overlay:
    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        self.shelves: defaultdict[tuple[str, str], Shelf] = defaultdict(Shelf)

    def shelf(self, address: Address) -> Shelf:
        return self.shelves[address.group, address.plural]

    def find(self, address: Address) -> Record | None:
        return self.shelf(address).records.get((address.namespace, address.name))

    def is_news(self, address: Address, live: Json | None) -> bool:
        """Whether somebody has changed the object since the cache listed it."""
        shelf = self.shelf(address)
        listed = shelf.listed.get((address.namespace, address.name))
        return shelf.watched and (listed and listed.version) != (live and live["metadata"].get("resourceVersion"))

    def pin(self, address: Address, live: Json | None) -> Record:
        """Begin a record. A cache that has an older state hears of this one, so that it meets at most one conflict."""
        if (record := self.find(address)) is not None:
            return record
        shelf, key = self.shelf(address), (address.namespace, address.name)
        if self.is_news(address, live):
            old = live
            if (listed := shelf.listed.get(key)) and (live is None or listed.labels != live["metadata"].get("labels")):
                identity = {"namespace": key[0], "name": key[1], "uid": listed.uid, "resourceVersion": listed.version}
                old = {"apiVersion": address.api_version, "metadata": {**identity, "labels": listed.labels or {}}}
            _publish(shelf, Transition(next(self.activity.versions), old, live))
        record = shelf.records[key] = Record(live, live)
        return record

    def commit(self, address: Address, record: Record, new: Json | None, unverified: str) -> Json | None:
        """Make `new` the object's state, and return it with its resourceVersion."""
        old = record.current
        if old is new or (old and new and same(_without_times(old), _without_times(new))):
            return old
        version = next(self.activity.versions)
        record.current = new = new and with_metadata(new, resourceVersion=str(version))
        record.unverified = record.unverified or unverified
        record.first_change = record.first_change or version
        self.activity.changes += 1
        if reconciliation := current_reconciliation.get():
            record.controllers[reconciliation.controller] = None
            self.activity.writers.add((reconciliation.controller, reconciliation.key))
        if old and not new:
            old = with_metadata(old, resourceVersion=str(version))
        _publish(self.shelf(address), Transition(version, old, new))
        return new

    def changes(self, cluster: str) -> Iterator[tuple[int, Change]]:
        """Each net change, with a number that orders them."""
        for shelf in self.shelves.values():
            for (namespace, name), record in shelf.records.items():
                for action, before, after in _net(record):
                    subject = after or before
                    assert subject is not None
                    if after is not None:
                        after = with_metadata(
                            after, resourceVersion=before and before["metadata"].get("resourceVersion")
                        )
                    change = Change(
                        action,
                        subject["apiVersion"],
                        subject["kind"],
                        namespace,
                        name,
                        before,
                        after,
                        cluster,
                        record.unverified,
                        tuple(record.controllers),
                        record.generated_name,
                    )
                    yield record.first_change, change


def with_metadata(document: Json, **fields: object) -> Json:
    """A copy with these fields of the metadata set, or for None removed."""
    metadata = {**(document.get("metadata") or {}), **fields}
    return {**document, "metadata": {name: value for name, value in metadata.items() if value is not None}}


def _publish(shelf: Shelf, transition: Transition) -> None:
    shelf.history.append(transition)
    shelf.grown.set()
    shelf.grown.clear()


def _net(record: Record) -> Iterator[tuple[Literal["create", "update", "delete"], Json | None, Json | None]]:
    base, current = record.base, record.current
    if base and current and record.is_stored:
        if "deletionTimestamp" in current["metadata"].keys() - base["metadata"].keys():
            yield "delete", base, current
        elif not same(_content(base), _content(current)):
            yield "update", base, current
        return
    if base:
        yield "delete", base, None
    if current:
        yield "create", None, current


def _uid(document: Json) -> object:
    return document["metadata"].get("uid")


def _content(document: Json) -> Json:
    return with_metadata(document, resourceVersion=None, generation=None, managedFields=None)


def _without_times(document: Json) -> Json:
    entries = [{**entry, "time": ""} for entry in document["metadata"].get("managedFields") or ()]
    entries.sort(key=lambda entry: [entry.get(name, "") for name in ("manager", "operation", "subresource")])
    return with_metadata(document, resourceVersion=None, managedFields=entries)
