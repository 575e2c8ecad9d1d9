"""The two handlers that the builder itself uses."""

from typing import Any

from ctrlrt._controller.event import Event, Handler
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import names_of


def for_object(event: Event[Any]) -> tuple[Request]:
    """Enqueue the object itself."""
    return (event.request,)


def for_owner(kind: Kind, *, every_owner: bool = False, namespaced: bool | None = None) -> Handler[Any, Request]:
    """Enqueue the object's controller if it is of this kind, in any version; or all its owners of this kind.

    A model knows whether it is `namespaced`. For a `GroupVersionKind` it is assumed, unless said otherwise.
    """
    gvk = view_of(kind).gvk
    if namespaced is None:
        namespaced = not isinstance(kind, type) or names_of(kind).namespaced

    def owners(event: Event[Any]) -> list[Request]:
        metadata, old = event.metadata, event.old_metadata
        references = metadata.owner_references
        if old is not None and old.owner_references != references:
            references += old.owner_references
        return [
            Request(namespace=metadata.namespace if namespaced else "", name=owner.name)
            for owner in references
            if (every_owner or owner.controller)
            and owner.kind == gvk.kind
            and owner.api_version.rpartition("/")[0] == gvk.group
        ]

    return owners
