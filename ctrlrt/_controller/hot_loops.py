"""Slows and reports a key that keeps waking itself, or that fights another writer.

For most keys it only counts the reconciles that write. Events are examined only for a key that writes again and again.
Every delay is measured from the start of the key's last reconcile that changed something, so a key that is slow anyway
is not delayed further.
"""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import structlog

from ctrlrt._controller.event import EventSummary
from ctrlrt._objects.differences import MAX_PATHS
from ctrlrt._objects.envelope import identity_in
from ctrlrt._objects.request import located
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt._telemetry.reconciliation import Reconciliation

WINDOW = 60.0
#: Reconciles that write within one window before a key is looked at, and rounds after that before it is reported.
SUSPICIOUS, ROUNDS = 5, 10
#: The longest delay. A key that is delayed this long still writes often enough to stay under observation.
LONGEST = 10.0
# A key that asks to run again within this time asks to run at once.
_AT_ONCE = 0.01
_MAX_COUNTED, _MAX_OBJECTS = 20_000, 32
_DELETED = ("(deleted)",)
# What other controllers write in answer to a change, as the Deployment controller does.
_REACTIONS = ("status.", "metadata.annotations.")

log = structlog.get_logger()


@dataclass(slots=True)
class _Object:
    #: The paths that we have changed since another writer last undid any.
    ours: tuple[str, ...] = ()
    contested: tuple[str, ...] = ()
    fight_rounds: int = 0


@dataclass(slots=True)
class _Suspect:
    #: The member, UID and version of our latest writes.
    written: deque[tuple[str, str, str]] = field(default_factory=lambda: deque(maxlen=4 * _MAX_OBJECTS))
    objects: dict[tuple[str, ...], _Object] = field(default_factory=dict)
    changed_at: float = 0
    #: Reconciles that changed something, and of those the latest in a row that only our own writes had woken.
    rounds: int = 0
    echo_rounds: int = 0
    #: The latest rounds since another writer changed more than a status or an annotation.
    unedited_rounds: int = 0
    reported: bool = False


class HotLoops:
    def __init__(self, controller: str, metrics: Metrics) -> None:
        self.controller = controller
        self._window_ends = 0.0
        self._counts: dict[Hashable, int] = {}
        self.suspects: dict[Hashable, _Suspect] = {}
        #: How many reconciles of a key in a row have asked to run again at once.
        self.spins: dict[Hashable, int] = {}
        total = metrics.counter("ctrlrt_hot_loops_total", "Keys reported as hot loops.", ("controller", "type"))
        self._totals = {kind: total.labels(controller, kind) for kind in ("self", "fight")}

    def wait_to_repeat(self, reconciliation: Reconciliation, asked: float) -> float:
        """The minimum delay for a running key that asks to run again in `asked` seconds."""
        if asked >= _AT_ONCE:
            return 0
        reconciliation.repeats = True
        return min(0.025 * (self.spins.get(reconciliation.key, 0) - 14), LONGEST)

    def wait_after(self, key: Hashable, event: EventSummary, now: float) -> float:
        """The minimum delay for a key that the event wakes. Call it once for each event, in order."""
        if (suspect := self.suspects.get(key)) is None:
            return 0
        own = _is_ours(suspect, event)
        subject = self._follow(key, suspect, event, own)
        if not own and not (event.paths and all(path.startswith(_REACTIONS) for path in event.paths)):
            suspect.unedited_rounds = 0
        # Two writers that answer each other's edits look just like a busy user, except that they never stop.
        spacing = min(0.005 * max(suspect.unedited_rounds - 50, suspect.rounds - 1000), 1.0)
        if own:
            # The delay grows slowly, since a loop looks the same as a legitimate series of steps.
            spacing = max(spacing, 0.01 * (suspect.echo_rounds - 15))
            spacing = max(spacing, *(_fight_spacing(each) for each in suspect.objects.values()))
        elif all(path in subject.contested or path.startswith(_REACTIONS) for path in event.paths):
            spacing = max(spacing, _fight_spacing(subject))
        return suspect.changed_at + min(spacing, LONGEST) - now

    def note(self, reconciliation: Reconciliation, started: float) -> None:
        """Call it after each reconcile."""
        key = reconciliation.key
        if reconciliation.repeats:
            self.spins[key] = self.spins.get(key, 0) + 1
        elif self.spins:
            self.spins.pop(key, None)
        if started >= self._window_ends or len(self._counts) >= _MAX_COUNTED:
            self._start_window(started)
        if reconciliation.writes:
            self._counts[key] = count = self._counts.get(key, 0) + 1
            if count >= SUSPICIOUS and key not in self.suspects:
                self.suspects[key] = _Suspect()
        if self.suspects and (suspect := self.suspects.get(key)):
            self._count_round(suspect, reconciliation, started)

    def forget(self, leaving: Callable[[Any], bool]) -> None:
        for known in (self._counts, self.suspects, self.spins):
            for key in list(filter(leaving, known)):
                del known[key]

    def _start_window(self, now: float) -> None:
        """Forget keys that have calmed down, so that a new loop of theirs is reported again."""
        counts = self._counts if now < self._window_ends + WINDOW else {}
        self.suspects = {key: each for key, each in self.suspects.items() if counts.get(key, 0) >= SUSPICIOUS}
        self._counts, self._window_ends = {}, now + WINDOW

    def _count_round(self, suspect: _Suspect, reconciliation: Reconciliation, started: float) -> None:
        events = [cause for cause in reconciliation.causes if isinstance(cause, EventSummary)]
        only_echoes = all(_is_ours(suspect, event) for event in events)
        if not _remember_writes(suspect, reconciliation):
            suspect.echo_rounds = 0
            return
        if started - suspect.changed_at > 2 * LONGEST:
            suspect.rounds = suspect.echo_rounds = suspect.unedited_rounds = 0
            suspect.objects.clear()
        suspect.changed_at = started
        suspect.rounds += 1
        suspect.unedited_rounds += 1
        if not only_echoes:
            suspect.echo_rounds = 0
        elif events:
            suspect.echo_rounds += 1
            if suspect.echo_rounds >= ROUNDS:
                text, event = "this key keeps waking itself through its own writes", events[-1]
                self._report(reconciliation.key, "self", text, event, event.paths or ("(created)",))

    def _follow(self, key: Hashable, suspect: _Suspect, event: EventSummary, own: bool) -> _Object:
        """Counts a round of a fight when another writer changes what we last changed, or deletes what we wrote."""
        name = event.cluster, event.gvk.kind, event.namespace, event.name
        subject = suspect.objects[name] = suspect.objects.pop(name, _Object())
        if len(suspect.objects) > _MAX_OBJECTS:
            del suspect.objects[next(iter(suspect.objects))]
        if own:
            subject.ours = tuple(dict.fromkeys((*event.paths, *subject.ours, *_DELETED)))[: MAX_PATHS + 1]
        elif undone := tuple(p for p in (_DELETED if event.type == "delete" else event.paths) if p in subject.ours):
            subject.ours, subject.contested = (), undone
            subject.fight_rounds += 1
            suspect.echo_rounds = 0
            if subject.fight_rounds >= ROUNDS:
                self._report(key, "fight", "another writer keeps undoing this key's writes", event, undone)
        return subject

    def _report(self, key: Hashable, kind: str, text: str, event: EventSummary, paths: tuple[str, ...]) -> None:
        if not (suspect := self.suspects[key]).reported:
            suspect.reported = True
            self._totals[kind].inc()
            subject = f"{event.gvk.kind} {located(event.request, event.cluster)}"
            about = {"controller": self.controller, "key": str(key), "object": subject}
            log.warning(f"Hot loop: {text}", **about, fields=list(paths))


def _fight_spacing(subject: _Object) -> float:
    return 0.02 * 2.0 ** min(subject.fight_rounds - ROUNDS, 20) if subject.fight_rounds >= ROUNDS else 0


def _is_ours(suspect: _Suspect, event: EventSummary) -> bool:
    return event.type in ("create", "update") and (event.cluster, event.uid, event.version) in suspect.written


def _remember_writes(suspect: _Suspect, reconciliation: Reconciliation) -> bool:
    """Whether any of the writes deleted an object or produced a new resourceVersion."""
    changed = False
    for write in reconciliation.writes:
        if write.method == "DELETE":
            changed = changed or not write.error
        elif write.reply:
            identity = identity_in(write.reply)
            version = write.cluster, identity.uid, identity.resource_version
            if identity.uid and version not in suspect.written:
                suspect.written.append(version)
                changed = True
    return changed
