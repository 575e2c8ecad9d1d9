"""Deleting objects, and the finalizers that hold a deletion up."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict

import msgspec

from ctrlrt._client.conflicts import retry_on_conflict
from ctrlrt._client.listing import Collection
from ctrlrt._client.live import Target
from ctrlrt._client.paths import namespace_for, path_to
from ctrlrt._client.sending import Reply, Sender, reply_for
from ctrlrt._client.writing import patch
from ctrlrt._objects.envelope import Parts, identity_of, metadata_of
from ctrlrt._objects.kind_view import Kind, KindView, view_of
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import R, Resource
from ctrlrt._objects.selectors import FieldSelector, Selector
from ctrlrt.errors import ApiError, Conflict, NotFound


class DeleteOptions(TypedDict, total=False):
    """The keyword arguments of `delete` and `delete_all`. `propagation` is "Background" unless given."""

    propagation: Literal["Background", "Foreground", "Orphan"]
    grace_period: int
    dry_run: bool


class _Answer(msgspec.Struct):
    kind: str = ""
    details: Any = None  # A custom kind may have a field of this name too.


async def delete(
    sender: Sender,
    subject: Resource | Kind,
    name: str | Request,
    namespace: str,
    guarded: bool,
    missing_ok: bool,
    options: DeleteOptions,
) -> None:
    body = _delete_options(sender, **options)
    if isinstance(subject, Resource):
        target, metadata = await sender.live.target(subject), subject.metadata
        wanted = {"uid": metadata.uid, "resourceVersion": metadata.resource_version if guarded else ""}
        body["preconditions"] = {key: value for key, value in wanted.items() if value}
    elif guarded:
        raise TypeError("a guarded delete needs the object that was read, not its name")
    else:
        resource = await sender.live.resource(view_of(subject).gvk)
        key = Request(namespace=namespace, name=name) if isinstance(name, str) else name
        target = Target(resource, namespace_for(resource, namespace or key.namespace), key.name)
    try:
        reply = await sender.send("DELETE", target, path_to(*target), body)
    except NotFound:
        if missing_ok:
            return
        raise
    if not body["dryRun"]:
        _note_deletion(sender, target, reply)


async def delete_all(
    sender: Sender, kind: Kind, namespace: str, by_label: Selector, by_field: FieldSelector, options: DeleteOptions
) -> None:
    resource = await sender.live.resource(view_of(kind).gvk)
    target, body = Target(resource, namespace_for(resource, namespace), ""), _delete_options(sender, **options)
    path = Collection(sender.live.rest, resource, target.namespace, str(by_label), str(by_field)).path()
    try:
        reply = await sender.send("DELETE", target, path, body)
    except ApiError:
        # A refusal of one object, as by a webhook, may follow the deletion of others.
        sender.listener.doubt(target)
        raise
    if body["dryRun"]:
        return
    if "items" not in reply.parts:
        sender.listener.doubt(target)
        return
    # The reply has the objects as they were before, so it does not tell which of them a finalizer still holds.
    for item in msgspec.json.decode(reply.parts["items"], type=list[Parts] | None) or ():
        sender.listener.doubt(target._replace(name=identity_of(item).name))
    sender.listener.doubt_matching(target, by_label, by_field)


async def edit_finalizers(sender: Sender, obj: R, edit: Callable[[list[str]], list[str]]) -> R:
    async def write(current: R) -> R:
        wanted = edit(current.metadata.finalizers)
        if wanted == current.metadata.finalizers:
            return current
        return await patch(
            sender, current, "", {"metadata": {"finalizers": wanted}}, strategic=False, guarded=True, options={}
        )

    async def reread_and_write() -> R:
        metadata = obj.metadata
        raw = await sender.live.fetch(KindView(obj.gvk, type(obj)), metadata.namespace, metadata.name)
        current = None if raw is None else reply_for(sender, obj, raw)
        if current is None or metadata.uid not in ("", current.metadata.uid):
            raise NotFound(f"{obj.kind} {metadata.name!r} is gone", code=404, reason="NotFound")
        return await write(current)

    # The list is sent whole, so it is never sent without a guard.
    if obj.metadata.resource_version:
        try:
            return await write(obj)
        except Conflict:
            pass
    return await retry_on_conflict(reread_and_write)


def _delete_options(
    sender: Sender, *, propagation: str = "Background", grace_period: int | None = None, dry_run: bool | None = None
) -> dict[str, Any]:
    # Left to itself the server orphans a Job's pods; kubectl asks for Background too.
    dry = sender.dry({} if dry_run is None else {"dry_run": dry_run})
    return {"propagationPolicy": propagation, "gracePeriodSeconds": grace_period, "dryRun": ["All"] * dry}


def _note_deletion(sender: Sender, target: Target, reply: Reply) -> None:
    """The answer is a Status if the object went at once; some kinds answer with the object even then."""
    answer = msgspec.json.decode(reply.raw, type=_Answer)
    if answer.kind == target.resource.gvk.kind:
        metadata = metadata_of(reply.raw)
        if metadata.deletion_timestamp is None:
            sender.listener.deleted(target, metadata.uid)
        else:
            sender.listener.wrote(target, reply)
    elif isinstance(answer.details, dict) and answer.details.get("uid"):
        sender.listener.deleted(target, answer.details["uid"])
    else:
        sender.listener.doubt(target)
