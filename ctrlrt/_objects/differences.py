"""Which fields differ between two states of an object. Only paths come out, never values."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from ctrlrt._objects.envelope import parts_of

MAX_PATHS = 16
_MAX_LENGTH = 200
_MAX_DEPTH = 12
# The server changes these with every write, or with every write of the spec.
_BOOKKEEPING = frozenset({"metadata.resourceVersion", "metadata.generation", "metadata.managedFields"})
_ABSENT = object()


def changed_paths(old: bytes, new: bytes) -> tuple[str, ...]:
    """The first 16 paths that differ, such as `spec.containers[0].image`. Equal top-level fields are not decoded."""
    before, after = parts_of(old), parts_of(new)
    differing = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    was, now = ({key: msgspec.json.decode(side[key]) for key in differing if key in side} for side in (before, after))
    return _first(_walk("", was, now))


def patched_paths(patch: Any) -> tuple[str, ...]:
    """The first 16 paths that a merge patch or a JSON patch names."""
    if isinstance(patch, list):
        return _first(
            str(step.get("path", "")).strip("/").replace("/", ".") for step in patch if isinstance(step, dict)
        )
    return _first(_walk("", {}, patch))


def _first(paths: Iterator[str]) -> tuple[str, ...]:
    return tuple(islice((path[:_MAX_LENGTH] for path in paths if path not in _BOOKKEEPING), MAX_PATHS))


def _walk(path: str, old: Any, new: Any, depth: int = 0) -> Iterator[str]:
    sides = [side for side in (old, new) if side is not _ABSENT]
    if path in _BOOKKEEPING or depth >= _MAX_DEPTH:
        yield path
    elif all(isinstance(side, dict) for side in sides) and any(sides):
        before: dict[str, Any] = {} if old is _ABSENT else old
        after: dict[str, Any] = {} if new is _ABSENT else new
        for key in {**before, **after}:
            if (was := before.get(key, _ABSENT)) != (now := after.get(key, _ABSENT)):
                yield from _walk(f"{path}.{key}" if path else key, was, now, depth + 1)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, (was, now) in enumerate(zip(old, new, strict=True)):
            if was != now:
                yield from _walk(f"{path}[{position}]", was, now, depth + 1)
    elif path:
        yield path
