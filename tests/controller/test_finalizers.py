import pytest

import ctrlrt
from ctrlrt import predicates
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import eventually, settled
from tests.kinds import Gadget, config_map, gadget

OURS, THEIRS = "example.com/ours", "example.com/theirs"

pytestmark = pytest.mark.usefixtures("gadgets")


async def test_the_finalizer_is_saved_before_any_work_and_removed_only_after_the_cleanup(manager, client, namespace):
    steps, outcomes = [], [OSError("down"), ctrlrt.Result(requeue_after=0.001), None]

    async def reconcile(obj):
        steps.append(("work", (await client.get(Gadget, "g", namespace=namespace)).metadata.finalizers))

    async def cleanup(obj):
        steps.append(("cleanup", obj.metadata.finalizers.copy()))
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    builder = manager.controller(Gadget, predicates=[predicates.generation_changed])
    builder.complete_with_object(reconcile, finalizer=ctrlrt.Finalizer(OURS, cleanup))
    async with manager:
        obj = await client.create(gadget(namespace, finalizers=[THEIRS]))
        await settled(manager)
        await client.delete(obj)
        await eventually(lambda: not outcomes)
        await settled(manager)
    assert steps == [("work", [THEIRS, OURS])] + [("cleanup", [THEIRS, OURS])] * 3
    assert (await client.get(Gadget, "g", namespace=namespace)).metadata.finalizers == [THEIRS]


async def test_a_missing_or_terminating_object_is_never_passed_on(manager, client, namespace):
    seen = []

    async def record(obj):
        seen.append(obj)

    await client.delete(await client.create(gadget(namespace, finalizers=[THEIRS])))
    manager.controller(Gadget, name="with").complete_with_object(record, finalizer=ctrlrt.Finalizer(OURS, record))
    without = manager.controller(Gadget, name="without").complete_with_object(record)
    async with manager:
        without.enqueue(ctrlrt.Request(namespace=namespace, name="absent"))
        await settled(manager)
    assert (seen, manager.metrics.get_sample_value("workqueue_adds_total", {"name": "with", "controller": "with"})) == (
        [],
        1,
    )


async def test_no_predicate_can_keep_an_object_from_its_cleanup(manager, client, namespace):
    async def nothing(obj):
        pass

    builder = manager.controller(ConfigMap, predicates=[predicates.generation_changed])
    builder.complete_with_object(nothing, finalizer=ctrlrt.Finalizer(OURS, nothing))
    async with manager:
        obj = await client.create(config_map(namespace))
        await settled(manager)
        await client.delete(obj)
        await settled(manager)
    assert await client.find(ConfigMap, "c", namespace=namespace) is None
