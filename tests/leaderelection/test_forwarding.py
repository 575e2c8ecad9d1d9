"""With shards, a generic event is reconciled whichever replica made it."""

from dataclasses import dataclass
from typing import NamedTuple

import anyio
import pytest
from pydantic import BaseModel
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._controller.generic_keys import GenericKeys
from ctrlrt._controller.shards import Shards, shard_of
from ctrlrt._leaderelection.keys import decode_key, encode_key
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import FaultProxy, eventually
from tests.leaderelection.test_callbacks import Recorder, two_replicas

NAMES = [f"item-{number}" for number in range(40)]
BY_SHARD = [[name for name in NAMES if shard_of(name, 2) == shard] for shard in range(2)]


def generic(reconcile, controllers):
    def setup(manager):
        controllers.append(manager.controller(None, name="generic").watches(ctrlrt.Channel()).complete(reconcile))

    return setup


@pytest.mark.parametrize("way", ["channel", "enqueue", "delayed", "function"])
async def test_keys_made_on_one_replica_reach_their_shards_holders(replica, way):
    go, recorders = anyio.Event(), [Recorder(), Recorder()]

    def setup_for(recorder):
        def setup(manager):
            async def runnable():
                await go.wait()
                for name in NAMES:
                    if way == "channel":
                        await channel.send(ConfigMap(metadata=ObjectMeta(name=name)))
                    elif way != "function":
                        controller.enqueue(ctrlrt.Request(name=name), after=0.05 if way == "delayed" else 0)

            async def source(enqueue):
                await go.wait()
                for name in NAMES if way == "function" and recorder is recorders[1] else ():
                    enqueue(ctrlrt.Request(name=name))

            channel = ctrlrt.Channel()
            builder = manager.controller(None, name="generic").watches(ctrlrt.sources.Function(source))
            controller = builder.watches(channel).complete(recorder)
            manager.add(runnable)

        return setup

    await two_replicas(replica, *map(setup_for, recorders))
    go.set()
    await eventually(lambda: [set(each.keys) for each in recorders] == list(map(set, BY_SHARD)))


async def test_more_keys_than_a_mailbox_holds_arrive_after_an_outage(replica, control_plane):
    controllers, second = [], Recorder()
    names = {name for number in range(2000) if shard_of(name := f"{number:0200}", 2)}
    async with FaultProxy(control_plane) as proxy:
        setups = generic(Recorder(), controllers), generic(second, controllers)
        first, _ = await two_replicas(replica, *setups, config=ctrlrt.Config.load(proxy.kubeconfig))
        outage = proxy.when(method="POST", path="*/leases").answer(500)
        before = len(proxy.writes("*/leases"))
        for name in names:
            controllers[0].enqueue(ctrlrt.Request(name=name))
        await eventually(lambda: len(proxy.writes("*/leases")) > before + 1)
        outage.end()
        await eventually(lambda: set(second.keys) == names)
        first.stop()
        await eventually(lambda: proxy.writes("*/leases/demo-replica-*")[-1].method == "DELETE")


@pytest.mark.parametrize("stops", [False, True])
async def test_unfinished_keys_move_with_their_shard(replica, stops):
    controllers, tried, second = [], set(), Recorder()

    async def fail(request):
        tried.add(request.name)
        raise ctrlrt.Error("not here")

    first = await replica(generic(fail, controllers))
    for name in NAMES:
        controllers[0].enqueue(ctrlrt.Request(name=name))
    await eventually(lambda: tried == set(NAMES))
    if stops:
        first.stop()
    await replica(generic(second, controllers))
    await eventually(lambda: set(second.keys) == set(NAMES if stops else BY_SHARD[1]))


@dataclass(frozen=True)
class Pair:
    request: ctrlrt.Request
    tags: frozenset[str]


class Named(NamedTuple):
    name: str
    number: int


class Model(BaseModel, frozen=True):
    name: str


@pytest.mark.parametrize(
    "key", ['é"\n', 3, ("a", 1), Pair(ctrlrt.Request(name="a"), frozenset("xy")), Named("a", 1), Model(name="a")]
)
def test_keys_read_back_equal(key):
    assert decode_key(encode_key(key, type(key)), type(key)) == key


@pytest.mark.parametrize("key", [object(), (("nested",),), "x" * 5000], ids=["opaque", "untyped", "long"])
def test_a_key_that_would_not_read_back_is_refused(key):
    with pytest.raises(ValueError, match=r"JSON|unhashable"):
        encode_key(key, type(key))


def test_a_standby_says_when_it_drops_keys(monkeypatch):
    monkeypatch.setattr("ctrlrt._controller.generic_keys.MAX_KEPT", 2)
    keys = GenericKeys("generic", Shards(1))
    with capture_logs() as lines:
        for key in "abac":
            keys.park(key, 0)
    assert [(line["log_level"], line["key"]) for line in lines] == [("warning", "b")]
    assert keys.unpark() == ["a", "c"]
