"""The reconcile that the current task is running, for logs and for the client."""

import sys
import time
import uuid
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import msgspec

from ctrlrt.errors import ApiError, DecodeError

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

#: The most writes that are recorded for one reconcile. Each record holds the server's response, so it needs a limit.
MAX_NOTED_WRITES = 100


class Change(msgspec.Struct, frozen=True, gc=False):
    """A write that took an object from one resourceVersion to the next."""

    uid: str
    old_version: str
    new_version: str
    #: The name of the member that it went to, if any. Two members may have the same UIDs and resourceVersions.
    cluster: str = ""


class Write(msgspec.Struct, frozen=True):
    """A write that was sent, and the body of its reply or the summary of its error."""

    method: str
    content_type: str
    kind: str
    namespace: str
    name: str
    body: Any
    reply: bytes
    error: str
    cluster: str = ""


def summary_of(error: BaseException) -> str:
    """A short description of an error that is safe to keep.

    The error's text may quote values, and its traceback would keep the reconcile alive in a reference cycle.
    """
    if isinstance(error, DecodeError):
        return str(error)[:400]
    fields = [cause.field[:200] for cause in error.causes[:4] if cause.field] if isinstance(error, ApiError) else []
    return type(error).__name__ + (f" ({', '.join(fields)})" if fields else "")


class FieldManager(msgspec.Struct, frozen=True):
    """The field manager that a controller's writes name."""

    name: str
    #: Other field managers, whose fields `ensure` takes over.
    replaces: tuple[str, ...] = ()
    #: The name that earlier releases wrote under, if it was another. Unrelated operators may have used it too.
    former: str = ""


def manager_names(replaces: Iterable[str]) -> tuple[str, ...]:
    names = tuple(replaces)
    if isinstance(replaces, str) or not all(isinstance(name, str) and name for name in names):
        raise TypeError('replaces is a list of the names of field managers, as in replaces=["old-manager"]')
    return names


class Reconciliation:
    """One run of a reconciler on one key."""

    def __init__(
        self, controller: str, field_manager: FieldManager, labels: dict[str, str], key: Hashable, causes: Sequence[Any]
    ) -> None:
        self.controller, self.field_manager = controller, field_manager
        self.labels, self.key, self.causes = labels, key, causes
        #: The digest of each body passed to `ensure`. None once the reconcile has ended, as its tasks may live on.
        self.ensured: dict[Hashable, bytes] | None = {}
        #: Its writes that had a resourceVersion precondition. They tell its echoes from other writers' events.
        self.changes: list[Change] = []
        #: The resourceVersions that its writes to cached kinds were answered with.
        self.versions: list[str] = []
        #: Unless None, each read from a cache leaves a function here that asks the server whether the answer holds.
        self.reads: dict[object, Callable[[], Awaitable[bool]]] | None = None
        self.writes: list[Write] = []
        self.tracer: Tracer | None = None
        self.logged_id = ""
        #: In real time, whatever the manager's clock.
        self.began = time.monotonic()
        #: Whether it has asked to run again at once.
        self.repeats = False
        #: For each Warning Event that it recorded: the object's UID, and the error that was being handled.
        self.warnings: tuple[tuple[str, BaseException | None], ...] = ()

    def note_warning(self, uid: str) -> None:
        self.warnings = (*self.warnings[-15:], (uid, sys.exception()))

    def has_warned(self, uid: str, error: BaseException) -> bool:
        """Whether it recorded a Warning on that object, or on any other while it handled `error` or its cause."""
        return any(
            about == uid or (handled is not None and (handled is error or handled is error.__cause__))
            for about, handled in self.warnings
        )

    def log_fields(self) -> dict[str, Any]:
        """The fields that name this reconcile in a log line. Built on demand, as most reconciles log nothing."""
        self.logged_id = self.logged_id or str(uuid.uuid4())
        named = {field: text for field in ("cluster", "namespace", "name") if (text := getattr(self.key, field, ""))}
        whole = {} if type(self.key).__name__ == "Request" else {"key": str(self.key)}
        return {**self.labels, **named, **whole, "reconcileID": self.logged_id, "triggers": [*map(str, self.causes)]}


current_reconciliation: ContextVar[Reconciliation | None] = ContextVar("reconciliation", default=None)

expect_echo: ContextVar[Callable[[str, str, str | None], None] | None] = ContextVar("expect_echo", default=None)
"""While set, it is told each write's member cluster, UID and new resourceVersion, which is None for a deletion."""
