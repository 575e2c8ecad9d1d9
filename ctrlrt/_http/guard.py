"""The check before each write that this replica still holds its Lease, as the leader or for a shard."""

from collections.abc import Callable
from contextvars import ContextVar

write_guard: ContextVar[Callable[[], None] | None] = ContextVar("write_guard", default=None)
"""Raises `LeaseLost` once the task that inherited it may no longer write. It may be called several times per write."""
