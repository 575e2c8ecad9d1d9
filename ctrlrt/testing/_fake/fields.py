"""An object as server-side apply sees it: a tree of fields, each with a path in the notation of FieldsV1."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.patches import same
from ctrlrt.testing._fake.schemas import member_schema

Path = tuple[str, ...]
"""Such as `("f:spec", "f:containers", 'k:{"name":"web"}', "f:image")`."""


@dataclass(frozen=True)
class Branch:
    """A map or list whose members are owned one by one. Anything else in a tree is one value."""

    members: dict[str, Any]
    is_list: bool = False
    declared: frozenset[str] = frozenset()
    """The members that the schema names, unlike the keys of a map and the items of a list."""
    duplicates: tuple[str, ...] = ()
    emptied: bool = False
    """It has lost its last member. The server then leaves a null in its place."""


def tree_of(value: Any, schema: Json) -> Any:
    if isinstance(value, dict) and schema.get("x-kubernetes-map-type") != "atomic":
        members = {f"f:{key}": tree_of(each, member_schema(schema, key) or {}) for key, each in value.items()}
        return Branch(members, declared=frozenset(f"f:{key}" for key in schema.get("properties", ())))
    if isinstance(value, list) and schema.get("x-kubernetes-list-type") in ("map", "set"):
        steps = [_step_to(item, schema) for item in value]
        members = {step: tree_of(item, schema.get("items", {})) for step, item in zip(steps, value, strict=True)}
        return Branch(members, is_list=True, duplicates=tuple(step for step in members if steps.count(step) > 1))
    return value


def _step_to(item: Any, schema: Json) -> str:
    if schema["x-kubernetes-list-type"] == "set" or not isinstance(item, dict):
        return "v:" + msgspec.json.encode(item, order="sorted").decode()
    names = schema["x-kubernetes-list-map-keys"]
    defaults = {key: (member_schema(schema["items"], key) or {}).get("default") for key in names}
    keys = {key: value for key, default in defaults.items() if (value := item.get(key, default)) is not None}
    return "k:" + msgspec.json.encode(keys, order="sorted").decode()


def document_of(node: Any) -> Any:
    if not isinstance(node, Branch):
        return node
    if node.emptied:
        return None
    if node.is_list:
        return [document_of(item) for item in node.members.values()]
    return {step[2:]: document_of(member) for step, member in node.members.items()}


def walk(tree: Branch, above: Path = ()) -> Iterator[tuple[Path, Any, bool]]:
    """Each field's path, its value or branch, and whether the schema names it."""
    for step, node in tree.members.items():
        yield (*above, step), node, step in tree.declared
        if isinstance(node, Branch):
            yield from walk(node, (*above, step))


def applied_fields(tree: Branch) -> set[Path]:
    """What an apply of this owns. That leaves out the declared maps and lists that only hold other fields."""
    return {
        path
        for path, node, declared in walk(tree)
        if not (declared and isinstance(node, Branch) and not node.emptied and (node.members or node.is_list))
    }


def compare(before: Branch, after: Branch) -> tuple[set[Path], set[Path]]:
    """The fields that were added or changed, and those that were removed."""
    old, new = ({path: node for path, node, _ in walk(tree)} for tree in (before, after))
    return {path for path in new if path not in old or _differs(old[path], new[path])}, old.keys() - new.keys()


def _differs(old: Any, new: Any) -> bool:
    if isinstance(old, Branch) or isinstance(new, Branch):
        return not all(node is None or isinstance(node, Branch) for node in (old, new))
    return not same(old, new)


def merge(live: Any, wanted: Any) -> Any:
    if isinstance(live, Branch) and live.members and wanted is None:
        return live
    if not (isinstance(live, Branch) and isinstance(wanted, Branch) and live.is_list == wanted.is_list):
        return wanted
    members = live.members | {step: merge(live.members.get(step), node) for step, node in wanted.members.items()}
    order = _interleave(list(live.members), list(wanted.members)) if live.is_list else members
    return replace(live, members={step: members[step] for step in order})


def _interleave(live: list[str], wanted: list[str]) -> Iterator[str]:
    """The wanted items in their order. Each other item goes as early as the wanted ones before it allow."""
    waiting = list(wanted)
    for step in live:
        if step not in wanted:
            yield step
        elif step == next((each for each in waiting if each in live), None):
            count = waiting.index(step) + 1
            yield from waiting[:count]
            del waiting[:count]
    yield from waiting


def without(node: Any, paths: set[Path], above: Path = ()) -> Any:
    if not (isinstance(node, Branch) and node.members):
        return node
    members = {
        step: without(member, paths, (*above, step))
        for step, member in node.members.items()
        if (*above, step) not in paths
    }
    return replace(node, members=members, emptied=not members)


def prune(merged: Branch, last_applied: set[Path], owned: set[Path]) -> Branch:
    """Remove what was applied last time and is now owned by nobody.

    A declared field counts as owned by whoever owns something in it. A list item or a map's key does not, so it goes
    together with whatever others have put in it.
    """
    declared = {path for path, _, is_declared in walk(merged) if is_declared}

    def widened(paths: set[Path]) -> set[Path]:
        return paths | (declared & {path[:end] for path in paths for end in range(len(path))})

    def fields(tree: Branch) -> set[Path]:
        return widened(applied_fields(tree))

    present, last = fields(merged), widened(last_applied)
    kept = without(merged, present - fields(without(merged, last)) - widened(owned))
    pruned: Branch = without(merged, (present - fields(kept)) & last)
    return pruned
