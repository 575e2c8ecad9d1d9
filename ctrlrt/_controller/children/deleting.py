"""Deletes children, each only as the very object that was found to be one."""

from collections.abc import Callable, Iterable
from typing import Literal

import msgspec
import structlog

from ctrlrt._client.client import Client
from ctrlrt._controller.children.kinds import Marked, OwnedKind, marked_among
from ctrlrt._controller.children.marks import Name, mark_on
from ctrlrt._controller.children.membership import ChildSet
from ctrlrt._objects.envelope import Metadata, metadata_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.meta import ObjectMeta
from ctrlrt._objects.resource import PartialObjectMetadata
from ctrlrt.errors import ApiError, Conflict, TransportError

#: Is told the parent, the child that was deleted, and why.
OnDeleted = Callable[[Name, Name, str], None]

_ATTEMPTS = 5

log = structlog.get_logger()


async def delete_version(
    kind: OwnedKind, metadata: Metadata, propagation: Literal["Background", "Orphan"] = "Background"
) -> None:
    """Raises `Conflict` if the object has changed or been replaced."""
    await kind.client.delete(handle_of(kind.view, metadata), guarded=True, missing_ok=True, propagation=propagation)


async def delete_members(children: ChildSet, members: Iterable[Marked], reason: str, on_deleted: OnDeleted) -> None:
    """A refusal holds up none of the others. It is raised at the end, and its object stays a member."""
    failures = []
    for member in members:
        try:
            if await _delete(children, member):
                where = f", in the cluster {member.mark.cluster}" if member.mark.cluster else ""
                on_deleted(children.parent, member.mark.child, reason + where)
        except (ApiError, TransportError) as error:
            failures.append(error)
    if failures:
        # A Conflict is routine, and must not hide a refusal.
        raise min(failures, key=lambda error: isinstance(error, Conflict))


async def delete_all(
    children: ChildSet, kinds: list[OwnedKind], marked: list[Marked], on_deleted: OnDeleted
) -> list[Marked]:
    """Delete those of a deleted parent's children that are the finalizer's to delete. Gives those that are left."""

    async def unowned(marked: list[Marked]) -> list[Marked]:
        return [each for each in await deletable(children, marked) if each.mark.cleanup == "finalizer"]

    left = await unowned(marked)
    if not (due := [each for each in left if each.metadata.deletion_timestamp is None]):
        return left
    await delete_members(children, due, "its parent was deleted", on_deleted)
    return await unowned(await marked_among(kinds, children.uid, fresh=True))


async def unwanted_among(children: ChildSet, others: list[Marked], named: set[tuple[Client, Name]]) -> list[Marked]:
    """Those that a pass may prune, of the objects whose UIDs it has not seen."""
    # A child that has just been replaced may still be in a cache, under its old UID.
    others = [each for each in others if (each.kind.client, each.mark.child) not in named]
    others = [each for each in others if each.metadata.deletion_timestamp is None or each.mark.cleanup == "never"]
    return await deletable(children, others, named) if others else []


async def deletable(
    children: ChildSet, marked: list[Marked], named: Iterable[tuple[Client, Name]] = ()
) -> list[Marked]:
    """The members that may go. A Namespace stays while it holds the parent, a kept child or one that is `named`."""
    kept = [(each.kind.client, each.mark.child) for each in marked if each.mark.cleanup == "never"]
    staying = [*named, *kept, (children.client, children.parent)]
    homes = {(client, Name("", "Namespace", "", name.namespace)) for client, name in staying}
    return [
        each
        for each in marked
        if children.may_delete(each.metadata, each.mark) and (each.kind.client, each.mark.child) not in homes
        if not await _is_copy(children, each)
    ]


async def _is_copy(children: ChildSet, member: Marked) -> bool:
    """Caches drop managedFields, so the server is asked. An owner reference is proof enough without that."""
    if member.mark.cleanup == "owner":
        return False
    live = await member.kind.parts.sender.live.fetch(
        KindView(member.kind.view.gvk, PartialObjectMetadata), member.metadata.namespace, member.metadata.name
    )
    return live is not None and children.is_copy(msgspec.json.decode(live))


def log_deletion(parent: Name, child: Name, reason: str) -> None:
    log.info("Deleted a child", child=str(child), parent=str(parent), reason=reason)


def handle_of(view: KindView, metadata: Metadata) -> PartialObjectMetadata:
    """Enough of an object for a guarded write of its metadata."""
    return PartialObjectMetadata(
        api_version=view.gvk.api_version,
        kind=view.gvk.kind,
        metadata=ObjectMeta(
            namespace=metadata.namespace,
            name=metadata.name,
            uid=metadata.uid,
            resource_version=metadata.resource_version,
            finalizers=list(metadata.finalizers),
        ),
    )


async def _delete(children: ChildSet, member: Marked) -> bool:
    """An object that has changed meanwhile, as by a new status, is judged again."""
    kind, metadata, gvk = member.kind, member.metadata, member.kind.view.gvk
    for _ in range(_ATTEMPTS - 1):
        try:
            await delete_version(kind, metadata)
            return True
        except Conflict:
            view = KindView(gvk, PartialObjectMetadata)
            if (raw := await kind.parts.sender.live.fetch(view, metadata.namespace, metadata.name)) is None:
                return False
        metadata = metadata_of(raw)
        if metadata.uid != member.metadata.uid or metadata.deletion_timestamp is not None:
            return False
        if mark_on(gvk, metadata) != member.mark or not children.may_delete(metadata, member.mark):
            return False
    await delete_version(kind, metadata)
    return True
