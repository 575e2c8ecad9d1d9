"""Editing owner references, in memory. A reference stands for an owner if group, kind and name agree."""

from ctrlrt._objects.meta import OwnerReference
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import AlreadyOwned


def controller_of(obj: Resource) -> OwnerReference | None:
    """Return the owner reference of `obj` that is marked as its controller, or None."""
    return next((reference for reference in obj.metadata.owner_references if reference.controller), None)


def is_controlled_by(obj: Resource, owner: Resource) -> bool:
    """Whether `obj`'s controller is this very object, and not an earlier one of the same name."""
    controller = controller_of(obj)
    return controller is not None and bool(controller.uid) and controller.uid == owner.metadata.uid


def set_controller_reference(obj: Resource, owner: Resource) -> None:
    """Make `owner` the controller of `obj`, in memory.

    Raises `AlreadyOwned` if `obj` has another controller, and `ValueError` if `owner` has no uid or is in another
    namespace.
    """
    reference = _reference(obj, owner)
    controller = controller_of(obj)
    if controller is not None and not _refers_to(controller, owner):
        raise AlreadyOwned(f"{_describe(obj)} is already controlled by {controller.kind} {controller.name}")
    reference.controller = reference.block_owner_deletion = True
    _put(obj, owner, reference)


def set_owner_reference(obj: Resource, owner: Resource) -> None:
    """Make `owner` an ordinary owner of `obj`, in memory, replacing any reference to it.

    Raises `ValueError` if `owner` has no uid or is in another namespace.
    """
    _put(obj, owner, _reference(obj, owner))


def remove_owner_reference(obj: Resource, owner: Resource) -> bool:
    """Remove the reference to `owner`, and tell whether there was one."""
    kept = [reference for reference in obj.metadata.owner_references if not _refers_to(reference, owner)]
    if len(kept) == len(obj.metadata.owner_references):
        return False
    obj.metadata.owner_references = kept
    return True


def _reference(obj: Resource, owner: Resource) -> OwnerReference:
    """The garbage collector deletes an object whose owner it cannot find, so such references are refused."""
    metadata = owner.metadata
    if not metadata.uid:
        raise ValueError(f"{_describe(owner)} has no uid, so it cannot be an owner: read it from the server first")
    if metadata.namespace and metadata.namespace != obj.metadata.namespace:
        raise ValueError(f"{_describe(owner)} can own only objects in its namespace, and {_describe(obj)} is not one")
    return OwnerReference(api_version=owner.api_version, kind=owner.kind, name=metadata.name, uid=metadata.uid)


def _put(obj: Resource, owner: Resource, reference: OwnerReference) -> None:
    references = obj.metadata.owner_references
    index = next((i for i, known in enumerate(references) if _refers_to(known, owner)), len(references))
    others = [known for known in references[index:] if not _refers_to(known, owner)]
    obj.metadata.owner_references = [*references[:index], reference, *others]


def _refers_to(reference: OwnerReference, owner: Resource) -> bool:
    same_group = reference.api_version.rpartition("/")[0] == owner.api_version.rpartition("/")[0]
    return same_group and reference.kind == owner.kind and reference.name == owner.metadata.name


def _describe(obj: Resource) -> str:
    namespace, name = obj.metadata.namespace, obj.metadata.name
    return f"{obj.kind} {namespace}/{name}" if namespace else f"{obj.kind} {name}"
