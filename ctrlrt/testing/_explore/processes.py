"""The operator under test, as one process after another."""

import asyncio
import contextvars
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.scope import NamespaceNotCached
from ctrlrt._config.config import Config
from ctrlrt._http.transport import Transport
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._program.plugins import Plugin
from ctrlrt._telemetry.clock import Clock
from ctrlrt.testing._explore.isolation import Territory
from ctrlrt.testing._explore.journal import Journal
from ctrlrt.testing._explore.resting import PATIENCE, Resting, Unsettled
from ctrlrt.testing._explore.skipping import SkippingClock
from ctrlrt.testing._explore.surroundings import Surroundings
from ctrlrt.testing._explore.tap import Lag, Line, OperatorTap, Saboteur, SharedConnections
from ctrlrt.testing._webhooks import register_webhooks

# A process that exits is started again, as its Pod would be, up to this many times.
_MOST_EXITS = 3
# Timestamps count whole seconds, so a restart must take some for a new one to differ.
_RESTART_SECONDS = 2.0


@dataclass
class Program:
    """How to wire the operator, and what the first run has shown about it."""

    config: Config
    connections: SharedConnections
    setup: Callable[..., object]
    settings: object
    options: Mapping[str, Any]
    #: Those that it caches beside the run's own, or None if it caches all.
    namespaces: list[str] | None
    installed: bool = False
    #: None until `setup` has been called.
    has_webhooks: bool | None = None
    #: Whether it converts between versions. A CRD can name only one server for that.
    converts: bool = False

    def wire(self, namespace: str, clock: Clock) -> Manager:
        # Under a selector it is the scenario that chooses the namespaces, by labelling them.
        others = self.namespaces if self.options.get("namespace_selector") is None else None
        # One process runs at a time. While it waited for a Lease, it would seem to be at rest.
        options = {"install_crds": not self.installed, **self.options, "leader_election": None}
        manager = Manager(
            self.config, namespaces=() if others is None else [namespace, *others], clock=clock, **options
        )
        if (model := Plugin.of(self.setup).settings) is None:
            self.setup(manager)
        else:
            settings = self.settings(namespace) if callable(self.settings) else self.settings
            self.setup(manager, model() if settings is None else settings)
        internals = manager_internals(manager)
        self.has_webhooks = bool(internals.webhook_server.registry.wanted)
        self.converts = bool(internals.lifecycle.converted())
        return manager


@dataclass
class _Process:
    line: Line
    clock: SkippingClock
    manager: Manager = field(init=False)
    resting: Resting = field(init=False)
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    #: Its own, and those of whoever waits for it.
    scopes: list[anyio.CancelScope] = field(default_factory=list)

    def kill(self) -> None:
        self.line.dead = True
        self.clock.stop()
        for scope in self.scopes:
            scope.cancel()


class Operator:
    def __init__(self, program: Program, journal: Journal, territory: Territory, saboteur: Saboteur) -> None:
        self._program, self._journal, self._territory, self._saboteur = program, journal, territory, saboteur
        self._surroundings = Surroundings(program.config, journal)
        self.lag: Lag | None = None
        #: The error of each key that still failed when it last came to rest.
        self.failures: list[str] = []
        #: Whether it then still changed something at each poll.
        self.restless = False
        #: Whether a reconcile has needed a namespace that is not cached.
        self.confined = False
        #: What each process that ended by itself raised.
        self.exits: list[Exception] = []
        self._processes: list[_Process] = []
        self._context = contextvars.copy_context()
        self._tasks: TaskGroup

    @property
    def up(self) -> bool:
        return bool(self._processes) and not self._processes[-1].line.dead

    @asynccontextmanager
    async def supervised(self) -> AsyncIterator[None]:
        """Processes can be started within the block, and none outlives it."""
        async with self._serving_webhooks(), anyio.create_task_group() as self._tasks:
            try:
                yield
            finally:
                for process in self._processes:
                    process.kill()
                    process.line.buried.set()

    def start(self) -> None:
        """Start a process, unless one is running."""
        if not self.up:
            skipped = self._processes[-1].clock.skipped + _RESTART_SECONDS if self._processes else 0
            self._processes.append(_Process(Line(self._saboteur, lambda: self.lag), SkippingClock(skipped)))
            # The caller may be a reconcile, whose context the new process must not inherit.
            self._context.run(self._tasks.start_soon, self._live, self._processes[-1])

    def kill(self) -> None:
        if self.up:
            self._processes[-1].kill()

    def restart(self) -> None:
        self.kill()
        self.start()

    async def rest(self) -> None:
        """Wait until the cluster and the operator, if it is up, have nothing left to do. Raises `Unsettled`."""
        while self.up:
            process = self._processes[-1]
            with anyio.CancelScope() as scope:
                process.scopes.append(scope)
                await process.ready.wait()
                resting = process.resting
                resting.lagging = self.lag.plural if self.lag else ""
                try:
                    self.restless, self.failures = await resting.reach(), resting.failures()
                except Exception:
                    if not process.line.dead:
                        raise
                if manager_internals(process.manager).lifecycle.failure is not None:
                    await anyio.sleep_forever()
                if not process.line.dead:
                    return
        if len(self.exits) >= _MOST_EXITS:
            raise Unsettled(f"The manager keeps exiting: {self.exits[-1]!r}") from self.exits[-1]
        problem = "the server did not answer"
        with anyio.move_on_after(PATIENCE):
            while problem := await self._surroundings.pending():
                pass
            return
        raise Unsettled(f"The cluster did not come to rest within {PATIENCE:g} s: {problem}")

    async def _live(self, process: _Process) -> None:
        with anyio.CancelScope() as scope:
            process.scopes.append(scope)
            while any(other.line.writing for other in self._processes):
                await anyio.sleep(0.005)
            if process.line.dead:
                return
            try:
                manager = process.manager = self._wire(process)
                process.resting = Resting(manager, process.clock, process.line, self._journal, self._surroundings)
                async with manager:
                    self._program.installed = True
                    process.ready.set()
                    await manager_internals(manager).lifecycle.stopping.wait()
                raise Unsettled("it called stop()")
            except Exception as error:
                if not process.line.dead:
                    self.exits.append(error)
                    process.kill()
                    if len(self.exits) < _MOST_EXITS:
                        self.start()

    def _wire(self, process: _Process) -> Manager:
        manager = self._program.wire(self._journal.namespace, process.clock)
        internals = manager_internals(manager)
        internals.lifecycle.servers.remove(internals.webhook_server.running)
        for cluster in internals.lifecycle.clusters:
            cluster_internals(cluster).rest.diversion = partial(self._tap, process)
        for controller in internals.lifecycle.controllers:
            controller.workers.on_error = self._note_error
        return manager

    def _tap(self, process: _Process, config: Config, inner: Transport) -> Transport:
        if config.server != self._program.config.server:
            return inner
        return OperatorTap(
            self._program.connections.instead_of(config, inner), self._journal, self._territory, process.line
        )

    def _note_error(self, key: object, text: str) -> None:
        self.confined |= isinstance(sys.exception(), NamespaceNotCached)

    @asynccontextmanager
    async def _serving_webhooks(self) -> AsyncIterator[None]:
        """A second replica, which reconciles nothing, serves them. So the steps work while the operator is down."""
        program = self._program
        if program.has_webhooks is False:
            yield
            return
        manager = program.wire(self._journal.namespace, Clock())
        lifecycle = manager_internals(manager).lifecycle
        lifecycle.controllers.clear()
        lifecycle.runnables.clear()
        lifecycle.barriers.clear()
        if not program.has_webhooks:
            lifecycle.hooks.clear()
        register_webhooks(manager, program.config, self._journal.namespace)
        # Installing the CRDs here keeps that out of the run's writes.
        async with manager:
            program.installed = True
            yield
