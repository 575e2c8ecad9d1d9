"""The arguments of `manager.controller`."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ctrlrt._cache.cluster import Cluster
from ctrlrt._clusters.clusters import Clusters
from ctrlrt._controller.event import Predicate
from ctrlrt._objects.kind_view import Kind
from ctrlrt._objects.request import ClusterRequest, Request
from ctrlrt._telemetry.reconciliation import FieldManager
from ctrlrt.errors import WiringError
from ctrlrt.workqueue import RateLimiter

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class ControllerOptions(Generic[K]):
    kind: Kind | None
    name: str
    #: Asked once the wiring is complete, since it depends on which CRDs are declared.
    field_manager: Callable[[], FieldManager]
    key: type[K]
    workers: int
    rate_limiter: RateLimiter[K] | None
    timeout: float | None
    shard_key: Callable[[K], str] | None
    predicates: Iterable[Predicate[Any]]
    cluster: Cluster | Clusters
    metadata_only: bool
    optional: bool
    plannable: bool

    @property
    def members(self) -> Clusters | None:
        return self.cluster if isinstance(self.cluster, Clusters) else None

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(self.workers, int) and self.workers >= 1):
            raise WiringError(f"{name} needs at least one worker, not {self.workers!r}")
        if self.timeout is not None and not self.timeout > 0:
            raise WiringError(f"the timeout of {name} must be a number of seconds above 0, or None")
        if not isinstance(self.key, type) or self.key.__hash__ is None:
            raise WiringError(f"the key of {name} must be a hashable class, such as a frozen dataclass")
        if self.members is not None:
            if self.key is not ClusterRequest:
                raise WiringError(f"{name} runs in member clusters, so its keys are ClusterRequests: leave out key=")
        elif self.key is ClusterRequest:
            raise WiringError(f"in place of key=ClusterRequest, give {name} its members, with cluster=members")
        elif self.kind is not None and self.key is not Request:
            raise WiringError(f"{name} has a custom key type: pass None as its kind, and use .watches(Kind, ...)")
        if self.kind is None and (self.predicates or self.metadata_only or self.optional):
            raise WiringError(f"{name} has no kind, so give predicates, metadata_only and optional to .watches")
