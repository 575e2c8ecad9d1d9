"""A plan ends, and does not pass for empty when a real run would do something."""

import anyio

import ctrlrt
from ctrlrt._plan.engine import plan
from ctrlrt.api.core.v1 import ConfigMap, Secret
from tests.plan.test_engine import actions, config_map, manager, meta, once, unstructured  # noqa: F401
from tests.plan.truth import control_plane  # noqa: F401

# ruff: noqa: F811


async def test_a_reconcile_that_waits_for_others_fails_the_plan(manager, client, namespace, monkeypatch):
    monkeypatch.setattr("ctrlrt._plan.engine._HANG_SECONDS", 0.3)
    await client.create(config_map(namespace, "a"))

    async def reconcile(obj):
        while "ready" not in (await manager.client.get(ConfigMap, "a", namespace=namespace)).data:
            await anyio.sleep(0.01)

    manager.controller(ConfigMap, timeout=None, plannable=True).complete_with_object(reconcile)
    with anyio.fail_after(30):
        result = await plan(manager)
    assert [(problem.key, "gave up" in problem.message) for problem in result.failed] == [(f"{namespace}/a", True)]


async def test_a_polling_key_runs_again_and_other_timers_are_noted(manager, client, namespace):
    for name in "polls", "expires":
        await client.create(config_map(namespace, name))
    seen = set()

    async def reconcile(obj):
        if obj.metadata.name not in seen:
            seen.add(obj.metadata.name)
            return ctrlrt.Result(requeue_after=1 if obj.metadata.name == "polls" else 30)
        await manager.client.delete(obj)
        return None

    manager.controller(ConfigMap, plannable=True).complete_with_object(reconcile)
    result = await plan(manager)
    assert actions(result) == [("delete", "ConfigMap", "polls")]
    assert ["1 of its keys again on a timer, the first after 30 s" in note for note in result.notes] == [True]


async def test_a_function_source_has_time_for_its_first_key(manager, namespace, monkeypatch):
    monkeypatch.setattr("ctrlrt._plan.engine._SILENCE_SECONDS", 0)

    async def slow(enqueue):
        await anyio.sleep(0.5)
        enqueue(ctrlrt.Request(namespace=namespace, name="late"))

    async def reconcile(request):
        await manager.client.ensure(config_map(namespace, request.name))

    manager.controller(None, name="outside", plannable=True).watches(ctrlrt.sources.Function(slow)).complete(reconcile)
    result = await plan(manager)
    assert (actions(result), result.notes) == ([("create", "ConfigMap", "late")], [])


async def test_the_deletion_of_an_event_is_a_change(once, client, namespace):
    subject = {"kind": "Pod", "namespace": namespace, "name": "pod"}
    event = await client.create(unstructured("v1", "Event", metadata=meta(namespace, "old"), involvedObject=subject))
    assert actions(await once(lambda planned: planned.delete(event))) == [("delete", "Event", "old")]


async def test_a_controller_of_new_children_may_have_as_many_keys_as_their_parents(
    manager, client, namespace, monkeypatch
):
    monkeypatch.setattr("ctrlrt._plan.scheduler._FOLLOWERS", 0)
    await client.create(config_map(namespace, "a"))

    async def parent(obj):
        await manager.client.ensure(Secret(metadata=meta(namespace, "child")))

    async def child(obj):
        await manager.client.patch(obj, {"metadata": {"labels": {"seen": "true"}}})

    manager.controller(ConfigMap, plannable=True).complete_with_object(parent)
    manager.controller(Secret, plannable=True).complete_with_object(child)
    result = await plan(manager)
    assert (result.unquiet, result.changes[0].after["metadata"]["labels"]["seen"]) == ([], "true")
