"""Checks what a pass has read from caches before it deletes: a stale answer may have shortened its list of children."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager

from ctrlrt._client.client import parts_of_client
from ctrlrt._client.live import Target
from ctrlrt._controller.children.marks import PLACES_PREFIX
from ctrlrt._controller.children.membership import ChildSet
from ctrlrt._objects.envelope import Metadata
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


class SeenParent:
    """The parent as one pass began with it."""

    def __init__(self, children: ChildSet, parent: Resource) -> None:
        self._set, self._parent, metadata = children, parent, parent.metadata
        self.generation = metadata.generation
        self._seen = metadata.generation, dict(metadata.labels), _without_places(metadata.annotations)

    async def confirm(self) -> None:
        """Raise `Conflict` if the server has a newer one."""
        parent = self._set.parent
        live = await self._set.fetch_parent(parent)
        if live is not None and self._is_as_seen(live):
            return
        sender = parts_of_client(self._set.client).sender
        sender.listener.doubt(Target(await sender.live.resource(self._set.parent_kind), parent.namespace, parent.name))
        raise Conflict(f"{parent} has changed during the pass, which must run again", code=409, reason="Conflict")

    def _is_as_seen(self, live: Metadata) -> bool:
        if live.uid != self._set.uid or live.deletion_timestamp is not None:
            return False
        if live.resource_version == self._parent.metadata.resource_version:
            return True
        # A kind without generations, such as ConfigMap, shows a change of its data only in the resourceVersion.
        return live.generation > 0 and (live.generation, live.labels, _without_places(live.annotations)) == self._seen


def _without_places(annotations: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if not key.startswith(PLACES_PREFIX)}
