"""Keeps slow scripts and webhooks from occupying a controller's few workers.

Each call runs in the background, in its kind's lane. The reconcile waits for a moment, which is nearly always enough.
Otherwise it gets `InterpreterBusy` and collects the answer when it comes back with the same question. While a lane is
slow nobody waits on it at all, so any number of its objects cost other kinds nothing but that first moment.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, TypeVarTuple, cast

import anyio
import msgspec

from ctrlrt import Clock, Model
from ctrlrt_karmada.interpreter.errors import InterpreterBusy

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

PATIENCE = 0.25
_SHORTEST_WAIT, _LONGEST_WAIT = 0.05, 60.0
_KEPT_FOR = 60.0  # Counted from when the caller was due to ask again. By then its object has changed or gone.

_encode = msgspec.json.Encoder(enc_hook=Model.to_dict).encode


@dataclass
class _Lane:
    slots: anyio.Semaphore
    slow: bool = False


@dataclass
class _Call:
    lane: _Lane
    work: Callable[[], Awaitable[Any]]
    start: float
    done: anyio.Event = field(default_factory=anyio.Event)
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    cancel_expiry: Callable[[], None] = lambda: None
    answer: Any = None
    error: Exception | None = None


class Lanes:
    """`width` calls run at once in each lane, for as long as `run` does.

    If they are `patient`, callers wait for every answer. That is for a plan, which would not come back for one.
    """

    def __init__(self, clock: Clock, *, width: int, patient: bool = False) -> None:
        self._clock, self._patient = clock, patient
        self._lanes = defaultdict[Hashable, _Lane](lambda: _Lane(anyio.Semaphore(width, fast_acquire=True)))
        self._calls: dict[bytes, _Call] = {}
        self._submit, self._submitted = anyio.create_memory_object_stream[_Call](math.inf)

    async def run(self) -> None:
        with self._submit, self._submitted:
            async with anyio.create_task_group() as tasks:
                async for call in self._submitted:
                    tasks.start_soon(self._perform, call)

    async def ask(self, lane: Hashable, function: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> T:
        """What `function` returns or raises, or `InterpreterBusy`. Equal arguments are the same question."""
        if self._patient:
            async with self._lanes[lane].slots:
                return await function(*arguments)
        question = _encode(arguments)
        call = self._calls.get(question)
        if call is None:
            call = _Call(self._lanes[lane], partial(function, *arguments), self._clock.monotonic())
            self._calls[question] = call
            self._submit.send_nowait(call)
            self._keep(question, call, 0)
            if not call.lane.slow:
                with self._clock.move_on_after(PATIENCE) as waiting:
                    await call.done.wait()
                call.lane.slow |= waiting.cancelled_caught
        if not call.done.is_set():
            wait = min(max((self._clock.monotonic() - call.start) / 4, _SHORTEST_WAIT), _LONGEST_WAIT)
            self._keep(question, call, wait)
            raise InterpreterBusy(wait)
        self._forget(question)
        if call.error is not None:
            raise call.error
        return cast(T, call.answer)

    async def _perform(self, call: _Call) -> None:
        with call.scope:
            async with call.lane.slots:
                began = self._clock.monotonic()
                try:
                    call.answer = await call.work()
                except Exception as error:
                    call.error = error
                call.lane.slow = self._clock.monotonic() - began > PATIENCE
            call.done.set()

    def _keep(self, question: bytes, call: _Call, due_in: float) -> None:
        call.cancel_expiry()
        call.cancel_expiry = self._clock.call_later(due_in + _KEPT_FOR, partial(self._forget, question)).cancel

    def _forget(self, question: bytes) -> None:
        if call := self._calls.pop(question, None):
            call.cancel_expiry()
            call.scope.cancel()
