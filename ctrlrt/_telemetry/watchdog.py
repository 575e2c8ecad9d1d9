"""Reports code that blocks the event loop, while it is still doing so.

A timer on the loop records a heartbeat. When the heartbeats stop, a thread logs the loop's stack. All of this uses real
time, even if the manager was given another clock.
"""

import asyncio
import gc
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context

import structlog

from ctrlrt._telemetry.metrics import Metrics
from ctrlrt._telemetry.reconciliation import Reconciliation, current_reconciliation

#: Seconds without a heartbeat after which the loop is reported. A block up to `BEAT` shorter may be reported too.
LIMIT = 1.0
BEAT = 0.25
_FRAMES = 25
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

log = structlog.get_logger()


class Watchdog:
    def __init__(self, metrics: Metrics) -> None:
        self._lag = metrics.histogram("ctrlrt_event_loop_lag_seconds", "How late a periodic timer ran.", (), _BUCKETS)
        self._blocks = metrics.counter(
            "ctrlrt_event_loop_blocks_total", "Times that the event loop was blocked for a second.", ("controller",)
        )
        self._tasks = metrics.gauge("ctrlrt_event_loop_tasks", "Tasks that have not ended.")
        self._ended = threading.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._tasks.set_function(lambda: len(asyncio.all_tasks(self._loop)))
        self._beat_at, self._timer = time.monotonic(), self._loop.call_later(BEAT, self._beat)
        thread = threading.Thread(target=self._watch, name="ctrlrt-watchdog", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._timer.cancel()
            self._ended.set()
            thread.join(LIMIT)

    def _beat(self) -> None:
        now = time.monotonic()
        self._lag.observe(max(now - self._beat_at - BEAT, 0))
        self._beat_at, self._timer = now, self._loop.call_later(BEAT, self._beat)

    def _watch(self) -> None:
        reported = 0.0
        while True:
            beat_at, began, used = self._beat_at, time.monotonic(), time.process_time()
            wait = BEAT if beat_at == reported else max(beat_at + LIMIT - began, 0)
            if self._ended.wait(wait):
                return
            late = time.monotonic() - began - wait
            # Waking late with no CPU used means that the whole process was suspended, so no code is to blame.
            if late > BEAT and time.process_time() - used < late / 10 and self._ended.wait(BEAT):
                return
            if self._beat_at == beat_at != reported:
                reported = beat_at
                self._report()

    def _report(self) -> None:
        frame, task = sys._current_frames().get(self._loop_thread), asyncio.current_task(self._loop)
        if frame is None or not self._loop.is_running():
            return
        # Capture the stack before any I/O, which would release the GIL and let the loop move on.
        lines, reconciliation = list(traceback.walk_stack(frame))[_FRAMES - 1 :: -1], _reconciliation_of(task)
        self._blocks.labels(reconciliation.controller if reconciliation else "").inc()
        log.warning(
            "The event loop is blocked: move slow calls to a thread, with anyio.to_thread.run_sync",
            **(reconciliation.log_fields() if reconciliation else {}),
            stack="".join(traceback.StackSummary.extract(iter(lines)).format()),
        )


def _reconciliation_of(task: "asyncio.Task[object] | None") -> Reconciliation | None:
    if task is None:
        return None
    if sys.version_info >= (3, 12):
        return task.get_context().get(current_reconciliation)
    # Until 3.12 a task does not give out its context, but it does refer to it.
    return next(
        (each.get(current_reconciliation) for each in gc.get_referents(task) if isinstance(each, Context)), None
    )
