"""Which disturbances are worth a run, and in which order."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

from ctrlrt.testing._explore import disturbances as sorts
from ctrlrt.testing._explore.comparing import Baseline
from ctrlrt.testing._explore.disturbances import Disturbed, Norm, is_child
from ctrlrt.testing._explore.journal import Action
from ctrlrt.testing._explore.run import Run

SORTS = ("crash-before", "crash-after", "lost-reply", "conflict", "down", "lag", "restart", "delete", "last-spec")


def norm_of(first: Run, second: Run) -> Norm:
    subjects = [{change.action.subject for change in run.journal.changes} for run in (first, second)]
    return Norm(first, second, Baseline(first.record, second.record), subjects[0] & subjects[1])


def disturbed_runs(norm: Norm, *, keeps_history: bool) -> list[Disturbed]:
    """The sorts take turns, and each is shuffled, so that a short budget covers every sort and every step."""
    by_sort: dict[str, list[Disturbed]] = {}
    for run in itertools.chain(_around_steps(norm, keeps_history), _at_writes(norm), _deletions(norm)):
        by_sort.setdefault(run.sort, []).append(run)
    for runs in by_sort.values():
        # Seeded by name, so that a budget covers the same runs each time.
        runs.sort(key=lambda run: random.Random(run.name).random())
    return [run for turn in itertools.zip_longest(*by_sort.values()) for run in turn if run is not None]


def matches(run: Disturbed, pattern: str) -> bool:
    return pattern == run.sort or fnmatchcase(run.name, pattern)


def _at_writes(norm: Norm) -> Iterator[Disturbed]:
    """A write that changed nothing is left out, and only one with a resourceVersion can get a `Conflict`."""
    writes: dict[tuple[Action, int], bool] = {}
    for run in (norm.first, norm.second):
        counts: Counter[Action] = Counter()
        for change in run.journal.changes:
            if change.by_operator:
                counts[action := norm.action(change.action)] += 1
                writes.setdefault((action, counts[action]), change.can_conflict)
    for (action, nth), can_conflict in writes.items():
        for sort in (sorts.CrashBefore, sorts.CrashAfter, sorts.LostReply):
            yield sort(norm.first.scenario, norm, action, nth)
        if can_conflict:
            yield sorts.Conflicting(norm.first.scenario, norm, action, nth)


def _around_steps(norm: Norm, keeps_history: bool) -> Iterator[Disturbed]:
    """An operator that keeps history ends differently if it misses a spec, so it is kept from one step at most."""
    scenario = norm.first.scenario
    count = len(scenario.steps)
    yield sorts.Restart(scenario, norm)
    if count > 1 and not keeps_history:
        yield sorts.LastSpec(scenario, norm)
    heard = norm.first.journal.heard | norm.second.journal.heard
    for first in range(1, count + 1):
        for last in range(first, min(first + (not keeps_history), count) + 1):
            if last - first + 1 < max(count, 2):  # Down during all steps is the last spec alone.
                yield sorts.Down(scenario, norm, first, last)
            yield from (sorts.Lagging(scenario, norm, plural, first, last) for step, plural in heard if step == first)


def _deletions(norm: Norm) -> Iterator[Disturbed]:
    run = norm.second
    left = {life.path for life in run.record.lives.values() if life.end is not None}
    children = (each for each in run.journal.changes if is_child(each) and each.address.path in left)
    for subject in dict.fromkeys(norm.subject(child.action.subject) for child in children):
        yield sorts.DeleteChild(run.scenario, norm, subject)
