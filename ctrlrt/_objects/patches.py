"""Merge patches (RFC 7386) and JSON patches (RFC 6902) over plain JSON values.

No function changes its arguments. A computed patch shares values with `after`; a patched document shares nothing.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import msgspec

P = ParamSpec("P")
R = TypeVar("R")

# Each `copy` can double a document, so their total is limited, as it is on the server.
MAX_COPIED_BYTES = 3 * 2**20

_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
_BAD_ESCAPE = re.compile(r"~(?![01])")


def _refusing_deep_nesting(function: Callable[P, R]) -> Callable[P, R]:
    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except RecursionError:
            raise ValueError("the document is nested deeper than Python's recursion limit") from None

    return guarded


@_refusing_deep_nesting
def same(a: Any, b: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, but not true."""
    return _same(a, b)


@_refusing_deep_nesting
def merge_patch(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any] | None:
    """The merge patch from `before` to `after`: empty if they are the same, and None if it would have to set a null."""
    return _merge_patch(before, after)


@_refusing_deep_nesting
def json_patch(before: Any, after: Any) -> list[dict[str, Any]]:
    """The JSON patch from `before` to `after`. Lists are replaced whole, so no index can hit the wrong item."""
    return list(_operations(before, after, ""))


@_refusing_deep_nesting
def apply_merge_patch(document: Any, patch: Any) -> Any:
    """Return a copy of `document` with the merge patch applied. Raises `ValueError` if either is nested too deeply."""
    return _merge(_copy(document), patch)


@_refusing_deep_nesting
def apply_json_patch(document: Any, operations: Sequence[Mapping[str, Any]]) -> Any:
    """Return a copy of `document` with the JSON patch applied. Raises `ValueError`, naming the failed operation."""
    if not isinstance(operations, list | tuple):
        raise ValueError("a JSON patch is a list of operations")
    editor = _Editor(document)
    for number, operation in enumerate(operations):
        try:
            editor.apply(operation)
        except ValueError as error:
            raise ValueError(f"JSON patch operation {number}: {error}") from None
    return editor.document


def _same(a: Any, b: Any) -> bool:
    if a != b:
        return False
    if not isinstance(a, dict | list):
        return isinstance(a, bool) == isinstance(b, bool)
    # Python's == may have taken True for 1. Equal encodings rule that out ten times faster than a walk.
    if msgspec.json.encode(a) == msgspec.json.encode(b):
        return True
    return all(_same(a[key], b[key]) for key in a) if isinstance(a, dict) else all(map(_same, a, b))


def _merge_patch(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any] | None:
    patch: dict[str, Any] = {key: None for key in before if key not in after}
    for key, new in after.items():
        old = before.get(key)
        if key in before and _same(old, new):
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            new = _merge_patch(old, new)
        elif _has_null_member(new):
            return None
        if new is None:
            return None
        patch[key] = new
    return patch


def _has_null_member(value: Any) -> bool:
    if isinstance(value, dict):
        return any(member is None or _has_null_member(member) for member in value.values())
    # The RFC takes a list as it is, but the API server drops the nulls of objects inside it too.
    return isinstance(value, list) and any(map(_has_null_member, value))


def _operations(before: Any, after: Any, path: str) -> Iterator[dict[str, Any]]:
    if _same(before, after):
        return
    if not (isinstance(before, dict) and isinstance(after, dict)):
        yield {"op": "replace", "path": path, "value": after}
        return
    for key in before | after:
        member = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
        if key not in after:
            yield {"op": "remove", "path": member}
        elif key not in before:
            yield {"op": "add", "path": member, "value": after[key]}
        else:
            yield from _operations(before[key], after[key], member)


def _merge(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return _copy(patch)
    merged = target if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value)
    return merged


def _copy(value: Any) -> Any:
    """Unlike `deepcopy`, this separates values that the original shares, as YAML aliases do."""
    if isinstance(value, dict):
        return {key: _copy(member) for key, member in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


class _Editor:
    """Applies JSON patch operations to its own copy of a document."""

    def __init__(self, document: Any) -> None:
        # The document is the member "" of a root, so that the pointer "" needs no special case.
        self._root = {"": _copy(document)}
        self._copied_bytes = 0

    @property
    def document(self) -> Any:
        return self._root[""]

    def apply(self, operation: Mapping[str, Any]) -> None:
        if not isinstance(operation, Mapping):
            raise ValueError("it is not an object")
        path = _pointer(operation, "path")
        match operation.get("op"):
            case "add":
                self._add(path, _value(operation))
            case "remove":
                if not path:
                    raise ValueError("the whole document cannot be removed")
                self._remove(path)
            case "replace":
                parent, key = self._locate(path)
                parent[key] = _value(operation)
            case "move":
                source = _pointer(operation, "from")
                if path.startswith(f"{source}/"):
                    raise ValueError("a value cannot be moved into itself")
                self._add(path, self._remove(source))
            case "copy":
                self._add(path, self._copy_of(_pointer(operation, "from")))
            case "test":
                if not _same(self._get(path), _value(operation)):
                    raise ValueError(f"the test of {path[:200]!r} failed")
            case _:
                raise ValueError("'op' must be add, remove, replace, move, copy or test")

    def _get(self, pointer: str) -> Any:
        parent, key = self._locate(pointer)
        return parent[key]

    def _copy_of(self, pointer: str) -> Any:
        value = self._get(pointer)
        self._copied_bytes += len(msgspec.json.encode(value))
        if self._copied_bytes > MAX_COPIED_BYTES:
            raise ValueError(f"the patch copies more than {MAX_COPIED_BYTES} bytes")
        return _copy(value)

    def _add(self, pointer: str, value: Any) -> None:
        parent, key = self._locate(pointer, adding=True)
        if isinstance(parent, list):
            parent.insert(key, value)
        else:
            parent[key] = value

    def _remove(self, pointer: str) -> Any:
        parent, key = self._locate(pointer)
        return parent.pop(key)

    def _locate(self, pointer: str, *, adding: bool = False) -> tuple[Any, Any]:
        """The container that `pointer` points into, and the key or index there."""
        *steps, last = (token.replace("~1", "/").replace("~0", "~") for token in pointer.split("/"))
        parent: Any = self._root
        for step in steps:
            parent = parent[_key(parent, step, pointer, adding=False)]
        return parent, _key(parent, last, pointer, adding=adding)


def _key(container: Any, token: str, pointer: str, *, adding: bool) -> str | int:
    if isinstance(container, dict) and (adding or token in container):
        return token
    if isinstance(container, list) and (token == "-" or _INDEX.fullmatch(token)):
        index = len(container) if token == "-" else int(token)
        if index < len(container) or (adding and index == len(container)):
            return index
    raise ValueError(f"the document has no {pointer[:200]!r}")


def _pointer(operation: Mapping[str, Any], member: str) -> str:
    pointer = operation.get(member)
    if not isinstance(pointer, str) or pointer[:1] not in ("", "/") or _BAD_ESCAPE.search(pointer):
        raise ValueError(f"{member!r} must be a JSON pointer such as /spec/replicas")
    return pointer


def _value(operation: Mapping[str, Any]) -> Any:
    if "value" not in operation:
        raise ValueError("'value' is missing")
    return _copy(operation["value"])
