"""Runs the reconciler on keys, and acts on each outcome."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import cache
from typing import TYPE_CHECKING, Generic, TypeVar

import anyio
import structlog

from ctrlrt._controller.error_kinds import involves, is_out_of_view, is_race, is_terminal, is_unavailable
from ctrlrt._controller.history import Outcome
from ctrlrt._controller.key_tasks import KeyTask, KeyTasks
from ctrlrt._controller.metrics import ControllerMetrics
from ctrlrt._controller.overdue import Overdue, Run, TimedOut
from ctrlrt._controller.pool import Pool
from ctrlrt._controller.result import Result, check_result
from ctrlrt._controller.scheduler import Scheduler
from ctrlrt._controller.user_errors import BUGS, is_cancelled, stray_cancellation
from ctrlrt._controller.wiring import Runtime
from ctrlrt._http.guard import write_guard
from ctrlrt._telemetry.reconciliation import FieldManager, Reconciliation, current_reconciliation, summary_of
from ctrlrt._telemetry.tracing import find_tracer, span
from ctrlrt.errors import Error, LeaseLost, TransportError
from ctrlrt.workqueue._queue import last_wait

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

K = TypeVar("K", bound=Hashable)
Reconciler = Callable[[K], Awaitable[Result | None]]

_SUCCESS = Outcome("success")

log = structlog.get_logger()


class Workers(Generic[K]):
    def __init__(
        self,
        name: str,
        field_manager: Callable[[], FieldManager],
        labels: dict[str, str],
        count: int,
        timeout: float | None,
        scheduler: Scheduler[K],
        runtime: Runtime,
        reconcile: Reconciler[K],
        show_failure: Callable[[Reconciliation, Exception, bool], None] | None,
    ) -> None:
        self._name, self.labels, self.count = name, labels, count
        self._reconcile, self._scheduler, self._clock = reconcile, scheduler, runtime.clock
        self._history, self._show_failure = runtime.history, show_failure
        self._field_manager = cache(field_manager)
        self._tracer: Tracer | None = None
        self.running: dict[K, Run] = {}
        self._overdue = Overdue(runtime.clock, timeout, self.running)
        #: The last error of each key that is waiting for a retry.
        self.failing: dict[K, str] = {}
        #: Told the text of each error, whether or not the key is retried.
        self.on_error: Callable[[K, str], None] = lambda key, text: None
        self._metrics = ControllerMetrics(runtime.metrics, name, count, self.running.__len__)
        #: How many keys the workers have finished with, whatever the result.
        self.finished = 0
        self._one_ended = asyncio.Event()
        #: The tasks of `complete_with_task`.
        self.tasks = KeyTasks[K](name, runtime.clock)
        self._view_changes = runtime.view_changes
        # How often a member may have recovered.
        self._recoveries = 0
        self._recovered = asyncio.Event()

    async def run(self) -> None:
        """Returns once the queue is shut down and every running reconcile has ended."""
        self._tracer = find_tracer()
        try:
            async with self.tasks.running():
                await Pool(self._scheduler.queue, self.count, self._take).run()
        finally:
            self._overdue.stop()

    def cancel(self, shard: int) -> None:
        """The shard's keys are another replica's now."""
        self._cancel(lambda key: self._scheduler.shard(key) == shard)

    def release(self, leaving: Callable[[K], bool]) -> None:
        """Cancel all work on these keys, and forget them."""
        self._cancel(leaving)
        self._scheduler.release(leaving)
        for key in filter(leaving, self.running):
            self.running[key].released = True
        for key in list(filter(leaving, self.failing)):
            del self.failing[key]

    def restart(self, affected: Callable[[K], bool]) -> None:
        """Cancel all work on these keys, and run each one again that had any left to do."""
        keys = list(filter(affected, self._scheduler.known_keys().union(self.running, self.tasks)))
        self._cancel(affected)
        for key in keys:
            self._scheduler.retry_now(key)

    def note_recovery(self, may_succeed: Callable[[K], bool]) -> None:
        """A member that gave no answer may be usable again, or may be needed no longer."""
        self._recoveries += 1
        self._recovered.set()
        self._recovered.clear()
        for key in list(filter(may_succeed, self._scheduler.awaiting_recovery)):
            self._scheduler.awaiting_recovery.remove(key)
            self._scheduler.retry_now(key)

    async def next_recovery(self) -> None:
        await self._recovered.wait()

    def ensure_task(self, key: K, stamp: object, job: Callable[[KeyTask], Awaitable[object]]) -> None:
        """From the key's reconcile. One that has been cancelled starts no task, since nobody would cancel that."""
        if not self.running[key].scope.cancel_called:
            self.tasks.ensure(key, stamp, job)

    def _cancel(self, leaving: Callable[[K], bool]) -> None:
        for key, run in self.running.items():
            if leaving(key):
                # It gets no retry here.
                run.timed_out = False
                run.scope.cancel()
        self.tasks.end_all(leaving)

    def timeout_of(self, key: K) -> TimedOut | None:
        """The error that a running key will end with, if it is being cancelled for its timeout."""
        return TimedOut(self._overdue.timeout) if self.running[key].timed_out else None

    def is_passing_race(self, key: K, error: Exception) -> bool:
        """Conflicts with other writers are routine, unless they keep happening. Ask before the failure is counted."""
        return is_race(error) and not is_terminal(error) and self._scheduler.queue.failures(key) < 3

    async def drained(self, shard: int | None = None) -> None:
        """Wait for the reconciles of a shard, or of all. Tasks never finish, so they are cancelled and waited for."""
        while any(shard in (None, run.shard) for run in self.running.values()):
            self._one_ended.clear()
            await self._one_ended.wait()
        await self.tasks.drain(lambda key: shard in (None, self._scheduler.shard(key)))

    async def _take(self, key: K, priority: int, scope: anyio.CancelScope, task: "asyncio.Task[object]") -> None:
        scheduler = self._scheduler
        reconciliation = Reconciliation(self._name, self._field_manager(), self.labels, key, scheduler.start(key))
        try:
            if scheduler.in_view is not None and not scheduler.in_view(key):
                self._abandon(key)
                return
            shard = 0
            if scheduler.shards is not None and not self._admit(shard := scheduler.shard(key)):
                self._abandon(key)
                return
            run = self.running[key] = Run(reconciliation, shard, scope, task, self._clock.monotonic())
            self._overdue.watch(run)
            current_reconciliation.set(reconciliation)
            await self._run(key, priority, run)
        finally:
            current_reconciliation.set(None)
            reconciliation.ensured, reconciliation.warnings = None, ()
            if (ended := self.running.pop(key, None)) is not None and ended.released:
                self._forget(key, reconciliation)
            scheduler.finish(key, reconciliation)
            self.finished += 1
            self._one_ended.set()

    def _forget(self, key: K, reconciliation: Reconciliation) -> None:
        """A cancelled reconcile may still have raised, or asked for a timer."""
        self._scheduler.forget(key)
        self.failing.pop(key, None)
        reconciliation.writes, reconciliation.versions, reconciliation.repeats = [], [], False

    def _admit(self, shard: int) -> bool:
        assert self._scheduler.shards is not None
        if (guard := self._scheduler.shards.guards.get(shard)) is None:
            return False
        write_guard.set(guard)
        try:
            guard()
        except LeaseLost:
            return False
        return True

    def _abandon(self, key: K) -> None:
        self._scheduler.abandon(key)
        self.failing.pop(key, None)

    async def _run(self, key: K, priority: int, run: Run) -> None:
        reconciliation, started, waited = run.reconciliation, run.started, last_wait(self._scheduler.queue)
        view_changes, recoveries = self._view_changes.count, self._recoveries
        try:
            result = await (self._call(key, run) if self._tracer is None else self._traced(self._tracer, key, run))
            check_result(result)
        except asyncio.CancelledError:
            if is_cancelled():
                self._abandon(key)
                raise
            outcome = self._fail(key, priority, reconciliation, stray_cancellation("the reconciler"))
        except Exception as error:
            if run.scope.cancel_called and not run.timed_out and (is_out_of_view(error) or is_unavailable(error)):
                # What it needed has left, which is why it was cancelled.
                self._abandon(key)
                return
            if is_out_of_view(error) and view_changes != self._view_changes.count:
                outcome = self._start_over(key, priority, error)
            else:
                outcome = self._fail(key, priority, reconciliation, error)
                self._await_cure(key, error, missed_a_recovery=recoveries != self._recoveries)
        else:
            outcome = self._succeed(key, priority, reconciliation, result)
        now = self._clock.monotonic()
        self._metrics.seconds.observe(now - started)
        if self._history is not None:
            self._history.reconciled(reconciliation, waited, now - started, outcome)

    def _start_over(self, key: K, priority: int, error: Exception) -> Outcome:
        """What it needed may be there now, or be needed no longer, and the rest of its work is still to do."""
        self._metrics.results["error"].inc()
        self._metrics.errors.inc()
        self._scheduler.wake(key, "retry", priority)
        log.info("Reconcile starts over, as a namespace or cluster has come or gone", error=str(error))
        return Outcome("error", summary_of(error), 0)

    def _await_cure(self, key: K, error: Exception, *, missed_a_recovery: bool) -> None:
        if is_out_of_view(error):
            # Only a key that names an object is kept, since its deletion ends the wait. Others would pile up.
            if "controllerKind" in self.labels:
                self._scheduler.awaiting_view.add(key)
        elif involves(error, TransportError) and key in self.failing:
            if missed_a_recovery:
                self._scheduler.wake(key, "retry")
            else:
                self._scheduler.awaiting_recovery.add(key)

    async def _call(self, key: K, run: Run) -> Result | None:
        try:
            return await self._reconcile(key)
        except asyncio.CancelledError:
            if not run.timed_out:
                raise
        # Nothing is awaited from here until the worker has left its cancelled scope.
        self._metrics.timeouts.inc()
        raise TimedOut(self._overdue.timeout)

    async def _traced(self, tracer: "Tracer", key: K, run: Run) -> Result | None:
        reconciliation = run.reconciliation
        reconciliation.tracer = tracer
        with span(
            tracer,
            f"reconcile {self._name}",
            {f"ctrlrt.{n}": value for n, value in reconciliation.log_fields().items()},
        ):
            return await self._call(key, run)

    def _succeed(self, key: K, priority: int, reconciliation: Reconciliation, result: Result | None) -> Outcome:
        if self.failing:
            self.failing.pop(key, None)
        if result is None or result.requeue_after is None:
            self._scheduler.succeeded(key, reconciliation, None, priority)
            self._metrics.results["success"].inc()
            return _SUCCESS
        priority = priority if result.priority is None else result.priority
        self._scheduler.succeeded(key, reconciliation, result.requeue_after, priority)
        self._metrics.results["requeue_after"].inc()
        return Outcome("success", next_in=min(result.requeue_after, 1e9))

    def _fail(self, key: K, priority: int, reconciliation: Reconciliation, error: Exception) -> Outcome:
        metrics, terminal = self._metrics, is_terminal(error)
        metrics.results["error"].inc()
        metrics.errors.inc()
        if terminal:
            metrics.terminal_errors.inc()
        elif isinstance(error, BUGS):
            metrics.panics.inc()
        routine = self.is_passing_race(key, error)
        delay = self._scheduler.failed(key, reconciliation.changes, priority, retry=not terminal)
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        self.on_error(key, text)
        trace = None if isinstance(error, Error) else error
        if self._show_failure is not None and not routine:
            self._show_failure(reconciliation, error, not terminal)
        if delay is None:
            self.failing.pop(key, None)
            log.error("Reconcile failed, and is not retried", error=text, exc_info=trace)
        else:
            self.failing[key] = text
            # An outage is reported once for the whole member.
            report = log.debug if is_unavailable(error) else log.info if routine else log.error
            report("Reconcile failed", error=text, retry_in=round(delay, 3), exc_info=trace)
        return Outcome("terminal error" if terminal else "error", summary_of(error), delay)
