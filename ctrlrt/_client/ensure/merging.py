"""What an apply would make of a live object, and which of other writers' parts may stand in its way."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ctrlrt._objects import Json
from ctrlrt._objects.managed_fields import applied_by, is_item, paths_of, tree_of, value_in

#: The keys and indexes that lead to a part of the merged object.
Location = tuple[str | int, ...]

_GONE: Any = object()


class Suspect(NamedTuple):
    """A part that we do not name, beside one that the apply changes.

    It is to blame only if the server complains about it, about what holds it, or about something within `near`.
    """

    location: Location
    near: list[Location]


class Merge:
    """The merge rules come from `managedFields`. Only the server's validation of the result is relied on."""

    def __init__(
        self, live: Json, body: Json, field_manager: str, is_disputed: Callable[[Location], bool] = lambda _: False
    ) -> None:
        """`is_disputed` tells whether the server complains of a list. In any other, no item's key is touched."""
        self._is_disputed = is_disputed
        entries = live["metadata"].get("managedFields", [])
        ours = applied_by(entries, field_manager)
        theirs = tree_of(set().union(*(paths_of(entry) for entry in entries if entry is not ours)))
        self.suspects: list[Suspect] = []
        #: Whether an item's key, such as a port's protocol, goes back to the default that the body leaves it to.
        self.resets_keys = False
        self.result = self._map(live, body, tree_of(paths_of(ours)), theirs, ())

    def _value(self, live: Any, wanted: Any, ours: Json | None, theirs: Json | None, at: Location) -> Any:
        unowned, in_pieces = ours is None and theirs is None, ours or theirs
        if isinstance(live, dict) and isinstance(wanted, dict) and (in_pieces or unowned):
            return self._map(live, wanted, ours or {}, theirs or {}, at)
        if isinstance(live, list) and isinstance(wanted, list) and in_pieces:
            return self._list(live, wanted, ours or {}, theirs or {}, at)
        return wanted

    def _map(self, live: Json, wanted: Json, ours: Json, theirs: Json, at: Location) -> Json:
        merged = dict(wanted)
        for key, held in live.items():
            our_part, their_part = ours.get(f"f:{key}"), theirs.get(f"f:{key}")
            if key in wanted:
                merged[key] = self._value(held, wanted[key], our_part, their_part, (*at, key))
            elif (left := _pruned(held, our_part, their_part)) is not _GONE:
                merged[key] = left
        # A union changes by a member that comes or goes, or by the word that says which member counts.
        dropped = [key for key in live if key not in wanted and f"f:{key}" in ours]
        switched = [k for k, new in wanted.items() if k not in live or (isinstance(new, str | bool) and new != live[k])]
        if (changed := [(*at, key) for key in (*dropped, *switched)]) and at[:1] != ("metadata",):
            for key in merged:
                if key not in wanted and (at or key != "status"):
                    self.suspects.append(Suspect((*at, key), changed))
        return merged

    def _list(self, live: list[Any], wanted: list[Any], ours: Json, theirs: Json, at: Location) -> list[Any]:
        steps = [step for step in {**ours, **theirs} if step != "."]
        keys = {key for step in steps if step.startswith("k:") for key in value_in(step)}
        merged: list[Any] = []
        missing, foreign = list(wanted), []
        stored = [(item, next((step for step in steps if is_item(step, item)), "")) for item in live]
        # What is still there as our own item cannot be somebody's edit of it too.
        intact = [_counterpart(item, wanted, keys, True) for item, step in stored if step in ours]
        for item, step in stored:
            here = (*at, len(merged))
            candidates = [each for each in missing if step in ours or each not in intact]
            if (same := _counterpart(item, candidates, keys, step in ours)) is not _GONE:
                missing.remove(same)
                if keys and step not in ours and not keys <= same.keys() and self._is_disputed(at):
                    self.resets_keys = True
                    item = {key: value for key, value in item.items() if key in same or key not in keys}
                merged.append(self._value(item, same, ours.get(step), theirs.get(step), here))
            elif step not in ours or _owns_itself(theirs.get(step)):
                foreign.append((here, item))
                merged.append(_pruned(item, ours.get(step), theirs.get(step)))
        if keys and at[:1] != ("metadata",):
            for here, item in foreign:
                if any(_resembles(item, each, keys) for each in missing):
                    self.suspects.append(Suspect(here, [at]))
        return merged + missing


def _counterpart(item: Any, wanted: list[Any], keys: set[str], ours: bool) -> Any:
    """The wanted item that a stored one is. A wanted item may leave out a key that has a default."""
    if not keys:
        return item if item in wanted else _GONE
    agreeing = [each for each in wanted if all(item.get(key) == each[key] for key in keys & each.keys())]
    for each in sorted(agreeing, key=lambda each: -len(keys & each.keys())):
        if ours or keys <= each.keys() or _resembles(item, each, keys):
            return each
    return _GONE


def _resembles(item: Json, wanted: Json, keys: set[str]) -> bool:
    """Whether a stored item may be the wanted one with an edited key."""
    if "name" not in keys:
        return item.get("name") == wanted.get("name")
    return any(item.get(key) == wanted[key] for key in wanted.keys() - keys)


def _pruned(live: Any, ours: Json | None, theirs: Json | None) -> Any:
    """What is left of a value that the body does not name."""
    if ours is None:
        return live
    if theirs is None:
        return _GONE
    if ours and isinstance(live, dict):
        left = {key: _pruned(held, ours.get(f"f:{key}"), theirs.get(f"f:{key}")) for key, held in live.items()}
        return {key: held for key, held in left.items() if held is not _GONE}
    if ours and isinstance(live, list):
        dropped = [step for step in ours if not _owns_itself(theirs.get(step))]
        return [item for item in live if not any(is_item(step, item) for step in dropped)]
    return live


def _owns_itself(node: Json | None) -> bool:
    return node is not None and (not node or "." in node)
