"""Learns from two undisturbed runs what varies, and finds how another run differs from them."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ctrlrt._plan.diff import diff
from ctrlrt._plan.output_secrets import SecretValues
from ctrlrt.testing._explore.comparing_masks import Group, Masked, Names, mask
from ctrlrt.testing._explore.comparing_texts import pattern_of
from ctrlrt.testing._explore.comparing_values import ABSENT, Aligned, align, align_unordered, leaves
from ctrlrt.testing._explore.observing import Address, Record

_OBSERVED = "What observe returned"


@dataclass(frozen=True)
class Difference:
    """One way in which a run differs. It holds no Secret's value."""

    summary: str
    """Such as `ConfigMap a is missing`."""
    details: tuple[str, ...] = ()
    """The lines of a diff."""


class Baseline:
    """What two undisturbed runs have in common."""

    def __init__(self, first: Record, second: Record) -> None:
        """Raises `AssertionError` if `observe` counted differently in the two, since no count could then be wrong."""
        self._records = first, second
        self._names = Names(first, second)
        self._first, self._second = mask(first, self._names), mask(second, self._names)
        one, other = _count(self._first.observed), _count(self._second.observed)
        if one != other:
            raise AssertionError(
                f"observe counted {one} in one undisturbed run and {other} in the other. "
                "It must return only what belongs to the namespace that it is given."
            )

    def differences(self, run: Record, *, same_history: bool = True, excused: Collection[str] = ()) -> list[Difference]:
        """How `run` differs. It may create and delete less than the undisturbed runs did, but never more.

        Turn `same_history` off for a run of the last spec alone: then only end states and `observe` are compared.
        `excused` has the paths, in any of the three runs, of objects that may differ.
        """
        masked = mask(run, self._names)
        subjects = _subjects(self._first, self._second, masked)
        observed = align(self._first.observed, self._second.observed, masked.observed)
        secrets = SecretValues()
        for record in (*self._records, run):
            secrets.learn([*record.secrets_read, *(life.seen for life in record.lives.values())])
        for subject in subjects:  # Masking rewrites a value, and its copies in the same way.
            secrets.learn([[group.ends, group.histories] for group in (*subject.samples, subject.group)])
            secrets.learn([[each.expected, each.actual] for each in subject.ends])

        found: list[Difference] = []
        for subject in subjects:
            if any(life.path in excused for group in (*subject.samples, subject.group) for life in group.lives):
                continue
            found += subject.end_differences(secrets)
            if same_history:
                found += subject.history_differences(subject.follows_sabotage(subjects))
        if not observed.same:
            details = _diff({"value": observed.expected}, {"value": observed.actual}, secrets)
            found.append(Difference(f"{_OBSERVED} differs", details))
        everything = [(subject.title, each) for subject in subjects for each in subject.ends]
        found += _broken_copies([*everything, (_OBSERVED, observed)])
        return [Difference(secrets.hide_in_text(each.summary), each.details) for each in found]


class _Subject:
    """The objects at one masked address, in the undisturbed runs and in the one that is compared."""

    def __init__(self, address: Address, first: Group, second: Group, group: Group) -> None:
        self.samples, self.group = (first, second), group
        self.ends = align_unordered(first.ends, second.ends, group.ends)
        kinds = (life.kind for each in (first, second, group) for life in each.lives if life.kind)
        place = "" if address.namespace in ("", "(namespace)") else f"{address.namespace}/"
        self.title = f"{next(kinds, address.plural)} {place}{address.name}"
        self._is_secret = address[:2] == ("", "secrets")
        self.varies = first.ends != second.ends or "(varies)" in address.name or "(generated)" in address.name

    def end_differences(self, secrets: SecretValues) -> Iterator[Difference]:
        expected, actual = len(self.samples[0].ends), len(self.group.ends)
        for each in self.ends:
            if each.same:
                continue
            if each.actual is ABSENT:
                problem = f"exists {_times(actual)}, not {_times(expected)}" if actual else "is missing"
            elif _terminating(each.actual) and not _terminating(each.expected):
                finalizers = ", ".join(each.actual["metadata"].get("finalizers", []))
                problem = "is stuck terminating" + (f", held by {finalizers}" if finalizers else "")
            elif each.expected is ABSENT:
                problem = f"exists {_times(actual)}, not {_times(expected)}" if expected else "should not exist"
            else:
                problem = "differs"
            details = () if ABSENT in (each.expected, each.actual) else _diff(each.expected, each.actual, secrets)
            yield Difference(f"{self.title} {problem}", details)

    def history_differences(self, follows_sabotage: bool) -> Iterator[Difference]:
        first, second = self.samples
        # An object too many has been reported as such, and is not also a create too many.
        spare = follows_sabotage * max(1, len(first.ends))
        extra = max(0, len(self.group.ends) - max(len(first.ends), len(second.ends)))
        counts = [
            f"{verb} {_times(actual)} (undisturbed: {_times(most)})"
            for verb, actual, most, allowance in (
                ("created", self.group.creates, max(first.creates, second.creates), spare + extra),
                ("deleted", self.group.deletes, max(first.deletes, second.deletes), spare),
            )
            if actual > most + allowance
        ]
        if counts:
            yield Difference(f"{self.title} was {' and '.join(counts)}")
        # An object on its way out may get one more update, if the operator hears of two changes in another order.
        if not follows_sabotage and (self.group.ends or self._is_secret):
            yield from self._regenerated()

    def follows_sabotage(self, subjects: list["_Subject"]) -> bool:
        """Whether the disturbance deleted it, or an object from whose UID or random values it may be made."""
        for subject in subjects:
            for life in subject.group.lives:
                if life.sabotaged:
                    ours = json.dumps([each.seen for each in self.group.lives])
                    if subject is self or (subject.varies and self.varies) or any(uid in ours for uid in life.uids):
                        return True
        return False

    def _regenerated(self) -> Iterator[Difference]:
        """A random value looks right at the end however often it was replaced, so its versions are counted."""
        first, second, actual = (_values_over_time(group) for group in (*self.samples, self.group))
        for path in sorted(first.keys() & second.keys() & actual.keys()):
            constants = set(first[path]) & set(second[path])
            one, other, ours = ([x for x in each[path] if x not in constants] for each in (first, second, actual))
            most = max(len(one), len(other))
            # Outside a Secret, a value that changes anyway is a digest or a report, which may take more steps.
            if one and other and (most == 1 or self._is_secret):
                count = sum(pattern_of(one[-1], other[-1]).match(value) is not None for value in ours)
                if count > most:
                    yield Difference(
                        f"{self.title}: {path} was generated {_times(count)} (undisturbed: {_times(most)})"
                    )


def _subjects(*runs: Masked) -> list[_Subject]:
    addresses = sorted({address for run in runs for address in run.groups})
    return [_Subject(address, *(run.groups.get(address, Group()) for run in runs)) for address in addresses]


def _values_over_time(group: Group) -> dict[str, list[str]]:
    """The distinct texts that each field has had, in the object that had the most."""
    most: dict[str, list[str]] = {}
    for history in group.histories:
        values: dict[str, dict[str, None]] = defaultdict(dict)
        for path, value in (leaf for version in history for leaf in leaves(version)):
            is_report = path.startswith("status.conditions") or path.lower().endswith(("message", "version"))
            if isinstance(value, str) and not is_report:
                values[path][value] = None
        most |= {path: list(each) for path, each in values.items() if len(each) > len(most.get(path, ()))}
    return most


def _broken_copies(compared: list[tuple[str, Aligned]]) -> Iterator[Difference]:
    originals: dict[tuple[str, str], tuple[str, str]] = {}
    for title, aligned in compared:
        for samples, value, path in aligned.sightings:
            place = f"{title} ({path})" if path else title
            original, original_place = originals.setdefault(samples, (value, place))
            if value != original:
                yield Difference(f"{original_place} and {place} disagree on a value that they share when undisturbed")


def _diff(expected: Any, actual: Any, secrets: SecretValues) -> tuple[str, ...]:
    lines = diff(secrets.hide(expected), secrets.hide(actual, expected))
    return tuple(f"{sign} {text}" for sign, text in lines)


def _terminating(obj: Any) -> bool:
    return obj is not ABSENT and "deletionTimestamp" in obj["metadata"]


def _count(observed: Any) -> int | None:
    return len(observed) if isinstance(observed, list | dict) else observed if isinstance(observed, int) else None


def _times(count: int) -> str:
    return {0: "never", 1: "once", 2: "twice"}.get(count, f"{count} times")
