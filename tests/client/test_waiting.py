"""`wait_until` and the fake's watch, each case on the real server and on the fake."""

import asyncio
import math

import pytest

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import FakeClient, eventually

READY = {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1}
STUCK = {"conditions": [{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]}


@pytest.fixture
async def real(proxy, namespace):
    async with ctrlrt.Client(ctrlrt.Config.load(proxy.kubeconfig)) as client:
        yield client, proxy, namespace


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.control_plane), "fake"])
def world(request):
    """A client, the record of its requests, and a namespace."""
    if request.param == "real":
        return request.getfixturevalue("real")
    fake = FakeClient()
    return fake, fake, "default"


def web(namespace, name="web", **metadata):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    spec = {"selector": {"match_labels": {"app": "web"}}, "template": template}
    return Deployment(metadata={"name": name, "namespace": namespace, **metadata}, spec=spec)


async def report(client, obj, status):
    return await client.patch_status(obj, {"status": status}, guarded=False)


async def watching(traffic, wait):
    traffic.requests.clear()
    task = asyncio.create_task(wait)
    await eventually(lambda: traffic.seen(watch=True) or task.done())
    assert not task.done()
    return task


async def test_it_watches_until_the_object_is_ready(world):
    client, traffic, namespace = world
    obj, other = await client.create(web(namespace)), await client.create(web(namespace, "other"))
    task = await watching(traffic, client.wait_until(obj))
    await report(client, other, READY)
    await report(client, obj, {"replicas": 1})
    await report(client, obj, READY)
    result = await task
    assert (result.metadata.name, result.status.ready_replicas, obj.status.ready_replicas) == ("web", 1, None)
    assert [request.watch for request in traffic.seen("GET", "*/deployments*")] == [False, True]


async def test_a_ready_argument_is_not_taken_on_trust(world):
    client, _, namespace = world
    obj = await report(client, await client.create(web(namespace)), READY)
    await client.patch(obj, {"spec": {"replicas": 2}}, guarded=False)
    with pytest.raises(TimeoutError, match=r"web was not ready within 1 s: .*not seen the latest spec") as raised:
        await client.wait_until(obj, timeout=1)
    assert isinstance(raised.value, ctrlrt.WaitTimeout)


async def test_a_failure_ends_the_wait_unless_a_condition_is_given(world):
    client, traffic, namespace = world
    obj = await report(client, await client.create(web(namespace)), STUCK)
    with pytest.raises(ctrlrt.Unhealthy, match=r"/web is Failed: .*ProgressDeadlineExceeded"):
        await client.wait_until(obj)
    task = await watching(traffic, client.wait_until(obj, ctrlrt.health))
    await report(client, obj, {**READY, "conditions": None})
    assert (await task).status.ready_replicas == 1


async def test_a_named_condition_must_be_about_the_current_spec(world):
    client, traffic, namespace = world
    obj = await client.create(web(namespace))
    await report(client, obj, {"observedGeneration": 1, "conditions": [{"type": "Available", "status": "True"}]})
    await client.patch(obj, {"spec": {"replicas": 2}}, guarded=False)
    task = await watching(traffic, client.wait_until(obj, "Available"))
    await report(client, obj, {"observedGeneration": 2})
    assert (await task).status.observed_generation == 2


async def test_deletion_and_replacement_end_the_wait(world):
    client, traffic, namespace = world
    obj = await client.create(web(namespace, finalizers=["example.com/hold"]))
    task = await watching(traffic, client.wait_until(obj, lambda each: False))
    await client.delete(obj)
    with pytest.raises(ctrlrt.Unhealthy, match="Terminating"):
        await client.wait_until(obj)
    await client.remove_finalizer(await client.get(Deployment, "web", namespace=namespace), "example.com/hold")
    with pytest.raises(ctrlrt.NotFound, match="was deleted"):
        await task
    with pytest.raises(ctrlrt.NotFound, match="was deleted"):
        await client.wait_until(obj)
    await report(client, await client.create(web(namespace)), READY)
    with pytest.raises(ctrlrt.NotFound, match="was replaced"):
        await client.wait_until(obj)


async def test_an_object_without_a_uid_stands_for_its_name(world):
    client, traffic, namespace = world
    named = ctrlrt.Unstructured(api_version="apps/v1", kind="Deployment", metadata=web(namespace).metadata)
    task = await watching(traffic, client.wait_until(named, timeout=math.inf))
    await client.delete(await client.create(web(namespace)))
    second = await report(client, await client.create(web(namespace)), READY)
    result = await task
    assert (result.metadata.uid, result["status"]["readyReplicas"]) == (second.metadata.uid, 1)


async def test_metadata_can_be_awaited_by_a_function(world):
    client, traffic, namespace = world
    obj = await client.create(web(namespace))
    bare = await client.get(Deployment, "web", namespace=namespace, metadata_only=True)
    with pytest.raises(ctrlrt.WiringError, match="metadata_only"):
        await client.wait_until(bare)
    task = await watching(traffic, client.wait_until(bare, lambda each: each.metadata.labels))
    await client.patch(obj, {"metadata": {"labels": {"a": "b"}}})
    assert (await task).metadata.labels == {"a": "b"}


async def test_a_watch_tells_of_objects_that_enter_and_leave_its_selector(world):
    client, _, namespace = world
    obj = await client.create(ConfigMap(metadata={"name": "a", "namespace": namespace}))
    async with client.watch(ConfigMap, namespace=namespace, labels="on=1") as changes:
        for labels in ({"x": "1"}, {"on": "1"}, {"x": "2"}, {"on": "0"}, {"on": "1"}):
            await client.patch(obj, {"metadata": {"labels": labels}})
        await client.delete(obj)
        seen = [await anext(changes) for _ in range(5)]
    assert [change for change, _ in seen] == ["ADDED", "MODIFIED", "DELETED", "ADDED", "DELETED"]
    assert [each.metadata.labels["on"] for _, each in seen] == ["1"] * 5
    assert len({each.metadata.resource_version for _, each in seen}) == 5


async def test_an_expired_watch_misses_no_change(real, client):
    proxied, proxy, namespace = real
    obj = await client.create(web(namespace))
    task = await watching(proxy, proxied.wait_until(obj))
    with proxy.when("GET", watch=True).expire() as fault:
        await eventually(lambda: fault.hits)
        await report(client, obj, READY)
        assert (await task).status.ready_replicas == 1


async def test_a_managers_client_waits_on_the_server(start, client, namespace):
    manager = await start(lambda manager: None)
    obj = await manager.client.create(web(namespace))
    task = asyncio.create_task(manager.client.wait_until(obj))
    await report(client, obj, READY)
    assert (await task).status.ready_replicas == 1


async def test_a_timeout_tells_why():
    client = FakeClient()
    with pytest.raises(ctrlrt.WaitTimeout, match="it does not exist"):
        await client.wait_until(web("default"), timeout=0.3)
    client.fail(ctrlrt.ServerError, "GET")
    with pytest.raises(ctrlrt.WaitTimeout, match=r"cannot be watched: .*told to fail"):
        await client.wait_until(web("default"), timeout=0.3)
    client.fail(ctrlrt.Forbidden, "GET")
    with pytest.raises(ctrlrt.Forbidden):
        await client.wait_until(web("default"))


async def test_mistakes_are_named():
    async def check(obj):
        return False

    client, obj = FakeClient(web("default")), web("default")
    with pytest.raises(TypeError, match="not an async one"):
        await client.wait_until(obj, check)
    with pytest.raises(TypeError, match="function of the object"):
        await client.wait_until(obj, 30)
    with pytest.raises(ValueError, match="above 0"):
        await client.wait_until(obj, timeout=0)
    with pytest.raises(ValueError, match="has no name"):
        await client.wait_until(web("default", ""))
