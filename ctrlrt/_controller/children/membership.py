"""Which objects are one controller's children of one parent, and which others may become so."""

from dataclasses import dataclass

from ctrlrt._client.client import Client, parts_of_client
from ctrlrt._controller.children.marks import ANNOTATION, Mark, Name, mark_on, name_of
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import Metadata, Owner, metadata_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import PartialObjectMetadata
from ctrlrt.errors import AlreadyOwned

#: The server's name for whoever wrote an object whose managedFields were cleared.
UNRECORDED = "before-first-apply"


@dataclass(frozen=True)
class ChildSet:
    """`names` has the controller's field manager, and then those that it replaces."""

    client: Client
    parent_kind: GroupVersionKind
    parent: Name
    uid: str
    names: tuple[str, ...]

    def is_ours(self, mark: Mark) -> bool:
        return mark.uid == self.uid and mark.set in self.names

    def may_delete(self, metadata: Metadata, mark: Mark) -> bool:
        """An object that has lost our owner reference, or gained another controller, has been taken out of the set."""
        controller = _controller_of(metadata)
        if not self.is_ours(mark) or mark.cleanup == "never":
            return False
        return controller.uid == self.uid if controller else mark.cleanup == "finalizer"

    def goes_with_parent(self, gvk: GroupVersionKind, metadata: Metadata) -> bool:
        if controller := _controller_of(metadata):
            return controller.uid == self.uid
        return (mark := mark_on(gvk, metadata)) is not None and self.may_delete(metadata, mark)

    def is_copy(self, live: Json) -> bool:
        """Whether a marked object was made by somebody else, under a child's name and with a copy of its mark.

        The write that makes a child cannot put its UID in the mark. But the server records who wrote an object, so a
        copy is one that the parent does not control and that only others have written. Without that record, none is.
        """
        metadata = live["metadata"]
        if any(each.get("controller") and each["uid"] == self.uid for each in metadata.get("ownerReferences", ())):
            return False
        writers = {entry.get("manager") for entry in metadata.get("managedFields", ())}
        return bool(writers) and writers.isdisjoint((*self.names, UNRECORDED))

    async def check_may_take(self, gvk: GroupVersionKind, metadata: Metadata, adopt: bool) -> None:
        """Raise `AlreadyOwned` unless this existing object may be written as a child."""
        child, kind = name_of(gvk, metadata.namespace, metadata.name), self.parent.kind
        controller, mark = _controller_of(metadata), mark_on(gvk, metadata)
        if controller and controller.uid != self.uid:
            group = controller.api_version.rpartition("/")[0]
            if (group, controller.kind, controller.name) != (self.parent.group, kind, self.parent.name):
                raise AlreadyOwned(f"{child} is already controlled by {controller.kind} {controller.name}")
            if not adopt:
                raise AlreadyOwned(f"{child} is controlled by an earlier {kind} of this name, and goes with that one")
        if mark and mark.uid == self.uid:
            if mark.set not in self.names:
                raise AlreadyOwned(
                    f"{child} is a child of this {kind} under the controller {mark.set!r}. If that is this one's "
                    f"earlier name, pass replaces=[{mark.set!r}] to manager.controller"
                )
        elif controller and controller.uid == self.uid:
            return  # As `client.ensure(owner=)` makes them.
        elif mark is None:
            if not adopt:
                raise AlreadyOwned(
                    f"{child} already exists, and is not a child of this {kind}: "
                    "remove it or choose another name, or take it over with adopt=True"
                )
        elif mark.parent == self.parent:
            if not adopt:
                raise AlreadyOwned(
                    f"{child} was left by an earlier {kind} of this name, which was deleted or restored from a backup. "
                    f"To take it over, pass adopt=True, or set uid to {self.uid} in its annotation {ANNOTATION}"
                )
        elif not await self._is_abandoned(mark):
            raise AlreadyOwned(f"{child} is already a child of {mark.parent}")
        elif not adopt:
            raise AlreadyOwned(f"{child} was left by {mark.parent}: take it over with adopt=True")

    async def fetch_parent(self, name: Name) -> Metadata | None:
        view = KindView(self.parent_kind, PartialObjectMetadata)
        raw = await parts_of_client(self.client).sender.live.fetch(view, name.namespace, name.name)
        return None if raw is None else metadata_of(raw)

    async def _is_abandoned(self, mark: Mark) -> bool:
        """Our role may not let us read another kind or namespace. There, only a finalizer's child counts as in use."""
        if mark.parent[:3] != self.parent[:3]:
            return mark.cleanup != "finalizer"
        parent = await self.fetch_parent(mark.parent)
        return parent is None or parent.uid != mark.uid


def _controller_of(metadata: Metadata) -> Owner | None:
    return next((owner for owner in metadata.owner_references if owner.controller), None)
