"""Everything that a manager holds for one API server."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from ctrlrt._cache.cache import Cache, ViewUsers
from ctrlrt._cache.cached_reads import CachedReads
from ctrlrt._cache.informers import Informers
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope
from ctrlrt._client.client import Client
from ctrlrt._client.discovery import Discovery
from ctrlrt._client.live import LiveReads
from ctrlrt._client.reader import Reader
from ctrlrt._config.config import Config
from ctrlrt._http.rest import Rest
from ctrlrt._recorder.sink import EventSink
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import ApiError, ConfigError, Unauthorized, WiringError

# How long Events that are still waiting may hold up the end.
_FLUSH_SECONDS = 3


class ClusterInternals:
    """The connection, cache and Event sink of one API server. `Cluster` shows users a part of it."""

    def __init__(
        self,
        config: Callable[[], Config],
        default: Scope,
        clock: Clock,
        metrics: Metrics,
        plugin: Callable[[], str],
    ) -> None:
        self.rest = self._new_rest(config, clock, metrics)
        self.metrics, discovery = metrics, Discovery(self.rest)
        self.events = EventSink(self.rest, clock)
        self.informers = Informers(self.rest, discovery, self.events, default)
        self.reads = self._new_reads(LiveReads(self.rest, discovery))
        self.client = self.reads.new_client()
        self.api_reader = Reader(self.reads.live)
        self.view_users = ViewUsers(self.informers, plugin)
        #: Told the name of each namespace that leaves the selection.
        self.leave_listeners: list[Callable[[str], object]] = []

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """A wrong address or credential is reported at once. Later, the same faults are waited out."""
        try:
            await self._greet()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.events.run)
                yield
                tasks.cancel_scope.cancel()
            with anyio.move_on_after(_FLUSH_SECONDS):
                await self.events.flush()
        finally:
            with anyio.CancelScope(shield=True):
                await self.rest.aclose()

    def _new_rest(self, config: Callable[[], Config], clock: Clock, metrics: Metrics) -> Rest:
        return Rest(config, clock=clock, metrics=metrics)

    def _new_reads(self, live: LiveReads) -> CachedReads:
        return CachedReads(live, self.informers)

    async def _greet(self) -> None:
        try:
            await self.client.discovery.server_version()
        except Unauthorized:
            raise ConfigError(
                f"{self.rest.config.server} refuses the credentials (401): renew them, or choose another context"
            ) from None
        except ApiError as error:
            if error.code not in (403, 429) and error.code < 500:
                raise ConfigError(
                    f"{self.rest.config.server} does not answer as an API server would; check the server's address"
                ) from None


class Cluster:
    """A client and its cache. Get one from `manager.cluster` or `manager.add_cluster`."""

    def __init__(self, internals: ClusterInternals) -> None:
        self._internals = internals
        self.client: Client = internals.client
        self.api_reader = internals.api_reader
        self.cache = Cache(internals.informers, internals.view_users)

    @property
    def config(self) -> Config:
        """The server's address and credentials. They are loaded on first use, which may raise `ConfigError`."""
        return self._internals.rest.config

    @property
    def namespaces(self) -> tuple[str, ...]:
        """Those that the cache is limited to, or none if it holds all.

        Raises `WiringError` under a namespace selector, as they change and may be none: use `covers`.
        """
        if isinstance(namespaces := self._internals.informers.default.namespaces, Roster):
            raise WiringError(
                "with --namespace-selector the namespaces change while the manager runs: "
                "in place of .namespaces, ask manager.cluster.covers(namespace) each time"
            )
        return tuple(sorted(namespaces))

    def covers(self, namespace: str) -> bool:
        """Whether the cache holds that namespace now, for kinds without settings of their own."""
        return self._internals.informers.default.covers(namespace)

    def on_namespace_leave(self, forget: Callable[[str], object]) -> None:
        """Have a plain function called with each namespace that leaves `--namespace-selector`, on every replica.

        Leaving makes no delete event, so this is where to drop what you keep in memory about its objects.
        Raises `WiringError` if the function is async.
        """
        if inspect.iscoroutinefunction(forget):
            raise WiringError("on_namespace_leave takes a plain function, not an async one")
        self._internals.leave_listeners.append(forget)


def cluster_internals(cluster: Cluster) -> ClusterInternals:
    return cluster._internals  # noqa: SLF001 - the library's one way into a Cluster
