"""Server-side apply: which field manager owns which field, and what an apply therefore changes."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import msgspec

from ctrlrt.errors import Conflict
from ctrlrt.objects.edits import Json
from ctrlrt.objects.patches import same
from ctrlrt.testing.fake.kinds import ServedKind
from ctrlrt.testing.fake.refusals import NotImitated, refusal
from ctrlrt.testing.fake.schemas import member_schema

Path = tuple[Hashable, ...]


class FieldManager(NamedTuple):
    name: str
    applies: bool
    subresource: str


Owners = dict[FieldManager, set[Path]]

# The keys by which the items of a list merge. With none, the list is a set.
_METADATA_LISTS: dict[str, tuple[str, ...]] = {"finalizers": (), "ownerReferences": ("uid",)}
_BUILT_IN_LISTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), ("name",)),
    "volumeMounts": ("mountPath",),
    "conditions": ("type",),
}
_BUILT_IN_ATOMIC_MAPS = ("selector", "nodeSelector")
_UNOWNED: set[Path] = {("apiVersion",), ("kind",), ("metadata",)} | {
    ("metadata", key) for key in ("name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp")
}
_CONTAINER = object()


class _Map(dict[Hashable, Any]):
    """A map whose members are owned one by one. A plain dict in the tree is one value."""


class _List(_Map):
    """A list whose items are owned one by one, by their keys."""


def after_update(kind: ServedKind, owners: Owners, by: FieldManager, before: Json, after: Json) -> Owners:
    """Whoever changes a field, other than by apply, takes it."""
    old, new = _fields_of(kind, before), _fields_of(kind, after)
    changed = {path for path, value in new.items() if path not in old or not same(old[path], value)}
    kept = {manager: (paths & new.keys()) - changed for manager, paths in owners.items()}
    return {**kept, by: kept.get(by, set()) | changed}


def apply(
    kind: ServedKind, owners: Owners, by: FieldManager, live: Json, body: Json, *, force: bool
) -> tuple[Json, Owners]:
    tree, wanted_tree = _tree(kind, live, kind.schema), _tree(kind, body, kind.schema)
    current, wanted = dict(_fields(tree)), dict(_fields(wanted_tree, containers=False))
    changed = {path for path, value in wanted.items() if path in current and not same(current[path], value)}
    others = {manager: paths for manager, paths in owners.items() if manager != by}
    for manager, paths in others.items():
        for path in sorted(paths & changed, key=str):
            where = _dotted(path)
            if kind.model and isinstance(current[path], list) and any(isinstance(x, dict) for x in current[path]):
                raise NotImitated(f"how two field managers share the list {where} of a {kind.gvk.kind}")
            if not force:
                raise refusal(Conflict, f'Apply failed: conflict with "{manager.name}": .{where}')
    others = {manager: paths - changed for manager, paths in others.items()}
    merged = _merge(tree, wanted_tree)
    shared = set[Path]().union(*others.values())
    for path in owners.get(by, set()) - wanted.keys() - shared:
        _remove(merged, path, wanted_tree)
    left = dict(_fields(merged)).keys()
    for path in shared - left:
        if current.get(path) is _CONTAINER and path[:-1] in (*left, (), ("metadata",)):
            # The server leaves a null there, which some kinds refuse.
            raise NotImitated(f"an apply that empties {_dotted(path)}, which another field manager made")
    return _plain(merged), {**{manager: paths & left for manager, paths in others.items()}, by: set(wanted)}


def _tree(kind: ServedKind, value: Any, schema: Json | None, path: tuple[str, ...] = ()) -> Any:
    schema, name = schema or {}, path[-1] if path else ""
    if isinstance(value, dict):
        if name in _BUILT_IN_ATOMIC_MAPS if kind.model else schema.get("x-kubernetes-map-type") == "atomic":
            return value
        return _Map({key: _tree(kind, each, member_schema(schema, key), (*path, key)) for key, each in value.items()})
    if not isinstance(value, list):
        return value
    if path[:-1] == ("metadata",):
        keys = _METADATA_LISTS.get(name)
    elif schema.get("x-kubernetes-list-type") in ("map", "set"):
        keys = tuple(schema.get("x-kubernetes-list-map-keys", ()))
    else:
        keys = _BUILT_IN_LISTS.get(name) if kind.model else None
    if keys is None:
        return value
    if not keys:
        return _List({msgspec.json.encode(item).decode(): item for item in value})
    items = schema.get("items", {})
    defaults = {key: (member_schema(items, key) or {}).get("default") for key in keys}
    return _List(
        {tuple(item.get(key, defaults[key]) for key in keys): _tree(kind, item, items, (*path, "")) for item in value}
    )


def _fields_of(kind: ServedKind, document: Json) -> dict[Path, Any]:
    return dict(_fields(_tree(kind, document, kind.schema)))


def _fields(node: _Map, above: Path = (), *, containers: bool = True) -> Iterator[tuple[Path, Any]]:
    """An update owns the maps and lists that it makes. An apply owns only what is in them, list items included."""
    for key, value in node.items():
        path, nested = (*above, key), isinstance(value, _Map)
        if path not in _UNOWNED and (containers or not nested or isinstance(node, _List)):
            yield path, _CONTAINER if nested else value
        if nested:
            yield from _fields(value, path, containers=containers)


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _merge(live: Any, wanted: Any) -> Any:
    if not (isinstance(live, _Map) and type(live) is type(wanted)):
        return wanted
    return type(live)({**live, **{key: _merge(live.get(key), value) for key, value in wanted.items()}})


def _remove(node: Any, path: Path, wanted: Any) -> None:
    """Also removes the maps and lists that this empties, unless they are wanted."""
    key, *rest = path
    if not (isinstance(node, _Map) and key in node):
        return
    wanted = wanted if isinstance(wanted, _Map) else {}
    if rest:
        _remove(node[key], tuple(rest), wanted.get(key))
    if key not in wanted and (not rest or not node[key]):
        del node[key]


def _plain(node: Any) -> Any:
    if isinstance(node, _List):
        return [_plain(item) for item in node.values()]
    return {key: _plain(value) for key, value in node.items()} if isinstance(node, _Map) else node
