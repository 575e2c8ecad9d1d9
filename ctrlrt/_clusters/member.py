"""One member cluster."""

from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import anyio
import structlog

from ctrlrt._cache.cluster import Cluster, ClusterInternals
from ctrlrt._cache.scope import Scope
from ctrlrt._client.live import LiveReads
from ctrlrt._clusters.availability import Availability
from ctrlrt._clusters.connection import MemberRest
from ctrlrt._clusters.reads import MemberReads, kind_problem
from ctrlrt._clusters.reports import Reports
from ctrlrt._config.config import Config
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import Resource
from ctrlrt._recorder.sink import EventSink
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import ConfigError, Error

#: A member that no controller watches here is released this long after its last read or write. It is longer than a
#: failing key's longest backoff, so a key that waits for the member keeps it probed.
IDLE_SECONDS = 1200.0

# Set in a member's own tasks, whose requests are no reason to keep it.
_in_background = ContextVar("in_background", default=False)


@dataclass(frozen=True)
class MemberConfig:
    """What a provider knows of one member."""

    #: An error keeps the cluster a member, though one that cannot be reached. Its text must hold no credential.
    config: Config | ConfigError
    labels: Mapping[str, str] = field(default_factory=dict)
    #: The object of the main cluster that Events about this member are recorded on.
    source: Resource | None = None


class MemberInternals(ClusterInternals):
    """It shares the cache settings and indexes of `template`, and watches only what is in use.

    `events` writes to the main cluster. `changed` is called when `problem` appears or goes.
    """

    rest: MemberRest
    reads: MemberReads

    def __init__(
        self, name: str, given: MemberConfig, template: ClusterInternals, events: EventSink, changed: Callable[[], None]
    ) -> None:
        self.name, self.given, self._changed = name, given, changed
        refusal = given.config if isinstance(given.config, ConfigError) else None
        self.availability = Availability(name, refusal, self._availability_changed)
        self.reports = Reports(name, events, lambda: self.given.source)
        super().__init__(self._config, template.informers.default, template.rest.clock, template.metrics, str)
        self.rest.programs, self.rest.diversion = template.rest.programs, template.rest.diversion
        # Those of the views that its controllers make for this member alone.
        self._own_scopes: dict[KindView, Scope] = {}
        self.informers.scopes = ChainMap(self._own_scopes, template.informers.scopes)
        self.informers.optional = template.informers.optional
        self.informers.indexes = template.informers.indexes
        self._users = 0
        # When a caller last read or wrote. None while this replica has no business with the member.
        self._used_at: float | None = None

    @property
    def problem(self) -> Error | None:
        """Why the cluster cannot be used now, if that is known."""
        return self.availability.problem

    @property
    def active(self) -> bool:
        """Whether this replica works with it, and so knows of its problems."""
        return bool(self._users) or self._used_at is not None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enter it in a task of its own, whose context it changes."""
        structlog.contextvars.bind_contextvars(cluster=self.name)
        _in_background.set(True)
        try:
            async with self.informers.running(eagerly=False), anyio.create_task_group() as tasks:
                if self.problem is None:
                    tasks.start_soon(self.availability.run, self.rest.probe)
                    tasks.start_soon(self.events.run)
                else:
                    self.reports.unavailable(self.problem)
                try:
                    yield
                finally:
                    # Readers must hear of this before their informers are taken from under them.
                    self.availability.stop()
                    tasks.cancel_scope.cancel()
        finally:
            self.informers.optional.difference_update(self._own_scopes)
            with anyio.CancelScope(shield=True):
                await self.rest.aclose()
            self.rest.remove_metrics()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """Held by each controller that works on this member here. After the last, nothing of it is cached."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            self.release()

    def release(self) -> None:
        """Stop watching and probing, unless a controller watches it here. The next read starts afresh."""
        if self._users or any(informer.subscribers for informer in self.informers):
            return
        for informer in self.informers:
            self.informers.remove(informer)
        self.informers.ensured.settled.clear()
        self._used_at = None
        self.reports.note_kinds({}, set())
        self.availability.forget()

    def review(self) -> None:
        """Report the kinds that have begun to fail, and release a member that nobody uses any longer."""
        idle = self._used_at is None or self.rest.clock.monotonic() - self._used_at > IDLE_SECONDS
        # A read that a release has overtaken lists again, which may take longer than the time between reviews.
        if idle and not self.reads.under_way:
            self.release()
        if self.problem is not None:
            return
        problems = {each.gvk: error for each in self.informers if (error := kind_problem(self.informers, each))}
        if problems.keys() - self.reports.kinds.keys():
            # Some faults of the whole cluster, such as a login page in place of every answer, fail no request.
            self.availability.suspect()
        if problems or self.reports.kinds:
            self.reports.note_kinds(problems, {informer.gvk for informer in self.informers})

    def _new_rest(self, config: Callable[[], Config], clock: Clock, metrics: Metrics) -> MemberRest:
        return MemberRest(config, clock, metrics, self.availability, self._note_use)

    def _new_reads(self, live: LiveReads) -> MemberReads:
        return MemberReads(live, self.informers, self.availability, self._note_use)

    def _note_use(self) -> None:
        if not _in_background.get():
            self._used_at = self.rest.clock.monotonic()

    def _availability_changed(self) -> None:
        if self.problem is not None:
            self.rest.disconnect()
            self.reports.unavailable(self.problem)
        else:
            # The watches have yet to catch up, and reads must not show the time before the outage.
            self.informers.doubt()
            self.reads.deadlines.clear()
            if self.active:
                self.reports.available()
        self._changed()

    def _config(self) -> Config:
        if isinstance(self.given.config, ConfigError):
            raise ConfigError(str(self.given.config))
        return self.given.config


class Member(Cluster):
    """A cluster of `manager.clusters`. Look it up in each reconcile: new credentials make a new `Member`."""

    _internals: MemberInternals

    @property
    def name(self) -> str:
        """The name that its provider gave it."""
        return self._internals.name

    @property
    def labels(self) -> Mapping[str, str]:
        """For a cluster from a Secret, the Secret's."""
        return self._internals.given.labels

    @property
    def problem(self) -> Error | None:
        """Why it cannot be used now, or None if no fault is known."""
        return self._internals.problem


def member_internals(member: Member) -> MemberInternals:
    return member._internals  # noqa: SLF001 - the library's one way into a Member
