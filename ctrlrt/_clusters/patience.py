"""Time limits that do not blame a member for our own busy event loop."""

import asyncio
import math
from collections.abc import Callable

_STEP = 0.2


class Patience:
    """Calls `spent` every `seconds`, until the `with` block ends.

    It counts short timers, each of which takes a turn of the loop, as each step of a handshake or a request does. So
    when many members join at once, or a reconciler blocks the loop, the limit stretches as the requests do.
    """

    def __init__(self, seconds: float, spent: Callable[[], object]) -> None:
        self._steps = self._left = math.ceil(seconds / _STEP)
        self._step, self._spent = seconds / self._steps, spent

    def __enter__(self) -> None:
        self._set_timer()

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _set_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._step, self._tick)

    def _tick(self) -> None:
        self._set_timer()
        self._left = (self._left - 1) % self._steps
        if not self._left:
            self._spent()
