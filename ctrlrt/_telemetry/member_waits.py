"""Tells a controller that one of its reconciles is waiting for a member cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

#: Set by each worker. It is given the member's name.
on_member_wait: ContextVar[Callable[[str], AbstractContextManager[None]] | None] = ContextVar(
    "on_member_wait", default=None
)


def waiting_for_member(name: str) -> AbstractContextManager[None]:
    """Surrounds any wait for a member's answer. If it lasts, the reconcile's worker goes on with other keys.

    An empty name stands for a cluster that is no member.
    """
    return told(name) if name and (told := on_member_wait.get()) else nullcontext()
