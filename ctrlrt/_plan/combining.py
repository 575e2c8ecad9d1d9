"""What a write asks for, when it builds on a planned state that the server does not have.

Nothing here knows a kind's schema, defaults or rules. The result is a proposal, which the server is asked to check.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ctrlrt._client.ensure.merging import Merge
from ctrlrt._client.sending import APPLY_PATCH, JSON_PATCH, STRATEGIC_PATCH
from ctrlrt._objects import Json
from ctrlrt._objects.managed_fields import FieldPath, is_item, parents_of, paths_of, tree_of
from ctrlrt._objects.patches import apply_json_patch, apply_merge_patch, same
from ctrlrt._plan.overlay import with_metadata
from ctrlrt._plan.upstream import refusal

#: The metadata that only the server sets.
SERVER_FIELDS = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)
_ABSENT: Any = object()


@dataclass(frozen=True)
class Writer:
    """Names one entry of `managedFields`."""

    manager: str
    operation: str
    subresource: str

    def entry_in(self, document: Json | None) -> Json | None:
        return next((entry for entry in entries_of(document or {}) if self.has(entry)), None)

    def has(self, entry: Json) -> bool:
        return self == Writer(entry.get("manager", ""), entry.get("operation", ""), entry.get("subresource", ""))


def entries_of(document: Json) -> list[Json]:
    return document.get("metadata", {}).get("managedFields") or []


def patched(current: Json, patch: Any, content_type: str, writer: Writer) -> Json:
    try:
        if content_type == JSON_PATCH:
            document: Json = apply_json_patch(current, patch)
        elif content_type == APPLY_PATCH:
            document = _applied(current, patch, writer)
        elif content_type == STRATEGIC_PATCH and has_list(patch):
            # It joins lists by their keys, as an apply by a new field manager does.
            document = apply_merge_patch({}, Merge(current, patch, "").result)
        else:
            document = apply_merge_patch(current, patch)
    except ValueError as error:
        raise refusal(422, "Invalid", str(error)) from None
    return document


def has_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and any(map(has_list, value.values())))


def has_directive(value: Any) -> bool:
    if isinstance(value, dict):
        return any(name.startswith("$") or has_directive(member) for name, member in value.items())
    return isinstance(value, list) and any(map(has_directive, value))


def _applied(current: Json, body: Json, writer: Writer) -> Json:
    # `Merge` looks for the manager's entry on the main resource.
    entries = [{**entry, "subresource": "" if writer.has(entry) else "other"} for entry in entries_of(current)]
    merged = Merge(with_metadata(current, managedFields=entries), body, writer.manager).result
    return with_metadata(merged, managedFields=entries_of(current))


def replacement(live: Json, wanted: Json) -> list[Json]:
    """A JSON patch that leaves `wanted`, whatever has become of the values in `live` since they were read."""
    steps: list[Json] = []
    for prefix, old, new, kept in (
        ("", live, wanted, ("metadata",)),
        ("/metadata", live["metadata"], wanted["metadata"], (*SERVER_FIELDS, "managedFields")),
    ):
        for name in {**old, **new}:
            if name not in kept:
                path = f"{prefix}/{name.replace('~', '~0').replace('/', '~1')}"
                steps.append({"op": "add", "path": path, "value": new.get(name)})
                if name not in new:
                    steps.append({"op": "remove", "path": path})
    return steps


def with_owners(old: Json, new: Json, writer: Writer, claimed: set[FieldPath], *, force: bool) -> Json:
    """`new`, in whose `managedFields` the writer has taken each field that it changed.

    `claimed` is what the server's reply said that the writer owns.
    """
    entries = entries_of(new) or entries_of(old)
    branches = parents_of(claimed.union(*map(paths_of, entries)))

    def is_changed(path: FieldPath) -> bool:
        before, after = _value_at(old, path), _value_at(new, path)
        if _ABSENT in (before, after):
            return before is not after
        return not (path in branches or path[-1].startswith("k:") or same(before, after))

    result = []
    for entry in entries:
        if not writer.has(entry):
            lost = set(filter(is_changed, paths := paths_of(entry)))
            if not force and (contested := [path for path in lost if _value_at(new, path) is not _ABSENT]):
                field = "".join(f".{step[2:]}" for step in min(contested))
                raise refusal(409, "Conflict", f'Apply failed: conflict with "{entry.get("manager")}": {field}')
            if paths - lost:
                result.append({**entry, "fieldsV1": tree_of(sorted(paths - lost))} if lost else entry)
    own = next(filter(writer.has, entries), None)
    if writer.operation == "Update":
        kept = {path for path in paths_of(own) if _value_at(new, path) is not _ABSENT}
        claimed = kept | set(filter(is_changed, claimed))
    if own and claimed == paths_of(own):
        result.append(own)
    elif claimed:
        entry = {"manager": writer.manager, "operation": writer.operation, "apiVersion": new["apiVersion"]}
        entry |= {"subresource": writer.subresource} if writer.subresource else {}
        result.append({**entry, "fieldsType": "FieldsV1", "fieldsV1": tree_of(sorted(claimed))})
    return with_metadata(new, managedFields=result or None)


def named_fields(document: Json, owners: Json | None = None) -> set[FieldPath]:
    """Stands in for a claim that the server could not give. A list is one value, unless `owners` has its items."""
    metadata = document.get("metadata", {})
    owned = {
        name: metadata[name] for name in ("labels", "annotations", "ownerReferences", "finalizers") if name in metadata
    }
    content = {name: value for name, value in document.items() if name not in ("apiVersion", "kind", "metadata")}
    tree = tree_of(set().union(*map(paths_of, entries_of(owners or {}))))
    return set(_leaves(content | ({"metadata": owned} if owned else {}), tree, ()))


def _leaves(value: Any, tree: Json, above: FieldPath) -> Iterator[FieldPath]:
    if isinstance(value, dict) and value:
        for name, member in value.items():
            yield from _leaves(member, tree.get(f"f:{name}", {}), (*above, f"f:{name}"))
    elif isinstance(value, list) and tree:
        for item in value:
            if step := next((step for step in tree if is_item(step, item)), None):
                yield (*above, step)
                yield from _leaves(item, tree[step], (*above, step))
    elif above:
        yield above


def _value_at(value: Any, path: FieldPath) -> Any:
    for step in path:
        if step.startswith("f:") and isinstance(value, dict):
            value = value.get(step[2:], _ABSENT)
        elif isinstance(value, list):
            value = next((item for item in value if is_item(step, item)), _ABSENT)
        else:
            return _ABSENT
    return value
