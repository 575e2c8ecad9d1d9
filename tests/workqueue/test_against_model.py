"""The queue against a model that keeps one flat list and searches it."""

import itertools
import random
from dataclasses import dataclass

import pytest

from ctrlrt.testing import ManualClock
from ctrlrt.workqueue import FastSlow, WorkQueue


@dataclass
class Entry:
    priority: int
    due: float | None
    arrival: int
    place: int


class Model:
    def __init__(self):
        self.entries, self.held, self.now, self.passed_over = {}, set(), 0, 0
        self.tick = itertools.count().__next__

    def add(self, key, priority, delay):
        entry = self.entries.setdefault(key, Entry(priority, self.now + delay, self.tick(), 0))
        if priority > entry.priority:
            entry.priority, entry.place = priority, self.tick()
        if entry.due is not None and self.now + delay < entry.due:
            entry.due, entry.arrival = self.now + delay, self.tick()
        self.advance(0)

    def advance(self, seconds):
        self.now += seconds
        due = [entry for entry in self.entries.values() if entry.due is not None and entry.due <= self.now]
        for entry in sorted(due, key=lambda entry: (entry.due, entry.arrival)):
            entry.due, entry.arrival, entry.place = None, self.tick(), self.tick()

    def ready(self):
        return [key for key, entry in self.entries.items() if entry.due is None]

    def free(self):
        return [key for key in self.ready() if key not in self.held]

    def get(self):
        oldest = min(self.free(), key=lambda key: self.entries[key].arrival)
        best = min(self.free(), key=lambda key: (-self.entries[key].priority, self.entries[key].place))
        key = oldest if self.passed_over == 9 else best
        self.passed_over = 0 if key == oldest else self.passed_over + 1
        self.held.add(key)
        return key, self.entries.pop(key).priority

    def due(self, key):
        entry = self.entries.get(key)
        return entry and (0 if entry.due is None else entry.due - self.now)


@pytest.mark.parametrize("seed", range(20))
async def test_the_queue_behaves_as_the_model(seed):
    chance, clock, model = random.Random(seed), ManualClock(), Model()
    queue = WorkQueue(clock=clock, rate_limiter=FastSlow(1, 6, 2))
    keys = range(chance.choice([3, 10, 40]))
    failures = dict.fromkeys(keys, 0)
    actions = ["add", "add_after", "fail", "forget", "discard", "advance", "get", "done"]
    for action in chance.choices(actions, [6, 3, 2, 1, 1, 1, 7, 7], k=800):
        key, priority, seconds = chance.choice(keys), chance.choice([-100, 0, 0, 5]), chance.randrange(8)
        if action == "add":
            queue.add(key, priority=priority)
            model.add(key, priority, 0)
        elif action == "add_after":
            queue.add_after(key, seconds, priority=priority)
            model.add(key, priority, seconds)
        elif action == "fail":
            failures[key] += 1
            queue.add_rate_limited(key, priority=priority)
            model.add(key, priority, 1 if failures[key] <= 2 else 6)
        elif action == "forget":
            failures[key] = 0
            queue.forget(key)
        elif action == "discard":
            queue.discard(key)
            model.entries.pop(key, None)
        elif action == "advance":
            await clock.advance(seconds)
            model.advance(seconds)
        elif action == "get" and model.free():
            assert await queue.get() == model.get()
        elif action == "done":
            key = chance.choice([key, *sorted(model.held)])
            queue.done(key)
            model.held.discard(key)
        assert len(queue) == len(model.ready())
        assert queue.idle == (not model.ready() and not model.held)
        assert [queue.due(key) for key in keys] == [model.due(key) for key in keys]
