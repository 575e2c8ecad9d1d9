"""Creating, replacing, patching and applying objects."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from ctrlrt._client.former_manager import apply_and_migrate
from ctrlrt._client.live import Target
from ctrlrt._client.paths import path_to
from ctrlrt._client.sending import (
    APPLY_PATCH,
    JSON,
    JSON_PATCH,
    MERGE_PATCH,
    STRATEGIC_PATCH,
    Reply,
    Sender,
    WriteOptions,
    in_view_of,
    reply_for,
    with_guard,
)
from ctrlrt._client.unknown_fields import only_untouched
from ctrlrt._objects import Json
from ctrlrt._objects.edits import IDENTITY, Edits, WrittenPart, fold_string_data, with_status_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.patches import json_patch, merge_patch
from ctrlrt._objects.resource import PartialObjectMetadata, R, Resource, Unstructured, decode, note_server, origin_of
from ctrlrt._telemetry.reconciliation import Change, current_reconciliation
from ctrlrt.errors import BadRequest, Conflict, Forbidden, Invalid, WiringError

Patch = dict[str, Any] | list[dict[str, Any]]

# A status write starts again each time that another write gets in between its read and its request.
_STATUS_ATTEMPTS = 50


async def create(sender: Sender, obj: R, options: WriteOptions) -> R:
    target, edits = await sender.live.target(obj), Edits(obj, new=True)
    reply = await sender.save("POST", target, edits.after, options)
    return _finish(sender, obj, reply, edits, _part_written_by(target, ""), options)


async def update(sender: Sender, obj: R, subresource: str, options: WriteOptions) -> R:
    origin = origin_of(obj)
    if isinstance(obj, PartialObjectMetadata) or (origin and origin.transformed):
        raise WiringError(
            f"this {obj.kind} is only part of the object, so an update would erase the rest: "
            "patch it, or read it through manager.api_reader"
        )
    target, edits = await sender.live.target(obj), Edits(obj)
    written_part = _part_written_by(target, subresource)
    body = edits.to_update(written_part)

    async def send(live: Json | None) -> Reply:
        # Many built-in kinds save metadata through the status too, so the rest must be the server's latest.
        document = body if live is None else with_status_of(body, live)
        return await _save_edits(sender, "PUT", target, document, options, JSON, subresource, edits)

    if not obj.metadata.resource_version:
        return reply_for(sender, obj, (await send(None)).raw)
    if subresource:
        return await _write_status(sender, obj, target, send, edits, written_part, options)
    return _finish(sender, obj, await send(None), edits, written_part, options)


async def patch(
    sender: Sender, obj: R, subresource: str, patch: Patch | None, strategic: bool, guarded: bool, options: WriteOptions
) -> R:
    if strategic and not isinstance(patch, dict):
        raise ValueError("strategic=True needs a patch, as a dict")
    target, edits = await sender.live.target(obj), Edits(obj)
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
            return _unchanged(sender, obj, edits, saved, guarded, options)
    else:
        saved = "nothing"
    version = obj.metadata.resource_version if guarded else ""
    content_type = JSON_PATCH if isinstance(patch, list) else STRATEGIC_PATCH if strategic else MERGE_PATCH

    async def send(live: Json | None) -> Reply:
        guard = version if live is None else live["metadata"]["resourceVersion"]
        body = with_guard(patch, guard) if guard else patch
        if saved == "nothing":  # All of a given patch is the caller's, so none of it may be dropped.
            return await sender.save("PATCH", target, body, options, content_type, subresource)
        return await _save_edits(sender, "PATCH", target, body, options, content_type, subresource, edits)

    if not version:
        return reply_for(sender, obj, (await send(None)).raw)
    if subresource and _changes_only_status(patch):
        return await _write_status(sender, obj, target, send, edits, saved, options)
    return _finish(sender, obj, await send(None), edits, saved, options)


async def _save_edits(
    sender: Sender,
    method: str,
    target: Target,
    body: Any,
    options: WriteOptions,
    content_type: str,
    subresource: str,
    edits: Edits,
) -> Reply:
    """Save, and retry leniently if the only unknown fields are untouched ones, which the CRD has since dropped."""
    try:
        return await sender.save(method, target, body, options, content_type, subresource)
    except (BadRequest, Invalid) as error:
        if sender.chosen_validation(options) or not only_untouched(error, *edits.of("all")):
            raise
    lenient: WriteOptions = {**options, "field_validation": "Warn"}
    return await sender.save(method, target, body, lenient, content_type, subresource)


async def _write_status(
    sender: Sender,
    obj: R,
    target: Target,
    send: Callable[[Json | None], Awaitable[Reply]],
    edits: Edits,
    saved: WrittenPart,
    options: WriteOptions,
) -> R:
    """Write the status, and retry after each conflict that left the status as we read it.

    `send` writes on top of the given object, or with None on top of `obj`, guarded by its resourceVersion.
    """
    live, version, attempts = None, obj.metadata.resource_version, 0
    while True:
        try:
            reply = await send(live)
            break
        except Conflict:
            attempts += 1
            if attempts == _STATUS_ATTEMPTS or (live := await _with_same_status(sender, obj, target, edits)) is None:
                raise
            if live["metadata"]["resourceVersion"] == version:
                raise  # The refusal was not about the resourceVersion.
            version = live["metadata"]["resourceVersion"]
    if live is None:
        return _finish(sender, obj, reply, edits, saved, options)
    written = reply_for(sender, obj, reply.raw)
    if not sender.dry(options):
        # Only the change from `version` is ours. The other writer's edit must still trigger a reconcile.
        _note_change(sender, version, written)
        edits.absorb_status(in_view_of(obj, reply.raw), saved)
        note_server(obj, sender.live.server)
    return written


async def _with_same_status(sender: Sender, obj: Resource, target: Target, edits: Edits) -> Json | None:
    """The server's object, if it is still `obj` and has the status that `obj` was read with."""
    if origin_of(obj) is None:
        return None
    try:
        raw = await sender.live.fetch(KindView(obj.gvk, Unstructured), target.namespace, target.name)
    except Forbidden:
        # A role may give the status subresource alone, and that answers with the whole object too.
        try:
            raw = (await sender.live.rest.request("GET", path_to(*target, "status"))).body
        except Forbidden:
            return None
    live: Json | None = None if raw is None else msgspec.json.decode(raw)
    return live if live is not None and edits.was_read_with_status_of(live) else None


async def apply(sender: Sender, obj: R, subresource: str, force: bool, options: WriteOptions) -> R:
    target, body = await sender.live.target(obj), obj.to_dict()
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
        return (await sender.save("PATCH", target, body, chosen, APPLY_PATCH, subresource, force=forced)).raw

    manager, dry_run = sender.field_manager(options), sender.dry(options)
    if former := sender.former_field_manager(options):
        raw = await apply_and_migrate(apply, body, manager, former, subresource, force=force, dry_run=dry_run)
    else:
        raw = await apply(body, manager, force)
    return reply_for(sender, obj, raw)


def _unchanged(sender: Sender, obj: R, edits: Edits, saved: WrittenPart, guarded: bool, options: WriteOptions) -> R:
    """End a patch that has nothing to send. A `string_data` left behind would override later edits of `data`."""
    if saved == "status" or "stringData" not in edits.after or (origin := origin_of(obj)) is None:
        return obj
    if guarded and not sender.dry(options):
        edits.absorb(origin.raw, saved, transformed=origin.transformed)
        note_server(obj, origin.server)
    return decode(type(obj), origin.raw, transformed=origin.transformed, server=origin.server)


def _finish(sender: Sender, obj: R, reply: Reply, edits: Edits, saved: WrittenPart, options: WriteOptions) -> R:
    written = reply_for(sender, obj, reply.raw)
    if not sender.dry(options):
        _note_change(sender, obj.metadata.resource_version, written)
        if not (saved == "status" and edits.absorb_version(reply.raw, reply.parts)):
            edits.absorb(in_view_of(obj, reply.raw), saved)
        note_server(obj, sender.live.server)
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


def _note_change(sender: Sender, old_version: str, written: Resource) -> None:
    if (reconciliation := current_reconciliation.get()) is not None:
        metadata, member = written.metadata, sender.live.rest.member
        reconciliation.changes.append(Change(metadata.uid, old_version, metadata.resource_version, member))
