"""A task for each object, which `complete_with_task` keeps running."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import structlog

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer
from ctrlrt._controller.error_kinds import is_out_of_view, is_terminal, is_unavailable
from ctrlrt._controller.event import Event, Predicate
from ctrlrt._controller.failure_events import record_failure
from ctrlrt._controller.key_tasks import KeyTask
from ctrlrt._controller.result import Result
from ctrlrt._controller.user_errors import is_cancelled, run_task
from ctrlrt._controller.workers import Workers
from ctrlrt._http.guard import write_guard
from ctrlrt._objects.envelope import metadata_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import ClusterRequest, Request
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt._telemetry.reconciliation import Reconciliation, current_reconciliation
from ctrlrt._telemetry.tasks import sole
from ctrlrt.errors import DecodeError, Error, NoKindMatch

# Seconds before a failed task starts again. One that ran for longer than the last of these begins at the first.
_FIRST_RESTART, _LAST_RESTART = 0.5, 60.0
# A task that asks to run again at once would otherwise keep a core busy.
_SOONEST_REPEAT = 0.05

log = structlog.get_logger()


class ObjectTasks:
    """Its reconciler only starts and cancels tasks, which take no worker. They inherit its guard and field manager."""

    #: Set once the controller is built. It owns the tasks, and cancels each when its key leaves this replica.
    workers: Workers[Request]

    def __init__(
        self,
        cluster: Cluster,
        view: KindView,
        run: Callable[[Any], Awaitable[object]],
        predicates: Sequence[Predicate[Any]],
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        self._cluster, self._view, self._run, self._predicates, self._clock = cluster, view, run, predicates, clock
        self._running = metrics.gauge("ctrlrt_tasks", "Objects' tasks that are running.", ("controller",))
        self._failures = metrics.counter("ctrlrt_task_failures_total", "Errors of objects' tasks.", ("controller",))

    async def reconcile(self, key: Request) -> None:
        if (found := await self._find(key)) is None:
            self.workers.tasks.end(key)
        else:
            self.workers.ensure_task(key, _stamp_of(*found, self._view), partial(self._keep_running, key))

    async def _find(self, key: Request) -> tuple[Informer, Entry] | None:
        """The object, if it should have a task."""
        try:
            informer, entry = await cluster_internals(self._cluster).reads.entry(self._view, key.namespace, key.name)
        except NoKindMatch:
            return None
        if entry is None or metadata_of(entry.raw).deletion_timestamp:
            return None
        # Predicates judge the object as a new process would find it, so a restart does not change which have a task.
        decode, member = partial(informer.decode, self._view.model), getattr(key, "cluster", "")
        event = Event("create", self._view.gvk, decode, entry, cluster=member)
        return (informer, entry) if all(_passes(predicate, event) for predicate in self._predicates) else None

    async def _keep_running(self, key: Request, task: KeyTask) -> None:
        delay = 0.0
        while True:
            attempt, began = _begin_attempt(), self._clock.monotonic()
            try:
                return await run_task(partial(self._repeat, key, task, attempt.controller), "the task")
            except Exception as error:
                lasted = self._clock.monotonic() - began > _LAST_RESTART
                delay = _FIRST_RESTART if lasted else min(max(2 * delay, _FIRST_RESTART), _LAST_RESTART)
                task.error, away = self._fail(attempt, error, delay), is_unavailable(error)
            if not task.error:
                return None
            if away:
                with self._clock.move_on_after(delay):
                    await self.workers.next_recovery()
            else:
                await self._clock.sleep(delay)
            task.error = ""

    async def _repeat(self, key: Request, task: KeyTask, controller: str) -> None:
        """As a reconciler can, a task may ask to run again."""
        while isinstance(result := await self._attempt(key, task, controller), Result):
            if result.requeue_after is None:
                return
            await self._clock.sleep(max(result.requeue_after, _SOONEST_REPEAT))

    async def _attempt(self, key: Request, task: KeyTask, controller: str) -> object:
        """A restart gets the object as it is now. If that will not do, the object's next event starts another task."""
        if (found := await self._find(key)) is None or _stamp_of(*found, self._view) != task.stamp:
            self.workers.tasks.withdraw(key, task)
            return None
        try:
            obj = found[0].decode(self._view.model, found[1])
        except DecodeError:
            # The cache has reported it.
            self.workers.tasks.withdraw(key, task)
            return None
        # After a pause, the backoff may be over before anybody has noticed that the Lease is too.
        if guard := write_guard.get():
            guard()
        with self._running.labels(controller).track_inprogress():
            return await self._run(obj)

    def _fail(self, attempt: Reconciliation, error: Exception, delay: float) -> str:
        """Report the error. Gives its text if the task is to start again."""
        self._failures.labels(attempt.controller).inc()
        cause = sole(error)
        text = (str(cause) or type(cause).__name__) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
        trace = None if isinstance(cause, Error) else error
        if is_cancelled():
            log.error("A task failed while it was being cancelled", error=text, exc_info=trace)
            return ""
        again = is_out_of_view(error) or not is_terminal(error)
        # An outage is reported once for the whole member, which could take no Event anyway.
        away = is_unavailable(error)
        if not (away and isinstance(attempt.key, ClusterRequest)):
            record_failure(self._cluster, self._view, attempt, error, again)
        if not again:
            log.error("A task failed, and waits for the object's next generation", error=text, exc_info=trace)
            return ""
        report = log.debug if away else log.error
        report("A task failed", error=text, retry_in=delay, exc_info=trace)
        return text


class _Discarded(list[Any]):
    def append(self, item: object) -> None:
        pass


def _begin_attempt() -> Reconciliation:
    """Gives a run of the task its own ID in logs, and the field manager of the reconcile that started it."""
    starter = current_reconciliation.get()
    assert starter is not None
    attempt = Reconciliation(starter.controller, starter.field_manager, starter.labels, starter.key, ())
    # Unlike a reconcile, a task may well ensure one object with different bodies in its time.
    attempt.ensured = None
    # Nobody reads a task's record of writes, which would grow for as long as it runs.
    attempt.changes = attempt.versions = attempt.writes = _Discarded()
    current_reconciliation.set(attempt)
    return attempt


def _passes(predicate: Predicate[Any], event: Event[Any]) -> bool:
    try:
        return predicate(event)
    except DecodeError:
        return True
    except Exception:
        log.exception("A predicate failed, so the object gets a task")
        return True


def _stamp_of(informer: Informer, entry: Entry, view: KindView) -> tuple[str, int | bytes | None]:
    """It changes when the task must start afresh.

    Content counts for a kind without generations, such as ConfigMap, and for one whose status is no subresource: there
    each write of the status makes a new generation.
    """
    generation, resource = metadata_of(entry.raw).generation, informer.resource
    if view.metadata_only or (generation and (resource is None or "status" in resource.subresources)):
        return entry.uid, generation
    content = msgspec.json.decode(entry.raw)
    for name in ("apiVersion", "kind", "metadata", "status"):
        content.pop(name, None)
    return entry.uid, hashlib.sha256(msgspec.json.encode(content, order="sorted")).digest()
