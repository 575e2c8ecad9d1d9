"""Tells the events that the children layer's own writes cause from all others.

Each event of a watch is one write, so a reply's UID and resourceVersion name its echo exactly. An event that comes from
a list may stand for several writes, and is never an echo.
"""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from ctrlrt._controller.triggers import Cause
from ctrlrt._telemetry.reconciliation import expect_echo

T = TypeVar("T")

# An echo that is forgotten costs one needless reconcile.
_MAX_EXPECTED = 4096

_expect: ContextVar[Callable[[str, str, str | None], None] | None] = ContextVar("expect", default=None)


@contextmanager
def quiet_writes(quiet: bool = True) -> Iterator[None]:
    """Whether the writes in the block are the layer's own. Those of an author's code are not, and wake as usual."""
    token = expect_echo.set(_expect.get() if quiet else None)
    try:
        yield
    finally:
        expect_echo.reset(token)


def with_waking_writes(function: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    """For an author's code that the layer calls."""

    async def call(*arguments: object) -> T:
        with quiet_writes(False):
            return await function(*arguments)

    return call


class Echoes:
    """The echoes that one controller expects. Each is kept from the key that wrote, and from no other."""

    def __init__(self) -> None:
        self._writers: OrderedDict[tuple[str, str, str], Hashable] = OrderedDict()

    @contextmanager
    def of(self, key: Hashable) -> Iterator[None]:
        """Surrounds a reconcile. Its writes are quiet unless it says otherwise."""
        token = _expect.set(partial(self._note, key))
        try:
            with quiet_writes():
                yield
        finally:
            _expect.reset(token)

    def _note(self, key: Hashable, member: str, uid: str, version: str | None) -> None:
        """The reconcile of `key` has written this version of an object or, with None, has made it go."""
        self._writers[member, uid, "gone" if version is None else version] = key
        if len(self._writers) > _MAX_EXPECTED:
            self._writers.popitem(last=False)

    def is_echo(self, key: Hashable, cause: Cause) -> bool:
        """A match stays, since several watches may bring the same event."""
        if isinstance(cause, str) or cause.type in ("generic", "resync"):
            return False
        if cause.listed:
            # The server may have been restored from a backup, and would then use its versions again.
            self._writers.clear()
            return False
        # Members that were made from one backup have the same UIDs, and count their versions alike.
        return self._writers.get((cause.cluster, cause.uid, "gone" if cause.type == "delete" else cause.version)) == key
