import functools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlrt_fleet.api import RolloutStrategy
from ctrlrt_fleet.bundle.errors import BundleError
from ctrlrt_fleet.bundle.rollout import Target, limit, plan
from ctrlrt_fleet.bundle.staging import Staged
from ctrlrt_fleet.bundle.targets import select
from tests.fleet.objects import bundle, candidate, found

OLD, NEW = "old", "new"
RINGS = "xyz"
deployment = functools.cache(found)


class Fleet:
    """Clusters with their agents. Each has None, or the arguments of `found`."""

    def __init__(self, strategy, states, rings=None, paused=()):
        rings = rings or [""] * len(states)
        clusters = [candidate(f"c{index:03}", labels=dict.fromkeys(each, "1")) for index, each in enumerate(rings)]
        self.matches = select(bundle().spec, clusters, [])
        self.strategy, self.states, self.paused = RolloutStrategy.from_dict(strategy), list(states), paused

    def run_pass(self, lands=lambda: True):
        """`lands` tells whether a write succeeds."""
        targets = [
            Target(match, Staged(NEW, b"{}"), index in self.paused, state and deployment(**state))
            for index, (match, state) in enumerate(zip(self.matches, self.states, strict=True))
        ]
        status = plan(self.strategy, targets)
        for index, target in enumerate(targets):
            if target.staged and lands():
                state = self.states[index] or {"released": "", "applied": "", "ready": False}
                self.states[index] = state | {"staged": NEW} | ({"released": NEW} if target.released else {})
        return status

    def report(self, index, ready=True):
        if state := self.states[index]:
            self.states[index] = state | {"applied": state["released"], "ready": ready}

    def up(self):
        return {
            i
            for i, state in enumerate(self.states)
            if state and state["ready"] and state["applied"] == state["released"]
        }

    def down(self):
        return {index for index, state in enumerate(self.states) if state} - self.up()


def running(version=OLD, ready=True):
    return {"released": version, "staged": version, "applied": version, "ready": ready}


def ring(name, **fields):
    return {"name": name, "clusterSelector": {"matchLabels": {name: "1"}}, **fields}


def allowed(count, value):
    return value if isinstance(value, int) else max(1, math.floor(count * int(value[:-1]) / 100))


@st.composite
def fleets(draw, least):
    """Partitions overlap, and limits are `least` or more."""
    limits = st.integers(least, 4) | st.sampled_from(["1%", "25%", "50%", "100%"])
    states = draw(
        st.lists(st.sampled_from([None, running(), running(), running(ready=False)]), min_size=1, max_size=12)
    )
    rings = [draw(st.sets(st.sampled_from(RINGS), min_size=least)) for _ in states]
    strategy = {"maxUnavailable": draw(limits), "maxUnavailablePartitions": draw(st.integers(0, 2))}
    if draw(st.booleans()):
        strategy["partitions"] = [ring(name, maxUnavailable=draw(limits)) for name in RINGS]
    paused = set() if least else draw(st.sets(st.integers(0, 11), max_size=3))
    return Fleet(strategy, states, rings, paused)


@settings(max_examples=150)
@given(fleets(least=0), st.randoms(use_true_random=True))
def test_a_rollout_never_takes_down_more_than_its_limits_allow(fleet, random):
    count = len(fleet.states)
    partitions = [
        ({i for i in range(count) if each.name in fleet.matches[i].cluster.labels}, each.max_unavailable)
        for each in fleet.strategy.partitions
    ] or [(set(range(count)), fleet.strategy.max_unavailable)]
    for _ in range(8):
        up, down = fleet.up(), fleet.down()
        fleet.run_pass(lands=lambda: random.random() < 0.8)
        taken = up - fleet.up()
        assert not taken & fleet.paused
        if taken:
            assert len(down | taken) <= allowed(count, fleet.strategy.max_unavailable)
        # A cluster in several partitions goes when any one of them has room for it.
        assert len(taken) <= sum(
            max(0, allowed(len(members), most) - len(members & down)) for members, most in partitions
        )
        for position, (members, most) in enumerate(partitions):
            others = set().union(*(each for other, (each, _) in enumerate(partitions) if other != position))
            if alone := (taken & members) - others:
                assert len((down & members) | alone) <= allowed(len(members), most)
        for index in range(count):
            if random.random() < 0.5:
                fleet.report(index, ready=random.random() < 0.8)


@settings(max_examples=150)
@given(fleets(least=1))
def test_a_rollout_ends_once_all_report_ready(fleet):
    count = len(fleet.states)
    for _ in range(count + len(RINGS) + 1):
        fleet.run_pass()
        for index in range(count):
            fleet.report(index)
    assert fleet.states == [running(NEW)] * count
    status = fleet.run_pass()
    assert (status.summary.ready, status.unavailable, status.unavailable_partitions) == (count, 0, 0)


@pytest.mark.parametrize(
    ("count", "value", "expected"),
    [(0, "bad", 1), (9, 0, 0), (9, -1, -1), (9, "3", 3), (9, "50%", 4), (9, "0%", 1), (200, "2.5%", 5), (2, "300%", 6)],
)
def test_limit(count, value, expected):
    assert limit(count, None, value, "100%") == expected


@pytest.mark.parametrize("value", ["0", "-1", "", "half", "x%", "%", "1.5", " 3", "nan%", "٣"])
def test_invalid_limit(value):
    with pytest.raises(BundleError, match="invalid maxUnavailable, "):
        limit(3, value)


@pytest.mark.parametrize(
    ("count", "size", "names"),
    [
        (199, 10, ["All"]),
        (200, 0, ["All"]),
        (200, None, [f"Partition {start} - {start + 50}" for start in range(0, 200, 50)]),
        (201, 150, ["Partition 0 - 150", "Partition 150 - 201"]),
    ],
)
def test_automatic_partitions(count, size, names):
    status = Fleet({"autoPartitionSize": size}, [None] * count).run_pass()
    assert [partition.name for partition in status.partitions] == names


def test_fifty_are_made_in_a_pass():
    fleet = Fleet({}, [None] * 120)
    assert [fleet.run_pass().newly_created for _ in range(4)] == [50, 50, 20, 0]


def test_a_cluster_that_one_partition_took_down_counts_in_the_next():
    strategy = {"maxUnavailablePartitions": 1, "partitions": [ring(name, maxUnavailable=1) for name in "xy"]}
    fleet = Fleet(strategy, [running()] * 2, ["xy", "y"])
    fleet.run_pass()
    assert fleet.down() == {0}


def test_partitions_after_too_many_unavailable_ones_are_not_staged():
    strategy = {"maxUnavailable": 0, "maxUnavailablePartitions": 1, "partitions": [ring(name) for name in RINGS]}
    fleet = Fleet(strategy, [running()] * 3, RINGS)
    status = fleet.run_pass()
    assert [state["staged"] for state in fleet.states] == [NEW, NEW, OLD]
    assert ([partition.unavailable for partition in status.partitions], status.unavailable_partitions) == ([0, 0, 0], 2)
