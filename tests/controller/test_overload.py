"""Hot loops, fan-outs and long waits."""

import asyncio
import gc
import sys

import pytest

import ctrlrt
from ctrlrt import Request
from ctrlrt._controller.event import EventSummary
from ctrlrt._controller.hot_loops import LONGEST, HotLoops
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt._telemetry.reconciliation import FieldManager, Reconciliation, Write
from ctrlrt.testing import eventually, settled
from tests.kinds import Gadget, gadget

pytestmark = pytest.mark.usefixtures("gadgets")


class Story:
    """One key's writes and events, in simulated time."""

    def __init__(self):
        self.loops, self.now, self.version, self.causes = HotLoops("c", Metrics()), 1000.0, 0, []

    def reconcile(self, path):
        work, self.causes = Reconciliation("c", FieldManager("c"), {}, "k", self.causes), []
        reply = b'{"metadata": {"uid": "u", "resourceVersion": "%d"}}' % (self.version + 1)
        work.writes.append(Write("PATCH", "", "Gadget", "n", "g", None, reply, ""))
        self.loops.note(work, self.now)
        self.now += 0.005
        return self.change(path)

    def change(self, path):
        self.version += 1
        event = EventSummary("update", Gadget.gvk, "n", "g", "u", str(self.version - 1), str(self.version), (path,))
        self.causes.append(event)
        return max(self.loops.wait_after("k", event, self.now), 0)

    def rounds_in(self, seconds, ours, *theirs):
        end, rounds = self.now + seconds, 0
        while self.now < end:
            wait = min([self.reconcile(ours), *map(self.change, theirs)])
            self.now, rounds = self.now + wait, rounds + 1
        return rounds


@pytest.mark.parametrize(
    ("paths", "first", "later"),
    [
        (["status.time"], 80, 100),
        (["spec.replicas", "spec.replicas"], 30, 65),
        (["spec.replicas", "status.replicas", "spec.replicas"], 30, 65),
        (["status.ping", "status.pong"], 140, 605),
        (["metadata.annotations.ping", "metadata.annotations.pong"], 140, 605),
        (["spec.ping", "spec.pong"], 1100, 605),
    ],
)
def test_a_loop_is_slowed_stays_slow_and_is_forgiven(paths, first, later):
    story = Story()
    assert story.rounds_in(15, *paths) < first
    story.rounds_in(3600, *paths)
    assert 600 / LONGEST - 1 <= story.rounds_in(600, *paths) < later
    story.now += 30
    assert story.rounds_in(0.05, *paths) >= 10


def test_honest_steps_and_bursts_of_edits_hardly_wait():
    assert Story().rounds_in(1, "status.step") >= 30
    story = Story()
    waits = [(story.change("spec.size"), story.reconcile("data.size"), story.reconcile("status.n")) for _ in range(400)]
    assert max(map(max, waits)) == 0


@pytest.mark.parametrize("paths", [["status.time"], ["spec.replicas", "spec.replicas"]])
def test_an_edit_of_another_field_does_not_wait_for_a_loop(paths):
    story = Story()
    story.rounds_in(15, *paths)
    assert story.reconcile(paths[0]) > 0.4 and story.change("spec.image") < 0.2


@pytest.mark.parametrize("way", ["requeue", "enqueue", "write"])
async def test_a_key_that_wakes_itself_waits_and_is_not_lost(manager, client, namespace, way):
    runs, slowed = [], []

    async def reconcile(obj):
        runs.append(obj)
        if len(runs) == 28:
            return None
        if way == "enqueue":
            controller.enqueue(Request(namespace=namespace, name="g"))
        elif way == "write":
            obj.status.note = str(len(runs))
            await manager.client.patch_status(obj)
        return ctrlrt.Result(requeue_after=0) if way == "requeue" else None

    controller = manager.controller(Gadget).complete_with_object(reconcile)
    waits = controller._internals.scheduler._slowed
    put = waits.put
    waits.put = lambda key, priority, seconds: slowed.append(len(runs)) or put(key, priority, seconds / 100)
    async with manager:
        await client.create(gadget(namespace))
        await eventually(lambda: len(runs) == 28)
        await settled(manager)
    # On a slow machine, a write alone takes longer than the wait.
    assert min(slowed, default=99) > 15 and (slowed or way == "write")
    assert len(runs) == 28 and not controller._internals.scheduler._hot_loops.spins


async def test_two_managers_that_fight_are_slowed(start, client, namespace):
    controllers = []

    def wanting(color):
        def setup(manager):
            async def reconcile(obj):
                obj.spec.color = color
                await manager.client.patch(obj)

            controllers.append(manager.controller(Gadget, name=color).complete_with_object(reconcile))

        return setup

    await start(wanting("red"))
    await start(wanting("blue"))
    await client.create(gadget(namespace))
    key = Request(namespace=namespace, name="g")
    await eventually(lambda: any((each._internals.scheduler._slowed.remaining(key) or 0) > 0.5 for each in controllers))
    assert (await client.get(Gadget, key)).metadata.generation < 60


@pytest.mark.parametrize("way", ["handler", "enqueue"])
async def test_an_edit_overtakes_a_fan_out(manager, client, namespace, way):
    release, ran, channel = asyncio.Event(), [], ctrlrt.Channel()
    keys = [Request(name=str(number)) for number in range(5000)]

    async def reconcile(request):
        await release.wait()
        ran.append(request.name)

    controller = manager.controller(Gadget).watches(channel, lambda _: keys).complete(reconcile)
    async with manager:
        if way == "handler":
            await channel.send(gadget(namespace))
        else:
            for key in keys:
                controller.enqueue(key)
        await eventually(lambda: len(controller._internals.scheduler.queue) == 4999)
        await client.create(gadget(namespace))
        await eventually(lambda: len(controller._internals.scheduler.queue) == 5000)
        release.set()
        await settled(manager)
    assert ran.index("g") < 500 and len(ran) == 5001


@pytest.mark.parametrize("busy_with", ["g", "other"])
async def test_a_waiting_key_knows_its_triggers_and_holds_no_old_version(manager, client, namespace, busy_with):
    release, entries, seen = asyncio.Event(), [], []

    async def reconcile(request):
        await release.wait()
        seen.extend(trigger.paths for trigger in ctrlrt.triggers() if trigger.type == "update")

    manager.controller(Gadget, predicates=[lambda event: entries.append(event._entry) or True]).complete(reconcile)
    async with manager:
        for name in dict.fromkeys([busy_with, "g"]):
            obj = await client.create(gadget(namespace, name))
        for size in range(10, 15):
            await client.patch(obj, {"spec": {"size": size}}, guarded=False)
        await eventually(lambda: len(entries) == 5 + len({busy_with, "g"}))
        gc.collect()
        entries.append(object())
        *old, alone = [sys.getrefcount(entry) for entry in (*entries[-7:-3], entries[-1])]
        release.set()
        await settled(manager)
    assert old == [alone] * 4 and seen == [("spec.size",)] * 5
