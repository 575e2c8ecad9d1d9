"""One run: the steps played in a new namespace, with at most one disturbance."""

import inspect
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

import anyio
from structlog.contextvars import bound_contextvars

from ctrlrt._client.client import Client, parts_of_client
from ctrlrt._http.transport import Response
from ctrlrt._telemetry.tasks import sole
from ctrlrt.testing._explore.isolation import Admin, Territory
from ctrlrt.testing._explore.journal import Change, Journal, Write
from ctrlrt.testing._explore.observing import Record
from ctrlrt.testing._explore.processes import Operator, Program
from ctrlrt.testing._explore.resting import PATIENCE, Unsettled
from ctrlrt.testing._explore.tap import Tap

Step = Callable[[Client, str], Awaitable[object]]


class Inapplicable(Exception):
    """The steps cannot be played under this disturbance, so it says nothing about the operator."""


@dataclass(frozen=True)
class Scenario:
    program: Program
    steps: Sequence[Step]
    observe: Callable[[str], object] | None
    admin: Admin
    #: The namespaces of earlier tests, whose objects no run sees.
    other_tests: Collection[str]

    @property
    def step_names(self) -> list[str]:
        return [getattr(step, "__name__", f"step {number}") for number, step in enumerate(self.steps, 1)]


class Run:
    """An undisturbed run. Each disturbance is a subclass."""

    name = "undisturbed"

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.admin = scenario, scenario.admin
        self.territory = Territory(scenario.admin, scenario.other_tests)
        self.journal = Journal(self.territory.namespace)
        self.operator = Operator(scenario.program, self.journal, self.territory, self)
        #: How many seconds each step's function took, by its number.
        self.durations: dict[int, float] = {}
        self.record: Record

    async def play(self) -> None:
        """Make the `record`. Raises `Unsettled`, `Inapplicable`, or what a step raised."""
        await self.territory.open()
        try:
            with bound_contextvars(run=self.name):
                await self._play()
        except BaseExceptionGroup as group:
            error = sole(group)
            raise error from error.__cause__
        finally:
            with anyio.CancelScope(shield=True):
                await self.territory.clean_up()

    async def before(self, write: Write) -> None:
        """Called before each of the operator's writes is sent."""

    async def after(self, write: Write, response: Response, change: Change | None) -> None:
        """Called when the server has answered it, before the operator hears that."""

    async def play_steps(self, client: Client) -> None:
        await self.bring_up()
        for number in range(1, len(self.scenario.steps) + 1):
            await self.call_step(client, number)
            await self.operator.rest()

    async def bring_up(self) -> None:
        self.operator.start()
        await self.operator.rest()

    async def call_step(self, client: Client, number: int) -> None:
        self.journal.step, began = number, time.monotonic()
        name = self.scenario.step_names[number - 1]
        with anyio.move_on_after(PATIENCE) as limit:
            played = self.scenario.steps[number - 1](client, self.journal.namespace)
            if not inspect.isawaitable(played):
                raise TypeError(f"The step {name} must be an `async def (client, namespace)`")
            await played
        if limit.cancelled_caught:
            raise Unsettled(f"The step {name} did not end within {PATIENCE:g} s")
        self.durations[number] = time.monotonic() - began
        self.journal.moves += 1

    async def _play(self) -> None:
        program = self.scenario.program
        client, tap = (
            Client(program.config, field_manager="test"),
            Tap(program.connections, self.journal, self.territory),
        )
        parts_of_client(client).sender.live.rest.diversion = lambda *_: tap
        async with client, self.operator.supervised():
            await self.play_steps(client)
            observed = self.scenario.observe(self.journal.namespace) if self.scenario.observe else None
            if inspect.isawaitable(observed):
                observed = await observed
            self.record = await self.journal.recorder.record(self.admin.read, observed)
