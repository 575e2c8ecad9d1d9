"""Passes one source's events through its predicates and its handler, and delivers the resulting keys."""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio.lowlevel
import structlog

from ctrlrt._cache.entry import Key
from ctrlrt._cache.waking import waking
from ctrlrt._client.listing import BATCH
from ctrlrt._controller.error_kinds import is_out_of_view, is_unavailable
from ctrlrt._controller.event import Event, Handler, Predicate, entry_of
from ctrlrt._controller.user_errors import BUGS, is_cancelled, stray_cancellation
from ctrlrt._controller.wiring import Runtime
from ctrlrt._objects.request import located
from ctrlrt._telemetry.clock import Timer
from ctrlrt.errors import DecodeError, Error, NotFound, WiringError

_FIRST_RETRY, _LAST_RETRY = 0.05, 60.0
# Waiting does not cure these, so they are retried only until the backoff is at its longest: about 100 s in all.
_LASTING = (*BUGS, ValueError, NotFound, WiringError)

log = structlog.get_logger()


@dataclass(slots=True)
class _Retry:
    """The first and the last of an object's failed events. Together they hold its oldest and its newest state."""

    events: list[Event[Any]]
    delay: float
    timer: Timer | None = None


class Pipeline:
    """Events wait in a buffer of its own, so that a slow handler holds up no other."""

    def __init__(
        self,
        controller: str,
        predicates: Sequence[Predicate[Any]],
        handler: Handler[Any, Any],
        deliver: Callable[[Any, Event[Any], int], None],
        runtime: Runtime,
    ) -> None:
        self._controller, self._predicates, self._handler = controller, predicates, handler
        self._deliver, self._clock, self._history = deliver, runtime.clock, runtime.history
        self._view_changes = runtime.view_changes
        self._buffer: deque[Event[Any] | _Retry | asyncio.Event] = deque()
        self._retries: dict[Key, _Retry] = {}
        self._arrived, self._progressed = asyncio.Event(), asyncio.Event()

    @property
    def idle(self) -> bool:
        return not self._buffer and not self._retries

    def offer(self, event: Event[Any]) -> None:
        if not self._buffer:
            self._arrived.set()
        self._buffer.append(event)

    async def room(self, limit: int) -> None:
        while len(self._buffer) >= limit:
            await self._progressed.wait()

    async def drained(self) -> None:
        """Wait until the events that are buffered now have been handled."""
        if self._buffer:
            self._buffer.append(reached := asyncio.Event())
            await reached.wait()

    async def run(self) -> None:
        buffer = self._buffer
        try:
            while True:
                await self._handle_batch()
                self._note_progress()
                if buffer:
                    await anyio.lowlevel.checkpoint()
                else:
                    self._arrived.clear()
                    await self._arrived.wait()
        finally:
            buffer.clear()
            self._note_progress()
            while self._retries:
                if timer := self._retries.popitem()[1].timer:
                    timer.cancel()

    async def _handle_batch(self) -> None:
        """Apart from `run`, so that no variable keeps the last event, and its cache, alive while that waits."""
        buffer = self._buffer
        # An item leaves the buffer only once handled, so an empty buffer means that all is done.
        for _ in range(min(len(buffer), BATCH)):
            item = buffer[0]
            if isinstance(item, Event):
                if not self._predicates or self._passes(item):
                    await self._handle(item, _FIRST_RETRY)
            elif isinstance(item, _Retry):
                await self._try_again(item)
            else:
                item.set()
            buffer.popleft()

    def _note_progress(self) -> None:
        self._progressed.set()
        self._progressed.clear()

    def _passes(self, event: Event[Any]) -> bool:
        """A predicate that raises lets the event pass: a needless reconcile is harmless, and a missed one is not."""
        for predicate in self._predicates:
            try:
                if not predicate(event):
                    if self._history is not None:
                        self._history.dropped(self._controller, event, predicate)
                    return False
            except DecodeError:
                continue
            except Exception:
                log.exception("A predicate failed, so the event passes", **self._about(event))
        return True

    async def _handle(self, event: Event[Any], delay: float) -> None:
        view_changes = self._view_changes.count
        try:
            keys: Any = self._handler(event)
            if type(keys) not in (tuple, list):
                keys = _checked(await waking(keys) if inspect.isawaitable(keys) else keys)
            for position, key in enumerate(keys):
                self._deliver(key, event, position)
        except asyncio.CancelledError:
            if is_cancelled():
                raise
            self._fail(event, delay, stray_cancellation("the handler"))
        except Exception as error:
            if is_out_of_view(error) and view_changes != self._view_changes.count:
                # What has left may be only one of the places that it looks in.
                self._retry_later(event, delay)
            else:
                self._fail(event, delay, error)

    def _fail(self, event: Event[Any], delay: float, error: Exception) -> None:
        # The informer has reported the object that cannot be decoded, and a retry would fail in the same way.
        if isinstance(error, DecodeError) and _is_about(error, event):
            return
        # Whatever the handler wanted to read has left, and will be announced afresh if it returns.
        if is_out_of_view(error):
            log.debug("A handler needed what is out of view", **self._about(event), error=str(error))
            return
        fields = {**self._about(event), "error": str(error), "exc_info": None if isinstance(error, Error) else error}
        if is_unavailable(error):
            # The outage has been reported, once for the whole member.
            log.debug("A handler waits for a member", **fields)
            self._retry_later(event, delay)
        elif delay >= _LAST_RETRY and isinstance(error, _LASTING):
            log.error("A handler keeps failing, and waits for the object's next change", **fields)
        else:
            log.error("A handler failed, and will be tried again", **fields)
            self._retry_later(event, delay)

    def _retry_later(self, event: Event[Any], delay: float) -> None:
        entry = entry_of(event)
        key = entry.namespace, entry.name
        if (retry := self._retries.get(key)) is not None:
            retry.events[1:] = [event]
            return
        retry = self._retries[key] = _Retry([event], delay)

        def due() -> None:
            self._buffer.append(retry)
            self._arrived.set()

        retry.timer = self._clock.call_later(delay, due)

    async def _try_again(self, retry: _Retry) -> None:
        entry = entry_of(retry.events[0])
        del self._retries[entry.namespace, entry.name]
        for event in retry.events:
            await self._handle(event, min(retry.delay * 2, _LAST_RETRY))

    def _about(self, event: Event[Any]) -> dict[str, str]:
        return {"controller": self._controller, "object": f"{event.gvk.kind} {located(event.request, event.cluster)}"}


def _checked(keys: Any) -> Iterable[Hashable]:
    if keys is None or isinstance(keys, str) or not isinstance(keys, Iterable):
        raise TypeError(f"a handler must return a list of keys, not a {type(keys).__name__}")
    return keys


def _is_about(error: DecodeError, event: Event[Any]) -> bool:
    return (error.kind, error.namespace, error.name) == (event.gvk.kind, event.request.namespace, event.request.name)
