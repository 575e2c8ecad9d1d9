"""Deleting objects, and the finalizers that hold a deletion up."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict, Unpack, overload

import msgspec

from ctrlrt._client.conflicts import retry_on_conflict
from ctrlrt._client.listing import Collection
from ctrlrt._client.paths import namespace_for, path_to
from ctrlrt._client.sending import Reply, Target, reply_for
from ctrlrt._client.writer import Writer
from ctrlrt._objects.envelope import Parts, identity_of, metadata_of
from ctrlrt._objects.kind_view import Kind, KindView, view_of
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import R, Resource
from ctrlrt._objects.selectors import Fields, FieldSelector, Labels, Selector
from ctrlrt.errors import ApiError, Conflict, NotFound


class DeleteOptions(TypedDict, total=False):
    propagation: Literal["Background", "Foreground", "Orphan"]
    grace_period: int
    dry_run: bool


class _Answer(msgspec.Struct):
    kind: str = ""
    details: Any = None  # A custom kind may have a field of this name too.


class Deleter(Writer):
    @overload
    async def delete(
        self, obj: Resource, /, *, guarded: bool = False, missing_ok: bool = False, **options: Unpack[DeleteOptions]
    ) -> None: ...
    @overload
    async def delete(
        self,
        kind: Kind,
        name: str | Request,
        /,
        *,
        namespace: str = "",
        missing_ok: bool = False,
        **options: Unpack[DeleteOptions],
    ) -> None: ...
    async def delete(
        self,
        subject: Resource | Kind,
        name: str | Request = "",
        /,
        *,
        namespace: str = "",
        guarded: bool = False,
        missing_ok: bool = False,
        **options: Unpack[DeleteOptions],
    ) -> None:
        """Delete an object, or whichever has this name.

        An object that was read is deleted only if its UID still holds the name, and if `guarded`, only if it has
        not changed; otherwise it is a `Conflict`.
        """
        body = self._delete_options(**options)
        if isinstance(subject, Resource):
            target, metadata = await self._target(subject), subject.metadata
            wanted = {"uid": metadata.uid, "resourceVersion": metadata.resource_version if guarded else ""}
            body["preconditions"] = {key: value for key, value in wanted.items() if value}
        elif guarded:
            raise TypeError("a guarded delete needs the object that was read, not its name")
        else:
            resource = await self._resource(view_of(subject).gvk)
            key = Request(namespace=namespace, name=name) if isinstance(name, str) else name
            target = Target(resource, namespace_for(resource, namespace or key.namespace), key.name)
        try:
            reply = await self._send("DELETE", target, path_to(*target), body)
        except NotFound:
            if missing_ok:
                return
            raise
        if not body["dryRun"]:
            self._note_deletion(target, reply)

    async def delete_all(
        self,
        kind: Kind,
        *,
        namespace: str = "",
        labels: Labels = "",
        fields: Fields = "",
        everything: bool = False,
        **options: Unpack[DeleteOptions],
    ) -> None:
        """Delete all that match. A selector that came out empty would match everything, so that must be asked for."""
        by_label, by_field = Selector(labels), FieldSelector(fields)
        if by_label.empty and by_field.empty and not everything:
            raise ValueError("delete_all needs a selector that is not empty, or everything=True")
        resource = await self._resource(view_of(kind).gvk)
        target, body = Target(resource, namespace_for(resource, namespace), ""), self._delete_options(**options)
        path = Collection(self._rest, resource, target.namespace, str(by_label), str(by_field)).path()
        try:
            reply = await self._send("DELETE", target, path, body)
        except ApiError:
            # A refusal of one object, as by a webhook, may follow the deletion of others.
            self._doubt(target)
            raise
        if body["dryRun"]:
            return
        if "items" not in reply.parts:
            self._doubt(target)
            return
        # The reply has the objects as they were before, so it does not tell which of them a finalizer still holds.
        for item in msgspec.json.decode(reply.parts["items"], type=list[Parts] | None) or ():
            self._doubt(target._replace(name=identity_of(item).name))
        self._none_left(target, by_label, by_field)

    async def add_finalizer(self, obj: R, finalizer: str) -> R:
        """Add the finalizer, unless it is there, and touch no other."""
        return await self._edit_finalizers(obj, lambda names: names if finalizer in names else [*names, finalizer])

    async def remove_finalizer(self, obj: Resource, finalizer: str) -> None:
        """Remove the finalizer, if it and the object are still there, and touch no other."""
        try:
            await self._edit_finalizers(obj, lambda names: [name for name in names if name != finalizer])
        except NotFound:
            return

    async def _edit_finalizers(self, obj: R, edit: Callable[[list[str]], list[str]]) -> R:
        async def write(current: R) -> R:
            wanted = edit(current.metadata.finalizers)
            if wanted == current.metadata.finalizers:
                return current
            return await self.patch(current, {"metadata": {"finalizers": wanted}})

        async def write_afresh() -> R:
            metadata = obj.metadata
            raw = await self._fetch(KindView(obj.gvk, type(obj)), metadata.namespace, metadata.name)
            current = None if raw is None else reply_for(obj, raw)
            if current is None or metadata.uid not in ("", current.metadata.uid):
                raise NotFound(f"{obj.kind} {metadata.name!r} is gone", code=404, reason="NotFound")
            return await write(current)

        # The list is sent whole, so it is never sent without a guard.
        if obj.metadata.resource_version:
            try:
                return await write(obj)
            except Conflict:
                pass
        return await retry_on_conflict(write_afresh)

    def _delete_options(
        self, *, propagation: str = "Background", grace_period: int | None = None, dry_run: bool | None = None
    ) -> dict[str, Any]:
        # Left to itself the server orphans a Job's pods; kubectl asks for Background too.
        dry = self._dry({} if dry_run is None else {"dry_run": dry_run})
        return {"propagationPolicy": propagation, "gracePeriodSeconds": grace_period, "dryRun": ["All"] * dry}

    def _none_left(self, target: Target, labels: Selector, fields: FieldSelector) -> None:
        """All that match are deleted, so a cache that shows any is behind, even if it was not we who deleted them."""

    def _note_deletion(self, target: Target, reply: Reply) -> None:
        """The answer is a Status if the object went at once; some kinds answer with the object even then."""
        answer = msgspec.json.decode(reply.raw, type=_Answer)
        if answer.kind == target.resource.gvk.kind:
            metadata = metadata_of(reply.raw)
            if metadata.deletion_timestamp is None:
                self._deleted(target, metadata.uid)
            else:
                self._wrote(target, reply)
        elif isinstance(answer.details, dict) and answer.details.get("uid"):
            self._deleted(target, answer.details["uid"])
        else:
            self._doubt(target)
