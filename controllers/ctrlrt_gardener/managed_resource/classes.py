"""Which of several resource managers a ManagedResource belongs to."""

from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import markers

DEFAULT_CLASS = "resources"

_EVERY_CLASS = "*"
_FINALIZER = markers.PREFIX + "gardener-resource-manager"


class ResourceClass:
    def __init__(self, name: str) -> None:
        self._name = name or DEFAULT_CLASS
        self.finalizer = _FINALIZER if self._name in (DEFAULT_CLASS, _EVERY_CLASS) else f"{_FINALIZER}-{name}"

    def is_responsible(self, resource: ManagedResource) -> bool:
        return self._name in (_EVERY_CLASS, resource.spec.class_ or DEFAULT_CLASS)

    def covers_finalizer(self, name: str) -> bool:
        """Whether it is the finalizer of a class that we are responsible for."""
        return name == self.finalizer or (self._name == _EVERY_CLASS and name.startswith(f"{_FINALIZER}-"))

    def holds(self, resource: ManagedResource) -> bool:
        """Whether its objects are ours to delete."""
        return self.finalizer in resource.metadata.finalizers

    def may_act(self, resource: ManagedResource) -> bool:
        """A new class waits until the previous one has deleted its objects."""
        return self.holds(resource) or (self.is_responsible(resource) and not self.waits_for(resource))

    def waits_for(self, resource: ManagedResource) -> list[str]:
        """The finalizers of other classes that keep us from a ManagedResource of our class."""
        if self.holds(resource) or not self.is_responsible(resource):
            return []
        return [name for name in resource.metadata.finalizers if name.startswith(_FINALIZER)]
