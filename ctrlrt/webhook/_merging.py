"""The three-way merge that puts back what a conversion lost, without undoing the edits made since.

`kept` is an object before its conversion, `base` is what the converters alone brought back of it, and `new` is what
they bring back now. So `base` to `kept` is the loss, and `base` to `new` is the client's edit.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import msgspec

from ctrlrt._crds.keywords import Schema
from ctrlrt._objects import Json
from ctrlrt.webhook._schemas import member_schema

Path = tuple[str | int, ...]
#: From an item's index in `base` to its index in another list.
Pairs = dict[int, int]
ABSENT: Any = object()


def differing(base: Json, kept: Json) -> tuple[Json, Json]:
    """Both, without the members in which they agree. Lists stay whole, as their items are told apart by content."""
    base, kept = dict(base), dict(kept)
    for key in base.keys() & kept.keys():
        if base[key] == kept[key]:
            del base[key], kept[key]
        elif isinstance(base[key], dict) and isinstance(kept[key], dict):
            base[key], kept[key] = differing(base[key], kept[key])
    return base, kept


def merge(base: Any, kept: Any, new: Any, schema: Schema, take: Callable[[Path], bool], path: Path = ()) -> Any:
    """`new`, with each lost part put back that was not edited and that `take` agrees to."""
    if base == kept:
        return new
    if isinstance(kept, dict) and isinstance(new, dict) and (base is ABSENT or isinstance(base, dict)):
        base, merged = {} if base is ABSENT else base, {}
        for key in {**new, **kept}:
            before, lost, now = (each.get(key, ABSENT) for each in (base, kept, new))
            value = merge(before, lost, now, member_schema(schema, key), take, (*path, key))
            if value is not ABSENT:
                merged[key] = value
        return merged
    if kept and isinstance(kept, list) and all(each is ABSENT or isinstance(each, list) for each in (base, new)):
        items = _merge_list([] if base is ABSENT else base, kept, [] if new is ABSENT else new, schema, take, path)
        return items or new
    return kept if new == base and take(path) else new


def _merge_list(
    base: list[Any], kept: list[Any], new: list[Any], schema: Schema, take: Callable[[Path], bool], path: Path
) -> list[Any]:
    keys = schema.get("x-kubernetes-list-map-keys", ["name"])
    origins, survivors = _origins(base, kept, keys), _survivors(base, new, keys)
    was = {now: before for before, now in survivors.items()}
    items, places = list[Any](), list[tuple[int, int]]()
    for now, item in enumerate(new):
        before = was.get(now, -1)
        if before in origins:
            places.append((len(items), origins[before]))
            items.append(merge(base[before], kept[origins[before]], item, schema.get("items", {}), take, (*path, now)))
        elif not (now in was and item == base[before] and take((*path, now))):  # Else a converter made it up.
            items.append(item)
    in_kept_order = sorted(places, key=lambda place: place[1])
    reordered = [was[now] for now in sorted(was)] != sorted(survivors)
    if in_kept_order != places and not reordered and take((*path, "order")):
        for (slot, _), item in zip(places, [items[slot] for slot, _ in in_kept_order], strict=True):
            items[slot] = item
    added = {_identity(item, keys) or _text(item) for now, item in enumerate(new) if now not in was}
    for index in _others(kept, origins.values()):
        if (_identity(kept[index], keys) or _text(kept[index])) not in added and take((*path, "hidden", index)):
            items.insert(index, kept[index])
    return items


def _origins(base: list[Any], kept: list[Any], keys: list[str]) -> Pairs:
    """Which item of `kept` each of `base` came from. Nobody edited in between, so order is evidence too."""
    pairs = _by_key(base, kept, keys) or {}
    _pair_alike(base, kept, pairs)
    left, right = _others(base, pairs), _others(kept, pairs.values())
    if len(left) == len(right):
        return pairs | dict(zip(left, right, strict=True))
    for index in left:
        traits = _traits(base[index])
        if (found := next((each for each in right if traits <= _traits(kept[each])), None)) is not None:
            pairs[index] = found
            right.remove(found)
    return pairs


def _survivors(base: list[Any], new: list[Any], keys: list[str]) -> Pairs:
    """Where each item of `base` is after the edit. One that cannot be told from another is left out."""
    if (pairs := _by_key(base, new, keys)) is not None:
        return pairs
    pairs, now = {}, _indexes(new, lambda item: [_text(item)])
    for text, twins in _indexes(base, lambda item: [_text(item)]).items():
        if len(twins) <= len(now[text]):
            pairs.update(zip(twins, now[text], strict=False))
        elif len(base) == len(new):
            pairs.update((index, index) for index in twins if index in now[text])
    _pair_alike(base, new, pairs)
    return pairs


def _by_key(base: list[Any], other: list[Any], keys: list[str]) -> Pairs | None:
    """None unless `keys` tell all the items of each list apart."""
    left, right = ({_identity(item, keys): index for index, item in enumerate(items)} for items in (base, other))
    if None in left or None in right or (len(left), len(right)) != (len(base), len(other)):
        return None
    return {index: right[identity] for identity, index in left.items() if identity in right}


def _pair_alike(base: list[Any], other: list[Any], pairs: Pairs) -> None:
    """Add each two items that share a value which no third has, unless either shares one with a third too."""
    taken, theirs = set(pairs.values()), _indexes(other, _traits)
    links = {
        (mine[0], index)
        for trait, mine in _indexes(base, _traits).items()
        if len(mine) == 1 and mine[0] not in pairs
        for index in theirs[trait]
        if index not in taken
    }
    lefts, rights = Counter(left for left, _ in links), Counter(right for _, right in links)
    pairs.update((left, right) for left, right in links if lefts[left] == rights[right] == 1)


def _indexes(items: list[Any], labels: Callable[[Any], Iterable[Hashable]]) -> dict[Hashable, list[int]]:
    found = defaultdict(list)
    for index, item in enumerate(items):
        for label in labels(item):
            found[label].append(index)
    return found


def _others(items: list[Any], paired: Iterable[int]) -> list[int]:
    return sorted(set(range(len(items))).difference(paired))


def _traits(item: Any, path: Path = ()) -> set[tuple[Path, bytes]]:
    if isinstance(item, dict):
        return {trait for key, value in item.items() for trait in _traits(value, (*path, key))}
    return {(path, _text(item))}


def _identity(item: Any, keys: list[str]) -> bytes | None:
    if isinstance(item, dict) and any(key in item for key in keys):
        return _text([item.get(key) for key in keys])
    return None


def _text(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")
