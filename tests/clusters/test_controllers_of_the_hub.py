"""Controllers of the hub that watch members."""

import anyio

from ctrlrt import Config, Manager, Request
from ctrlrt._manager.manager import manager_internals
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually
from ctrlrt.workqueue import ExponentialBackoff


async def test_a_watch_follows_members_and_sees_no_deletion_when_one_leaves(
    control_plane, client, namespace, provider, member_proxy
):
    config, proxy = Config.load(control_plane.kubeconfig), await member_proxy()
    provider.given["a"] = Config.load(proxy.kubeconfig)
    manager = Manager(config, namespaces=[namespace])
    members, events, keys = manager.clusters(provider, namespaces=[namespace]), [], []

    async def handler(event):
        events.append((event.type, event.cluster, event.request.name))
        if event.cluster == "slow":
            await anyio.sleep_forever()
        return [event.request]

    async def reconcile(key):
        keys.append(key)

    manager.controller(None, name="hub").watches(Secret, handler, cluster=members).complete(reconcile)
    manager.permissions(ConfigMap, verbs=["get"], cluster=members)
    assert not [each for each in manager_internals(manager).runtime.permissions if each.cluster is manager.cluster]
    await client.create(Secret(metadata=ObjectMeta(name="one", namespace=namespace)))
    async with manager:
        await provider.put("slow", config)
        await eventually(lambda: ("create", "slow", "one") in events and keys)
        await provider.put("b", config)
        await provider.remove("a")
        await client.create(Secret(metadata=ObjectMeta(name="two", namespace=namespace)))
        await eventually(lambda: Request(namespace=namespace, name="two") in keys)
    assert sorted(events) == [
        ("create", "a", "one"),
        ("create", "b", "one"),
        ("create", "b", "two"),
        ("create", "slow", "one"),
    ]


async def test_reconciles_that_wait_for_a_member_hold_up_no_other_key(
    config, namespace, provider, member_proxy, monkeypatch
):
    monkeypatch.setattr("ctrlrt._clusters.connection.HANG_SECONDS", 1000)
    proxy, done, running = await member_proxy(), [], []
    provider.given["slow"] = Config.load(proxy.kubeconfig)
    manager = Manager(config, namespaces=[namespace])
    members = manager.clusters(provider, namespaces=[namespace])

    async def reconcile(key):
        if key.name.startswith("slow"):
            await members["slow"].api_reader.find(Secret, key.name, namespace=namespace)
        else:
            running.append(key)
            await anyio.sleep(0.01)
            assert running == [key]
            running.clear()
        done.append(key.name)

    builder = manager.controller(Secret, rate_limiter=ExponentialBackoff(1000))
    controller, fault = builder.complete(reconcile), proxy.when().delay()
    async with manager:
        for name in ("slow-1", "slow-2", "slow-3", "a", "b"):
            controller.enqueue(Request(name=name))
        await eventually(lambda: done == ["a", "b"])
        fault.end()
        await eventually(lambda: len(done) == 5)
        # It is back to its one worker.
        for name in "cdef":
            controller.enqueue(Request(name=name))
        await eventually(lambda: len(done) == 9)
