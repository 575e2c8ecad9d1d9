"""Kills a reconciler just before and just after each of its writes, to show that it can be stopped anywhere."""

import copy
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from ctrlrt._client.client import C, Client, assemble, parts_of_client
from ctrlrt._client.ensure.memory import Memory
from ctrlrt._client.live import Target
from ctrlrt._client.sending import JSON, Reply, Sender

_MAX_RECONCILES = 10


class _Killed(BaseException):
    """No `except Exception` stops it."""


def restarted(client: C) -> C:
    """The client as a new process would have it."""
    return assemble(copy.copy(client), replace(parts_of_client(client), ensured=Memory()))


@dataclass(frozen=True)
class _DyingSender(Sender):
    process: "_Process"

    async def send(self, method: str, target: Target, path: str, body: Any, content_type: str = JSON) -> Reply:
        attempt = self.process.attempts = self.process.attempts + 1
        if self.process.dead:
            raise _Killed
        reply = await super().send(method, target, path, body, content_type)
        self.process.writes.append((f"{method} {path.partition('?')[0]}", reply.raw))
        self.process.accepted.append(attempt)
        if self.process.dead:
            self.listener.doubt(target)
            raise _Killed
        return reply


class _Process:
    """One life of the controller. Once dead it can write nothing.

    It dies as its write number `after` lands, or in place of its attempt number `before`. Attempts include the
    writes that the server refuses.
    """

    def __init__(self, client: Client, *, before: float = math.inf, after: float = math.inf) -> None:
        parts = parts_of_client(restarted(client))
        sender = _DyingSender(parts.sender.live, parts.sender.listener, parts.sender.defaults, self)
        self.client = assemble(copy.copy(client), replace(parts, sender=sender))
        self.writes: list[tuple[str, bytes]] = []
        self.attempts = 0
        self.accepted: list[int] = []
        """Which attempt each of `writes` was."""
        self._before, self._after = before, after

    @property
    def dead(self) -> bool:
        return self.attempts >= self._before or len(self.writes) >= self._after

    async def run(self, reconcile: Callable[[Any], Awaitable[object]]) -> None:
        """Reconcile, retrying as a controller does, until death or until a reconcile changes nothing."""
        previous: list[tuple[str, bytes]] = []
        for attempt in range(1, _MAX_RECONCILES + 1):
            start = len(self.writes)
            try:
                await self._reconcile(reconcile)
            except Exception:
                if self.dead:
                    return
                if attempt == _MAX_RECONCILES:
                    raise
                continue
            # Writes that get the same answers twice, as a repeated apply does, have changed nothing.
            if self.dead or self.writes[start:] in ([], previous):
                return
            previous = self.writes[start:]
        raise AssertionError(f"reconcile number {_MAX_RECONCILES} still changes something: {self.writes[-1][0]}")

    async def _reconcile(self, reconcile: Callable[[Any], Awaitable[object]]) -> None:
        try:
            await reconcile(self.client)
        except* _Killed:
            pass


async def crash_after_each_write(
    arrange: Callable[[], Awaitable[C]],
    reconcile: Callable[[C], Awaitable[object]],
    check: Callable[[C], Awaitable[object]],
) -> int:
    """Check that `reconcile` converges undisturbed, and when killed just before and just after each write.

    For each round, `arrange` sets the scene afresh and returns a client, fake or real. `reconcile` is called until
    it changes nothing, and must write through the client that it is given. `check` then asserts the outcome.
    Returns the number of writes that were tried so.
    """
    __tracebackhide__ = True

    async def converge(client: C, story: str) -> _Process:
        process = _Process(client)
        try:
            await process.run(reconcile)
            if await check(client) is False:
                raise AssertionError("the check returned False")
        except Exception as error:
            error.add_note(story)
            raise
        return process

    undisturbed = await converge(await arrange(), "This happened without any crash.")
    writes = len(undisturbed.writes)
    if not writes:
        raise AssertionError("reconcile made no write through the client that it was given, so nothing was tested")
    for fatal in range(1, writes + 1):
        client = await arrange()
        doomed = _Process(client, after=fatal)
        await doomed.run(reconcile)
        if not doomed.dead:
            raise AssertionError(
                f"reconcile made {writes} writes, and now {len(doomed.writes)}: arrange must start afresh"
            )
        await converge(
            client, f"This happened after a crash that followed write {fatal}: {doomed.writes[fatal - 1][0]}"
        )
    # The server is then as after the write before, but what the reconciler did elsewhere in between has been done.
    for number, (attempt, (write, _)) in enumerate(zip(undisturbed.accepted, undisturbed.writes, strict=True), 1):
        client = await arrange()
        await _Process(client, before=attempt).run(reconcile)
        await converge(client, f"This happened after a crash just before write {number}: {write}")
    return writes
