"""A term: the time from acquiring a Lease to losing or releasing it."""

from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import LeaseLost


class Term:
    """Reads the clock at each check rather than trust a timer, which a pause or a blocked event loop would hold up.

    Once over it stays over. A term `within` another is over when that one is.
    """

    def __init__(self, lease: str, clock: Clock, deadline: float, within: "Term | None" = None) -> None:
        self.lease, self._now, self._deadline, self._within = lease, clock.monotonic, deadline, within
        self.began = self._now()
        self.ending = ""
        """Why it is over, once it is known to be."""

    def holds(self) -> bool:
        if self._now() >= self._deadline:
            self.end("it was not renewed within the renew deadline")
        elif self._within and not self._within.holds():
            self.end(f"the Lease {self._within.lease} was lost, as {self._within.ending}")
        return not self.ending

    def guard(self) -> None:
        if not self.holds():
            raise self.loss()

    def loss(self) -> LeaseLost:
        return LeaseLost(f"this replica no longer holds the Lease {self.lease}: {self.ending}")

    def remaining(self) -> float:
        return self._deadline - self._now() if self.holds() else 0

    def extend(self, deadline: float) -> None:
        if self.holds():
            self._deadline = deadline

    def end(self, reason: str) -> None:
        self.ending = self.ending or reason
