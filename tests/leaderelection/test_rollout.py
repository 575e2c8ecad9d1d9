"""Rolling updates of real replicas, played as a Deployment does: start one, wait until it is ready, stop an old one."""

import operator
from itertools import count

import pytest

import ctrlrt
from ctrlrt._leaderelection.shard_keys import shard_keys_digest
from ctrlrt._manager.manager import manager_internals
from ctrlrt.api.core.v1 import ConfigMap
from tests.leaderelection.processes import LONG, Replicas, until

NAMES = [f"item-{number}" for number in range(12)]


@pytest.fixture
def replicas(control_plane, namespace):
    with Replicas(control_plane, namespace) as replicas:
        for name in NAMES:
            replicas.create(name, wanted="0")
        yield replicas


class Deployment:
    def __init__(self, replicas):
        self.replicas, self.pods, self._rounds = replicas, [], count(1)

    def add(self, *flags):
        pod = self.replicas.launch(LONG, "--reconcile-time=0.1", *flags)
        # Logged when `/readyz` starts to pass.
        until(lambda: "manager started" in self.replicas.output(pod))
        self.pods.append(pod)

    def serves_every_key(self, meanwhile=lambda: None):
        replicas, wanted = self.replicas, str(next(self._rounds))
        for name in NAMES:
            replicas.cluster.request("PATCH", f"{replicas.config_maps}/{name}", {"data": {"wanted": wanted}})
        meanwhile()
        until(lambda: all(replicas.data()[name].get("done") == wanted for name in NAMES))

    def roll(self, *flags):
        """Returns whether new replicas worked while an old one was left."""
        shared = False
        for old in list(self.pods):
            self.add(*flags)
            new = self.pods[-1]
            until(lambda: any(text in self.replicas.output(new) for text in ("Acquired", "Waiting for")))  # noqa: B023
            self.serves_every_key()
            shared |= "Acquired" in self.replicas.output(new)
            self.serves_every_key(meanwhile=old.terminate)
            assert old.wait(60) == 0
            self.pods.remove(old)
        assert [pod.poll() for pod in self.pods] == [None] * len(self.pods)
        return shared

    def overlaps(self):
        working, found = {}, []
        for note in sorted(self.replicas.journal()):
            if note.what == "start" and working.setdefault(note.name, note.pid) != note.pid:
                found.append(note)
            elif note.what == "end":
                working.pop(note.name, None)
        return found


def test_replicas_roll_one_at_a_time_unless_they_divide_the_keys_differently(replicas):
    deployment = Deployment(replicas)
    for _ in range(2):
        deployment.add("--shards=4")

    assert deployment.roll("--shards=4")
    assert not deployment.roll("--shards=3")
    assert not deployment.roll("--shards=3", "--by-namespace")
    assert not deployment.roll("--leader-elect")
    assert deployment.overlaps() == []


def test_the_digest_tells_apart_what_moves_keys():
    async def reconcile(request): ...

    def digest(**options):
        manager = ctrlrt.Manager(ctrlrt.Config(server="http://127.0.0.1:1"))
        manager.controller(ConfigMap, **options).complete(reconcile)
        return shard_keys_digest(manager_internals(manager).lifecycle.controllers)

    choices = [
        {"sharded": False},
        {"shard_key": lambda request: request.name},
        {"shard_key": lambda request: request.namespace},
        {"shard_key": operator.attrgetter("name")},
        {"shard_key": operator.attrgetter("namespace")},
    ]
    digests = [digest(**choice) for choice in choices]

    assert digest() == ""
    assert len({"", *digests}) == len(choices) + 1
    assert digests == [digest(workers=3, **choice) for choice in choices]
