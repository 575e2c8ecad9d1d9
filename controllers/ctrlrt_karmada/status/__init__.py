"""The binding-status controller: members' reports go into the binding's status, and from there into the template's."""

from collections.abc import Callable
from functools import partial

from pydantic import Field

from ctrlrt import Event, Manager, Metadata, Request, json_patch
from ctrlrt.handlers import map_metadata
from ctrlrt_karmada.api.work import ClusterResourceBinding, ResourceBinding, Work
from ctrlrt_karmada.settings import RateLimiterSettings
from ctrlrt_karmada.status.kinds import CLUSTER_SCOPED, NAMESPACED, Binding, BindingKind
from ctrlrt_karmada.status.reconciler import Reconciler
from ctrlrt_karmada.status.works import SlimWork, slim

__all__ = ["Settings", "setup"]


class Settings(RateLimiterSettings):
    concurrent_resourcebinding_syncs: int = Field(
        default=5, gt=0, description="How many ResourceBindings have their status gathered at once."
    )
    concurrent_clusterresourcebinding_syncs: int = Field(
        default=5, gt=0, description="How many ClusterResourceBindings have their status gathered at once."
    )


def setup(manager: Manager, settings: Settings) -> None:
    """Add the binding-status controller, with its kinds and permissions, to the manager."""
    manager.crds(ResourceBinding, ClusterResourceBinding, Work)
    # A template can be of any kind.
    manager.permissions("*.*", verbs=["get"])
    manager.permissions("*.*", verbs=["update"], subresource="status")
    # Works live in their member cluster's namespace, whichever namespace their binding is in.
    manager.cache.configure(SlimWork, all_namespaces=True, transform=slim)

    for kind, workers in (
        (NAMESPACED, settings.concurrent_resourcebinding_syncs),
        (CLUSTER_SCOPED, settings.concurrent_clusterresourcebinding_syncs),
    ):
        backoff = settings.rate_limiter(manager.clock)
        builder = manager.controller(
            kind.model,
            name=kind.component,
            workers=workers,
            rate_limiter=backoff,
            predicates=[_binding_matters],
            plannable=True,
        )
        handler = map_metadata(partial(_binding_of, kind, manager.cluster.covers))
        builder.watches(SlimWork, handler, predicates=[partial(_work_matters, kind)])
        builder.complete(Reconciler(manager, kind, backoff).reconcile)


def _binding_matters(event: Event[Binding]) -> bool:
    if (old := event.old) is None:
        return event.type == "create"
    return old.spec.resource.resource_version != event.object.spec.resource.resource_version


def _work_matters(kind: BindingKind, event: Event[Work]) -> bool:
    if event.type == "delete":
        return True
    versions = filter(None, (event.metadata, event.old_metadata))
    if event.initial or not any(kind.name_annotation in metadata.annotations for metadata in versions):
        return False
    # A Work is created without a status. If a new one has one, a broken watch has hidden the update that brought it.
    old = event.old
    return bool(json_patch(old.status.to_dict() if old else {}, event.object.status.to_dict()))


def _binding_of(kind: BindingKind, covers: Callable[[str], bool], work: Metadata) -> list[Request]:
    """The binding that a Work's annotations name, unless it is outside the manager's namespaces."""
    if not (name := work.annotations.get(kind.name_annotation)):
        return []
    if kind.namespace_annotation is None:
        return [Request(name=name)]
    namespace = work.annotations.get(kind.namespace_annotation)
    return [Request(namespace=namespace, name=name)] if namespace and covers(namespace) else []
