import anyio
import pytest

import ctrlrt
from ctrlrt.api.apiextensions.v1 import CustomResourceDefinition
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import ManualClock, eventually, settled
from tests.kinds import Gadget, Spy, config_map, names


async def test_it_starts_in_order_and_stops_in_reverse(manager, client, namespace):
    steps, proceed = [], anyio.Event()

    async def hook():
        steps.append(f"hook saw {names(await manager.client.list(ConfigMap))}")

    async def runnable():
        try:
            await anyio.sleep_forever()
        finally:
            steps.append("runnable ended")

    async def reconcile(request):
        steps.append(f"{request.name} began")
        await proceed.wait()
        await manager.client.create(config_map(namespace, "written-while-stopping"))
        steps.append(f"{request.name} ended")

    for name in "ab":
        await client.create(config_map(namespace, name))
    manager.controller(ConfigMap).complete(reconcile)
    manager.add(runnable)
    manager.on_start(hook)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(manager.run)
        await eventually(lambda: "a began" in steps)
        manager.stop()
        await anyio.wait_all_tasks_blocked()
        proceed.set()
    assert steps == ["hook saw ['a', 'b']", "a began", "a ended", "runnable ended"]
    with pytest.raises(ctrlrt.WiringError, match="only once"):
        await manager.run()


async def test_a_reconcile_that_outlasts_the_grace_period_is_cancelled_and_reported(config):
    manager, began = ctrlrt.Manager(config, graceful_shutdown_timeout=0), anyio.Event()

    async def reconcile(request):
        began.set()
        await anyio.sleep_forever()

    controller = manager.controller(None, name="c").watches(ctrlrt.Channel()).complete(reconcile)
    with pytest.raises(ctrlrt.Error, match="still running after the grace period"):
        async with manager:
            controller.enqueue(ctrlrt.Request(name="a"))
            await began.wait()


async def test_a_runnable_added_late_runs_and_its_error_ends_the_block(manager):
    async def fail():
        raise OSError("broke")

    with pytest.raises(OSError, match="broke"):
        async with manager:
            manager.add(fail)
            await anyio.sleep_forever()


async def test_an_error_in_the_block_comes_out_as_itself(manager):
    with pytest.raises(KeyError):
        async with manager:
            raise KeyError


async def test_a_controller_can_be_added_while_running(manager, client, namespace):
    await client.create(config_map(namespace))
    async with manager:
        (spy := Spy()).watch(manager, ConfigMap)
        await settled(manager)
    assert spy.names == ["c"]


async def test_a_stop_during_the_start_is_clean(proxied, proxy):
    with proxy.when(path="/version").silence():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(proxied.run)
            await eventually(lambda: proxy.requests)
            proxied.stop()
    assert len(proxy.requests) == 1


async def test_a_kind_that_never_syncs_holds_up_only_its_controller_until_the_limit(config, client, namespace):
    clock, blocked, free = ManualClock(), Spy(), Spy()
    manager = ctrlrt.Manager(config, namespaces=[namespace], clock=clock)
    blocked.watch(manager, ctrlrt.GroupVersionKind("absent.example.com", "v1", "Absent"), "blocked")
    free.watch(manager, ConfigMap)
    with pytest.raises(ctrlrt.Error, match=r"blocked could not sync within 120 s: .*Absent.*install its CRD"):
        async with manager:
            await client.create(config_map(namespace))
            await eventually(lambda: free.keys)
            await clock.advance(120)
            await anyio.sleep_forever()


async def test_a_first_list_that_hangs_fails_the_start_at_the_limit(proxy, namespace):
    clock = ManualClock()
    manager = ctrlrt.Manager(
        ctrlrt.Config.load(proxy.kubeconfig), namespaces=[namespace], clock=clock, cache_sync_timeout=3
    )
    Spy().watch(manager, ConfigMap)
    silence = proxy.when("GET", "*/configmaps").silence()

    async def run():
        with pytest.raises(ctrlrt.Error, match="v1 ConfigMap could not be listed within 3 s"):
            await manager.run()

    with anyio.fail_after(10):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            await eventually(lambda: silence.hits)
            await clock.advance(3)


async def test_a_controller_without_a_reconciler_is_refused(manager):
    manager.controller(Gadget)
    with pytest.raises(ctrlrt.WiringError, match="gadget has no reconciler"):
        await manager.run()


async def test_a_second_cluster_has_its_own_scope_and_can_be_watched(manager, proxy, client, namespace):
    loads, spy = [], Spy()
    second = manager.add_cluster(lambda: loads.append(1) or ctrlrt.Config.load(proxy.kubeconfig))
    second.cache.configure(ConfigMap, labels={"test": namespace})
    spy.watch(manager, ConfigMap, cluster=second)
    assert not loads
    async with manager:
        await second.client.create(config_map("default", namespace, labels={"test": namespace}))
        await settled(manager)
        assert await manager.client.list(ConfigMap) == []
    assert (spy.keys, len(proxy.writes())) == ([ctrlrt.Request(namespace="default", name=namespace)], 1)


async def test_two_managers_share_a_process_and_nothing_else(start, client, namespace):
    spies = [Spy(), Spy()]
    first, second = [await start(lambda manager, spy=spy: spy.watch(manager, ConfigMap)) for spy in spies]
    await client.create(config_map(namespace))
    await settled(first), await settled(second)
    assert [spy.names for spy in spies] == [["c"], ["c"]]

    def factory(manager):
        return [manager]

    assert first.shared(factory) is first.shared(factory) is not second.shared(factory)


async def test_installing_crds_creates_the_missing_and_changes_no_other(start, client, namespace, gadgets):
    class Fresh(ctrlrt.Resource, api_version=f"{namespace}.example.com/v1"):
        pass

    class Poorer(ctrlrt.Resource, api_version="runtime.example.com/v3", kind="Gadget"):
        pass

    before = await client.get(CustomResourceDefinition, "gadgets.runtime.example.com")
    manager = await start(lambda manager: manager.crds(Fresh, Poorer))
    assert await manager.client.list(Fresh) == []
    assert (await client.get(CustomResourceDefinition, before.metadata.name)).spec == before.spec


async def test_settled_names_a_key_that_keeps_failing(manager, client, namespace):
    async def reconcile(request):
        raise OSError("disk full")

    manager.controller(ConfigMap).complete(reconcile)
    async with manager:
        await client.create(config_map(namespace))
        await eventually(lambda: manager._lifecycle.controllers[0].workers.failing)
        with pytest.raises(AssertionError, match=f"keeps failing on {namespace}/c: OSError: disk full"):
            await settled(manager, timeout=0.05)
