"""Namespaces that join and leave by their labels, on the real server."""

import asyncio
import gc
import weakref

import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt import Config, Manager, OutOfView, WiringError
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._manager.manager import manager_internals
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import ControlPlane, eventually, settled
from tests.calling import ANY_PORT, get, is_ready, value
from tests.selecting import Tenants, joined, left

FINALIZER = "example.com/clean"
OURS = "example.com/ours"


@pytest.fixture
def tenants(control_plane):
    return Tenants(control_plane)


def note(namespace, name="a", **data):
    return ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace, labels={OURS: "yes"}), data=data)


class Operator:
    """Gives each of our ConfigMaps a finalizer and a Secret, and records all that it hears."""

    def __init__(self):
        self.events, self.reconciled, self.cleaned = [], [], []

    def setup(self, manager):
        async def reconcile(parent):
            self.reconciled.append(parent.metadata.namespace)
            metadata = ObjectMeta(name=parent.metadata.name, namespace=parent.metadata.namespace)
            await manager.client.ensure(Secret(metadata=metadata), owner=parent)

        async def clean(parent):
            self.cleaned.append(parent.metadata.namespace)

        def hear(event):
            self.events.append((event.type, event.metadata.namespace))
            return []

        builder = manager.controller(ConfigMap, predicates=[lambda event: OURS in event.metadata.labels])
        builder.owns(Secret).watches(Secret, hear)
        builder.complete_with_object(reconcile, finalizer=ctrlrt.Finalizer(FINALIZER, clean))


@pytest.mark.parametrize("selector", ["", "  ", {}, "a b", 7])
def test_a_selector_that_is_empty_or_malformed_is_refused(selector):
    with pytest.raises(WiringError, match=r"namespace.selector"):
        Manager(namespace_selector=selector)


def test_a_selector_excludes_a_list_of_namespaces():
    with pytest.raises(WiringError, match="not both"):
        Manager(namespace_selector="a", namespaces=["b"])
    with pytest.raises(WiringError, match="covers"):
        _ = Manager(namespace_selector="a").namespaces


async def test_with_none_selected_it_is_ready_and_sees_nothing(proxy, start, client, tenants):
    operator, other = Operator(), tenants.create(selected=False)
    await client.create(note(other))
    options = {"config": Config.load(proxy.kubeconfig), "health_probe_bind_address": ANY_PORT}
    manager = await start(operator.setup, namespace_selector=tenants.selector, **options)

    await eventually(lambda: is_ready(manager))
    await settled(manager)
    assert await manager.client.list(ConfigMap) == []
    assert other in [each.metadata.name for each in await manager.client.list(Namespace)]
    assert not operator.reconciled
    assert not [each for each in proxy.requests if each.path.endswith(("configmaps", "secrets"))]


async def test_leaving_is_not_deletion(start, client, tenants):
    operator, stays, goes = Operator(), tenants.create(), tenants.create(selected=False)
    for namespace in (stays, goes):
        await client.create(note(namespace))
    with capture_logs() as logs:
        manager = await start(operator.setup, namespace_selector=tenants.selector, under_role=True)
        assert (manager.cluster.covers(stays), manager.cluster.covers(goes)) == (True, False)
        tenants.select(goes)
        await settled(manager)
        child = await client.get(Secret, "a", namespace=goes)
        await client.patch(Namespace(metadata=ObjectMeta(name=goes)), {"metadata": {"labels": {"other": "label"}}})

        tenants.unselect(goes)
        await settled(manager)

        assert {each.metadata.namespace for each in await manager.client.list(Secret)} == {stays}
        for read in (manager.client.find(Secret, "a", namespace=goes), manager.client.list(Secret, namespace=goes)):
            with pytest.raises(OutOfView, match=goes):
                await read
        assert (await client.get(ConfigMap, "a", namespace=goes)).metadata.finalizers == [FINALIZER]

        operator.reconciled.clear()
        tenants.select(goes)
        await settled(manager)

    assert set(operator.reconciled) == {goes}
    assert (await client.get(Secret, "a", namespace=goes)).metadata.uid == child.metadata.uid
    assert not operator.cleaned
    assert "delete" not in dict(operator.events)
    said = [each["event"] for each in logs if each.get("namespace") == goes and each["event"].startswith("A namespace")]
    assert said == ["A namespace has joined", "A namespace has left", "A namespace has joined"]


async def test_a_deletion_while_away_is_finalized_on_return(start, client, tenants):
    operator, namespace = Operator(), tenants.create()
    await client.create(note(namespace))
    manager = await start(operator.setup, namespace_selector=tenants.selector)
    await settled(manager)
    tenants.unselect(namespace)
    await left(manager, namespace)

    await client.delete(ConfigMap, "a", namespace=namespace)
    await settled(manager)
    assert not operator.cleaned

    tenants.select(namespace)
    await settled(manager)
    assert operator.cleaned == [namespace]
    assert await client.find(ConfigMap, "a", namespace=namespace) is None


async def test_a_terminating_namespace_stays_until_its_finalizers_have_run(start, client, tenants):
    operator, namespace = Operator(), tenants.create()
    await client.create(note(namespace))
    manager = await start(operator.setup, namespace_selector=tenants.selector)
    await settled(manager)

    await client.delete(Namespace, namespace)
    await eventually(lambda: operator.cleaned == [namespace], timeout=60)
    await left(manager, namespace)

    assert await client.find(Namespace, namespace) is None


async def test_the_children_of_a_cluster_scoped_parent_outlast_their_namespace_leaving(start, client, tenants):
    stays, goes = tenants.create(), tenants.create()

    def setup(manager):
        async def reconcile(parent, children):
            # As a list across namespaces has only the selected ones, the other child is no longer named.
            for source in await manager.client.list(ConfigMap, labels=OURS):
                await children.ensure(Secret(metadata=ObjectMeta(name="a", namespace=source.metadata.namespace)))
            await children.prune()

        manager.cache.configure(ClusterRole, labels=tenants.selector)
        manager.controller(ClusterRole).owns(Secret).complete_with_children(reconcile)

    for namespace in (stays, goes):
        await client.create(note(namespace))
    parent = await client.create(ClusterRole(metadata=ObjectMeta(name=goes, labels=tenants.labels)))
    manager = await start(setup, namespace_selector=tenants.selector)
    await settled(manager)
    child = await client.get(Secret, "a", namespace=goes)

    tenants.unselect(goes)
    await left(manager, goes)
    await client.delete(ConfigMap, "a", namespace=stays)
    await client.patch(parent, {"metadata": {"labels": {"edited": "yes"}}})
    await settled(manager)
    assert await client.find(Secret, "a", namespace=stays) is None
    assert await client.find(Secret, "a", namespace=goes) == child

    tenants.select(goes)
    await settled(manager)
    assert await client.find(Secret, "a", namespace=goes) == child
    await client.delete(parent)


async def test_leaving_cancels_reconciles_and_tasks_and_forgets_retries(start, client, tenants):
    namespace, running = tenants.create(), set()

    async def occupy(name):
        running.add(name)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(name)

    async def fail(_):
        raise ctrlrt.Error("always")

    def setup(manager):
        manager.cache.configure(ConfigMap, labels=OURS)
        manager.controller(ConfigMap, name="slow").complete(lambda _: occupy("reconcile"))
        manager.controller(ConfigMap, name="task").complete_with_task(lambda _: occupy("task"))
        manager.controller(ConfigMap, name="failing").complete(fail)

    await client.create(note(namespace))
    manager = await start(setup, namespace_selector=tenants.selector)
    failing = manager_internals(manager).lifecycle.controllers[-1]
    await eventually(lambda: running == {"reconcile", "task"} and failing.workers.failing)

    tenants.unselect(namespace)

    await eventually(lambda: not running)
    await settled(manager)
    assert not failing.scheduler.causes
    assert failing.scheduler.queue.failures(ctrlrt.Request(namespace=namespace, name="a")) == 0


async def test_leaving_frees_watches_and_memory(proxy, start, client, tenants):
    namespace, forgotten = tenants.create(), []
    await client.create(note(namespace))
    manager = await start(Operator().setup, namespace_selector=tenants.selector, config=Config.load(proxy.kubeconfig))
    manager.cluster.on_namespace_leave(lambda name: 1 / 0)
    manager.cluster.on_namespace_leave(forgotten.append)
    await settled(manager)
    informers = cluster_internals(manager.cluster).informers
    partitions = [weakref.ref(each.partition(namespace)) for each in informers if namespace in each.reflectors]

    def watches():
        return [each for each in proxy._open_watches if f"/{namespace}/" in each.request.path]

    assert len(partitions) == len(watches()) == 2

    tenants.unselect(namespace)

    await eventually(lambda: not watches())
    await eventually(lambda: gc.collect() >= 0 and not any(each() for each in partitions))
    assert forgotten == [namespace]


async def test_a_reconcile_that_reads_out_of_view_runs_again_at_the_join(start, client, tenants):
    home, other, outcomes = tenants.create(), tenants.create(selected=False), []

    def setup(manager):
        async def reconcile(_):
            try:
                outcomes.append(await manager.client.find(Secret, "missing", namespace=other))
            except OutOfView:
                outcomes.append("out of view")
                raise

        manager.cache.configure(ConfigMap, labels=OURS)
        manager.controller(ConfigMap).complete(reconcile)

    await client.create(note(home))
    await start(setup, namespace_selector=tenants.selector)
    await eventually(lambda: outcomes)

    tenants.select(other)

    await eventually(lambda: outcomes == ["out of view", None])


async def test_a_failing_watch_of_namespaces_keeps_the_selection_and_shows(proxy, start, client, tenants):
    operator, stays, goes = Operator(), tenants.create(), tenants.create()
    servers = {"debug_bind_address": ANY_PORT, "health_probe_bind_address": ANY_PORT, "metrics_bind_address": ANY_PORT}
    config = Config.load(proxy.kubeconfig)
    manager = await start(operator.setup, namespace_selector=tenants.selector, config=config, **servers)
    [informer] = (each for each in cluster_internals(manager.cluster).informers if each.gvk.kind == "Namespace")

    with proxy.when("GET", "/api/v1/namespaces").answer(500):
        proxy.reset_connections()
        await eventually(lambda: informer.failure)
        tenants.unselect(goes)
        await client.create(note(stays))
        await eventually(lambda: stays in operator.reconciled)

        assert manager.cluster.covers(goes)
        assert await value(manager, "ctrlrt_selected_namespaces", state="joined") == 2
        page = (await get(manager._debug_server.port, "/inspect"))[1]
        assert str(informer.gvk) in page

    await left(manager, goes)
    assert manager.cluster.covers(stays)


async def test_a_stale_watch_of_namespaces_fails_readiness(proxy, start, tenants, clock):
    options = {"config": Config.load(proxy.kubeconfig), "health_probe_bind_address": ANY_PORT, "clock": clock}
    manager = await start(lambda manager: None, namespace_selector=tenants.selector, **options)
    [informer] = cluster_internals(manager.cluster).informers
    await eventually(lambda: is_ready(manager))

    with proxy.when("GET", "/api/v1/namespaces").answer(500):
        proxy.reset_connections()
        await eventually(lambda: informer.failure)
        await clock.advance(60)

        assert "Namespace is failing" in (await get(manager.health_probe_port, "/readyz"))[1]


@pytest.mark.control_plane
async def test_a_rewind_changes_only_what_the_backup_changes():
    with ControlPlane() as plane:
        tenants, departures = Tenants(plane), []
        stays, goes = tenants.create(), tenants.create(selected=False)
        backup = plane.snapshot()
        tenants.select(goes)
        for _ in range(20):
            tenants.create(selected=False)
        manager = Manager(Config.load(plane.kubeconfig), namespace_selector=tenants.selector)
        manager.cluster.on_namespace_leave(departures.append)
        async with manager:
            await joined(manager, goes)

            await asyncio.to_thread(plane.restore, backup)

            await left(manager, goes)
            assert departures == [goes]
            assert manager.cluster.covers(stays)
