"""Time that passes quickly, while real servers answer."""

from ctrlrt._telemetry.clock import Clock


class FastClock(Clock):
    """Its seconds pass `speed` times as fast as real ones, and it can `skip` some. Timeouts on sockets stay real."""

    def __init__(self, speed=1):
        self._speed, self._skipped = speed, 0

    def monotonic(self):
        return super().monotonic() * self._speed + self._skipped

    def call_later(self, seconds, callback):
        return super().call_later(seconds / self._speed, callback)

    def skip(self, seconds):
        """No timer fires for it."""
        self._skipped += seconds


class Impatient(FastClock):
    """Real time, but each sleep is noted, skipped over, and takes only a moment."""

    def __init__(self):
        super().__init__()
        self.sleeps, self.on_sleep = [], lambda: None

    async def sleep(self, seconds):
        if seconds > 120:
            return await super().sleep(seconds)
        self.sleeps.append(seconds)
        self.on_sleep()
        await super().sleep(0.01)
        return self.skip(seconds)
