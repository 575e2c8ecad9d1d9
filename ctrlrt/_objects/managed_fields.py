"""`metadata.managedFields`: the server's record of which field manager owns which field.

An entry's `fieldsV1` is a tree. Its steps are `f:NAME` for a member of a map, `k:{KEYS}` for an item of a keyed list
and `v:VALUE` for an item of a set. A node is itself owned if it is empty or has the step ".". The server only descends
into what it merges piece by piece, so the tree also tells how a kind merges: nothing here needs a schema.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from ctrlrt._objects import Json

FieldPath = tuple[str, ...]


def applied_by(entries: Iterable[Json], manager: str, subresource: str = "") -> Json | None:
    """The entry for what `manager` has applied."""
    for entry in entries:
        if entry.get("manager") == manager and is_apply(entry) and entry.get("subresource", "") == subresource:
            return entry
    return None


def is_apply(entry: Json) -> bool:
    return entry.get("operation") == "Apply"


def paths_of(entry: Json | None) -> set[FieldPath]:
    """The fields that an entry owns."""
    return set(_paths(entry.get("fieldsV1") or {}, ())) if entry else set()


def tree_of(paths: Iterable[FieldPath]) -> Json:
    tree: Json = {}
    # Longer paths come first, so a node that is owned already shows whether it has children.
    for path in sorted(paths, key=len, reverse=True):
        node = tree
        for step in path:
            node = node.setdefault(step, {})
        if node:
            node["."] = {}
    return tree


def parents_of(paths: Iterable[FieldPath]) -> set[FieldPath]:
    return {path[:length] for path in paths for length in range(1, len(path))}


def is_item(step: str, item: Any) -> bool:
    """Whether a step of the tree names this item of a stored list."""
    if step.startswith("k:"):
        return isinstance(item, dict) and all(item.get(key) == value for key, value in value_in(step).items())
    return step.startswith("v:") and value_in(step) == item


@lru_cache(maxsize=1024)
def value_in(step: str) -> Any:
    """The keys of a `k:` step, or the value of a `v:` step. It is shared, and must not be changed."""
    return msgspec.json.decode(step[2:])


def _paths(node: Json, above: FieldPath) -> Iterator[FieldPath]:
    for step, below in node.items():
        if step == ".":
            yield above
        elif below:
            yield from _paths(below, (*above, step))
        else:
            yield (*above, step)
