"""The binding-status controller: members' reports go into the binding's status, and from there into the template's."""

from functools import partial

from pydantic import Field

from ctrlrt import Manager
from ctrlrt.handlers import map_metadata
from ctrlrt_karmada.api.work import ClusterResourceBinding, ResourceBinding, Work
from ctrlrt_karmada.settings import RateLimiterSettings
from ctrlrt_karmada.status.kinds import CLUSTER_SCOPED, NAMESPACED
from ctrlrt_karmada.status.reconciler import Reconciler
from ctrlrt_karmada.status.triggers import binding_matters, binding_of, work_matters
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
            predicates=[binding_matters],
        )
        handler = map_metadata(partial(binding_of, kind, manager.namespaces))
        builder.watches(SlimWork, handler, predicates=[partial(work_matters, kind)])
        builder.complete(Reconciler(manager, kind, backoff).reconcile)
