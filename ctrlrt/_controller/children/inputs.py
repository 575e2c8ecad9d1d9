"""Checks what a pass has read from caches before it deletes: a stale answer may have shortened its list of children."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import Resource
from ctrlrt._telemetry.reconciliation import current_reconciliation
from ctrlrt.errors import Conflict

_MAX_REMEMBERED = 1024


class Inputs:
    """For one controller.

    Checking a read brings the cache up to date, so the retry need not check it again. That way an object that changes
    during every pass cannot hold pruning up for ever.
    """

    def __init__(self) -> None:
        self._refreshed: dict[tuple[Request, str, int], set[object]] = {}

    def forget(self, leaving: Callable[[Request], bool]) -> None:
        self._refreshed = {spec: reads for spec, reads in self._refreshed.items() if not leaving(spec[0])}

    @contextmanager
    def of(self, parent: Resource) -> Iterator[Callable[[], Awaitable[None]]]:
        """Surrounds a pass. The function that it gives raises `Conflict` if a read so far is out of date."""
        reconciliation, metadata = current_reconciliation.get(), parent.metadata
        spec = Request(namespace=metadata.namespace, name=metadata.name), metadata.uid, metadata.generation
        assert reconciliation is not None
        refreshed = self._refreshed.pop(spec, set())
        reads = reconciliation.reads = {}
        stale: set[object] = set()

        async def confirm() -> None:
            for key, holds in [*reads.items()]:
                if key not in refreshed:
                    if not await holds():
                        stale.add(key)
                    refreshed.add(key)
            if stale:
                self._refreshed[spec] = refreshed
                if len(self._refreshed) > _MAX_REMEMBERED:
                    del self._refreshed[next(iter(self._refreshed))]
                message = "an object that the pass read has changed, so the pass must run again"
                raise Conflict(message, code=409, reason="Conflict")

        try:
            yield confirm
        finally:
            reconciliation.reads = None
