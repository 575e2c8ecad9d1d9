"""Moves what `apply` stored under a controller's former field manager to its present one.

An unrelated operator may have used the former name too, so it counts as ours only where it owns a field that we apply.
"""

from collections.abc import Awaitable, Callable

import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.managed_fields import applied_by, paths_of
from ctrlrt.errors import Conflict

#: Applies a body under a field manager, by force or not, and gives the reply.
Apply = Callable[[Json, str, bool], Awaitable[bytes]]


async def apply_and_migrate(
    apply: Apply, body: Json, manager: str, former: str, subresource: str, *, force: bool, dry_run: bool
) -> bytes:
    try:
        # Force would take the changed fields from the former manager, and with them the sign that it was ours.
        raw, was_ours = await apply(body, manager, False), False
    except Conflict as error:
        with_former = [cause.message.startswith(f'conflict with "{former}"') for cause in error.causes]
        if not (force or (with_former and all(with_former))):
            raise
        raw, was_ours = await apply(body, manager, True), any(with_former)
    metadata = msgspec.json.decode(raw)["metadata"]
    ours, theirs = (applied_by(metadata.get("managedFields", ()), name, subresource) for name in (manager, former))
    if dry_run or theirs is None or not (was_ours or paths_of(ours) & paths_of(theirs)):
        return raw
    # An apply of nothing gives up all that a manager owns. With the UID, it cannot bring a deleted object back.
    nothing = {"apiVersion": body["apiVersion"], "kind": body["kind"]}
    return await apply({**nothing, "metadata": {key: metadata[key] for key in ("name", "uid")}}, former, False)
