"""A work queue whose keys are divided into lanes, none of which can hold up another."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Container, Hashable, Iterator
from typing import Any, TypeVar

from ctrlrt.workqueue._queue import WorkQueue
from ctrlrt.workqueue._ready import ReadyKeys

K = TypeVar("K", bound=Hashable)


class _ReadyLanes(ReadyKeys[K]):
    """Lanes take turns, and priorities count within a lane. One with no key ready or held costs nothing."""

    def __init__(self, lane_of: Callable[[K], str], width: int) -> None:
        self._lane_of, self._width = lane_of, width
        self._lanes: dict[str, ReadyKeys[K]] = {}
        self._held = Counter[str]()
        # The lanes that may have a key to give. A full one is looked at again only when it gets or finishes a key.
        self._turns: OrderedDict[str, None] = OrderedDict()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, key: K) -> bool:
        return (lane := self._lanes.get(self._lane_of(key))) is not None and key in lane

    def __iter__(self) -> Iterator[K]:
        return (key for lane in self._lanes.values() for key in lane)

    def depths(self) -> dict[int, int]:
        return sum((Counter(lane.depths()) for lane in self._lanes.copy().values()), Counter[int]())

    def put(self, key: K, priority: int, now: float) -> bool:
        if (name := self._lane_of(key)) not in self._lanes:
            self._lanes[name] = ReadyKeys()
        self._turns[name] = None
        self._count += (new := self._lanes[name].put(key, priority, now))
        return new

    def take(self, held: Container[K]) -> tuple[K, int, float] | None:
        while self._turns:
            name, _ = self._turns.popitem(last=False)
            if self._held[name] < self._width and (taken := self._lanes[name].take(held)):
                self._held[name] += 1
                self._turns[name] = None
                self._note_removal(name)
                return taken
        return None

    def discard(self, key: K) -> None:
        if key in self:
            self._lanes[name := self._lane_of(key)].discard(key)
            self._note_removal(name)

    def clear(self) -> None:
        self._lanes.clear()
        self._turns.clear()
        self._count = 0

    def done(self, key: K) -> bool:
        """Returns whether other keys wait in its lane."""
        self._held[name := self._lane_of(key)] -= 1
        if not self._held[name]:
            del self._held[name]
        if name in self._lanes:
            self._turns[name] = None
        return name in self._lanes

    def _note_removal(self, name: str) -> None:
        self._count -= 1
        if not self._lanes[name]:
            del self._lanes[name]
            self._turns.pop(name, None)


class LanedQueue(WorkQueue[K]):
    """At most `width` keys of one lane are held at a time. The other arguments are those of `WorkQueue`."""

    _ready: _ReadyLanes[K]

    def __init__(self, lane_of: Callable[[K], str], width: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._ready = _ReadyLanes(lane_of, width)

    def done(self, key: K) -> None:
        if key in self._held and self._ready.done(key):
            self._wake_one()
        super().done(key)
