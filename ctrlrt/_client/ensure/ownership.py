"""Edits of `managedFields` after which an apply removes the fields that it no longer names.

An apply removes a field only if no other entry owns it, and whoever created the object owns all that it was made with.
"""

from collections.abc import Collection, Iterator

from ctrlrt._client.ensure.wanted import Wanted, annotation_of
from ctrlrt._objects import Json
from ctrlrt._objects.managed_fields import FieldPath, applied_by, is_apply, parents_of, paths_of, tree_of


def rivals(live: Json, ours: Json | None) -> list[Json]:
    """The entries that may be edited. Those of `status` and `scale` are other controllers' business."""
    entries = live["metadata"].get("managedFields", ())
    return [entry for entry in entries if entry is not ours and not entry.get("subresource")]


def handed_over(live: Json, wanted: Wanted, replaces: Collection[str], former: str = "") -> list[Json] | None:
    """The `managedFields` in which we own all that `replaces` did, and no updater shares a field with us.

    It is None if they are so already. Other appliers keep their share: they still say that they want the field.
    Of `former`, our own earlier name, we take only what it applied: no apply has ever removed what it wrote otherwise.
    """
    entries = live["metadata"].get("managedFields", [])
    ours = applied_by(entries, wanted.field_manager)
    others = rivals(live, ours)
    if not others:
        return None
    formerly_ours = applied_by(others, former) if former else None
    replaced = [entry for entry in others if entry.get("manager") in replaces or entry is formerly_ours]
    owned = paths_of(ours).union(*map(paths_of, replaced))
    edited = []
    for entry in entries:
        if entry is ours or entry in replaced:
            continue
        if entry not in others or is_apply(entry):
            edited.append(entry)
        elif left := _without(theirs := paths_of(entry), owned):
            edited.append(entry if left == theirs else {**entry, "fieldsV1": tree_of(left)})
    if not replaced and edited == [entry for entry in entries if entry is not ours]:
        return None
    if replaced:
        # Their values may differ from ours in ways that only an apply shows. Without the mark, one is due.
        owned.discard(_mark_of(wanted.field_manager))
    new = {"manager": wanted.field_manager, "operation": "Apply", "apiVersion": wanted.body["apiVersion"]}
    return [{**(ours or new), "fieldsType": "FieldsV1", "fieldsV1": tree_of(owned)}, *edited]


def sharers(live: Json, field_manager: str) -> Iterator[tuple[str, bool]]:
    """Each other manager that owns one of our fields too, and whether it looks like the object's earlier operator."""
    ours = applied_by(live["metadata"].get("managedFields", ()), field_manager)
    for entry in rivals(live, ours):
        theirs, owned = paths_of(entry), paths_of(ours)
        if shared := theirs & owned:
            made_it = not is_apply(entry) or any(path[:2] == ("f:metadata", "f:ownerReferences") for path in shared)
            mark = _mark_of(entry.get("manager", ""))
            yield entry.get("manager", ""), made_it and bool(_without(theirs, owned | {mark}))


def _mark_of(field_manager: str) -> FieldPath:
    return "f:metadata", "f:annotations", f"f:{annotation_of(field_manager)}"


def _without(theirs: set[FieldPath], ours: set[FieldPath]) -> set[FieldPath]:
    """Also without the maps and lists that then hold only our fields, which an apply would leave behind as null."""
    left, ours_within = theirs - ours, parents_of(ours)
    their_own = left - ours_within
    return their_own | (left & parents_of(their_own))
