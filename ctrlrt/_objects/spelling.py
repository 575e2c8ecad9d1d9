"""Sends untouched values as the server spelt them.

A model may write `2` as `2.0`, or `1h` as `1h0m0s`. The server counts that as a change: it raises the generation,
and refuses the write if the field is immutable.
"""

from collections import defaultdict, deque
from typing import Any

import msgspec

from ctrlrt._objects.patches import same

# How far an edited item of a list is looked for, in each direction. This keeps the search linear.
_REACH = 16
_text = msgspec.json.Encoder(order="sorted").encode


def respell(stored: Any, before: Any, after: Any, *, in_lists: bool) -> Any:
    """`after`, with each value that is still as in `before` taken from `stored`. No argument is changed.

    `before` is `stored` as the model writes it. `in_lists` also looks into the lists that were edited, which is
    right only if the model keeps their items in the stored order.
    """
    if same(before, after):
        return stored
    if isinstance(stored, dict) and isinstance(before, dict) and isinstance(after, dict):
        # What the model does not write at all cannot have been edited.
        members = {key: value for key, value in stored.items() if key not in before}
        for key, value in after.items():
            if key in before and key in stored:
                members[key] = respell(stored[key], before[key], value, in_lists=in_lists)
            elif key not in before or not same(before[key], value):
                members[key] = value
        return members
    are_lists = isinstance(stored, list) and isinstance(before, list) and isinstance(after, list)
    if in_lists and are_lists and len(stored) == len(before) and _text(stored) != _text(before):
        return _respell_items(stored, before, after)
    return after


def with_whole_numbers(value: Any) -> Any:
    """The value with `2.0` as `2`. The server stores both as `2`, yet counts an update to `2.0` as a change."""
    if isinstance(value, dict):
        return {key: with_whole_numbers(member) for key, member in value.items()}
    if isinstance(value, list):
        return [with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _respell_items(stored: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    """Items may have moved, so an untouched one is found by its content, and an edited one by its likeness."""
    positions: defaultdict[bytes, deque[int]] = defaultdict(deque)
    for position, item in enumerate(before):
        positions[_text(item)].append(position)
    items, edited = list(after), []
    for position, item in enumerate(after):
        if found := positions.get(_text(item)):
            items[position] = stored[found.popleft()]
        else:
            edited.append(position)
    unmatched = sorted(position for found in positions.values() for position in found)
    for rank, position in enumerate(edited):
        item, near = after[position], range(max(0, rank - _REACH), min(len(unmatched), rank + _REACH + 1))
        if scores := [(_likeness(before[unmatched[n]], item), -abs(n - rank), unmatched[n]) for n in near]:
            source = max(scores)[-1]
            items[position] = _named_by(item, respell(stored[source], before[source], item, in_lists=True))
    return items


def _likeness(old: Any, new: Any) -> tuple[bool, int]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False, 0
    alike = [key for key in new if key in old and old[key] == new[key]]
    return "name" in alike, len(alike)


def _named_by(item: Any, respelt: Any) -> Any:
    """`respelt` with only the fields of `item`. Items are matched by a guess, which must not add fields to one."""
    if isinstance(item, dict) and isinstance(respelt, dict):
        return {key: _named_by(value, respelt.get(key, value)) for key, value in item.items()}
    return respelt
