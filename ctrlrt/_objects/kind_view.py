"""The three ways to ask for a kind: by its model, unstructured, or as bare metadata."""

from typing import Any, NamedTuple

from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import PartialObjectMetadata, Resource, Unstructured, names_of
from ctrlrt.errors import WiringError

Kind = type[Resource] | GroupVersionKind


class KindView(NamedTuple):
    """A kind, and the model that its objects are decoded into."""

    gvk: GroupVersionKind
    model: type[Any]

    @property
    def metadata_only(self) -> bool:
        return self.model is PartialObjectMetadata


def view_of(kind: Kind, metadata_only: bool = False) -> KindView:
    if isinstance(kind, GroupVersionKind):
        return KindView(kind, PartialObjectMetadata if metadata_only else Unstructured)
    if isinstance(kind, type) and issubclass(kind, Resource):
        return KindView(names_of(kind).gvk, PartialObjectMetadata if metadata_only else kind)
    given = kind.__name__ if isinstance(kind, type) else f"a {type(kind).__name__}"
    raise WiringError(f"expected a subclass of ctrlrt.Resource or a GroupVersionKind, not {given}")
