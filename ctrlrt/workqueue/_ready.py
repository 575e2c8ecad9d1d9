"""The order in which ready keys are handed out."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Container, Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

MAX_PASSED_OVER = 9


class ReadyKeys(Generic[K]):
    """Higher priority first, then first come. But the oldest key is passed over at most nine times in a row.

    So low priorities get a tenth of the turns under any load, and no backlog of them can take more than that.
    """

    def __init__(self) -> None:
        # Both are OrderedDicts because finding a plain dict's first key slows down as keys are deleted.
        self._by_age: OrderedDict[K, tuple[int, float]] = OrderedDict()
        self._levels: dict[int, OrderedDict[K, None]] = {}
        self._priorities: list[int] = []
        self._passed_over = 0

    def __len__(self) -> int:
        return len(self._by_age)

    def __contains__(self, key: K) -> bool:
        return key in self._by_age

    def __iter__(self) -> Iterator[K]:
        return iter(self._by_age)

    def depths(self) -> dict[int, int]:
        return {priority: len(level) for priority, level in self._levels.copy().items()}

    def put(self, key: K, priority: int, now: float) -> bool:
        """Add the key or raise its priority, and tell whether it is new. A raised key keeps its age."""
        known = self._by_age.get(key)
        if known is not None:
            if priority <= known[0]:
                return False
            self._leave_level(key, known[0])
            now = known[1]
        level = self._levels.get(priority)
        if level is None:
            insort(self._priorities, priority)
            level = self._levels[priority] = OrderedDict()
        level[key] = None
        self._by_age[key] = priority, now
        return known is None

    def take(self, held: Container[K]) -> tuple[K, int, float] | None:
        """Remove the next key that is not held, and give it with its priority and the time it became ready."""
        for oldest in self._by_age:
            if oldest not in held:
                break
        else:
            return None
        key = self._most_urgent(held, oldest) if self._passed_over < MAX_PASSED_OVER else oldest
        self._passed_over = 0 if key is oldest or key == oldest else self._passed_over + 1
        priority, since = self._by_age.pop(key)
        self._leave_level(key, priority)
        return key, priority, since

    def discard(self, key: K) -> None:
        known = self._by_age.pop(key, None)
        if known is not None:
            self._leave_level(key, known[0])

    def clear(self) -> None:
        self._by_age.clear()
        self._levels.clear()
        self._priorities.clear()

    def _most_urgent(self, held: Container[K], free: K) -> K:
        for priority in reversed(self._priorities):
            for key in self._levels[priority]:
                if key is free or key not in held:
                    return key
        return free

    def _leave_level(self, key: K, priority: int) -> None:
        level = self._levels[priority]
        del level[key]
        if not level:
            del self._levels[priority]
            del self._priorities[bisect_left(self._priorities, priority)]
