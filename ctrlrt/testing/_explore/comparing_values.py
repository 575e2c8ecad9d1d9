"""Compares a JSON value with two samples of it, allowing it to vary where and as they do."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ctrlrt.testing._explore.comparing_texts import VARIES, pattern_of, tokens

ABSENT: Any = object()
TIME = "(time)"
STALE = "(an earlier generation)"
_MASKS = ("(uid of ", "(generated)", VARIES, TIME)
# Two shorter values may be equal in both samples by chance.
_SHORTEST_COPY = 6


class Sighting(NamedTuple):
    """A varying value. Places that had the same `samples` hold copies of one value."""

    samples: tuple[str, str]
    value: str
    path: str


class Aligned(NamedTuple):
    """Two values to show in a diff. They are equal unless there is a difference."""

    expected: Any
    actual: Any
    sightings: Sequence[Sighting] = ()

    @property
    def same(self) -> bool:
        return bool(self.expected == self.actual)


def align(first: Any, second: Any, actual: Any, path: str = "") -> Aligned:
    """Any of the three may be `ABSENT`."""
    if actual in (first, second) or STALE in (first, second):
        return Aligned(actual, actual)
    if _type(first) is not _type(second):
        # There is one sample of this type at most, which cannot tell how a scalar varies.
        sample = second if _type(actual) is _type(second) else first
        if _type(actual) is _type(sample) and not isinstance(actual, dict | list):
            return Aligned(actual, actual)
        first = second = sample
    if isinstance(first, dict) and isinstance(actual, dict):
        return _align_objects(first, second, actual, path)
    if isinstance(first, list) and isinstance(actual, list):
        return _align_lists(first, second, actual, path)
    if first == second or isinstance(first, dict | list):
        return Aligned(first, actual)
    if isinstance(first, str):
        return _align_texts(first, second, actual, path)
    return Aligned(VARIES, VARIES if _type(actual) is float or actual == TIME else actual)


def align_unordered(first: list[Any], second: list[Any], actual: list[Any], path: str = "") -> list[Aligned]:
    """Matches items by likeness. One that is missing or extra is aligned with `ABSENT`."""
    samples = pair_alike(first, second)
    table = [[align(*sample, item, path) for item in actual] for sample in samples]

    def cost(row: int, column: int) -> tuple[bool, bool, float]:
        optional = ABSENT in samples[row]
        return not table[row][column].same, optional, min(_distance(each, actual[column]) for each in samples[row])

    results = []
    for row, column in _assign(len(samples), len(actual), cost):
        if row is None or column is None:
            sample = (ABSENT, ABSENT) if row is None else samples[row]
            results.append(align(*sample, ABSENT if column is None else actual[column], path))
        else:
            # Among items that look alike, nothing says whose copy a value is.
            certain = sum(each.same for each in table[row]) == 1
            results.append(table[row][column] if certain else table[row][column]._replace(sightings=()))
    return results


def pair_alike(first: list[Any], second: list[Any]) -> list[tuple[Any, Any]]:
    """Each item with the most similar one of the other list, or with `ABSENT` if none is left."""
    return [
        (ABSENT if row is None else first[row], ABSENT if column is None else second[column])
        for row, column in _assign(len(first), len(second), lambda row, column: _distance(first[row], second[column]))
    ]


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each scalar with its path. An item of a list is known by its name if it has one."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from leaves(each, _join(path, key))
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from leaves(each, f"{path}[{each.get('name', index) if isinstance(each, dict) else index}]")
    else:
        yield path, value


def _align_objects(first: dict[str, Any], second: dict[str, Any], actual: dict[str, Any], path: str) -> Aligned:
    shared = first.keys() & second.keys()
    keys_vary = first.keys() > shared and second.keys() > shared
    fields = {
        key: align(first.get(key, ABSENT), second.get(key, ABSENT), actual.get(key, ABSENT), _join(path, key))
        for key in sorted(shared if keys_vary else {*first, *second, *actual})
    }
    if keys_vary:
        one, other, ours = (
            [{"key": key, "value": value} for key, value in each.items() if key not in shared]
            for each in (first, second, actual)
        )
        fields["(keys that vary)"] = _as_list(align_unordered(one, other, ours, path))
    return Aligned(
        {key: each.expected for key, each in fields.items() if each.expected is not ABSENT},
        {key: each.actual for key, each in fields.items() if each.actual is not ABSENT},
        [sighting for each in fields.values() for sighting in each.sightings],
    )


def _align_lists(first: list[Any], second: list[Any], actual: list[Any], path: str) -> Aligned:
    if path.endswith("initContainers") and len(first) == len(second) == len(actual):
        return _as_list([align(*items, path) for items in zip(first, second, actual, strict=True)])
    # Without the schema, any list of objects may be a list-map. Items that vary may be sorted by what varies.
    if (
        first != second
        or path.endswith("finalizers")
        or any(isinstance(item, dict) or any(mask in str(item) for mask in _MASKS) for item in first)
    ):
        return _as_list(align_unordered(first, second, actual, path))
    return Aligned(first, actual)


def _align_texts(first: str, second: str, actual: Any, path: str) -> Aligned:
    pattern = pattern_of(first, second)
    found = pattern.match(actual) if isinstance(actual, str) else None
    if found is None:
        return Aligned(str(pattern), actual)
    gaps = zip(pattern.gaps, found, strict=True)
    sightings = [Sighting(gap, value, path) for gap, value in gaps if min(map(len, gap)) >= _SHORTEST_COPY]
    return Aligned(str(pattern), str(pattern), sightings)


def _as_list(items: list[Aligned]) -> Aligned:
    return Aligned(
        [each.expected for each in items if each.expected is not ABSENT],
        [each.actual for each in items if each.actual is not ABSENT],
        [sighting for each in items for sighting in each.sightings],
    )


def _assign(rows: int, columns: int, cost: Callable[[int, int], Any]) -> list[tuple[int | None, int | None]]:
    """Pairs rows with columns, the cheapest first. One that is left over is paired with None."""
    chosen: dict[int, int] = {}
    free = set(range(columns))
    for _, row, column in sorted((cost(row, column), row, column) for row in range(rows) for column in range(columns)):
        if row not in chosen and column in free:
            chosen[row] = column
            free.remove(column)
    return [*((row, chosen.get(row)) for row in range(rows)), *((None, column) for column in sorted(free))]


def _distance(one: Any, other: Any) -> float:
    """From 0 for equal values to 1 for those that share nothing."""
    if one == other:
        return 0
    words, other_words = _words(one), _words(other)
    return 1 - len(words & other_words) / (len(words | other_words) + 1)


def _words(value: Any) -> set[tuple[str, int, str]]:
    return {(path, *word) for path, leaf in leaves(value) for word in enumerate(tokens(str(leaf)))}


def _type(value: Any) -> type:
    return float if type(value) is int else type(value)


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
