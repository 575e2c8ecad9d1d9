"""Saves a parent's status on top of whatever others have written there meanwhile."""

from collections.abc import Callable

import msgspec

from ctrlrt._client.live import Target
from ctrlrt._client.sending import JSON_PATCH, MERGE_PATCH, Sender, with_guard
from ctrlrt._controller.children.echoes import quiet_writes
from ctrlrt._controller.children.verdicts import is_managed
from ctrlrt._objects import Json
from ctrlrt._objects.edits import rebase
from ctrlrt._objects.envelope import identity_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.patches import json_patch, merge_patch, same
from ctrlrt._telemetry.reconciliation import expect_echo
from ctrlrt.errors import Conflict, NotFound, WiringError

_ATTEMPTS = 20


async def save_status(sender: Sender, view: KindView, live: Json, change: Callable[[Json], Json]) -> bool:
    """Give the parent the status that `change` makes of its latest state. Returns whether that took a write.

    `live` is the parent as it was last seen. Nothing is written if it has gone, or another has taken its name.
    """
    namespace, name, uid = (live["metadata"].get(key, "") for key in ("namespace", "name", "uid"))
    for _ in range(_ATTEMPTS):
        if same(status := change(live), live.get("status") or {}):
            return False
        target = Target(await sender.live.resource(view.gvk), namespace, name)
        try:
            await _write(sender, target, live, status)
        except (Conflict, NotFound) as error:
            raw = await sender.live.fetch(view, namespace, name)
            if raw is None or (live := msgspec.json.decode(raw))["metadata"]["uid"] != uid:
                return False
            if isinstance(error, NotFound):
                raise
        else:
            return True
    raise Conflict(f"the status of {view.gvk.kind} {name} keeps changing", code=409, reason="Conflict")


async def _write(sender: Sender, target: Target, live: Json, status: Json) -> None:
    if "status" not in target.resource.subresources:
        raise WiringError(
            f"{target.resource.gvk} has no status subresource: add `subresources: {{status: {{}}}}` to its CRD"
        )
    before, after = {"status": live["status"]} if "status" in live else {}, {"status": status}
    patch, version = merge_patch(before, after) or json_patch(before, after), live["metadata"]["resourceVersion"]
    content_type = JSON_PATCH if isinstance(patch, list) else MERGE_PATCH
    with quiet_writes(False):
        reply = await sender.save("PATCH", target, with_guard(patch, version), {}, content_type, "status")
    # A write that changes nothing is answered with the version before it, whose event is somebody else's.
    if (expect := expect_echo.get()) and (written := identity_of(reply.parts)).resource_version != version:
        expect(sender.live.rest.member, written.uid, written.resource_version)


def with_edits(status: Json, before: Json, after: Json, *, reported: bool) -> Json:
    """`status` with the reconciler's edits, from `before` to `after`. Conditions are merged by their type.

    If the library has `reported` on this parent, its own conditions and the observed generation are not taken.
    """
    if before is after:
        return status
    edited: Json = rebase(before, after, status)
    if not reported:
        return edited
    old, new, merged = (
        {each["type"]: each for each in side.get("conditions") or ()} for side in (before, after, status)
    )
    # A list without Ready was made afresh, as by assigning a new status, and says nothing about others' conditions.
    if "Ready" in new:
        merged = {type: each for type, each in merged.items() if type in new or type not in old or is_managed(type)}
    for type, condition in new.items():
        if not is_managed(type) and not same(condition, old.get(type)):
            stored = merged.get(type, {})
            unmoved = stored.get("status") == condition.get("status") and "lastTransitionTime" in stored
            merged[type] = condition | ({"lastTransitionTime": stored["lastTransitionTime"]} if unmoved else {})
    kept = {"conditions": list(merged.values()), "observedGeneration": status.get("observedGeneration")}
    return {name: value for name, value in (edited | kept).items() if value or name not in kept}
