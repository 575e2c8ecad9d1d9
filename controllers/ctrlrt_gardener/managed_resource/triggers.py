"""Which events of a ManagedResource wake a loop."""

import ctrlrt
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import conditions, markers
from ctrlrt_gardener.managed_resource.classes import ResourceClass


def needs_pass(event: ctrlrt.Event[ManagedResource], ours: ResourceClass) -> bool:
    old, new = event.old, event.object
    if awaited := ours.waits_for(new):  # The loop logs each new wait.
        return old is None or ours.waits_for(old) != awaited
    if not ours.may_act(new):
        return False
    if old is None or new.metadata.annotations.get(markers.OPERATION) in ("reconcile", "restore", "migrate"):
        return True
    was, now = (conditions.state_of(resource, conditions.HEALTHY).status for resource in (old, new))
    turned_unhealthy = was in ("", "True") and now == "False"
    return turned_unhealthy or not ours.may_act(old) or _instructions(old) != _instructions(new)


def is_ignored(resource: ManagedResource) -> bool:
    """Whether it has the ignore annotation. That has no effect once it is being deleted."""
    metadata = resource.metadata
    return markers.is_truthy(metadata.annotations, markers.IGNORE) and metadata.deletion_timestamp is None


def waits_for_state(resource: ManagedResource) -> bool:
    return resource.metadata.annotations.get(markers.OPERATION) == "wait-for-state"


def _instructions(resource: ManagedResource) -> tuple[object, ...]:
    metadata = resource.metadata
    deleted = metadata.deletion_timestamp is not None
    return metadata.uid, metadata.generation, deleted, is_ignored(resource), waits_for_state(resource)
