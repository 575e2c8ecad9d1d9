"""What a client remembers of the objects that it has ensured. Losing it costs at most one apply each."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import msgspec
import structlog

from ctrlrt._client.ensure.wanted import Wanted

_UNDOINGS_FOR_A_WARNING = 3
_MAX_KEYS = 100

log = structlog.get_logger()


class Fight(msgspec.Struct):
    """The body that each key last applied to one object, and how often a key has put its body back."""

    bodies: dict[Hashable, bytes]
    undoings: int = 0


class Settled(msgspec.Struct, gc=False):
    """The object needed nothing at this resourceVersion, given a body of this digest and these `replaces`."""

    body: bytes
    replaces: tuple[str, ...]
    version: str
    #: Of the last apply's reply, if this process made it.
    fingerprint: bytes | None
    key: Hashable
    fight: Fight | None


class Memory:
    def __init__(self) -> None:
        #: By field manager and UID.
        self.settled: defaultdict[str, dict[str, Settled]] = defaultdict(dict)
        self._reported: set[tuple[str, str, str]] = set()

    def forget(self, uid: str) -> None:
        for settled in self.settled.values():
            settled.pop(uid, None)

    def suggest_replacing(self, wanted: Wanted, earlier: str) -> None:
        """Warn once for each kind, since an operator that took over from another may have thousands of such objects."""
        if (subject := (wanted.field_manager, wanted.body["kind"], earlier)) not in self._reported:
            self._reported.add(subject)
            log.warning(
                "An earlier field manager still owns fields of this object, and ensure will never remove those. "
                f"If that was an operator which this one replaces, pass replaces=[{earlier!r}]",
                object=str(wanted),
            )


@contextmanager
def one_body(
    ensured: dict[Hashable, bytes] | None, subject: Hashable, wanted: Wanted, *, exists: bool
) -> Iterator[None]:
    """Refuses a second body for an object within one reconcile. One that failed or was deleted does not count."""
    if ensured is None:
        yield
        return
    running = subject, "running"
    if (ensured.get(running) or (exists and ensured.get(subject)) or wanted.digest) != wanted.digest:
        raise ValueError(
            f"this reconcile has already ensured {wanted} with another body, and a second one would undo the first: "
            "build one body with all the fields, or give each a field_manager of its own"
        )
    ensured[running] = wanted.digest
    try:
        yield
    finally:
        ensured.pop(running, None)
    ensured[subject] = wanted.digest


def note_apply(earlier: Settled, wanted: Wanted, key: Hashable, *, overwritten: bool) -> Fight | None:
    """Warns of writers that keep undoing each other's body. `overwritten` says that another process has been at it."""
    fight = earlier.fight
    if overwritten or (earlier.key != key and earlier.body != wanted.digest):
        fight = fight or Fight({earlier.key: earlier.body})
        if overwritten or fight.bodies.get(key) == wanted.digest:
            fight.undoings += 1
            if fight.undoings == _UNDOINGS_FOR_A_WARNING:
                log.warning(
                    "Different bodies keep undoing each other, as they are ensured under one field manager. "
                    "Build one body for the object, or give each writer a field_manager or controller name of its own",
                    object=str(wanted),
                    field_manager=wanted.field_manager,
                    other="another process" if overwritten else str(earlier.key),
                )
    if fight is not None and (key in fight.bodies or len(fight.bodies) < _MAX_KEYS):
        fight.bodies[key] = wanted.digest
    return fight
