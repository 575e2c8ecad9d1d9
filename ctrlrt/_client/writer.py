"""Creating, replacing, patching and applying objects."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

import msgspec

from ctrlrt._client.former_manager import apply_and_migrate
from ctrlrt._client.paths import path_to
from ctrlrt._client.sending import (
    APPLY_PATCH,
    JSON,
    JSON_PATCH,
    MERGE_PATCH,
    STRATEGIC_PATCH,
    Reply,
    Sender,
    Target,
    WriteOptions,
    in_view_of,
    reply_for,
)
from ctrlrt._client.unknown_fields import only_untouched
from ctrlrt._objects.edits import IDENTITY, Edits, Json, WrittenPart, with_status_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.patches import json_patch, merge_patch
from ctrlrt._objects.resource import PartialObjectMetadata, R, Resource, Unstructured, decode, origin_of
from ctrlrt._objects.secrets import fold_string_data
from ctrlrt._telemetry.reconciliation import Change, current_reconciliation
from ctrlrt.errors import BadRequest, Conflict, Forbidden, Invalid, WiringError

Patch = dict[str, Any] | list[dict[str, Any]]

# A status write starts again each time that another write gets in between its read and its request.
_STATUS_ATTEMPTS = 50


class Writer(Sender):
    """Every write returns the server's object.

    `create` and guarded writes also bring their argument up to date, keeping the edits that they did not save, so a
    second write does not conflict. Other writes leave it alone: with a borrowed resourceVersion, a later write could
    erase a change that it never saw. For that reason a status write that finds the rest of the object changed gives
    its argument only the new status.

    No write changes an object that shares a part with its argument: a part that the server changed is replaced.
    """

    async def create(self, obj: R, **options: Unpack[WriteOptions]) -> R:
        target, edits = await self._target(obj), Edits(obj, new=True)
        reply = await self._save("POST", target, edits.after, options)
        return self._finish(obj, reply, edits, _part_written_by(target, ""), options)

    async def update(self, obj: R, **options: Unpack[WriteOptions]) -> R:
        """Replace the object, guarded by its resourceVersion. Untouched values are sent as they were read."""
        return await self._update(obj, "", options)

    async def update_status(self, obj: R, **options: Unpack[WriteOptions]) -> R:
        """Replace the status. Raises `Conflict` if somebody else changed the status or replaced the object."""
        return await self._update(obj, "status", options)

    async def patch(
        self,
        obj: R,
        patch: Patch | None = None,
        *,
        strategic: bool = False,
        guarded: bool = True,
        **options: Unpack[WriteOptions],
    ) -> R:
        """Send what was changed since the object was read, or nothing.

        Or send `patch` instead: a list is a JSON patch, and a dict a merge patch (strategic if asked).
        Unless `guarded` is false, a change by anybody else since the object was read is a `Conflict`.
        """
        return await self._patch(obj, "", patch, strategic, guarded, options)

    async def patch_status(
        self,
        obj: R,
        patch: Patch | None = None,
        *,
        strategic: bool = False,
        guarded: bool = True,
        **options: Unpack[WriteOptions],
    ) -> R:
        """As `patch`, for the status. Only a change to the status, or a new object of this name, is a `Conflict`."""
        return await self._patch(obj, "status", patch, strategic, guarded, options)

    async def apply(self, obj: R, *, force: bool = False, **options: Unpack[WriteOptions]) -> R:
        """Server-side apply of the fields that are set. `force` takes them from other field managers."""
        return await self._apply(obj, "", force, options)

    async def apply_status(self, obj: R, *, force: bool = False, **options: Unpack[WriteOptions]) -> R:
        """As `apply`, for the status."""
        return await self._apply(obj, "status", force, options)

    async def _update(self, obj: R, subresource: str, options: WriteOptions) -> R:
        origin = origin_of(obj)
        if isinstance(obj, PartialObjectMetadata) or (origin and origin.transformed):
            raise WiringError(
                f"this {obj.kind} is only part of the object, so an update would erase the rest: "
                "patch it, or read it through manager.api_reader"
            )
        target, edits = await self._target(obj), Edits(obj)
        written_part = _part_written_by(target, subresource)
        body = edits.to_update(written_part)

        async def send(live: Json | None) -> Reply:
            # Many built-in kinds save metadata through the status too, so the rest must be the server's latest.
            document = body if live is None else with_status_of(body, live)
            return await self._save_edits("PUT", target, document, options, JSON, subresource, edits)

        if not obj.metadata.resource_version:
            return reply_for(obj, (await send(None)).raw)
        if subresource:
            return await self._write_status(obj, target, send, edits, written_part, options)
        return self._finish(obj, await send(None), edits, written_part, options)

    async def _patch(
        self, obj: R, subresource: str, patch: Patch | None, strategic: bool, guarded: bool, options: WriteOptions
    ) -> R:
        if strategic and not isinstance(patch, dict):
            raise ValueError("strategic=True needs a patch, as a dict")
        target, edits = await self._target(obj), Edits(obj)
        saved = _part_written_by(target, subresource)
        if patch is None:
            before, after = edits.to_patch(saved)
            if before is after:
                return obj
            if (patch := merge_patch(before, after)) is None:
                # A JSON patch replaces whatever it thinks it is adding, so it needs to know all that is there.
                if (origin := origin_of(obj)) is None or origin.transformed:
                    raise ValueError(f"to set a null, patch a {obj.kind} that was read whole, or pass a JSON patch")
                patch = json_patch(before, after)
            if not patch:
                return self._unchanged(obj, edits, saved, guarded, options)
        else:
            saved = "nothing"
        version = obj.metadata.resource_version if guarded else ""
        content_type = JSON_PATCH if isinstance(patch, list) else STRATEGIC_PATCH if strategic else MERGE_PATCH

        async def send(live: Json | None) -> Reply:
            guard = version if live is None else live["metadata"]["resourceVersion"]
            body = _with_guard(patch, guard) if guard else patch
            if saved == "nothing":  # All of a given patch is the caller's, so none of it may be dropped.
                return await self._save("PATCH", target, body, options, content_type, subresource)
            return await self._save_edits("PATCH", target, body, options, content_type, subresource, edits)

        if not version:
            return reply_for(obj, (await send(None)).raw)
        if subresource and _changes_only_status(patch):
            return await self._write_status(obj, target, send, edits, saved, options)
        return self._finish(obj, await send(None), edits, saved, options)

    async def _save_edits(
        self,
        method: str,
        target: Target,
        body: Any,
        options: WriteOptions,
        content_type: str,
        subresource: str,
        edits: Edits,
    ) -> Reply:
        """A cached object keeps a field that its CRD has since lost. Sending that back must not block other edits."""
        try:
            return await self._save(method, target, body, options, content_type, subresource)
        except (BadRequest, Invalid) as error:
            if self._chosen_validation(options) or not only_untouched(error, *edits.of("all")):
                raise
        lenient: WriteOptions = {**options, "field_validation": "Warn"}
        return await self._save(method, target, body, lenient, content_type, subresource)

    async def _write_status(
        self,
        obj: R,
        target: Target,
        send: Callable[[Json | None], Awaitable[Reply]],
        edits: Edits,
        saved: WrittenPart,
        options: WriteOptions,
    ) -> R:
        """`send` writes on top of the given object, or with None on top of `obj`, guarded by its resourceVersion."""
        live, version, attempts = None, obj.metadata.resource_version, 0
        while True:
            try:
                reply = await send(live)
                break
            except Conflict:
                attempts += 1
                if attempts == _STATUS_ATTEMPTS or (live := await self._with_same_status(obj, target, edits)) is None:
                    raise
                if live["metadata"]["resourceVersion"] == version:
                    raise  # The refusal was not about the resourceVersion.
                version = live["metadata"]["resourceVersion"]
        if live is None:
            return self._finish(obj, reply, edits, saved, options)
        written = reply_for(obj, reply.raw)
        if not self._dry(options):
            # Only the step from `version` is ours. The other writer's edit is no echo, and must wake the key.
            _note_change(version, written)
            edits.absorb_status(in_view_of(obj, reply.raw), saved)
        return written

    async def _with_same_status(self, obj: Resource, target: Target, edits: Edits) -> Json | None:
        """The server's object, if it is still `obj` and has the status that `obj` was read with."""
        if origin_of(obj) is None:
            return None
        try:
            raw = await self._fetch(KindView(obj.gvk, Unstructured), target.namespace, target.name)
        except Forbidden:
            # A role may give the status subresource alone, and that answers with the whole object too.
            try:
                raw = (await self._rest.request("GET", path_to(*target, "status"))).body
            except Forbidden:
                return None
        live: Json | None = None if raw is None else msgspec.json.decode(raw)
        return live if live is not None and edits.was_read_with_status_of(live) else None

    async def _apply(self, obj: R, subresource: str, force: bool, options: WriteOptions) -> R:
        target, body = await self._target(obj), obj.to_dict()
        _part_written_by(target, subresource)
        fold_string_data(body)
        metadata = body.get("metadata", {})
        metadata.pop("managedFields", None)
        if subresource:
            # The server would count labels and finalizers as this manager's, and keep them when their writer lets go.
            body["metadata"] = {key: value for key, value in metadata.items() if key in IDENTITY}

        async def apply(body: Json, field_manager: str, force: bool) -> bytes:
            chosen: WriteOptions = {**options, "field_manager": field_manager}
            forced = "true" if force else ""
            return (await self._save("PATCH", target, body, chosen, APPLY_PATCH, subresource, force=forced)).raw

        manager, dry_run = self._field_manager(options), self._dry(options)
        if former := self._former_field_manager(options):
            raw = await apply_and_migrate(apply, body, manager, former, subresource, force=force, dry_run=dry_run)
        else:
            raw = await apply(body, manager, force)
        return reply_for(obj, raw)

    def _unchanged(self, obj: R, edits: Edits, saved: WrittenPart, guarded: bool, options: WriteOptions) -> R:
        """End a patch that has nothing to send. A `string_data` left behind would override later edits of `data`."""
        if saved == "status" or "stringData" not in edits.after or (origin := origin_of(obj)) is None:
            return obj
        if guarded and not self._dry(options):
            edits.absorb(origin.raw, saved, transformed=origin.transformed)
        return decode(type(obj), origin.raw, transformed=origin.transformed)

    def _finish(self, obj: R, reply: Reply, edits: Edits, saved: WrittenPart, options: WriteOptions) -> R:
        written = reply_for(obj, reply.raw)
        if not self._dry(options):
            _note_change(obj.metadata.resource_version, written)
            if not (saved == "status" and edits.absorb_version(reply.raw, reply.parts)):
                edits.absorb(in_view_of(obj, reply.raw), saved)
        return written


def _part_written_by(target: Target, subresource: str) -> WrittenPart:
    if "status" in target.resource.subresources:
        return "status" if subresource else "rest"
    if subresource:
        raise WiringError(f"{target.resource.gvk} has no status subresource: add it to the CRD, or use patch or update")
    return "all"


def _changes_only_status(patch: Patch) -> bool:
    """Many built-in kinds save metadata through the status too, and a patch of that needs the whole guard."""
    if isinstance(patch, dict):
        return patch.keys() <= {"status"}
    return all(step.get("op") == "test" or f"{step.get('path')}/".startswith("/status/") for step in patch)


def _with_guard(patch: Patch, version: str) -> Patch:
    if isinstance(patch, list):
        # A failed `test` would be a 422; a stale resourceVersion is the usual 409.
        return [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *patch]
    metadata: Json = patch.get("metadata") or {}
    return {**patch, "metadata": {**metadata, "resourceVersion": version}}


def _note_change(old_version: str, written: Resource) -> None:
    if (reconciliation := current_reconciliation.get()) is not None:
        reconciliation.changes.append(Change(written.metadata.uid, old_version, written.metadata.resource_version))
