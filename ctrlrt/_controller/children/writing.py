"""The writes that make one object a child."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Literal

import msgspec

from ctrlrt._client.ensure.wanted import ANNOTATION_PREFIX, Wanted, annotation_of, body_of
from ctrlrt._client.live import Stored, Target
from ctrlrt._client.sending import MERGE_PATCH, WriteOptions, with_guard
from ctrlrt._client.upserting import converge
from ctrlrt._controller.children.deleting import delete_version
from ctrlrt._controller.children.immutable import is_immutable
from ctrlrt._controller.children.kinds import OwnedKind, metadata_in
from ctrlrt._controller.children.marks import ANNOTATION, PLACES_PREFIX, Cleanup, Mark, mark_on, name_of
from ctrlrt._controller.children.membership import ChildSet
from ctrlrt._controller.children.named import Naming
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import Metadata
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import AlreadyExists, AlreadyOwned, ApiError, Conflict, NotFound

_ATTEMPTS = 8
# What the library stores about one object. A body whose annotations were copied from another must not carry them.
_BOOKKEEPING = (ANNOTATION_PREFIX, PLACES_PREFIX, "finalizer.ctrlrt.dev/")


class Unwritten(Exception):
    """The child is returned as it is."""

    def __init__(self, live: Json) -> None:
        self.raw = msgspec.json.encode(live)


class Terminating(Unwritten):
    """The child is being deleted, and can be made again only once it is gone."""


class NamedAlready(Unwritten):
    """The pass has named this very object, under another name for its cluster."""


class ChildWriter:
    """Each write is guarded, so it reaches only the object that was checked, however far the cache lags."""

    def __init__(
        self,
        children: ChildSet,
        parent: Resource,
        kind: OwnedKind,
        target: Target,
        obj: Resource,
        adopt: bool,
        keep: bool,
        confirm_inputs: Callable[[], Awaitable[None]],
        first: Mapping[str, Naming],
    ) -> None:
        self._children, self._kind, self._target, self._adopt = children, kind, target, adopt
        self._parts, self._confirm_inputs = kind.parts, confirm_inputs
        self._options: WriteOptions = {"field_manager": children.names[0]}
        self._first = first
        self._checked: Metadata | None = None
        ownable = not kind.remote and children.parent.namespace in ("", target.namespace)
        cleanup: Cleanup = "never" if keep else "owner" if ownable else "finalizer"
        child = name_of(kind.view.gvk, target.namespace, target.name)
        self.mark = Mark(children.names[0], children.parent, children.uid, child, cleanup, kind.remote, kind.cluster)
        self._body = self._marked(body_of(obj, parent if cleanup == "owner" else None, target.resource.namespaced))
        kind.check_cached(child, self._body)

    @property
    def former_cluster(self) -> str:
        """The name of the member that the object was marked with, if it existed."""
        mark = self._checked and mark_on(self._kind.view.gvk, self._checked)
        return mark.cluster if mark and mark.uid == self.mark.uid else ""

    def naming(self, live: Resource) -> Naming:
        return Naming(self.mark, self._body, self._stamps(live.metadata.annotations))

    async def rehearse(self) -> None:
        """Raise what the write would, as far as that can be known without making it."""
        if (stored := await self._kind.current(self._target)) is not None:
            await self._check(stored.decode())
        else:
            with suppress(AlreadyExists):
                await self._create(dry_run=True)

    async def ensure(self) -> bytes:
        parts, kind = self._parts, self._kind
        wanted = Wanted(self._new_body(), self.mark.set)
        stored = await kind.stored(self._target)
        raw = await converge(
            parts.sender, parts.source, parts.ensured, kind.view, self._target, wanted, stored, (), self._options,
            self._check,
        )  # fmt: skip
        if self.mark.cleanup != "never":
            return raw
        # The apply removes our owner reference only if no other field manager has a share in it.
        return await self._with_metadata(msgspec.json.decode(raw)) or raw

    async def ensure_or_recreate(
        self, propagation: Literal["Background", "Orphan"], deleted: Callable[[], None]
    ) -> bytes:
        try:
            return await self.ensure()
        except ApiError as error:
            if (old := self._checked) is None or not is_immutable(error):
                raise
        # The server validates and admits a new object before it finds that the name is taken.
        with suppress(AlreadyExists):
            await self._create(dry_run=True)
        await self._confirm_inputs()
        await delete_version(self._kind, old, propagation)
        deleted()
        return await self.ensure()

    async def create_once(self) -> bytes:
        stored = await self._kind.current(self._target)
        for _ in range(_ATTEMPTS - 1):
            try:
                return await self._create_or_join(stored)
            except (AlreadyExists, Conflict, NotFound):
                if (stored := await self._kind.fetch(self._target)) is None:
                    break
        return await self._create_or_join(stored)

    async def _create_or_join(self, stored: Stored | None) -> bytes:
        source, view = self._parts.source, self._kind.view
        if stored is None:
            if not source.surely_selects(view, self._body, None):
                source.check_selected(view, await self._create(dry_run=True))
            return await self._create()
        live = stored.decode()
        await self._check(live)
        source.check_selected(view, stored.raw)
        return await self._with_metadata(live) or stored.raw

    async def _create(self, *, dry_run: bool = False) -> bytes:
        options: WriteOptions = {**self._options, "dry_run": True} if dry_run else self._options
        return (await self._parts.sender.save("POST", self._target, self._body, options)).raw

    async def _with_metadata(self, live: Json) -> bytes | None:
        """Save the mark, and add or drop the reference to the parent. None if they are as they should be."""
        metadata, uid = live["metadata"], self.mark.uid
        references = metadata.get("ownerReferences", [])
        ours = [each for each in self._body["metadata"].get("ownerReferences", ()) if each["uid"] == uid]
        # The garbage collector cannot follow a reference to a version that has been retired.
        present = [(each.get("controller", False), each["apiVersion"]) for each in references if each["uid"] == uid]
        wanted = [(True, each["apiVersion"]) for each in ours]
        if metadata.get("annotations", {}).get(ANNOTATION) == str(self.mark) and present == wanted:
            return None
        others = [each for each in references if each["uid"] != uid and not each.get("controller")]
        change = {"metadata": {"annotations": {ANNOTATION: str(self.mark)}, "ownerReferences": others + ours or None}}
        patch = with_guard(change, metadata["resourceVersion"])
        return (await self._parts.sender.save("PATCH", self._target, patch, self._options, MERGE_PATCH)).raw

    async def _check(self, live: Json) -> None:
        self._check_unshared(live)
        metadata, gvk = metadata_in(live), self._kind.view.gvk
        if metadata.deletion_timestamp is None:
            await self._children.check_may_take(gvk, metadata, self._adopt)
            if not self._adopt and self._children.is_copy(live):
                raise AlreadyOwned(
                    f"{self.mark.child} was made by somebody else, with a copy of a child's annotations: "
                    "remove it, or take it over with adopt=True"
                )
            if self.mark.cleanup != "never" and not self._children.goes_with_parent(gvk, metadata):
                # This write makes it deletable. The parent may have just orphaned it, or come to keep it.
                await self._confirm_inputs()
            self._checked = metadata
            return
        try:
            await self._children.check_may_take(gvk, metadata, False)
        except AlreadyOwned:
            # Its end may wake nobody, so this must be an error, which is retried.
            raise AlreadyOwned(f"{self.mark.child} is not a child, and is still being deleted") from None
        raise Terminating(live)

    def _check_unshared(self, live: Json) -> None:
        """Two names may reach one cluster. The first that a pass uses for an object has it, so they do not fight."""
        first = self._first.get(live["metadata"]["uid"])
        if first is None or first.mark.cluster == self.mark.cluster:
            return
        # A cluster that was made from another's backup has the same UIDs, but not the other's latest write.
        if self._stamps(live["metadata"].get("annotations") or {}) != first.annotations:
            return
        keeps = first.mark.cleanup == "never", self.mark.cleanup == "never"
        if keeps[0] == keeps[1] and _content(first.body) == _content(self._body):
            raise NamedAlready(live)
        other = f"the cluster {first.mark.cluster}" if first.mark.cluster else "a cluster that is not a member"
        raise AlreadyOwned(f"{self.mark.child} was named with other content in {other}, which is the same server")

    def _stamps(self, annotations: Mapping[str, str]) -> dict[str, str]:
        return {key: annotations.get(key, "") for key in (ANNOTATION, annotation_of(self.mark.set))}

    def _new_body(self) -> Json:
        """`Wanted` adds an annotation to the body that it is given."""
        metadata = self._body["metadata"]
        return {**self._body, "metadata": {**metadata, "annotations": dict(metadata["annotations"])}}

    def _marked(self, body: Json) -> Json:
        metadata, mark = body["metadata"], self.mark
        if mark.child.namespace:
            metadata["namespace"] = mark.child.namespace
        given = metadata.get("annotations") or {}
        metadata["annotations"] = {key: value for key, value in given.items() if not key.startswith(_BOOKKEEPING)}
        metadata["annotations"][ANNOTATION] = str(mark)
        references = metadata.pop("ownerReferences", ())
        if any(each.get("controller") and each["uid"] != mark.uid for each in references):
            raise ValueError(f"{mark.child} names another controller in metadata.owner_references: leave that out")
        if references := [each for each in references if mark.cleanup == "owner" or each["uid"] != mark.uid]:
            metadata["ownerReferences"] = references
        return body


def _content(body: Json) -> Json:
    """Without what depends on the name that its cluster was given."""
    metadata = body["metadata"]
    annotations = {**metadata["annotations"], ANNOTATION: None}
    return {**body, "metadata": {**metadata, "annotations": annotations, "ownerReferences": None}}
