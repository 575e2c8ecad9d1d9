"""A slip in users' code fails what it belongs to, says so, and loses no other work."""

import asyncio
from datetime import timedelta

import anyio
import pytest
import structlog.testing

import ctrlrt
from ctrlrt import Request, handlers, sources
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import ManualClock, eventually, settled
from tests.kinds import Spy, config_map


async def await_a_cancelled_task(*_):
    task = asyncio.create_task(anyio.sleep_forever())
    task.cancel()
    await task


@pytest.mark.parametrize(
    "arguments",
    [{"requeue_after": timedelta(minutes=5)}, {"requeue_after": "5m"}, {"requeue_after": 1, "priority": "high"}],
)
async def test_a_result_of_the_wrong_type_fails_only_its_reconcile(manager, arguments):
    async def reconcile(request):
        return ctrlrt.Result(**arguments)

    controller = manager.controller(None, name="c").watches(ctrlrt.Channel()).complete(reconcile)
    async with manager:
        controller.enqueue(key := Request(name="a"))
        assert "TypeError" in await eventually(lambda: controller._internals.workers.failing.get(key))


@pytest.mark.parametrize("after", [timedelta(minutes=5), float("nan")])
async def test_a_wrong_delay_for_the_running_key_fails_only_its_reconcile(manager, after):
    async def reconcile(request):
        controller.enqueue(request, after=after)

    controller = manager.controller(None, name="c").watches(ctrlrt.Channel()).complete(reconcile)
    async with manager:
        controller.enqueue(key := Request(name="a"))
        assert "number of seconds" in await eventually(lambda: controller._internals.workers.failing.get(key))


@pytest.mark.parametrize("mapping", [handlers.map_object, handlers.map_metadata])
async def test_a_state_that_a_mapper_chokes_on_hides_no_other_and_is_given_up(config, client, namespace, mapping):
    def by_label(state):
        return [Request(name=getattr(state, "metadata", state).labels["app"])]

    clock, spy = ManualClock(), Spy()
    manager = ctrlrt.Manager(config, namespaces=[namespace], clock=clock)
    manager.controller(None, name="c").watches(ConfigMap, mapping(by_label)).complete(spy.reconcile)
    async with manager:
        obj = await client.create(config_map(namespace))
        await client.patch(obj, {"metadata": {"labels": {"app": "mended"}}})
        await eventually(lambda: spy.names == ["mended"], timeout=10)
        with structlog.testing.capture_logs() as logs:
            await clock.advance(200)
        await settled(manager)
    assert "A handler keeps failing, and waits for the object's next change" in [line["event"] for line in logs]


async def test_a_handler_that_waits_out_an_outage_is_never_given_up(config):
    clock, spy, channel, down = ManualClock(), Spy(), ctrlrt.Channel(), True

    def handler(event):
        if down:
            raise OSError("down")
        return [event.request]

    manager = ctrlrt.Manager(config, clock=clock)
    manager.controller(None, name="c").watches(channel, handler).complete(spy.reconcile)
    async with manager:
        await channel.send(config_map("default"))
        await clock.advance(600)
        down = False
        await clock.advance(60)
    assert spy.names == ["c"]


async def test_a_handler_that_awaits_a_cancelled_task_is_retried(manager, client, namespace):
    spy, slips = Spy(), [await_a_cancelled_task]

    async def handler(event):
        if slips:
            await slips.pop()()
        return [event.request]

    manager.controller(None, name="c").watches(ConfigMap, handler).complete(spy.reconcile)
    async with manager:
        await client.create(config_map(namespace))
        await eventually(lambda: spy.names == ["c"], timeout=10)


@pytest.mark.parametrize("role", ["runnable", "leader's runnable", "start function", "source"])
async def test_a_task_that_awaits_a_cancelled_one_stops_the_manager_with_an_error(config, namespace, role):
    election = ctrlrt.LeaderElection(id="lease", namespace=namespace) if role == "leader's runnable" else None
    manager = ctrlrt.Manager(config, leader_election=election)
    if role == "source":
        manager.controller(None, name="c").watches(sources.Function(await_a_cancelled_task)).complete(Spy().reconcile)
    elif role == "start function":
        manager.on_start(await_a_cancelled_task)
    else:
        manager.add(await_a_cancelled_task)
    with anyio.fail_after(10), pytest.raises(ctrlrt.Error, match="awaited something that had been cancelled"):
        await manager.run()


async def test_an_optional_kind_that_is_not_served_owns_nothing(manager, client, namespace):
    absent, spy = ctrlrt.GroupVersionKind("absent.example.com", "v1", "Absent"), Spy()
    orphan = config_map(namespace, "orphan").to_dict()
    owner = {"apiVersion": absent.api_version, "kind": absent.kind, "name": "a", "uid": "1", "controller": True}
    orphan["metadata"]["ownerReferences"] = [owner]
    for obj in (config_map(namespace), ctrlrt.Unstructured.from_dict(orphan)):
        await client.create(obj)
    manager.controller(absent, optional=True).owns(ConfigMap).complete(spy.reconcile)
    async with manager:
        await settled(manager, timeout=10)
    assert spy.keys == []


async def test_fields_that_a_reconcile_binds_to_its_logs_do_not_reach_the_next(manager):
    seen = []

    async def reconcile(request):
        seen.append(structlog.contextvars.get_contextvars())
        structlog.contextvars.bind_contextvars(tenant=request.name)

    controller = manager.controller(None, name="c").watches(ctrlrt.Channel()).complete(reconcile)
    with structlog.contextvars.bound_contextvars(program="mine"):
        async with manager:
            for name in "ab":
                controller.enqueue(Request(name=name))
            await settled(manager)
    assert seen == [{"program": "mine"}] * 2
