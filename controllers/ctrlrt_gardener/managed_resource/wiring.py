"""The loops, and what they watch."""

import ctrlrt
from ctrlrt.api.core.v1 import Secret
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import secret_finalizers, triggers
from ctrlrt_gardener.managed_resource.classes import ResourceClass
from ctrlrt_gardener.managed_resource.health_loop import HealthLoop
from ctrlrt_gardener.managed_resource.observer import Observer
from ctrlrt_gardener.managed_resource.passes import TIME_LIMIT
from ctrlrt_gardener.managed_resource.resource_loop import ResourceLoop
from ctrlrt_gardener.managed_resource.settings import Settings


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    """Add the managed-resource controller, with its kinds and permissions, to the manager."""
    _declare(manager, settings)
    ours = ResourceClass(settings.resource_class)
    # A cache of its own even in the same cluster: it has its own namespaces, and only parts of Pods and Events.
    kubeconfig = settings.target_kubeconfig
    target = manager.add_cluster(
        lambda: ctrlrt.Config.load(kubeconfig) if kubeconfig else manager.config, namespaces=settings.target_namespace
    )
    observer = Observer(target, manager.clock)
    resources = ResourceLoop(manager, target, observer, ours, settings)
    health = HealthLoop(manager, target, observer, ours, settings.health_sync_period)

    def secrets_of(resource: ManagedResource) -> list[str]:
        return [ref.name for ref in resource.spec.secret_refs] if ours.is_responsible(resource) else []

    def forget_deleted(event: ctrlrt.Event[ManagedResource]) -> list[ctrlrt.Request]:
        """Handlers run on every replica, so also on one that has lost the ManagedResource's shard."""
        if event.type == "delete":
            resources.forget(event.request)
            observer.forget(event.request)
            observer.release(event.request)
        return []

    manager.cluster.on_namespace_leave(resources.forget_namespace)
    manager.cluster.on_namespace_leave(observer.forget_namespace)
    manager.on_start(resources.start, plannable=True)
    (
        manager.controller(
            ManagedResource,
            name="managed-resource",
            workers=settings.max_concurrent_workers,
            timeout=TIME_LIMIT,
            predicates=[lambda event: triggers.needs_pass(event, ours)],
            plannable=True,
        )
        .references(Secret, secrets_of, metadata_only=True)
        .complete(resources.reconcile)
    )
    observer.controller = (
        manager.controller(
            ManagedResource,
            name="managed-resource-health",
            workers=settings.health_max_concurrent_workers,
            timeout=TIME_LIMIT,
            plannable=True,
        )
        .watches(ManagedResource, forget_deleted)
        .complete(health.reconcile)
    )
    secret_finalizers.remove_from_secrets(manager, ours)


def _declare(manager: ctrlrt.Manager, settings: Settings) -> None:
    manager.crds(ManagedResource)
    manager.permissions(ManagedResource, Secret, verbs=["patch"])
    if settings.cluster_id in ("<cluster>", "<default>"):
        # As a string, since it is in kube-system, whichever namespaces the manager works in.
        manager.permissions("configmaps", verbs=["get"])
    if settings.target_kubeconfig is None:
        # A manifest may be of any kind, and a Role in it may grant anything.
        verbs = ["get", "list", "watch", "create", "update", "patch", "delete", "bind", "escalate"]
        manager.permissions("*.*", verbs=verbs)
