"""The reconcile that the current task is running, for logs and for the client."""

import uuid
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import NamedTuple


class Change(NamedTuple):
    """One step in an object's history."""

    uid: str
    old_version: str
    new_version: str


class Work:
    """One run of a reconciler on one key."""

    __slots__ = ("_id", "causes", "changes", "controller", "key", "labels")

    def __init__(self, controller: str, labels: dict[str, str], key: Hashable, causes: Sequence[object]) -> None:
        self.controller, self.labels, self.key, self.causes = controller, labels, key, causes
        #: Guarded writes made so far, by which their echoes can be told from other writers' events.
        self.changes: list[Change] = []
        self._id = ""

    def log_fields(self) -> dict[str, str]:
        """Worked out only when something is logged, which most reconciles never do."""
        self._id = self._id or str(uuid.uuid4())
        named = {field: text for field in ("namespace", "name") if (text := getattr(self.key, field, ""))}
        whole = {} if type(self.key).__name__ == "Request" else {"key": str(self.key)}
        return {**self.labels, **named, **whole, "reconcileID": self._id}


current_work: ContextVar[Work | None] = ContextVar("current_work", default=None)
