"""Which keys a plan runs, and how often. It waits for no timer."""

import asyncio
import math
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ctrlrt._cache.entry import as_number
from ctrlrt._controller.scheduler import Scheduler
from ctrlrt._controller.triggers import Cause
from ctrlrt._plan.overlay import FIRST_VERSION, Activity
from ctrlrt._plan.result import KeyProblem
from ctrlrt._telemetry.reconciliation import Change, Reconciliation, current_reconciliation

K = TypeVar("K", bound=Hashable)

#: In one round, how many of a key's runs may change something or ask for another. It then waits for the next round,
#: which begins when all other keys are quiet: a key that sums up many others is busy for as long as they are.
STEPS, ROUNDS = 10, 3
#: The pause before each retry. It is real time, whatever the clock.
RETRY_SECONDS = (0.01, 0.05, 0.2, 0.5)
#: A delay up to this long is taken for the next step of the same work, and a longer one for a periodic check.
SOON_SECONDS = 5
# How often a timer or a function source may wake a key while the plan has not changed.
_IDLE_WAKES = 5
# Planned objects may become keys that plan more objects. Their number is limited, as each alone is quiet.
_FOLLOWERS, _FOLLOWERS_PER_KEY = 500, 20


@dataclass
class Narrowing:
    keys: Collection[str] = ()
    namespaces: Collection[str] = ()
    matched: set[str] = field(default_factory=set)
    matched_namespaces: set[str] = field(default_factory=set)

    def misses(self) -> Iterator[tuple[str, str]]:
        """Each key and namespace that selected nothing, and a message. A typo must not pass for an empty plan."""
        yield from ((key, "there is no such key") for key in sorted(set(self.keys) - self.matched))
        for namespace in sorted(set(self.namespaces) - self.matched_namespaces):
            yield namespace, "there is no key in this namespace"

    def selects(self, key: object) -> bool:
        namespace = getattr(key, "namespace", "")
        if self.namespaces and namespace not in self.namespaces:
            return False
        self.matched_namespaces.add(namespace)
        if self.keys and str(key) in self.keys:
            self.matched.add(str(key))
            return True
        return not self.keys


@dataclass(slots=True)
class _Tally:
    steps: int = 0
    failures: int = 0
    idle_wakes: int = 0
    #: The plan's count of changes when the key last began to run.
    seen: int = -1
    error: str = ""
    #: After how many seconds its last run asked for another, if the plan did not follow that at once.
    timer: float = math.inf
    #: What woke it after it had used up its steps.
    postponed: Cause | None = None


class PlanScheduler(Scheduler[K]):
    def __init__(self, activity: Activity, narrowing: Narrowing, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._activity, self._narrowing = activity, narrowing
        self.tallies: dict[K, _Tally] = {}
        self._retries: dict[K, asyncio.TimerHandle] = {}
        self._followers = 0
        self._turned_away: K | None = None

    @property
    def unfinished(self) -> int:
        return len(self.causes) + sum(key not in self.causes for key in self._running.keys() | self._retries.keys())

    def note_error(self, key: K, text: str) -> None:
        self.tallies[key].error = text

    def start(self, key: K) -> list[Cause]:
        if retry := self._retries.pop(key, None):
            retry.cancel()
        tally = self.tallies[key]
        tally.timer = math.inf
        if tally.seen != self._activity.changes:
            tally.seen, tally.idle_wakes = self._activity.changes, 0
        return super().start(key)

    def succeeded(self, key: K, reconciliation: Reconciliation, requeue_after: float | None, priority: int) -> None:
        self.tallies[key].failures, self.tallies[key].error = 0, ""
        super().succeeded(key, reconciliation, requeue_after, priority)

    def failed(self, key: K, changes: list[Change], priority: int, *, retry: bool) -> float | None:
        super().failed(key, changes, priority, retry=False)
        tally = self.tallies[key]
        tally.failures = tally.failures + 1 if retry else 0
        if not 0 < tally.failures <= len(RETRY_SECONDS):
            return None
        delay = RETRY_SECONDS[tally.failures - 1]
        self._retries[key] = asyncio.get_running_loop().call_later(delay, self._retry, key)
        return delay

    def finish(self, key: K, reconciliation: Reconciliation) -> None:
        if (writer := (reconciliation.controller, key)) in self._activity.writers or reconciliation.repeats:
            self.tallies[key].steps += 1
            self._activity.writers.discard(writer)
        super().finish(key, reconciliation)

    def next_round(self, *, first: bool) -> bool:
        """Run the keys that used up their steps, or failed or polled before the last change. False if none.

        After the `first` round all that poll run, as they may have waited for a watch to sync or for a helper.
        """
        for key, tally in self.tallies.items():
            cause, tally.postponed, tally.steps = tally.postponed, None, 0
            polls, outdated = tally.timer <= SOON_SECONDS, tally.seen != self._activity.changes
            if cause is not None or (polls and (first or outdated)) or (tally.failures and outdated):
                self._enqueue(key, cause or ("timer" if polls else "retry"), 0, 0, 0)
        return bool(self.unfinished)

    def failed_keys(self, controller: str) -> Iterator[KeyProblem]:
        return (KeyProblem(controller, str(key), tally.error) for key, tally in self.tallies.items() if tally.error)

    def unquiet_keys(self, controller: str) -> Iterator[KeyProblem]:
        for key, tally in self.tallies.items():
            if tally.postponed is not None and not tally.error:
                yield KeyProblem(
                    controller, str(key), f"after {STEPS * ROUNDS} runs, it was woken by: {tally.postponed}"
                )
        if self._turned_away is not None:
            yield KeyProblem(controller, str(self._turned_away), "planned objects keep becoming new keys")

    def timers(self) -> list[float]:
        """The delay of each key that still waits for a timer."""
        return [tally.timer for tally in self.tallies.values() if tally.timer < math.inf]

    def _retry(self, key: K) -> None:
        del self._retries[key]
        self._enqueue(key, "retry", 0, 0, 0)

    def _repeat(self, reconciliation: Reconciliation, key: K, cause: Cause, priority: int, delay: float) -> None:
        changed = (reconciliation.controller, key) in self._activity.writers
        if delay == 0 or (changed and delay <= SOON_SECONDS):
            reconciliation.repeats = True
            self._enqueue(key, "timer", 0, 0, 0)
        else:
            self.tallies[key].timer = min(self.tallies[key].timer, delay)

    def _enqueue(self, key: K, cause: Cause, priority: int, delay: float, hot_wait: float) -> None:
        """Keys run in the order that they were woken, so that one which many others wake runs seldom."""
        if cause == "enqueue" and delay > SOON_SECONDS and key in self.tallies:
            self.tallies[key].timer = min(self.tallies[key].timer, delay)
            return
        if (tally := self.tallies.get(key)) is None:
            if not self._admits(key, cause):
                return
            tally = self.tallies[key] = _Tally()
        from_outside = cause == "enqueue" or (not isinstance(cause, str) and cause.type in ("generic", "resync"))
        if from_outside and tally.seen == self._activity.changes and key not in self.causes:
            tally.idle_wakes += 1
            if tally.idle_wakes > _IDLE_WAKES:
                return
        if tally.steps >= STEPS:
            tally.postponed = cause
        else:
            # A negative priority for all keeps the base class from gathering echoes behind a timer.
            super()._enqueue(key, cause, -1, 0, 0)

    def _admits(self, key: K, cause: Cause) -> bool:
        """A key outside the narrowing runs only if a planned write, or a reconcile, wakes it."""
        selected = self._narrowing.selects(key)
        if isinstance(cause, str):
            follows = current_reconciliation.get() is not None
        else:
            follows = (as_number(cause.version) or 0) > FIRST_VERSION
        if not (follows or selected):
            return False
        if isinstance(cause, str) or not follows:
            self._activity.first_keys += 1
        elif self._followers < _FOLLOWERS + _FOLLOWERS_PER_KEY * self._activity.first_keys:
            self._followers += 1
        else:
            self._turned_away = key
            return False
        return True
