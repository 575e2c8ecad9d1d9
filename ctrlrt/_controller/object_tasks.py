"""A task for each object, which `complete_with_task` keeps running."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any

import msgspec
import structlog

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer
from ctrlrt._controller.event import Event, Predicate
from ctrlrt._controller.failure_events import record_failure
from ctrlrt._controller.user_errors import run_task
from ctrlrt._controller.workers import Workers, is_out_of_view, is_terminal
from ctrlrt._objects.envelope import metadata_of, parts_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import Request
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt._telemetry.reconciliation import Reconciliation, current_reconciliation
from ctrlrt._telemetry.tasks import sole
from ctrlrt.errors import Error, NoKindMatch

# Seconds before a failed task starts again. One that ran for longer than the last of these begins at the first.
_FIRST_RESTART, _LAST_RESTART = 0.5, 60.0

log = structlog.get_logger()


class ObjectTasks:
    """Its reconciler only starts and cancels tasks, which take no worker. They inherit its guard and field manager."""

    #: Set once the controller is built. It owns the tasks, and cancels each when its key leaves this replica.
    workers: Workers[Request]

    def __init__(
        self, cluster: Cluster, view: KindView, run: Callable[[Any], Awaitable[object]], clock: Clock, metrics: Metrics
    ) -> None:
        self._cluster, self._view, self._run, self._clock = cluster, view, run, clock
        self._failures = metrics.counter("ctrlrt_task_failures_total", "Errors of objects' tasks.", ("controller",))

    def or_has_task(self, predicate: Predicate[Any]) -> Predicate[Any]:
        """A predicate decides which objects get a task. It must not hide a change or the end of one that has it."""

        @wraps(predicate)
        def passes(event: Event[Any]) -> bool:
            return self.workers.is_concerned_with(event.request) or predicate(event)

        return passes

    async def reconcile(self, key: Request) -> None:
        if (found := await self._find(key)) is None:
            self.workers.end_task(key)
        else:
            stamp = _stamp_of(found[1])
            self.workers.ensure_task(key, stamp, partial(self._keep_running, key, stamp))

    async def _find(self, key: Request) -> tuple[Informer, Entry] | None:
        try:
            informer, entry = await cluster_internals(self._cluster).reads.entry(self._view, key.namespace, key.name)
        except NoKindMatch:
            return None
        return None if entry is None or metadata_of(entry.raw).deletion_timestamp else (informer, entry)

    async def _keep_running(self, key: Request, stamp: object) -> None:
        starter, delay = current_reconciliation.get(), 0.0
        assert starter is not None
        while True:
            attempt = Reconciliation(starter.controller, starter.field_manager, starter.labels, key, ())
            # Unlike a reconcile, a task may well ensure one object with different bodies in its time.
            attempt.ensured = None
            current_reconciliation.set(attempt)
            began = self._clock.monotonic()
            try:
                return await run_task(partial(self._attempt, key, stamp), "the task")
            except Exception as error:
                again = is_out_of_view(error) or not is_terminal(error)
                lasted = self._clock.monotonic() - began > _LAST_RESTART
                delay = _FIRST_RESTART if lasted else min(max(2 * delay, _FIRST_RESTART), _LAST_RESTART)
                self._report(attempt, error, delay if again else None)
            if not again:
                return None
            await self._clock.sleep(delay)

    async def _attempt(self, key: Request, stamp: object) -> None:
        """A restart gets the object as it is now."""
        if (found := await self._find(key)) is None or _stamp_of(found[1]) != stamp:
            # The event that is on its way will start the next task.
            return
        await self._run(found[0].decode(self._view.model, found[1]))

    def _report(self, attempt: Reconciliation, error: Exception, delay: float | None) -> None:
        self._failures.labels(attempt.controller).inc()
        record_failure(self._cluster, self._view, attempt, error, delay is not None)
        cause = sole(error)
        text = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
        trace = None if isinstance(cause, Error) else error
        if delay is None:
            log.error("A task failed, and waits for the object's next change", error=text, exc_info=trace)
        else:
            log.error("A task failed", error=text, retry_in=delay, exc_info=trace)


def _stamp_of(entry: Entry) -> tuple[str, int | bytes]:
    """It changes when the task must start afresh. For a kind without generations, such as ConfigMap, content counts."""
    if generation := metadata_of(entry.raw).generation:
        return entry.uid, generation
    content = {name: part for name, part in parts_of(entry.raw).items() if name not in ("metadata", "status")}
    return entry.uid, hashlib.sha256(msgspec.json.encode(content, order="sorted")).digest()
