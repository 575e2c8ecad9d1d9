"""Reading and editing plain JSON. A manifest may hold anything anywhere, so reads never fail."""

from typing import Any

Json = dict[str, Any]


class ShapeError(ValueError):
    """A manifest or an object holds something that we cannot work with."""


def value_at(tree: Any, *path: str) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def map_at(tree: Any, *path: str) -> Json:
    value = value_at(tree, *path)
    return value if isinstance(value, dict) else {}


def maps_at(tree: Any, *path: str) -> list[Json]:
    """The maps in the list at `path`."""
    value = value_at(tree, *path)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def editable_map(tree: Json, *path: str) -> Json:
    """The map at `path`, created if it is absent or null."""
    for depth, key in enumerate(path, 1):
        if tree.get(key) is None:
            tree[key] = {}
        tree = tree[key]
        if not isinstance(tree, dict):
            raise ShapeError(f"{'.'.join(path[:depth])} is not a map")
    return tree


def set_or_remove(tree: Json, key: str, value: Any) -> None:
    """The server omits empty maps and lists, so a body that is to equal its object must omit them too."""
    if value in (None, {}, []):
        tree.pop(key, None)
    else:
        tree[key] = value
