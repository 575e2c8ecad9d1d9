"""One member cluster."""

from collections import ChainMap
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio

from ctrlrt._cache.cluster import Cluster, ClusterInternals
from ctrlrt._config.config import Config
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import ConfigError, Error


@dataclass(frozen=True)
class MemberConfig:
    """What a provider knows of one member."""

    #: An error keeps the cluster a member, though one that cannot be reached. Its text must hold no credential.
    config: Config | ConfigError
    labels: Mapping[str, str] = field(default_factory=dict)
    #: The object of the main cluster that Events about this member are recorded on.
    source: Resource | None = None


class MemberInternals(ClusterInternals):
    """It shares the cache settings and indexes of `template`, and watches only what is in use."""

    def __init__(self, name: str, given: MemberConfig, template: ClusterInternals) -> None:
        self.name, self.given = name, given
        #: Why the cluster cannot be used now, if that is known.
        self.problem: Error | None = given.config if isinstance(given.config, ConfigError) else None
        super().__init__(self._config, template.informers.default, template.rest.clock, template.metrics, str)
        self.informers.scopes = ChainMap({}, template.informers.scopes)
        self.informers.optional = template.informers.optional.copy()
        self.informers.indexes = template.informers.indexes
        self._users = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with self.informers.running(eagerly=False), anyio.create_task_group() as tasks:
                tasks.start_soon(self.events.run)
                yield
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self.rest.aclose()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """Held by each controller that works on this member here. After the last, nothing of it is cached."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                for informer in self.informers:
                    self.informers.remove(informer)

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
