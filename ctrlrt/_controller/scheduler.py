"""A controller's queue, with the rules on which keys enter it and when."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ctrlrt._controller.generic_keys import GenericKeys
from ctrlrt._controller.hot_loops import HotLoops
from ctrlrt._controller.shards import Shards, shard_of
from ctrlrt._controller.triggers import MAX_CAUSES, Cause, change_in
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.reconciliation import Change, Reconciliation, current_reconciliation
from ctrlrt.workqueue import WorkQueue
from ctrlrt.workqueue._delayed import DelayedKeys
from ctrlrt.workqueue._queue import known_keys

K = TypeVar("K", bound=Hashable)

# Of a failing key's own writes, how many echoes are waited for.
_MAX_ECHOES = 64
# The echoes of a reconcile's writes tell it nothing new. Behind a backlog they are gathered for this long, and cost one
# reconcile. It is real time whatever the clock, since a test that stops the clock still expects its echoes.
_GATHER_SECONDS = 0.05
# While the backlog lasts, gathering is extended up to this many times.
_MAX_EXTENSIONS = 9
_MAX_WRITTEN = 1024

_Wake = tuple[Cause, int, float]


class Scheduler(Generic[K]):
    def __init__(
        self, queue: WorkQueue[K], shards: Shards | None, shard_key: Callable[[K], str] | None, hot_loops: HotLoops
    ) -> None:
        self.queue, self.shards, self._hot_loops = queue, shards, hot_loops
        #: Why each queued key is queued.
        self.causes: dict[K, list[Cause]] = {}
        #: Whether an event is an echo that must not wake the key at all.
        self.is_quiet: Callable[[K, Cause], bool] | None = None
        self.shard_key = shard_key
        #: Whether a key's namespace or cluster is in view. None if that cannot change, or the keys do not tell.
        self.in_view: Callable[[K], bool] | None = None
        #: The keys whose last reconcile needed a namespace or cluster that was out of view.
        self.awaiting_view: set[K] = set()
        #: The keys whose last reconcile got no answer, as from a member that is away.
        self.awaiting_recovery: set[K] = set()
        # What wakes a running key is judged when the run ends: only then is it known which events were its echoes.
        self._running: dict[K, list[_Wake]] = {}
        self._echoes: dict[K, deque[Change]] = {}
        self.generic = GenericKeys[K](hot_loops.controller, shards)
        # The key behind each of the latest resourceVersions that reconciles wrote, and the keys that their echoes woke.
        self._written: OrderedDict[str, K] = OrderedDict()
        self._gathered: set[K] = set()
        # Keys in a hot loop. Like gathered echoes, they wait in real time.
        self._slowed: DelayedKeys[K] = DelayedKeys(Clock(), lambda key, priority: queue.add(key, priority=priority))

    def shard(self, key: K) -> int:
        """Without a shard key, all work belongs to shard 0."""
        if self.shards is None or self.shards.count == 1 or self.shard_key is None:
            return 0
        return shard_of(self.shard_key(key), self.shards.count)

    def wake(self, key: K, cause: Cause, priority: int = 0, delay: float = 0) -> None:
        if self.in_view is not None and not self.in_view(key):
            return
        if self.shards is not None and self._park(key, cause, delay):
            return
        if self._running and (wakes := self._running.get(key)) is not None:
            if (
                cause == "enqueue"
                and (reconciliation := current_reconciliation.get())
                and self._is_running(reconciliation, key)
            ):
                self._repeat(reconciliation, key, cause, priority, delay)
            else:
                self._defer(key, wakes, (cause, priority, delay))
        elif not (self._echoes and self._is_echo(key, cause)):
            wait = 0.0
            if self._hot_loops.suspects and not isinstance(cause, str):
                wait = self._hot_loops.wait_after(key, cause, time.monotonic())
            # Fights are found by comparing others' changes with our own, so the hot loops hear of quiet echoes too.
            if not (self.is_quiet and self.is_quiet(key, cause)):
                self._enqueue(key, cause, priority, delay, wait)

    def start(self, key: K) -> list[Cause]:
        self._running[key] = []
        self._slowed.pop(key)
        if self.awaiting_view:
            self.awaiting_view.discard(key)
        if self.awaiting_recovery:
            self.awaiting_recovery.discard(key)
        if self._gathered:
            self._gathered.discard(key)
        return self.causes.pop(key, [])

    def succeeded(self, key: K, reconciliation: Reconciliation, requeue_after: float | None, priority: int) -> None:
        self.queue.forget(key)
        self._note_done(key)
        if self._echoes:
            self._echoes.pop(key, None)
        if requeue_after is not None:
            self._repeat(reconciliation, key, "timer", priority, requeue_after)

    def failed(self, key: K, changes: list[Change], priority: int, *, retry: bool) -> float | None:
        """Gives the wait before the retry, which the echoes of `changes` will not cut short."""
        if made := [change for change in changes if change.old_version != change.new_version]:
            self._echoes.setdefault(key, deque(maxlen=_MAX_ECHOES)).extend(made)
        if not retry:
            self._note_done(key)
            return None
        self.causes[key] = ["retry"]
        return self.queue.add_rate_limited(key, priority=priority)

    def abandon(self, key: K) -> None:
        """The key belongs to another replica now."""
        if key in self.generic.unfinished:
            self.generic.park(key, self.shard(key))
        self.queue.forget(key)
        self._echoes.pop(key, None)

    def known_keys(self) -> set[K]:
        """All that are queued, or wait for something, or have failed. Those that merely run are not among them."""
        return known_keys(self.queue).union(self.causes, self._echoes, self.awaiting_view, self.awaiting_recovery)

    def release(self, leaving: Callable[[K], bool]) -> None:
        """Forget these keys. Of those that are still in view, the ones that no replay would bring are passed on."""
        for key in filter(leaving, self.known_keys()):
            self.forget(key)
        self._written = OrderedDict(each for each in self._written.items() if not leaving(each[1]))
        self._hot_loops.forget(leaving)
        if (in_view := self.in_view) is not None:
            self.generic.forget(lambda key: leaving(key) and not in_view(key))
        for key in list(filter(leaving, self.generic.unfinished)):
            self.generic.park(key, self.shard(key))

    def forget(self, key: K) -> None:
        """Drop the key, with its timer and backoff."""
        self.queue.discard(key)
        self.queue.forget(key)
        self._slowed.pop(key)
        for waiting in (self._gathered, self.awaiting_view, self.awaiting_recovery):
            waiting.discard(key)
        self.causes.pop(key, None)
        self._echoes.pop(key, None)

    def retry_now(self, key: K) -> None:
        """Its failures were not its own fault, so their count is reset."""
        self.queue.forget(key)
        self.wake(key, "retry")

    def finish(self, key: K, reconciliation: Reconciliation) -> None:
        self._hot_loops.note(reconciliation, reconciliation.began)
        for version in reconciliation.versions:
            self._written[version] = key
            if len(self._written) > _MAX_WRITTEN:
                self._written.popitem(last=False)
        for wake in self._running.pop(key):
            self.wake(key, *wake)
        self.queue.done(key)

    def unpark(self) -> None:
        for key in self.generic.unpark():
            self.wake(key, "enqueue")

    def _note_done(self, key: K) -> None:
        """A key that its own run has queued again stays unfinished."""
        if self.generic.unfinished and key not in self.causes:
            self.generic.unfinished.pop(key, None)

    def _is_running(self, reconciliation: Reconciliation, key: K) -> bool:
        return (
            reconciliation.key == key
            and reconciliation.controller == self._hot_loops.controller
            and reconciliation.ensured is not None
        )

    def _repeat(self, reconciliation: Reconciliation, key: K, cause: Cause, priority: int, delay: float) -> None:
        """The running key itself asks to run again."""
        self._enqueue(key, cause, priority, delay, self._hot_loops.wait_to_repeat(reconciliation, delay))

    def _enqueue(self, key: K, cause: Cause, priority: int, delay: float, hot_wait: float) -> None:
        if (causes := self.causes.get(key)) is None:
            self.causes[key] = [cause]
        else:
            # An add ends the wait, so the timer or the retry is no longer why the key runs.
            if delay <= 0 and causes[0] in ("timer", "retry") and (self.queue.due(key) or self._slowed.remaining(key)):
                del causes[0]
            causes[MAX_CAUSES - 1 :] = [cause]
        if hot_wait > max(delay, 0):
            self._slowed.put(key, priority, hot_wait)
        elif delay > 0:
            self.queue.add_after(key, delay, priority=priority)
        elif priority == 0 and len(self.queue) and self._is_own(key, cause):
            if not self._gathered:
                asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._add_gathered)
            self._gathered.add(key)
        else:
            self.queue.add(key, priority=priority)

    def _is_own(self, key: K, cause: Cause) -> bool:
        """Members' versions are not told apart, and one member's backlog must not delay another's echoes."""
        if isinstance(cause, str) or cause.type == "generic" or cause.cluster:
            return False
        return self._written.get(cause.version) == key

    def _add_gathered(self, extensions: int = 0) -> None:
        if self._gathered and len(self.queue) and extensions < _MAX_EXTENSIONS:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._add_gathered, extensions + 1)
            return
        while self._gathered:
            self.queue.add(self._gathered.pop())

    def _defer(self, key: K, wakes: list[_Wake], wake: _Wake) -> None:
        """Past the limit they are merged into one that passes for no echo, which is the safe side."""
        if len(wakes) >= _MAX_ECHOES and self.is_quiet:
            wakes[:] = [each for each in wakes if not self.is_quiet(key, each[0])]
        if len(wakes) < _MAX_ECHOES:
            wakes.append(wake)
        else:
            _, priority, delay = wakes[-1]
            wakes[-1] = "enqueue", max(priority, wake[1]), min(delay, wake[2])

    def _is_echo(self, key: K, cause: Cause) -> bool:
        # A match stays, as several watches or a mapper's old and new keys may bring the same echo.
        return change_in(cause) in self._echoes.get(key, ())

    def _park(self, key: K, cause: Cause, delay: float) -> bool:
        """Returns whether the key is not this replica's to queue."""
        assert self.shards is not None
        shard = self.shard(key)
        held = shard in self.shards.guards
        if not (cause == "enqueue" or (not isinstance(cause, str) and cause.type == "generic")):
            return not held
        # A delay is waited out here. If the shard is not ours by then, `abandon` parks the key.
        if held or delay > 0:
            self.generic.unfinished[key] = shard
            return False
        self.generic.park(key, shard)
        return True
