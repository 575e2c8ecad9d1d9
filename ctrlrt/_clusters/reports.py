"""Tells people of a member's problems, in the log and as Events: once when each begins, and once when it ends."""

from collections.abc import Callable, Mapping

import structlog

from ctrlrt._http.status import describe_code
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Resource
from ctrlrt._recorder.recorder import Reference
from ctrlrt._recorder.sink import EventSink
from ctrlrt.errors import ApiError, Error, Forbidden, NoKindMatch

_MAX_MESSAGE = 1024

log = structlog.get_logger()


class Reports:
    """`events` writes to the main cluster, and `source` gives the object there that stands for the member."""

    def __init__(self, name: str, events: EventSink, source: Callable[[], Resource | None]) -> None:
        self._name, self._events, self._source = name, events, source
        #: The watched kinds that cannot be read, and why.
        self.kinds: dict[GroupVersionKind, str] = {}

    def unavailable(self, problem: Error) -> None:
        message = str(problem)[:_MAX_MESSAGE]
        log.warning("A member cluster is unavailable", cluster=self._name, error=message)
        if reference := self._reference():
            self._events.warn(reference, "ClusterUnavailable", message)

    def available(self) -> None:
        log.info("A member cluster is available again", cluster=self._name)
        if reference := self._reference():
            self._events.inform(reference, "ClusterAvailable", f"the cluster {self._name} is available again")

    def note_kinds(self, problems: Mapping[GroupVersionKind, Error], watched: set[GroupVersionKind]) -> None:
        before, self.kinds = self.kinds, {gvk: _summary(error) for gvk, error in problems.items()}
        for gvk in self.kinds.keys() - before.keys():
            log.warning("A member's kind cannot be read", cluster=self._name, watch=str(gvk), error=self.kinds[gvk])
            if reference := self._reference():
                message = f"{gvk} cannot be read in the cluster {self._name}: {self.kinds[gvk]}"
                self._events.warn(reference, "KindUnavailable", message)
        for gvk in (before.keys() - self.kinds.keys()) & watched:
            log.info("A member's kind can be read again", cluster=self._name, watch=str(gvk))

    def _reference(self) -> dict[str, str] | None:
        source = self._source()
        return None if source is None else Reference.of(source).to_dict()


def _summary(error: Error) -> str:
    """Quotes nothing that the member's server has said."""
    if isinstance(error, NoKindMatch):
        return "it is not installed there; install its CRD"
    if isinstance(error, Forbidden):
        return f"{describe_code(error.code)}; allow the member's credentials to list and watch it"
    return describe_code(error.code) if isinstance(error, ApiError) else str(error)[:_MAX_MESSAGE]
