"""Which of several resource managers a ManagedResource belongs to."""

from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import markers

DEFAULT_CLASS = "resources"

_FINALIZER = markers.PREFIX + "gardener-resource-manager"


class ResourceClass:
    def __init__(self, name: str) -> None:
        self._name = name or DEFAULT_CLASS
        self.finalizer = _FINALIZER if self._name == DEFAULT_CLASS else f"{_FINALIZER}-{name}"

    def is_responsible(self, resource: ManagedResource) -> bool:
        return (resource.spec.class_ or DEFAULT_CLASS) == self._name

    def holds(self, resource: ManagedResource) -> bool:
        """Whether its objects are ours to delete."""
        return self.finalizer in resource.metadata.finalizers

    def may_act(self, resource: ManagedResource) -> bool:
        """A new class waits until the previous one has deleted its objects."""
        held_by_any = any(name.startswith(_FINALIZER) for name in resource.metadata.finalizers)
        return self.holds(resource) or (self.is_responsible(resource) and not held_by_any)
