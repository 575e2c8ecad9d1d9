"""The controller's flags, permissions and watches."""

from typing import Any

from pydantic import BaseModel, Field

import ctrlrt
from ctrlrt.handlers import map_metadata
from ctrlrt.predicates import any_of, generation_changed, labels_changed
from ctrlrt.workqueue import ExponentialBackoff
from ctrlrt_fleet.api import (
    Bundle,
    BundleDeployment,
    BundleNamespaceMapping,
    Cluster,
    ClusterGroup,
    Content,
    GitRepo,
    ImageScan,
)
from ctrlrt_fleet.bundle.inventory import NAMESPACE
from ctrlrt_fleet.bundle.orphans import setup_image_scans
from ctrlrt_fleet.bundle.reconciler import Reconciler
from ctrlrt_fleet.bundle.render.programs import Program, Programs
from ctrlrt_fleet.bundle.triggers import Triggers, cluster_changed, is_news
from ctrlrt_fleet.bundle.version import CRD, VersionGuard

_FIRST_RETRY, _LAST_RETRY = 0.005, 60.0
_BURST = 0.1  # Seconds within which many clusters' changes share a pass.


class Settings(BaseModel):
    bundle_workers: int = Field(default=16, ge=1, description="how many Bundles are processed at once")
    bundle_render_timeout: ctrlrt.Duration = Field(
        default=10.0, gt=0, description="the CPU time that one run of helm or kustomize may use"
    )
    helm_binary: str = Field(default="helm", min_length=1, description="helm 3, as a path or a name on PATH")
    kustomize_binary: str = Field(
        default="kustomize", min_length=1, description="kustomize, as a path or a name on PATH"
    )


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    """Add the bundle controller, with its kinds and permissions, to the manager."""
    manager.crds(Bundle, BundleDeployment, BundleNamespaceMapping, Cluster, ClusterGroup, Content, GitRepo, ImageScan)
    manager.permissions(BundleDeployment, verbs=["create", "patch", "delete"])
    manager.permissions(Content, verbs=["create"])
    manager.permissions(Bundle, ImageScan, verbs=["delete"])

    programs = Programs(
        Program("helm", settings.helm_binary, settings.bundle_render_timeout, manager.clock),
        Program("kustomize", settings.kustomize_binary, settings.bundle_render_timeout, manager.clock),
    )
    guard = VersionGuard(manager)
    reconciler = Reconciler(manager, programs, guard)
    triggers = Triggers(manager, reconciler.note_cluster_change)
    manager.cluster.on_namespace_leave(reconciler.forget_namespace)
    edited = [is_news, any_of(generation_changed, labels_changed)]

    def free_memory(event: ctrlrt.Event[Any]) -> list[ctrlrt.Request]:
        """Handlers run on every replica, so this also frees memory on one that has lost the Bundle's shard."""
        if event.type == "delete":
            reconciler.forget(ctrlrt.Request(namespace=event.metadata.namespace, name=event.metadata.name))
        return []

    def users_of_deleted(event: ctrlrt.Event[Any]) -> list[ctrlrt.Request]:
        return reconciler.users_of(event.metadata.name) if event.type == "delete" else []

    (
        manager.controller(
            Bundle, name="bundle", workers=settings.bundle_workers, rate_limiter=_backoff(), plannable=True
        )
        .watches(Bundle, free_memory)
        .watches(BundleDeployment, map_metadata(triggers.of_deployment), delay=_BURST)
        .watches(Cluster, triggers.of_cluster, predicates=[is_news, cluster_changed], delay=_BURST)
        .watches(ClusterGroup, map_metadata(triggers.of_group), predicates=edited)
        .watches(BundleNamespaceMapping, map_metadata(triggers.of_mapping), predicates=edited)
        .watches(
            NAMESPACE, map_metadata(triggers.of_namespace), predicates=[is_news, labels_changed], metadata_only=True
        )
        .watches(GitRepo, triggers.of_git_repo, metadata_only=True)
        .watches(Content, users_of_deleted, metadata_only=True)
        .watches(CRD, guard.on_crd_event, metadata_only=True)
        .complete(guard.guarded(reconciler.reconcile))
    )
    setup_image_scans(manager, _backoff(), guard)


def _backoff() -> ExponentialBackoff:
    return ExponentialBackoff(_FIRST_RETRY, _LAST_RETRY)
