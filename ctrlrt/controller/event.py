"""What predicates and handlers are given."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, Literal, TypeVar

from ctrlrt.cache.entry import Entry
from ctrlrt.objects.envelope import Metadata, metadata_of
from ctrlrt.objects.gvk import GroupVersionKind
from ctrlrt.objects.request import Request

T = TypeVar("T", covariant=True)
E = TypeVar("E")
K = TypeVar("K")

EventType = Literal["create", "update", "delete", "generic"]


class Event(Generic[T]):
    """Something happened to an object. `metadata` is cheap; `object` and `old` decode a private copy on each access."""

    __slots__ = ("_decode", "_entry", "_metadata", "_old_entry", "final_state_unknown", "gvk", "initial", "type")

    def __init__(
        self,
        type: EventType,
        gvk: GroupVersionKind,
        decode: Callable[[Entry], T],
        entry: Entry,
        old_entry: Entry | None = None,
        initial: bool = False,
        final_state_unknown: bool = False,
    ) -> None:
        self.type, self.gvk = type, gvk
        #: The object was there when the watch began, or when this replica took the work over.
        self.initial = initial
        #: The deletion itself was missed, so `object` is the last state that was seen.
        self.final_state_unknown = final_state_unknown
        self._decode, self._entry, self._old_entry = decode, entry, old_entry
        self._metadata: Metadata | None = None

    @property
    def request(self) -> Request:
        """The object's own key."""
        return Request(namespace=self._entry.namespace, name=self._entry.name)

    @property
    def metadata(self) -> Metadata:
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
        return f"{'resync' if is_resync(self) else self.type} {self.gvk.kind} {self.request}"


class Replayed(Event[T]):
    """A create that is repeated for the sake of newly gained shards. It wakes no key of any other."""

    __slots__ = ("_shards",)

    def __init__(
        self, gvk: GroupVersionKind, decode: Callable[[Entry], T], entry: Entry, shards: frozenset[int]
    ) -> None:
        super().__init__("create", gvk, decode, entry, None, True)
        self._shards = shards


def is_resync(event: Event[Any]) -> bool:
    return event._entry is event._old_entry


Predicate = Callable[[Event[E]], bool]
Handler = Callable[[Event[E]], Iterable[K] | Awaitable[Iterable[K]]]
