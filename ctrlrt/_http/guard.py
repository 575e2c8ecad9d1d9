"""The check that a leader's or a shard's work must pass before each write."""

from collections.abc import Callable
from contextvars import ContextVar

write_guard: ContextVar[Callable[[], None] | None] = ContextVar("write_guard", default=None)
"""Raises `LeaseLost` once the work that inherited it may no longer write. It may be called several times per write."""
