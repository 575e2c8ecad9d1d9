"""Under load, replies are handed over in batches.

A process that is woken for each reply runs all its code from cold CPU caches every time.
"""

import asyncio

#: With fewer requests under way, nothing is held back.
BUSY = 4
MAX_HOLD = 0.02


class Batcher:
    """Holds news until half the requests under way are answered: at most for 20 ms, or half a typical request's time.

    So the server always has work, and a light load or a fast server costs no delay to speak of.
    """

    def __init__(self) -> None:
        self.under_way = 0
        self._typical_seconds = 0.0
        self._held: list[asyncio.Future[None]] = []
        self._answered = 0
        self._timer: asyncio.TimerHandle | None = None

    def note_reply_time(self, seconds: float) -> None:
        self._typical_seconds += (min(seconds, 1) - self._typical_seconds) / 16

    def wake(self, waiter: asyncio.Future[None], is_reply: bool) -> None:
        if self.under_way < BUSY and not self._held:
            waiter.set_result(None)
            return
        self._held.append(waiter)
        self._answered += is_reply
        if 2 * self._answered >= self.under_way:
            self._release()
        elif self._timer is None:
            self._timer = waiter.get_loop().call_later(min(self._typical_seconds / 2, MAX_HOLD), self._release)

    def _release(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        held, self._held, self._answered, self._timer = self._held, [], 0, None
        for waiter in held:
            if not waiter.done():
                waiter.set_result(None)
