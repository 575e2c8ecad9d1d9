"""What predicates and handlers are given."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Generic, Literal, TypeVar

import msgspec

from ctrlrt._cache.entry import Entry
from ctrlrt._objects.differences import changed_paths
from ctrlrt._objects.envelope import Metadata, metadata_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.request import Request, located

T = TypeVar("T", covariant=True)
E = TypeVar("E")
K = TypeVar("K")

EventType = Literal["create", "update", "delete", "generic"]


class EventSummary(msgspec.Struct, frozen=True, gc=False):
    """What a waiting key keeps of an event. It holds no state of the object, so old versions can be freed."""

    type: EventType | Literal["resync"]
    gvk: GroupVersionKind
    namespace: str
    name: str
    uid: str
    old_version: str
    version: str
    paths: tuple[str, ...]
    #: It came from a list and not from the watch, so it may stand for several changes.
    listed: bool = False
    #: The name of the member that it happened in, if any.
    cluster: str = ""

    @property
    def request(self) -> Request:
        return Request(namespace=self.namespace, name=self.name)

    def __str__(self) -> str:
        return f"{self.type} {self.gvk.kind} {located(self.request, self.cluster)}"


class Event(Generic[T]):
    """Something happened to an object. `metadata` is cheap; `object` and `old` decode a private copy on each access."""

    __slots__ = (
        "_decode",
        "_entry",
        "_metadata",
        "_old_entry",
        "_summary",
        "cluster",
        "final_state_unknown",
        "gvk",
        "initial",
        "type",
    )

    def __init__(
        self,
        type: EventType,
        gvk: GroupVersionKind,
        decode: Callable[[Entry], T],
        entry: Entry,
        old_entry: Entry | None = None,
        initial: bool = False,
        final_state_unknown: bool = False,
        cluster: str = "",
    ) -> None:
        self.type, self.gvk = type, gvk
        #: The name of the member that it happened in. Empty unless the watch has `cluster=members`.
        self.cluster = cluster
        #: The object was there when the watch began, or when this replica took the work over.
        self.initial = initial
        #: The deletion itself was missed, so `object` is the last state that was seen.
        self.final_state_unknown = final_state_unknown
        self._decode, self._entry, self._old_entry = decode, entry, old_entry
        self._metadata: Metadata | None = None
        self._summary: EventSummary | None = None

    @property
    def request(self) -> Request:
        """The object's own key."""
        return Request(namespace=self._entry.namespace, name=self._entry.name)

    @property
    def metadata(self) -> Metadata:
        """The object's metadata, which can be read even if the object does not fit its model."""
        if self._metadata is None:
            self._metadata = metadata_of(self._entry.raw)
        return self._metadata

    @property
    def old_metadata(self) -> Metadata | None:
        """None unless this is an update."""
        return None if self._old_entry is None else metadata_of(self._old_entry.raw)

    @property
    def object(self) -> T:
        """Raises `DecodeError` if the object does not fit its model."""
        return self._decode(self._entry)

    @property
    def old(self) -> T | None:
        """None unless this is an update."""
        return None if self._old_entry is None else self._decode(self._old_entry)

    def __repr__(self) -> str:
        return f"Event({self})"

    def __str__(self) -> str:
        return f"{'resync' if is_resync(self) else self.type} {self.gvk.kind} {located(self.request, self.cluster)}"


class Replayed(Event[T]):
    """A create that is repeated for the sake of newly gained shards. It wakes no key of any other."""

    __slots__ = ("shards",)

    def __init__(
        self, gvk: GroupVersionKind, decode: Callable[[Entry], T], entry: Entry, shards: frozenset[int], cluster: str
    ) -> None:
        super().__init__("create", gvk, decode, entry, None, True, False, cluster)
        self.shards = shards


class Introduced(Event[T]):
    """A create that is repeated for the sake of new members. It wakes no key of any other."""

    __slots__ = ("members",)

    def __init__(
        self, gvk: GroupVersionKind, decode: Callable[[Entry], T], entry: Entry, members: frozenset[str], cluster: str
    ) -> None:
        super().__init__("create", gvk, decode, entry, None, True, False, cluster)
        self.members = members


class Relisted(Event[T]):
    """An event that a list revealed."""

    __slots__ = ()


def entry_of(event: Event[Any]) -> Entry:
    """The object in the form that the cache stores."""
    return event._entry


def as_created(event: Event[T]) -> Event[T]:
    """The object's new state, as a new process would find it."""
    return Event("create", event.gvk, event._decode, event._entry, cluster=event.cluster)


def is_resync(event: Event[Any]) -> bool:
    return event._entry is event._old_entry


def summarize(event: Event[Any]) -> EventSummary:
    """All the keys that one event wakes share the result."""
    if event._summary is None:
        old, new = event._old_entry, event._entry
        paths: tuple[str, ...] = ()
        if old is not None and old is not new:
            # An object that is nested too deeply to compare must still wake its keys.
            with suppress(RecursionError, msgspec.DecodeError):
                paths = changed_paths(old.raw, new.raw)
        kind: EventType | Literal["resync"] = "resync" if old is new else event.type
        listed = event.initial or isinstance(event, Relisted)
        before = old.version if old else ""
        event._summary = EventSummary(
            kind, event.gvk, new.namespace, new.name, new.uid, before, new.version, paths, listed, event.cluster
        )
    return event._summary


Predicate = Callable[[Event[E]], bool]
Handler = Callable[[Event[E]], Iterable[K] | Awaitable[Iterable[K]]]
