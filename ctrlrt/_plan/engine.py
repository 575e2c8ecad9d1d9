"""Runs a manager's plannable controllers until they are quiet, and stores nothing.

It takes the place of the manager's `Lifecycle.run`, so no server, election or installation of CRDs can start.
Start functions and runnables may call the outside just as reconcilers may, so only `plannable` ones run. Function
sources and channels are part of their controller, and run with it.
"""

import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import anyio
from anyio.abc import TaskGroup

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt._config.config import Config
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.overdue import SLOW
from ctrlrt._controller.subscriptions import FunctionSubscription, KindSubscription
from ctrlrt._controller.user_errors import run_task
from ctrlrt._crds.definition import crds_for
from ctrlrt._http.diversion import diversion, noting_refusals
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._plan.crds import plan_crds
from ctrlrt._plan.kinds import OwnCRDs
from ctrlrt._plan.overlay import Activity
from ctrlrt._plan.result import KeyProblem, Plan, Progress
from ctrlrt._plan.scheduler import ROUNDS, Narrowing, PlanScheduler
from ctrlrt._plan.transport import Servers
from ctrlrt._telemetry.tasks import sole
from ctrlrt.errors import Error, WiringError

# An event takes a few turns of the loop to reach a queue, so one calm moment proves nothing.
_POLL_SECONDS, _CALM_POLLS = 0.02, 3
# Nothing tells when a function source, a channel or a runnable has said all, so silence for this long must do.
_SILENCE_SECONDS = 1.0
# A function source may have to ask a slow service before it has its first key.
_FIRST_KEY_SECONDS = 10.0
# How long the plan waits for a kind that cannot be listed, and for anything else: longer than one request may take.
_OBSTACLE_SECONDS, _STALL_SECONDS = 6.0, 40.0
_STALLED = "a handler keeps failing or does not end, or a list makes no progress"
# A reconcile that waits for a rollout or a Job waits in vain. This leaves time for its stack to be logged.
_HANG_SECONDS = 2 * SLOW
_HUNG = "the plan gave up on this reconcile: if it waits for others to act, skip the wait while manager.planning"

_shared: "WeakKeyDictionary[Manager, tuple[Activity, Narrowing]]" = WeakKeyDictionary()


def planning_manager(config: Config | Callable[[], Config] | None = None, **arguments: Any) -> Manager:
    """A manager to wire and then `plan`. It takes `Manager`'s arguments, so `Program.wire` can call it.

    Those for Leases, shards, ports and the installation of CRDs are ignored.
    """
    kept = arguments.keys() & {"namespaces", "namespace_selector", "clock"}
    manager = Manager(config, **{name: arguments[name] for name in kept})
    internals, _shared[manager] = manager_internals(manager), (Activity(), Narrowing())
    internals.planning = True
    internals.runtime.new_scheduler = partial(PlanScheduler, *_shared[manager])
    return manager


async def plan(
    manager: Manager,
    *,
    keys: Collection[str] = (),
    namespaces: Collection[str] = (),
    progress: Callable[[Progress], object] = lambda progress: None,
) -> Plan:
    """Run a wired `planning_manager`, once. Raises `Error` if it cannot start, as `Manager.run` does.

    With `keys`, each as `str(key)` prints it (`NAMESPACE/NAME` or `NAME`), or with `namespaces`, the plan begins with
    those keys alone, and goes on to those that their writes wake. The cache still holds all that the operator's would.
    """
    if manager not in _shared:
        raise WiringError("a plan needs a new manager from planning_manager")
    activity, narrowing = _shared.pop(manager)
    narrowing.keys, narrowing.namespaces = frozenset(keys), frozenset(namespaces)
    lifecycle = manager_internals(manager).lifecycle
    lifecycle.begin()
    crds = await plan_crds(manager, keys, namespaces)
    own = OwnCRDs(crds_for(lifecycle.crds), {change.name for change in crds.changes})
    servers = Servers(manager.config.server, own, manager.clock, activity)
    for cluster in lifecycle.wired():
        cluster_internals(cluster).rest.diversion = servers
    run = _Run(manager, activity, progress)
    # Any other client, such as one that a reconciler makes, is diverted by its context.
    token = diversion.set(servers)
    refusals: dict[str, None] = {}
    try:
        if run.controllers:
            with noting_refusals(refusals.setdefault):
                await run.until_quiet()
    except BaseExceptionGroup as group:
        raise sole(group) from None
    finally:
        diversion.reset(token)
    result = run.result()
    # A real run would make a refused write, so it fails the plan even if the operator caught the error.
    reported = "\n".join(problem.message for problem in result.failed)
    result.failed += (KeyProblem(", ".join(result.controllers), "", each) for each in refusals if each not in reported)
    result.changes = [*crds.changes, *servers.changes()]
    # A controller has already named the objects of its own kind that it cannot read.
    named = {(problem.key, problem.message.removeprefix("DecodeError: ")) for problem in result.failed}
    result.failed[:0] = (problem for problem in crds.failed if (problem.key, problem.message) not in named)
    result.notes[:0] = crds.notes
    if result.controllers:
        result.failed += (KeyProblem(", ".join(result.controllers), *miss) for miss in narrowing.misses())
    return result


class _Run:
    def __init__(self, manager: Manager, activity: Activity, progress: Callable[[Progress], object]) -> None:
        self._internals, self._activity, self._progress = manager_internals(manager), activity, progress
        self._lifecycle = self._internals.lifecycle
        self._started: list[object] = []
        self._working: set[str] = set()
        self._reported: Progress | None = None
        self._stuck: Collection[KeyProblem] = ()
        self._hung: list[KeyProblem] = []
        self._unseen: list[str] = []

    @property
    def controllers(self) -> list[ControllerInternals[Any]]:
        return [controller for controller in self._lifecycle.controllers if controller.plannable]

    async def until_quiet(self) -> None:
        async with AsyncExitStack() as stack:
            for cluster in self._lifecycle.clusters:
                await stack.enter_async_context(cluster_internals(cluster).connected())
            await self._lifecycle.run_caches(stack)
            tasks = await stack.enter_async_context(anyio.create_task_group())
            self._start_watches(tasks)
            for hook in self._lifecycle.hooks:
                if hook in self._internals.plannable:
                    await run_task(hook, "a start function")
            for round_ in range(1, ROUNDS + 1):
                await self._settle(tasks)
                if self._hung or round_ == ROUNDS:
                    break
                if not sum(_scheduler(each).next_round(first=round_ == 1) for each in self.controllers):
                    break
            self._unseen = [note for member in self._lifecycle.members() for note in _unseen_in(member)]
            tasks.cancel_scope.cancel()

    def result(self) -> Plan:
        result = Plan(notes=[*self._activity.notes, *self._unseen])
        for controller in self._lifecycle.controllers:
            name, scheduler = controller.name, _scheduler(controller)
            if not controller.plannable:
                result.skipped.append(name)
                continue
            result.controllers.append(name)
            result.keys += len(scheduler.tallies) - scheduler.unfinished
            result.failed += scheduler.failed_keys(name)
            result.unquiet += scheduler.unquiet_keys(name)
            if timers := scheduler.timers():
                result.notes.append(
                    f"{name} would run {len(timers)} of its keys again on a timer, the first after {min(timers):g} s. "
                    "What it would do then is not shown."
                )
            if _has_silent_source(controller):
                result.notes.append(f"A function source of {name} gave no key within {_FIRST_KEY_SECONDS:g} s.")
        result.failed += [*self._stuck, *self._hung]
        for role, functions in ("start function", self._lifecycle.hooks), ("runnable", self._lifecycle.runnables):
            left_out = (each for each in functions if each not in self._internals.plannable)
            result.notes += (f"The {role} {_name_of(each)} did not run, as it is not plannable." for each in left_out)
        return result

    def _start_watches(self, tasks: TaskGroup) -> None:
        for controller in self._lifecycle.controllers:
            if controller not in self._started:
                self._started.append(controller)
                if controller.plannable:
                    tasks.start_soon(controller.run_watches)
                else:
                    # A channel would wait for room in a watch that never runs.
                    for watch in controller.watches.copy():
                        watch.stop()

    def _start_work(self, tasks: TaskGroup) -> None:
        """Called again and again, since controllers and runnables may be added at any time."""
        self._start_watches(tasks)
        for runnable in self._lifecycle.runnables:
            if runnable in self._internals.plannable and runnable not in self._started:
                self._started.append(runnable)
                tasks.start_soon(run_task, runnable, "a runnable")
        for controller in self.controllers:
            barrier = self._lifecycle.barriers[controller.name]
            if controller.name not in self._working and all(watch.subscription.synced.is_set() for watch in barrier):
                self._working.add(controller.name)
                controller.workers.on_error = _scheduler(controller).note_error
                tasks.start_soon(controller.workers.run)

    async def _settle(self, tasks: TaskGroup) -> None:
        """Return once nothing has happened for long enough."""
        state, since, calm_polls = None, 0.0, 0
        while True:
            self._start_work(tasks)
            await anyio.sleep(_POLL_SECONDS)
            if self._lifecycle.stopping.is_set():
                raise Error("the manager was stopped before the plan was complete")
            busy = any(_scheduler(each).unfinished for each in self.controllers if each.name in self._working)
            previous, state = state, self._state()
            if state != previous:
                since, calm_polls = time.monotonic(), 0
            waiting, still = self._waiting(), time.monotonic() - since
            calm_polls = 0 if busy or waiting or self._activity.requests else calm_polls + 1
            if calm_polls > _CALM_POLLS and still > self._silence_needed():
                break
            if busy and still > _HANG_SECONDS:
                self._hung = [
                    KeyProblem(each.name, str(key), _HUNG) for each in self.controllers for key in each.workers.running
                ]
                if self._hung:
                    break
            limit = _OBSTACLE_SECONDS if waiting and all(error for _, error in waiting) else _STALL_SECONDS
            if not busy and still > limit:
                break
        self._stuck = dict.fromkeys(KeyProblem(name, "", error or _STALLED) for name, error in waiting)

    def _state(self) -> object:
        """Changes whenever the plan gets further."""
        runs = sum(controller.workers.finished for controller in self.controllers)
        return self._report(), runs, self._activity.changes, len(self._working), self._listed_at()

    def _listed_at(self) -> float:
        """When a first list last made progress."""
        clusters = (*self._lifecycle.clusters, *self._lifecycle.members())
        informers = (each for cluster in clusters for each in cluster_internals(cluster).informers)
        partitions = (partition for informer in informers if not informer.synced for partition in informer.partitions)
        return max((partition.collection.progress.at for partition in partitions), default=0)

    def _waiting(self) -> list[tuple[str, str]]:
        """The controller, and the error if there is one, of each watch that has not yet handled all its events."""
        return [
            (controller.name, watch.subscription.obstacle())
            for controller in self.controllers
            for watch in controller.watches
            if not (watch.synced and watch.subscription.idle)
        ]

    def _silence_needed(self) -> float:
        if any(map(_has_silent_source, self.controllers)):
            return _FIRST_KEY_SECONDS
        watches = (watch for controller in self.controllers for watch in controller.watches)
        has_other_sources = any(not isinstance(watch.subscription, KindSubscription) for watch in watches)
        has_runnables = any(runnable in self._started for runnable in self._lifecycle.runnables)
        return _SILENCE_SECONDS if has_other_sources or has_runnables else 0

    def _report(self) -> Progress:
        schedulers = list(map(_scheduler, self.controllers))
        total = sum(len(scheduler.tallies) for scheduler in schedulers)
        progress = Progress(total - sum(scheduler.unfinished for scheduler in schedulers), total)
        if progress != self._reported:
            self._reported = progress
            self._progress(progress)
        return progress


def _unseen_in(member: Member) -> list[str]:
    problems = [f"{gvk}: {problem}" for gvk, problem in member_internals(member).reports.kinds.items()]
    return [
        f"What would be done in the cluster {member.name} is not shown in full: {problem}"
        for problem in ([member.problem] if member.problem else problems)
    ]


def _scheduler(controller: ControllerInternals[Any]) -> PlanScheduler[Any]:
    assert isinstance(controller.scheduler, PlanScheduler)
    return controller.scheduler


def _has_silent_source(controller: ControllerInternals[Any]) -> bool:
    subscriptions = (watch.subscription for watch in controller.watches)
    return any(isinstance(each, FunctionSubscription) and each.silent for each in subscriptions)


def _name_of(function: Callable[[], Awaitable[object]]) -> str:
    named = function.func if isinstance(function, partial) else function
    return getattr(named, "__qualname__", type(named).__name__).rpartition("<locals>.")[2]
