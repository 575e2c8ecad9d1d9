"""`Manager`, through which users wire controllers, webhooks and runnables."""

import sys
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from ctrlrt._cache.cluster import Cluster, ClusterInternals, cluster_internals
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope, namespace_set
from ctrlrt._clusters.clusters import Clusters, ClustersInternals
from ctrlrt._config.config import Config, as_config
from ctrlrt._controller.builder import Builder
from ctrlrt._controller.event import Predicate
from ctrlrt._controller.options import ControllerOptions
from ctrlrt._controller.shards import Shards
from ctrlrt._controller.wiring import Permission, Runtime, check_async, wired_on
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt._manager.debug_endpoint import DEBUG_FLAG, debug_server
from ctrlrt._manager.field_managers import default_field_manager
from ctrlrt._manager.lifecycle import Lifecycle
from ctrlrt._manager.monitoring import Monitoring
from ctrlrt._manager.namespace_selection import NamespaceSelection
from ctrlrt._manager.probes import Check
from ctrlrt._manager.providers import ClusterProvider
from ctrlrt._manager.webhook_server import WebhookServer
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt._objects.request import ClusterRequest, Request, cluster_of
from ctrlrt._objects.resource import PartialObjectMetadata, R, Resource, Unstructured, names_of
from ctrlrt._objects.selectors import Labels
from ctrlrt._recorder.recorder import Recorder
from ctrlrt._server.address import parse_address
from ctrlrt._server.serving import port_of
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt._telemetry.program import program_name
from ctrlrt._telemetry.reconciliation import FieldManager, manager_names
from ctrlrt.errors import WiringError
from ctrlrt.webhook._registry import Webhooks
from ctrlrt.workqueue import RateLimiter

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


@dataclass
class ManagerInternals:
    """The parts of a manager that programs, manifests and the test kit need, and that users do not see."""

    runtime: Runtime
    lifecycle: Lifecycle
    webhook_server: WebhookServer
    #: The plug-in whose `setup` is running, so that an error that involves two can name both.
    plugin: str = "setup"
    planning: bool = False
    #: The start functions and runnables that a plan may run.
    plannable: list[Callable[[], Awaitable[object]]] = field(default_factory=list)


class Manager:
    """Runs controllers over one shared cache. Wire it, then `await manager.run()` or use `async with manager`.

    Wiring does no I/O: without a `config`, `Config.load()` finds the cluster at the start. A manager runs once.
    Times are in seconds, and a negative `graceful_shutdown_timeout` sets no limit.
    """

    def __init__(
        self,
        config: "Config | Configuration | Callable[[], Config] | None" = None,
        *,
        namespaces: Iterable[str] = (),
        namespace_selector: Labels | None = None,
        leader_election: LeaderElection | None = None,
        install_crds: bool = False,
        health_probe_bind_address: str = "0",
        metrics_bind_address: str = "0",
        metrics_secure: bool = False,
        metrics_cert_path: Path | str | None = None,
        webhook_bind_address: str = ":9443",
        webhook_cert_dir: Path | str | None = None,
        webhook_service: str = "",
        webhook_configuration: str = "",
        debug_bind_address: str = "0",
        cache_sync_timeout: float = 120,
        graceful_shutdown_timeout: float = 30,
        clock: Clock | None = None,
    ) -> None:
        self.clock, self.metrics = clock or Clock(), Metrics()
        selection = None if namespace_selector is None else NamespaceSelection(namespace_selector, namespaces)
        self.cluster = self._new_cluster(config or Config.load, selection.roster if selection else namespaces)
        self.client, self.api_reader, self.cache = self.cluster.client, self.cluster.api_reader, self.cluster.cache
        shards = None if leader_election is None else Shards(leader_election.shards or 1)
        self._runtime = Runtime(self.cluster, self.clock, self.metrics, shards)
        self._lifecycle = Lifecycle(
            self._runtime, leader_election, install_crds, cache_sync_timeout, graceful_shutdown_timeout
        )
        if selection is not None:
            selection.attach(self._runtime, self._lifecycle, cache_sync_timeout)
        self._monitoring = Monitoring(
            self._runtime,
            self._lifecycle,
            health_probe_bind_address,
            metrics_bind_address,
            metrics_secure,
            metrics_cert_path,
        )
        self._webhook_server = WebhookServer(
            self._runtime,
            self._lifecycle,
            webhook_bind_address,
            webhook_cert_dir,
            webhook_service,
            webhook_configuration,
        )
        self.webhooks = Webhooks(self._webhook_server.registry)
        self._internals = ManagerInternals(self._runtime, self._lifecycle, self._webhook_server)
        self._lifecycle.servers.append(self._webhook_server.running)
        if address := parse_address(debug_bind_address, DEBUG_FLAG):
            self._debug_server = debug_server(address, self._runtime, self._lifecycle)
            self._lifecycle.servers.append(self._debug_server.running)
        self._shared: dict[Callable[[Any], Any], Any] = {}
        self._entered: AbstractAsyncContextManager[None] | None = None

    @property
    def config(self) -> Config:
        """The main cluster's address and credentials. They are loaded on first use, which may raise `ConfigError`."""
        return self.cluster.config

    @property
    def namespaces(self) -> tuple[str, ...]:
        """Those that the cache is limited to, or none if it holds all."""
        return self.cluster.namespaces

    @property
    def planning(self) -> bool:
        """Whether `ctrlrt plan` runs this manager, so that nothing may be changed. It is known during `setup`."""
        return self._internals.planning

    @property
    def health_probe_port(self) -> int:
        """The port that the probes are served on, for tests that ask for any, with `127.0.0.1:0`."""
        return port_of(self._monitoring.probe_server, "health_probe_bind_address")

    @property
    def metrics_port(self) -> int:
        """The port that metrics are served on."""
        return port_of(self._monitoring.metrics_server, "metrics_bind_address")

    @overload
    def controller(
        self,
        kind: type[R],
        *,
        name: str = "",
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[Request] | None = None,
        timeout: float | None = 600,
        predicates: Iterable[Predicate[R]] = (),
        cluster: Cluster | None = None,
        optional: bool = False,
        shard_key: Callable[[Request], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[R, Request]: ...
    @overload
    def controller(
        self,
        kind: GroupVersionKind,
        *,
        name: str = "",
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[Request] | None = None,
        timeout: float | None = 600,
        predicates: Iterable[Predicate[Unstructured]] = (),
        cluster: Cluster | None = None,
        optional: bool = False,
        shard_key: Callable[[Request], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[Unstructured, Request]: ...
    @overload
    def controller(
        self,
        kind: Kind,
        *,
        metadata_only: Literal[True],
        name: str = "",
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[Request] | None = None,
        timeout: float | None = 600,
        predicates: Iterable[Predicate[PartialObjectMetadata]] = (),
        cluster: Cluster | None = None,
        optional: bool = False,
        shard_key: Callable[[Request], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[PartialObjectMetadata, Request]: ...
    @overload
    def controller(
        self,
        kind: None,
        *,
        name: str,
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[Request] | None = None,
        timeout: float | None = 600,
        shard_key: Callable[[Request], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[None, Request]: ...
    @overload
    def controller(
        self,
        kind: None,
        *,
        name: str,
        key: type[K],
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[K] | None = None,
        timeout: float | None = 600,
        shard_key: Callable[[K], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[None, K]: ...
    @overload
    def controller(
        self,
        kind: type[R],
        *,
        name: str = "",
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[ClusterRequest] | None = None,
        timeout: float | None = 600,
        predicates: Iterable[Predicate[R]] = (),
        cluster: Clusters,
        optional: bool = False,
        shard_key: Callable[[ClusterRequest], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[R, ClusterRequest]: ...
    @overload
    def controller(
        self,
        kind: GroupVersionKind,
        *,
        name: str = "",
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[ClusterRequest] | None = None,
        timeout: float | None = 600,
        predicates: Iterable[Predicate[Unstructured]] = (),
        cluster: Clusters,
        optional: bool = False,
        shard_key: Callable[[ClusterRequest], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[Unstructured, ClusterRequest]: ...
    @overload
    def controller(
        self,
        kind: Kind,
        *,
        metadata_only: Literal[True],
        name: str = "",
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[ClusterRequest] | None = None,
        timeout: float | None = 600,
        predicates: Iterable[Predicate[PartialObjectMetadata]] = (),
        cluster: Clusters,
        optional: bool = False,
        shard_key: Callable[[ClusterRequest], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[PartialObjectMetadata, ClusterRequest]: ...
    @overload
    def controller(
        self,
        kind: None,
        *,
        name: str,
        cluster: Clusters,
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[ClusterRequest] | None = None,
        timeout: float | None = 600,
        shard_key: Callable[[ClusterRequest], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[None, ClusterRequest]: ...
    def controller(
        self,
        kind: Kind | None,
        *,
        name: str = "",
        key: type[Any] = Request,
        replaces: Iterable[str] = (),
        workers: int = 1,
        rate_limiter: RateLimiter[Any] | None = None,
        timeout: float | None = 600,
        predicates: Iterable[Predicate[Any]] = (),
        cluster: Cluster | Clusters | None = None,
        metadata_only: bool = False,
        optional: bool = False,
        shard_key: Callable[[Any], str] | None = None,
        sharded: bool = True,
        plannable: bool = False,
    ) -> Builder[Any, Any]:
        """Begin a controller that reconciles each object of `kind` whose events pass `predicates`.

        `name` is its field manager and its label in logs and metrics; by default the kind, in lower case. Without a
        name, the field manager for a kind that is not among `crds` also has the name of your package or script.
        `replaces` names the field managers of an earlier operator, whose fields `ensure` takes over.
        `timeout` cancels a reconcile that takes more seconds, which then counts as failed; None sets no limit.
        With shards, keys with the same `shard_key` share a replica, and a controller that is not `sharded` runs on one
        replica only. The default is the key's text.
        With `cluster=members` the keys are `ClusterRequest`s, `workers` counts for each member, and the default
        `shard_key` is the member's name.
        `ctrlrt plan` runs only `plannable` controllers: those that change nothing outside Kubernetes while `planning`.
        Raises `WiringError` if it has neither a kind nor a name.
        """
        if not (name or kind):
            raise WiringError("a controller without a kind needs a name")
        field_manager = partial(FieldManager, name, manager_names(replaces))
        if kind and not name:
            gvk, program = view_of(kind).gvk, program_name(sys._getframe(1).f_globals)
            name = gvk.kind.lower()
            field_manager = partial(default_field_manager, gvk, program, self._lifecycle.crds, field_manager().replaces)
        in_members = isinstance(cluster, Clusters)
        options = ControllerOptions(
            kind=kind,
            name=name,
            field_manager=field_manager,
            key=ClusterRequest if in_members and key is Request else key,
            workers=workers,
            rate_limiter=rate_limiter,
            timeout=timeout,
            shard_key=(shard_key or (cluster_of if in_members else str)) if sharded else None,
            predicates=predicates,
            cluster=self.cluster if cluster is None else cluster,
            metadata_only=metadata_only,
            optional=optional,
            plannable=plannable,
        )
        builder: Builder[Any, Any] = Builder(self._runtime, options, self._lifecycle.add_controller)
        self._lifecycle.reserve(name)
        return builder

    def add(
        self, runnable: Callable[[], Awaitable[object]], *, needs_lease: bool = True, plannable: bool = False
    ) -> None:
        """Run a function until it returns or the manager stops. If it raises, the manager stops.

        If it `needs_lease`, it runs on the leader only, or with shards on the holder of the first.
        `ctrlrt plan` runs it only if it is `plannable`, which is for a helper that reconciles cannot do without.
        Raises `WiringError` if the function is not async.
        """
        check_async(runnable, "a runnable")
        if plannable:
            self._internals.plannable.append(runnable)
        self._lifecycle.add_runnable(runnable, needs_lease)

    def on_start(self, function: Callable[[], Awaitable[object]], *, plannable: bool = False) -> None:
        """Await a function on every replica, once the cache is running and before any reconcile.

        `ctrlrt plan` awaits it only if it is `plannable`, as it may change something outside Kubernetes.
        Raises `WiringError` if the function is not async, or the manager has started.
        """
        check_async(function, "a start function")
        self._lifecycle.check_not_started("on_start")
        self._lifecycle.hooks.append(function)
        if plannable:
            self._internals.plannable.append(function)

    def add_readiness_check(self, name: str, check: Check) -> None:
        """Have `/readyz` fail while `check()` raises or returns False. It may be async."""
        self._monitoring.probes.add("readyz", name, check)

    def add_liveness_check(self, name: str, check: Check) -> None:
        """Have `/healthz` fail while `check()` does. That restarts the pod, so check only what a restart cures."""
        self._monitoring.probes.add("healthz", name, check)

    def add_cluster(
        self, config: "Config | Configuration | Callable[[], Config]", *, namespaces: Iterable[str] = ()
    ) -> Cluster:
        """A second client and cache. A function in place of `config` is called at the start, so it may read files.

        Raises `WiringError` if the manager has started.
        """
        self._lifecycle.check_not_started("add_cluster")
        self._lifecycle.clusters.append(cluster := self._new_cluster(config, namespaces))
        return cluster

    def clusters(self, provider: ClusterProvider, *, namespaces: Iterable[str] = ()) -> Clusters:
        """Member clusters, which join and leave while the manager runs. `namespaces` limits each one's cache.

        Raises `WiringError` if the manager has started, or for anything but a `ClusterProvider`.
        """
        self._lifecycle.check_not_started("clusters")
        if not isinstance(provider, ClusterProvider):
            raise WiringError(
                f"clusters takes a ctrlrt.ClusterProvider, such as KubeconfigSecrets, not a {type(provider).__name__}"
            )
        provider.setup(self)
        fleet = ClustersInternals(self._new_cluster(_no_server, namespaces), partial(provider.members, self))
        self._runtime.fleets.append(fleet)
        return Clusters(fleet)

    def recorder(self, name: str, *, api: Literal["v1", "events.k8s.io/v1"] = "v1") -> Recorder:
        """A recorder of Events whose source is `name`. This also declares the permission to write them."""
        recorder = cluster_internals(self.cluster).events.recorder(name, api=api)
        self.permissions(GroupVersionKind.parse(api, "Event"), verbs=["create", "patch"])
        return recorder

    def shared(self, factory: Callable[["Manager"], T]) -> T:
        """What `factory(manager)` returned when it was first asked for, so that plug-ins can share it."""
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        instance: T = self._shared[factory]
        return instance

    def crds(self, *kinds: type[Resource]) -> None:
        """Declare the kinds whose CRDs `--install-crds` creates or updates, and `ctrlrt manifests` prints.

        Raises `WiringError` for anything but a subclass of `Resource`.
        """
        for kind in kinds:
            if not (isinstance(kind, type) and issubclass(kind, Resource)):
                raise WiringError(f"a CRD must be made from a subclass of ctrlrt.Resource, not from {kind!r}")
            names_of(kind)
        self._lifecycle.crds += kinds
        self._webhook_server.registry.conversions.declare(kinds)

    def permissions(
        self,
        *kinds: Kind | str,
        verbs: Iterable[str],
        subresource: str = "",
        names: Iterable[str] | None = None,
        cluster: Cluster | Clusters | None = None,
    ) -> None:
        """Declare what the role needs beyond what the wiring shows. A string is a resource, as `deployments.apps`.

        `names` limits the rule to the objects with these names.
        Raises `WiringError` unless it is given at least one kind, a list of verbs and, if any, a list of names.
        """
        if isinstance(verbs, str) or not (verbs := tuple(verbs)) or not kinds:
            raise WiringError('permissions takes kinds and a list of verbs: permissions(Secret, verbs=["get"])')
        only = () if names is None else tuple(names)
        if names is not None and (isinstance(names, str) or not only or not all(only)):
            raise WiringError('names is a list of names, such as names=["view"]; leave it out to mean every object')
        cluster = self.cluster if cluster is None else wired_on(cluster)
        for kind in kinds:
            if not isinstance(kind, str):
                view = view_of(kind)
                if "watch" in verbs:
                    cluster_internals(cluster).view_users.note_use(view)
            self._runtime.permissions.append(Permission(kind, verbs, subresource, cluster, names=only))

    async def run(self) -> None:
        """Run until `stop` is called. Cancelling it ends running reconciles at once, and releases no Lease."""
        await self._lifecycle.run()

    def stop(self) -> None:
        """Start no more reconciles, let those that are running finish, and then have `run` return."""
        self._lifecycle.stop()

    async def __aenter__(self) -> Self:
        """Returns once each wired kind has been listed, or has failed to be. A later failure cancels the block."""
        entered = self._lifecycle.in_background()
        await entered.__aenter__()
        self._entered = entered
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        assert self._entered is not None
        return await self._entered.__aexit__(kind, error, traceback)

    def _new_cluster(
        self, config: "Config | Configuration | Callable[[], Config]", namespaces: Iterable[str]
    ) -> Cluster:
        load = config if callable(config) else partial(as_config, as_config(config))
        scope = Scope(namespaces if isinstance(namespaces, Roster) else namespace_set(namespaces))
        return Cluster(ClusterInternals(load, scope, self.clock, self.metrics, lambda: self._internals.plugin))


def _no_server() -> Config:
    raise WiringError("this stands for all members, and has no server: take one of them, as in members[name]")


def manager_internals(manager: Manager) -> ManagerInternals:
    return manager._internals  # noqa: SLF001 - the library's one way into a Manager
