"""What a controller needs of its manager, and what a manager learns from being wired."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctrlrt._cache.cluster import Cluster
from ctrlrt._cache.roster import Roster
from ctrlrt._clusters.clusters import Clusters, ClustersInternals, clusters_internals
from ctrlrt._controller.event import Handler, Predicate
from ctrlrt._controller.history import History
from ctrlrt._controller.scheduler import Scheduler
from ctrlrt._controller.shards import Shards
from ctrlrt._objects.kind_view import Kind
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import WiringError

READ = ("get", "list", "watch")


class Permission(NamedTuple):
    """`kind` may also be a resource's name, such as `deployments.apps`."""

    kind: Kind | str
    verbs: tuple[str, ...]
    subresource: str
    cluster: Cluster
    metadata_only: bool = False
    #: Empty for every object.
    names: tuple[str, ...] = ()
    #: Exactly where it is needed, as in a `Scope`. None leaves that to the kind's cache.
    namespaces: frozenset[str] | Roster[str] | None = None


@dataclass
class ViewChanges:
    """Counts joins and leaves of namespaces and members.

    Work that meets `OutOfView` while the count moves may have acted on an old view, and so is done again.
    """

    count: int = 0


@dataclass
class Runtime:
    cluster: Cluster
    clock: Clock
    metrics: Metrics
    shards: Shards | None
    permissions: list[Permission] = field(default_factory=list)
    history: History | None = None
    #: One for each call of `manager.clusters`.
    fleets: list[ClustersInternals] = field(default_factory=list)
    view_changes: ViewChanges = field(default_factory=ViewChanges)
    new_scheduler: Callable[..., Scheduler[Any]] = Scheduler
    #: For each cluster, group and kind, whatever reports on its objects for a controller with children.
    reporters: dict[tuple[Cluster, str, str], list[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class WatchSpec:
    """One call of `watches`, checked. `source` is a `KindView`, a `Channel` or a `Function`."""

    source: Any
    handler: Handler[Any, Any]
    predicates: Sequence[Predicate[Any]]
    cluster: Cluster | Clusters
    optional: bool
    delay: float


def wired_on(cluster: Cluster | Clusters) -> Cluster:
    """Where the wiring and the permissions for it are noted. For members, that is their template."""
    if isinstance(cluster, Clusters):
        return clusters_internals(cluster).template
    if not isinstance(cluster, Cluster):
        raise WiringError(
            f"cluster= takes what manager.add_cluster or manager.clusters returned, not a {type(cluster).__name__}"
        )
    return cluster


def checked_predicates(predicates: Iterable[Predicate[Any]]) -> tuple[Predicate[Any], ...]:
    if callable(predicates):
        raise WiringError("predicates must be a list: write predicates=[...]")
    checked = tuple(predicates)
    for predicate in checked:
        # A coroutine is always true, so an async predicate would pass everything.
        if not callable(predicate) or inspect.iscoroutinefunction(predicate):
            raise WiringError(
                f"a predicate must be a plain function of an Event, not {predicate!r}; only handlers may be async"
            )
    return checked


def check_async(function: Callable[..., object], role: str) -> None:
    """Raise `WiringError` for a plain `def`. A lambda or a callable object passes, as it may return an awaitable."""
    plain = inspect.isfunction(function) or inspect.ismethod(function)
    if not callable(function):
        raise WiringError(f"{role} must be an async function, not a {type(function).__name__}")
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))
    if plain and function.__name__ != "<lambda>" and not is_async:
        raise WiringError(f"{role} must be async: write `async def {function.__name__}`")
