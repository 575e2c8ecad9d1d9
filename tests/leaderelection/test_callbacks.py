"""What whole managers do with the shards that they gain and give up."""

from collections import Counter
from dataclasses import dataclass, field

import anyio
import pytest

import ctrlrt
from ctrlrt._controller.shards import shard_of
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import FaultProxy, eventually, settled


@dataclass
class Recorder:
    keys: list = field(default_factory=list)

    async def __call__(self, request):
        self.keys.append(request.name)

    def setup(self, manager):
        manager.controller(ConfigMap).complete(self)


@pytest.fixture
async def names(client, namespace):
    """Of two ConfigMaps: one in shard 0 of 2, and one in shard 1."""
    by_shard = {shard_of(f"{namespace}/item-{number}", 2): f"item-{number}" for number in range(64)}
    for name in by_shard.values():
        await client.create(ConfigMap(metadata=ObjectMeta(namespace=namespace, name=name)))
    return by_shard[0], by_shard[1]


def shards_of(manager):
    return [row["shard"] for row in manager._lifecycle.coordinator.held()]


async def two_replicas(replica, first, second, **options):
    """The first keeps shard 0 and hands shard 1 to the second."""
    managers = [await replica(first, **options)]
    await eventually(lambda: shards_of(managers[0]) == [0, 1])
    managers.append(await replica(second))
    await eventually(lambda: shards_of(managers[1]) == [1])
    return managers


def test_the_hash_is_the_documented_one():
    # printf default/web | sha256sum
    assert shard_of("default/web", 2**64) == 0x82B3ADE9D00CD164
    assert shard_of("default/web", 12) == 0x82B3ADE9D00CD164 % 12


async def test_each_key_is_reconciled_by_its_shards_holder_and_only_gained_shards_are_replayed(replica, names):
    first, second = Recorder(), Recorder()
    staying, leaving = await two_replicas(replica, first.setup, second.setup)
    await eventually(lambda: second.keys and names[0] in first.keys)
    await settled(staying)
    first.keys.clear()

    leaving.stop()
    await eventually(lambda: names[1] in first.keys)
    await settled(staying)
    assert first.keys == second.keys == [names[1]]


async def test_a_controller_may_choose_its_shard_key_or_opt_out(replica, names):
    text = next(text for text in map(str, range(64)) if shard_of(text, 2) == 1)

    def recording(together, alone):
        def setup(manager):
            manager.controller(ConfigMap, name="together", shard_key=lambda _: text).complete(together)
            manager.controller(ConfigMap, name="alone", sharded=False).complete(alone)

        return setup

    first, second = (Recorder(), Recorder()), (Recorder(), Recorder())
    _, manager = await two_replicas(replica, recording(*first), recording(*second))
    await eventually(lambda: sorted(second[0].keys) == sorted(first[1].keys) == sorted(names))
    await settled(manager)
    assert second[1].keys == []


async def test_runnables_go_with_shard_zero_unless_they_need_no_lease(replica):
    running = Counter()

    def setup(manager):
        async def run(kind):
            running[kind, manager] += 1
            try:
                await anyio.sleep_forever()
            finally:
                running[kind, manager] -= 1

        manager.add(lambda: run("one"))
        manager.add(lambda: run("all"), needs_lease=False)

    first, second = await two_replicas(replica, setup, setup)
    await eventually(lambda: +running == {("one", first): 1, ("all", first): 1, ("all", second): 1})
    first.stop()
    await eventually(lambda: +running == {("one", second): 1, ("all", second): 1})


async def test_a_runnable_starts_again_only_once_its_cancelled_run_has_ended(replica, control_plane, namespace):
    history, may_end = [], anyio.Event()

    async def run():
        history.append("start")
        try:
            await anyio.sleep_forever()
        finally:
            history.append("cancelled")
            with anyio.move_on_after(30, shield=True):
                await may_end.wait()
            history.append("end")

    manager = await replica(lambda manager: manager.add(run), shards=1)
    await eventually(lambda: history)
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/demo-shard-0"
    control_plane.request("PATCH", lease, {"spec": {"holderIdentity": "usurper", "leaseDurationSeconds": 1}})
    await eventually(lambda: "cancelled" in history and manager._runtime.shards.guards)
    may_end.set()

    await eventually(lambda: history.count("start") == 2)
    assert history == ["start", "cancelled", "end", "start"]


async def test_a_hung_reconcile_holds_up_a_hand_over_only_for_the_grace_period(replica, names):
    history, second = [], Recorder()

    async def hang(request):
        if request.name == names[1]:
            history.append("start")
            try:
                await anyio.sleep_forever()
            finally:
                history.append(("cancelled", second.keys.copy()))

    await replica(lambda manager: manager.controller(ConfigMap).complete(hang), graceful_shutdown_timeout=0.2)
    await eventually(lambda: history)
    await replica(second.setup)

    await eventually(lambda: second.keys)
    assert history == ["start", ("cancelled", [])]


async def test_a_new_leader_reads_what_the_last_one_wrote_although_its_watch_lags(
    replica, names, client, control_plane, namespace
):
    seen = []

    def setup(manager):
        async def reconcile(item):
            seen.append((item.metadata.name, item.data))

        manager.controller(ConfigMap).complete_with_object(reconcile)

    leader = await replica(Recorder().setup, shards=None)
    await eventually(lambda: shards_of(leader))
    async with FaultProxy(control_plane) as proxy:
        standby = await replica(setup, shards=None, config=ctrlrt.Config.load(proxy.kubeconfig))
        await eventually(lambda: proxy.seen(path="*/leases", watch=True))
        proxy.when(path="*/configmaps", watch=True).hold()
        item = await client.get(ConfigMap, names[0], namespace=namespace)
        await client.patch(item, {"data": {"by": "the last leader"}})
        leader.stop()

        await eventually(lambda: names[0] in dict(seen))
        assert [data for name, data in seen if name == names[0]] == [{"by": "the last leader"}]
        standby.stop()
        await eventually(lambda: not shards_of(standby) and proxy.writes("*/leases/demo")[-1].status == 200)


async def test_a_kind_that_does_not_answer_holds_up_only_its_own_readers_after_a_hand_over(
    replica, names, client, control_plane, namespace
):
    seen, unrelated = [], Recorder()

    def setup(manager):
        async def reconcile(item):
            seen.append((item.metadata.name, item.data))

        manager.controller(ConfigMap).complete_with_object(reconcile)
        manager.controller(Secret).complete_with_object(lambda secret: unrelated(secret.metadata))

    await client.create(Secret(metadata=ObjectMeta(namespace=namespace, name="unrelated")))
    leader = await replica(Recorder().setup, shards=None)
    await eventually(lambda: shards_of(leader))
    async with FaultProxy(control_plane) as proxy:
        standby = await replica(setup, shards=None, config=ctrlrt.Config.load(proxy.kubeconfig))
        await eventually(lambda: proxy.seen(path="*/leases", watch=True))
        proxy.when(path="*/configmaps", watch=True).hold()
        lists = proxy.when(path="*/configmaps", watch=False).delay()
        item = await client.get(ConfigMap, names[0], namespace=namespace)
        await client.patch(item, {"data": {"by": "the last leader"}})
        leader.stop()

        await eventually(lambda: unrelated.keys)
        assert seen == []
        lists.end()
        await eventually(lambda: names[0] in dict(seen))
        assert [data for name, data in seen if name == names[0]] == [{"by": "the last leader"}]
        standby.stop()
        await eventually(lambda: not shards_of(standby) and proxy.writes("*/leases/demo")[-1].status == 200)
