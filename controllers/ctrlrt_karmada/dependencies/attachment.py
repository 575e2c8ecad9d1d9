"""What attaching and releasing do to a binding. Each edits it in place, and leaves alone what is right already."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from ctrlrt import AlreadyOwned, Request, Resource
from ctrlrt.api.meta.v1 import ObjectMeta, OwnerReference
from ctrlrt_karmada.api.work import BindingSnapshot, BindingSpec, ObjectReference, ResourceBinding
from ctrlrt_karmada.dependencies.names import ATTACHED_FINALIZER, binding_name, depended_by_label


class Demands(NamedTuple):
    """The settings that an attached binding takes from its parents: each holds if any parent has it."""

    overwrite: bool = False
    preserve: bool = False

    @classmethod
    def of(cls, bindings: Iterable[ResourceBinding]) -> Self:
        specs = [binding.spec for binding in bindings]
        return cls(
            overwrite=any(spec.conflict_resolution == "Overwrite" for spec in specs),
            preserve=any(spec.preserve_resources_on_deletion for spec in specs),
        )

    def cover(self, other: "Demands") -> bool:
        return self.overwrite >= other.overwrite and self.preserve >= other.preserve


def new_binding(parents: Sequence[ResourceBinding], obj: Resource) -> ResourceBinding:
    owner = OwnerReference(
        api_version=obj.api_version,
        kind=obj.kind,
        name=obj.metadata.name,
        uid=obj.metadata.uid,
        controller=True,
        block_owner_deletion=True,
    )
    metadata = ObjectMeta(
        namespace=parents[0].metadata.namespace,
        name=binding_name(obj.kind, obj.metadata.name),
        finalizers=[ATTACHED_FINALIZER],
        owner_references=[owner],
    )
    binding = ResourceBinding(metadata=metadata, spec=BindingSpec(resource=_reference(obj)))
    attach(binding, parents, obj)
    meet(binding, Demands.of(parents))
    return binding


def attach(binding: ResourceBinding, parents: Sequence[ResourceBinding], obj: Resource) -> bool:
    """Make the binding of `obj` follow the parents. Tells whether anything changed."""
    metadata, spec = binding.metadata, binding.spec
    if any(owner.controller and owner.uid != obj.metadata.uid for owner in metadata.owner_references):
        raise AlreadyOwned(
            f"failed to update resourceBinding({metadata.namespace}/{metadata.name}) due to different owner "
            "reference UID; it will be tried again until that binding is garbage collected"
        )
    labels = dict(depended_by_label(parent.metadata) for parent in parents)
    changed = not labels.items() <= metadata.labels.items()
    metadata.labels.update(labels)
    if spec.resource != (reference := _reference(obj)):
        spec.resource, changed = reference, True

    snapshots = {_key(parent.metadata): _snapshot(parent) for parent in parents}
    listed = set()
    for position, entry in enumerate(spec.required_by):
        if (key := _key(entry)) in snapshots:
            listed.add(key)
            if entry.clusters != snapshots[key].clusters:
                spec.required_by[position], changed = snapshots[key], True
    if added := [snapshot for key, snapshot in snapshots.items() if key not in listed]:
        spec.required_by, changed = [*spec.required_by, *added], True
    return changed


def release(binding: ResourceBinding, parents: Sequence[ResourceBinding]) -> None:
    for parent in parents:
        label, _ = depended_by_label(parent.metadata)
        binding.metadata.labels.pop(label, None)
    leaving = {_key(parent.metadata) for parent in parents}
    if remaining := [entry for entry in binding.spec.required_by if _key(entry) not in leaving]:
        binding.spec.required_by = remaining
    else:
        del binding.spec.required_by


def meet(binding: ResourceBinding, demands: Demands) -> None:
    binding.spec.conflict_resolution = "Overwrite" if demands.overwrite else "Abort"
    binding.spec.preserve_resources_on_deletion = demands.preserve or None


def parents_of(binding: ResourceBinding) -> list[Request]:
    """The parents whose settings apply. A parent in another namespace cannot have attached the binding."""
    namespace = binding.metadata.namespace
    return [Request(namespace=namespace, name=e.name) for e in binding.spec.required_by if e.namespace == namespace]


def _reference(obj: Resource) -> ObjectReference:
    reference = ObjectReference(
        api_version=obj.api_version,
        kind=obj.kind,
        name=obj.metadata.name,
        uid=obj.metadata.uid,
        resource_version=obj.metadata.resource_version,
    )
    if obj.metadata.namespace:
        reference.namespace = obj.metadata.namespace
    return reference


def _snapshot(parent: ResourceBinding) -> BindingSnapshot:
    snapshot = BindingSnapshot(namespace=parent.metadata.namespace, name=parent.metadata.name)
    if parent.spec.clusters:
        snapshot.clusters = parent.spec.clusters
    return snapshot


def _key(named: BindingSnapshot | ObjectMeta) -> tuple[str, str]:
    return named.namespace, named.name
