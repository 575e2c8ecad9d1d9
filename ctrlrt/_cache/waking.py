"""Marks the reads of event handlers, whose lists may skip objects: a handler only enqueues keys, and never prunes."""

from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class _Call:
    running: bool = True


_call: ContextVar[_Call | None] = ContextVar("handler_call", default=None)


async def waking(handler_call: Awaitable[T]) -> T:
    """Await a handler. Tasks that it starts count as part of it, but only until it returns."""
    token = _call.set(call := _Call())
    try:
        return await handler_call
    finally:
        call.running = False
        _call.reset(token)


def is_waking() -> bool:
    return (call := _call.get()) is not None and call.running
