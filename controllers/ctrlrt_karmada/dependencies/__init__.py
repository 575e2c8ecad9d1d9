"""dependencies-distributor: makes the objects that a workload needs follow it to its member clusters."""

from pydantic import Field

from ctrlrt import Channel, Controller, DynamicWatches, Manager, PartialObjectMetadata, Request
from ctrlrt_karmada.api.work import ResourceBinding
from ctrlrt_karmada.dependencies.batching import MAX_WAITING, Turns
from ctrlrt_karmada.dependencies.bindings import AttachedBindings
from ctrlrt_karmada.dependencies.names import COMPONENT
from ctrlrt_karmada.dependencies.objects import DependencyObjects
from ctrlrt_karmada.dependencies.reconciler import Distributor
from ctrlrt_karmada.dependencies.triggers import ParentWaker, needs_sync
from ctrlrt_karmada.settings import RateLimiterSettings

__all__ = ["Settings", "setup"]


class Settings(RateLimiterSettings):
    concurrent_dependent_resource_syncs: int = Field(
        default=2, ge=1, description="How many bindings have their dependencies synced at once."
    )


def setup(manager: Manager, settings: Settings) -> None:
    """Add the dependencies-distributor controller, with its kinds and permissions, to the manager."""
    manager.crds(ResourceBinding)
    manager.permissions(ResourceBinding, verbs=["create", "patch"])
    # A workload, and what it needs, can be of any kind.
    manager.permissions("*.*", verbs=["get", "list", "watch"])
    # Some API servers ask this of whoever sets blockOwnerDeletion.
    manager.permissions("*.*", verbs=["update"], subresource="finalizers")

    woken = Channel[PartialObjectMetadata]()
    waker = ParentWaker(manager, woken)
    watches = DynamicWatches(
        manager.cluster, lambda gvk: controller.watch(gvk, waker.wake, optional=True), manager.clock
    )
    objects = DependencyObjects(manager, watches)
    backoff = settings.rate_limiter(manager.clock)
    turns = Turns(settings.concurrent_dependent_resource_syncs)
    distributor = Distributor(manager, objects, AttachedBindings(manager, turns), backoff, turns)
    controller: Controller[Request] = (
        manager.controller(
            ResourceBinding,
            name=COMPONENT,
            workers=settings.concurrent_dependent_resource_syncs + MAX_WAITING,
            rate_limiter=backoff,
            predicates=[needs_sync],
            plannable=True,
        )
        .watches(woken)
        .complete(distributor.reconcile)
    )
