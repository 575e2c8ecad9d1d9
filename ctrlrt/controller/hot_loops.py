"""Notices a key that keeps waking itself through its own writes, or that fights another writer.

Counting is all that most keys cost. Only one that writes again and again has its events compared.
"""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import structlog

from ctrlrt.cache.entry import Entry
from ctrlrt.controller.event import Event
from ctrlrt.objects.differences import changed_paths
from ctrlrt.objects.envelope import identity_in
from ctrlrt.telemetry.metrics import Metrics
from ctrlrt.telemetry.work import Work

WINDOW = 60.0
#: Reconciles that write within one window before a key is looked at, and rounds after that before it is reported.
SUSPICIOUS, ROUNDS = 5, 10
_MAX_COUNTED, _MAX_SUSPECTS, _MAX_OBJECTS = 20_000, 100, 32

log = structlog.get_logger()


@dataclass
class _Suspect:
    #: The UID and version of our latest writes.
    written: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=4 * _MAX_OBJECTS))
    #: The state in which another writer last left each object.
    theirs: dict[str, Entry] = field(default_factory=dict)
    echo_rounds: int = 0
    fight_rounds: int = 0
    reported: bool = False


class HotLoops:
    def __init__(self, controller: str, metrics: Metrics) -> None:
        self._window_ends = 0.0
        self._counts: dict[Hashable, int] = {}
        self.suspects: dict[Hashable, _Suspect] = {}
        total = metrics.counter("ctrlrt_hot_loops_total", "Keys reported as hot loops.", ("controller", "type"))
        self._totals = {kind: total.labels(controller, kind) for kind in ("self", "fight")}

    def note(self, work: Work, now: float) -> None:
        """Call it after each reconcile that wrote, and after each of a suspect."""
        if now >= self._window_ends or len(self._counts) >= _MAX_COUNTED:
            self._start_window(now)
        key = work.key
        if work.writes:
            self._counts[key] = count = self._counts.get(key, 0) + 1
            if count >= SUSPICIOUS and key not in self.suspects and len(self.suspects) < _MAX_SUSPECTS:
                self.suspects[key] = _Suspect()
        if (suspect := self.suspects.get(key)) and not suspect.reported:
            self._examine(suspect, work)

    def _start_window(self, now: float) -> None:
        """A key that has calmed down is forgiven, and would be reported again."""
        counts = self._counts if now < self._window_ends + WINDOW else {}
        self.suspects = {key: each for key, each in self.suspects.items() if counts.get(key, 0) >= SUSPICIOUS}
        self._counts, self._window_ends = {}, now + WINDOW

    def _examine(self, suspect: _Suspect, work: Work) -> None:
        events: list[Event[Any]] = [cause for cause in work.causes if isinstance(cause, Event)]
        echoes = [event for event in events if _is_ours(suspect, event._entry) and event.type != "delete"]
        for event in events:
            if event not in echoes and (paths := _undone(suspect, event)):
                suspect.fight_rounds += 1
                if suspect.fight_rounds >= ROUNDS:
                    self._report(suspect, "fight", "another writer keeps undoing this key's writes", event, paths)
        changed = _remember_writes(suspect, work)
        if changed and echoes and len(echoes) == len(events):
            suspect.echo_rounds += 1
            if suspect.echo_rounds >= ROUNDS:
                event = echoes[-1]
                paths = changed_paths(event._old_entry.raw, event._entry.raw) if event._old_entry else ("(created)",)
                self._report(suspect, "self", "this key keeps waking itself through its own writes", event, paths)
        elif changed and events:
            suspect.echo_rounds = 0

    def _report(self, suspect: _Suspect, kind: str, text: str, event: Event[Any], paths: tuple[str, ...]) -> None:
        if not suspect.reported:
            suspect.reported = True
            suspect.theirs.clear()
            self._totals[kind].inc()
            log.warning(f"Hot loop: {text}", object=f"{event.gvk.kind} {event.request}", fields=list(paths))


def _is_ours(suspect: _Suspect, entry: Entry) -> bool:
    return (entry.uid, entry.version) in suspect.written


def _undone(suspect: _Suspect, event: Event[Any]) -> tuple[str, ...]:
    """The fields that we changed after another writer's last turn, and that this turn of theirs changes again."""
    old, new = event._old_entry, event._entry
    if event.type == "delete":
        return ("(deleted)",) if any(uid == new.uid for uid, _ in suspect.written) else ()
    if old is None or old is new:
        return ()
    last = suspect.theirs.get(new.uid)
    if last is not None or len(suspect.theirs) < _MAX_OBJECTS:
        suspect.theirs[new.uid] = new
    if last is None or not _is_ours(suspect, old):
        return ()
    ours = changed_paths(last.raw, old.raw)
    return tuple(path for path in changed_paths(old.raw, new.raw) if path in ours)


def _remember_writes(suspect: _Suspect, work: Work) -> bool:
    """Whether any was answered with a version that is new."""
    changed = False
    for write in work.writes:
        if write.reply and write.method != "DELETE":
            identity = identity_in(write.reply)
            if identity.uid and (version := (identity.uid, identity.resource_version)) not in suspect.written:
                suspect.written.append(version)
                changed = True
    return changed
