"""Whether a member cluster can be used.

A request that fails or hangs only raises a suspicion, since the fault may be that of one kind or one connection. A
probe decides. So a healthy member is never probed, and an unavailable one gets nothing but probes.

Waits are in real time, as the network's are.
"""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import anyio

from ctrlrt._telemetry.member_waits import waiting_for_member
from ctrlrt.errors import ClusterUnavailable, ConfigError, Error, OutOfView

#: The pause between probes of an unavailable member doubles from the first to the last.
RETRY_SECONDS = (0.5, 10.0)


class Availability:
    """`changed` is called when `problem` appears or goes."""

    def __init__(self, name: str, refusal: ConfigError | None, changed: Callable[[], None]) -> None:
        self.problem: Error | None = refusal
        self.left = False
        self.name, self._changed = name, changed
        self._waiting: set[anyio.CancelScope] = set()
        self._suspected, self._probed, self._recovered = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def check(self) -> None:
        if self.left or self.problem is not None:
            raise self._error()

    @contextmanager
    def required(self) -> Iterator[None]:
        """Raise at once if the member cannot be used, and interrupt the block as soon as that is found."""
        self.check()
        with waiting_for_member(self.name), anyio.CancelScope() as scope:
            self._waiting.add(scope)
            try:
                yield
            finally:
                self._waiting.discard(scope)
        if scope.cancelled_caught:
            raise self._error()

    def suspect(self) -> None:
        if self.problem is None:
            self._suspected.set()

    def request_probe(self) -> asyncio.Event:
        """Cut the pause short. The event is set after the next probe; a request during a failing one is dropped."""
        self._suspected.set()
        return self._probed

    async def verdict(self) -> None:
        """Within `required`: return only if a probe that begins after this call succeeds."""
        self.suspect()
        await self._probed.wait()
        self.check()

    async def available(self) -> None:
        while self.problem is not None:
            await self._recovered.wait()

    def forget(self) -> None:
        """Stop probing, until the next request fails. A configuration that was refused stays so."""
        self.note(None)

    def leave(self) -> None:
        self.left = True
        self._interrupt()

    def stop(self) -> None:
        """For good. Unless it has left, callers are told of an outage, and so try again with its successor."""
        if not self.left:
            self.problem = ConfigError("its cache has stopped, and will start afresh")
            self._interrupt()

    async def run(self, probe: Callable[[], Awaitable[str | None]]) -> None:
        """`probe` says why the member cannot be used, or None."""
        pause = math.inf
        while True:
            with anyio.move_on_after(pause * random.uniform(0.75, 1)):
                await self._suspected.wait()
            if self._suspected.is_set() or self.problem is not None:
                self._suspected.clear()
                probed, self._probed = self._probed, asyncio.Event()
                self.note(await probe())
                probed.set()
            if self.problem is None:
                pause = math.inf
            else:
                self._suspected.clear()
                pause = RETRY_SECONDS[0] if pause == math.inf else min(2 * pause, RETRY_SECONDS[1])

    def note(self, reason: str | None) -> None:
        """Take in why the member cannot be used, or None if it can."""
        if isinstance(self.problem, ConfigError):
            return
        was_available = self.problem is None
        self.problem = None if reason is None else self._unavailable(reason)
        if was_available == (reason is None) or self.left:
            return
        if was_available:
            self._interrupt()
        else:
            self._recovered.set()
            self._recovered.clear()
        self._changed()

    def _interrupt(self) -> None:
        for scope in self._waiting:
            scope.cancel()

    def _error(self) -> Error:
        """A new one each time, since a traceback on a stored error would keep its callers' frames."""
        if self.left:
            return OutOfView(f"the cluster {self.name} has left, or has new credentials: look it up again")
        if isinstance(self.problem, ClusterUnavailable):
            return ClusterUnavailable(str(self.problem))
        return self._unavailable(str(self.problem or "it was found so while this call waited"))

    def _unavailable(self, reason: str) -> ClusterUnavailable:
        return ClusterUnavailable(f"the cluster {self.name} is unavailable: {reason}")
