"""The `explore` fixture."""

import difflib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import aclosing
from typing import Any

import anyio

from ctrlrt._client.client import Client, parts_of_client
from ctrlrt._config.config import Config
from ctrlrt._telemetry.tasks import sole
from ctrlrt.testing._explore.choosing import SORTS, disturbed_runs, matches, norm_of
from ctrlrt.testing._explore.comparing import Difference
from ctrlrt.testing._explore.disturbances import Disturbed
from ctrlrt.testing._explore.isolation import Admin
from ctrlrt.testing._explore.processes import Program
from ctrlrt.testing._explore.report import Exploration
from ctrlrt.testing._explore.resting import Unsettled
from ctrlrt.testing._explore.run import Inapplicable, Run, Scenario
from ctrlrt.testing._explore.story import tell
from ctrlrt.testing._explore.tap import SharedConnections

# All runs share one event loop, so more than this would only wait for each other.
_SIDE_BY_SIDE = 4


class Explorer:
    """The `explore` fixture."""

    def __init__(
        self, config: Config, replay: str | None, publish: Callable[[str], object], shared: Collection[str] = ()
    ) -> None:
        self._config, self._replay, self._publish, self._shared = config, replay, publish, shared

    async def __call__(
        self,
        setup: Callable[..., object],
        *steps: Callable[[Client, str], Awaitable[object]],
        observe: Callable[[str], object] | None = None,
        settings: object = None,
        budget: float = 60,
        keeps_history: bool = False,
        only: Collection[str] | None = None,
        namespaces: Iterable[str] | None = None,
        **options: Any,
    ) -> Exploration:
        """Play `steps` undisturbed and disturbed, and raise `AssertionError` if the outcomes differ.

        `settings` may be a function of the run's namespace, and `options` are arguments of `Manager`.
        No run starts after `budget` seconds, but for the first few.
        `only` has sorts of disturbance, or shell-style patterns for the names of runs. The sorts are `crash-before`,
        `crash-after`, `lost-reply`, `conflict`, `down`, `lag`, `restart`, `delete` and `last-spec`.
        The operator caches the run's namespace, or all if it turns out to need others. To choose, pass the other
        `namespaces`, or `()` for all.
        """
        __tracebackhide__ = True
        if not steps or not all(map(callable, steps)):
            raise TypeError("explore takes setup and then at least one step, each an `async def (client, namespace)`")
        if isinstance(only, str) or isinstance(namespaces, str):
            raise TypeError("only and namespaces are lists of strings, not strings")
        for pattern in only or ():
            if (sort := pattern.partition(":")[0]) not in SORTS and not set(sort) & set("*?["):
                raise ValueError(f"only has {pattern!r}, but the sorts are {', '.join(SORTS)}")
        began, report = time.monotonic(), Exploration()
        connections, cached = SharedConnections(self._config), [] if namespaces is None else list(namespaces) or None
        program = Program(self._config, connections, setup, settings, options, cached)
        async with Client(self._config) as client, aclosing(connections):
            admin = Admin(parts_of_client(client).sender.live.rest)
            others = await admin.test_namespaces() - {*self._shared, *(program.namespaces or ())}
            scenario = Scenario(program, steps, observe, admin, others)
            first = await _undisturbed(scenario, may_widen=namespaces is None)
            second = await _undisturbed(scenario, may_widen=False)
            runs = deque(self._chosen(disturbed_runs(norm_of(first, second), keeps_history=keeps_history), only))
            exclusive = program.converts or first.territory.exclusive or second.territory.exclusive
            failure = await _play_all(runs, report, 1 if exclusive else _SIDE_BY_SIDE, began + budget)
        if failure is not None:
            raise failure
        report.left_out, report.seconds = [run.name for run in runs], time.monotonic() - began
        if not report.ran:
            reasons = "".join(f"\n  {name}: {why}" for name, why in report.never_struck.items())
            raise AssertionError(f"No disturbance struck, so nothing was tested:{reasons}")
        self._publish(str(report))
        return report

    def _chosen(self, runs: list[Disturbed], only: Collection[str] | None) -> list[Disturbed]:
        names = [run.name for run in runs]
        if self._replay is not None:
            if self._replay not in names:
                nearest = ", ".join(difflib.get_close_matches(self._replay, names, cutoff=0))
                raise ValueError(f"this test has no run {self._replay} to replay; the nearest are {nearest}")
            return [runs[names.index(self._replay)]]
        chosen = [run for run in runs if only is None or any(matches(run, pattern) for pattern in only)]
        if not chosen:
            raise ValueError(f"only={only!r} selects no run; the sorts here are {sorted({run.sort for run in runs})}")
        return chosen


async def _undisturbed(scenario: Scenario, *, may_widen: bool) -> Run:
    __tracebackhide__ = True
    run, problem = Run(scenario), None
    try:
        await run.play()
    except Exception as error:
        problem = error
    operator, changes = run.operator, run.journal.changes
    strayed = any(change.address.namespace not in ("", run.journal.namespace) for change in changes)
    if may_widen and (operator.confined or strayed):
        scenario.program.namespaces = None
        return await _undisturbed(scenario, may_widen=False)
    if operator.exits:
        raise operator.exits[0]
    if problem is not None and not isinstance(problem, Unsettled):
        # Its context is the task group that wrapped it, which would print the same traceback twice more.
        raise problem from problem.__cause__
    if problem is not None or operator.failures:
        cause = run.journal.recorder.hide_secrets(str(problem or "; ".join(operator.failures)))
        raise AssertionError(f"This happened without any disturbance. {cause}")
    if not any(change.by_operator for change in changes) and scenario.observe is None:
        raise AssertionError("The operator changed nothing and there is no `observe`, so nothing would be tested")
    return run


async def _play_all(runs: deque[Disturbed], report: Exploration, width: int, deadline: float) -> BaseException | None:
    """Take from `runs` until the deadline or the first failure, which is returned."""

    async def work() -> None:
        while runs and (time.monotonic() < deadline or not report.ran):
            await _judge(runs.popleft(), report)

    try:
        async with anyio.create_task_group() as tasks:
            for _ in range(width):
                tasks.start_soon(work)
    except ExceptionGroup as group:
        return sole(group.exceptions[0])
    return None


async def _judge(run: Disturbed, report: Exploration) -> None:
    __tracebackhide__ = True
    cause, hide = None, run.journal.recorder.hide_secrets
    try:
        await run.play()
    except Inapplicable as reason:
        report.never_struck[run.name] = str(reason)
        return
    except Unsettled as problem:
        differences = [Difference(hide(str(problem)))]
    except Exception as error:
        differences, cause = [Difference(f"The run could not be finished: {type(error).__name__}")], error
    else:
        differences = run.norm.differences(run)
        differences += (Difference(hide(failure)) for failure in run.operator.failures)
    if differences:
        story = run.story if run.struck else f"None, as this one had not struck: {run.story}"
        raise AssertionError(tell(run.name, run.scenario.step_names, story, differences)) from cause
    if run.struck:
        report.ran.append(run.name)
    else:
        report.never_struck[run.name] = "its moment did not come again"
