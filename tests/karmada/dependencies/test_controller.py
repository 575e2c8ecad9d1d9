"""The controller against a real API server, for what scenarios cannot arrange or see: faults, lag and requests."""

import json
from collections import Counter
from contextlib import asynccontextmanager
from typing import Any

import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._cache.informer import Informer
from ctrlrt.api.core.v1 import ConfigMap, Event, Namespace
from ctrlrt.testing import FaultProxy, eventually, settled
from ctrlrt_karmada.api.work import ResourceBinding
from ctrlrt_karmada.dependencies import Settings, reconciler, setup
from ctrlrt_karmada.dependencies.names import DEPENDENCIES_ANNOTATION
from ctrlrt_karmada.interpreter import Dependencies, InterpreterBusy, InterpreterError
from tests.selecting import Tenants, left

FAILED = "SyncScheduleResultToDependenciesFailed"
BINDINGS = "*/resourcebindings"


class Needy(ctrlrt.Resource, api_version="dependencies.example.com/v1"):
    """A workload that lists its own dependencies."""

    needs: list[dict[str, Any]] = []


@pytest.fixture(scope="module", autouse=True)
def crds(control_plane):
    control_plane.install_crds(map(ctrlrt.crd_for, (ResourceBinding, Needy)))


class NeedsInterpreter:
    """Answers at once, whatever the load, so that a settled manager has no work left on a timer."""

    def __init__(self):
        self.setbacks = []

    async def dependencies(self, workload):
        if self.setbacks:
            raise self.setbacks.pop()
        return Dependencies.parse(json.dumps(workload["needs"]))


class World:
    def __init__(self, client, proxy, namespace):
        self.client, self.proxy, self.namespace = client, proxy, namespace
        self.interpreter = NeedsInterpreter()

    @asynccontextmanager
    async def running(self, **options):
        manager = ctrlrt.Manager(ctrlrt.Config.load(self.proxy.kubeconfig), namespaces=[self.namespace], **options)
        setup(manager, Settings())
        async with manager:
            yield manager

    async def create(self, api_version, kind, name, metadata=(), **body):
        metadata = {"namespace": self.namespace, "name": name, **dict(metadata)}
        document = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
        return await self.client.create(ctrlrt.Unstructured.from_dict(document))

    def need(self, **fields):
        return {"apiVersion": "v1", "kind": "ConfigMap", "namespace": self.namespace, **fields}

    async def parent(self, name, *needs, **spec):
        workload = await self.create(Needy.gvk.api_version, "Needy", name, needs=list(needs))
        resource = {"apiVersion": workload.api_version, "kind": "Needy", "namespace": self.namespace, "name": name}
        spec = {"resource": resource, "propagateDeps": True, "clusters": [{"name": "east"}], **spec}
        return await self.create(ResourceBinding.gvk.api_version, "ResourceBinding", name, spec=spec)

    async def binding(self, name):
        return await self.client.get(ResourceBinding, name, namespace=self.namespace)

    async def parents(self, name):
        return sorted(entry.name for entry in (await self.binding(name)).spec.required_by)

    async def until_parents(self, name, *parents):
        async def check():
            assert await self.parents(name) == sorted(parents)
            return True

        await eventually(check)

    async def edit(self, obj, patch):
        return await self.client.patch(obj, patch, guarded=False)

    async def failures(self):
        events = await self.client.list(Event, namespace=self.namespace, fields={"reason": FAILED})
        return "\n".join(event.message for event in events)


@pytest.fixture
async def world(client, control_plane, namespace, monkeypatch):
    async with FaultProxy(control_plane) as proxy:
        world = World(client, proxy, namespace)
        monkeypatch.setattr(reconciler, "interpreter_of", lambda manager: world.interpreter)
        yield world


async def test_a_shared_dependency_gathers_every_parent_and_a_restart_writes_nothing(world):
    await world.create("v1", "ConfigMap", "a")
    names = [f"p{number}" for number in range(12)]
    for name in names:
        spec = {"preserveResourcesOnDeletion": True} if name == "p3" else {}
        await world.parent(name, world.need(name="a"), **spec)
    async with world.running() as manager:
        await settled(manager)
    assert await world.parents("a-configmap") == sorted(names)
    assert (await world.binding("a-configmap")).spec.preserve_resources_on_deletion
    assert not await world.failures()

    world.proxy.requests.clear()
    async with world.running() as manager:
        await settled(manager)
    assert world.proxy.seen("GET", "*/needies/p0")
    assert not world.proxy.writes(BINDINGS + "*")


async def test_a_namespace_that_leaves_keeps_its_attached_bindings(world, start, control_plane):
    tenants = Tenants(control_plane)
    await world.create("v1", "ConfigMap", "a")
    stays, goes = [await world.parent(name, world.need(name="a")) for name in ("stays", "goes")]
    manager = await start(setup, namespace_selector=tenants.selector, under_role=True)
    tenants.select(world.namespace)
    await world.until_parents("a-configmap", stays.metadata.name, goes.metadata.name)

    tenants.unselect(world.namespace)
    await left(manager, world.namespace)
    await world.client.delete(goes)
    await settled(manager)
    assert await world.parents("a-configmap") == ["goes", "stays"]

    tenants.select(world.namespace)
    await world.until_parents("a-configmap", "stays")


async def test_a_widely_shared_binding_is_decoded_and_written_once_for_many_parents(world, monkeypatch):
    decodes, decode = Counter(), Informer.decode

    def counted(self, model, entry):
        decodes[entry.name] += 1
        return decode(self, model, entry)

    def cost():
        """Since the last call. One parent at a time would take a write for each, and more than twice the decodes."""
        figures = len(world.proxy.writes(BINDINGS + "/a-configmap")), decodes.pop("a-configmap")
        world.proxy.requests.clear()
        return figures

    monkeypatch.setattr(Informer, "decode", counted)
    config_map = await world.create("v1", "ConfigMap", "a")
    names = [f"p{number}" for number in range(80)]
    for name in names:
        await world.parent(name, world.need(name="a"))
    async with world.running() as manager:
        await settled(manager, timeout=120)
        assert await world.parents("a-configmap") == sorted(names)
        writes, decoded = cost()
        assert writes <= 8
        assert decoded <= 60

        config_map = await world.edit(config_map, {"data": {"new": "value"}})
        await settled(manager, timeout=120)
        assert (
            await world.binding("a-configmap")
        ).spec.resource.resource_version == config_map.metadata.resource_version
        assert len(world.proxy.seen("GET", "*/needies/*")) == len(names)
        writes, decoded = cost()
        assert writes == 1
        assert decoded <= 30

    for name in names[1:]:
        await world.client.delete(ResourceBinding, name, namespace=world.namespace)
    async with world.running() as manager:
        await settled(manager, timeout=120)
    assert await world.parents("a-configmap") == ["p0"]
    assert len((await world.binding("a-configmap")).metadata.labels) == 1
    assert cost()[0] <= 8


async def test_only_a_change_beyond_status_wakes_and_only_its_own_parents(world):
    service = await world.create("v1", "Service", "a", spec={"type": "LoadBalancer", "ports": [{"port": 80}]})
    await world.parent("p", world.need(kind="Service", name="a"))
    await world.parent("other", world.need(kind="Service", name="b"))
    async with world.running() as manager:
        await settled(manager)
        world.proxy.requests.clear()
        status = {"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}}
        await world.client.patch_status(service, status)
        await world.edit(await world.binding("p"), {"metadata": {"labels": {"new": "label"}}})
        await settled(manager)
        assert not world.proxy.seen("GET", "*/needies/*")

        service = await world.edit(service, {"spec": {"sessionAffinity": "ClientIP"}})
        await settled(manager)
    assert (await world.binding("a-service")).spec.resource.resource_version == service.metadata.resource_version
    assert not world.proxy.seen("GET", "*/needies/other")


async def test_bad_dependencies_fail_the_sync_together_and_stop_no_other(world):
    elsewhere = await world.client.create(Namespace.from_dict({"metadata": {"generateName": "other-"}}))
    await world.create("v1", "ConfigMap", "far", {"namespace": elsewhere.metadata.name})
    await world.create("v1", "ConfigMap", "near")
    await world.parent(
        "p",
        world.need(apiVersion="a/b/c", name="x"),
        world.need(apiVersion="unknown.example.com/v1", name="x"),
        world.need(namespace=elsewhere.metadata.name, name="far"),
        world.need(namespace="", labelSelector={"matchLabels": {"a": "b"}}),
        world.need(namespace="", name="nowhere"),
        world.need(name="../near"),
        world.need(name="near"),
        world.need(kind="Namespace", namespace="", name=world.namespace),
    )
    async with world.running():
        message = await eventually(world.failures)
    for cause in ("'a/b/c'", "no kind ConfigMap in unknown.example.com/v1", "another namespace", "needs a namespace"):
        assert cause in message
    assert "nowhere" not in message
    names = {each.metadata.name for each in await world.client.list(ResourceBinding, namespace=world.namespace)}
    assert names == {"p", "near-configmap", f"{world.namespace}-namespace"}


async def test_a_kind_that_cannot_be_watched_is_read_live(world):
    await world.create("v1", "ConfigMap", "a")
    await world.parent("p", world.need(name="a"))
    world.proxy.when("GET", "*/configmaps").silence()
    async with world.running():
        await world.until_parents("a-configmap", "p")


async def test_a_lagging_cache_releases_nothing(world):
    config_map = await world.create("v1", "ConfigMap", "a", {"labels": {"app": "web"}})
    await world.parent("p", world.need(labelSelector={"matchLabels": {"app": "web"}}))
    async with world.running() as manager:
        await settled(manager)
        with world.proxy.when("GET", "*/needies/p").delay() as paused:
            await world.edit(config_map, {"metadata": {"labels": None}})
            await eventually(lambda: paused.hits)
            world.proxy.when("GET", "*/configmaps", watch=True).hold()
            await world.edit(config_map, {"metadata": {"labels": {"app": "web"}}})
    assert await world.parents("a-configmap") == ["p"]


async def test_a_busy_interpreter_is_asked_again_and_is_no_failure(world):
    await world.create("v1", "ConfigMap", "a")
    await world.parent("p", world.need(name="a"))
    world.interpreter.setbacks = [InterpreterBusy(0.01), InterpreterBusy(0.01)]
    async with world.running():
        await world.until_parents("a-configmap", "p")
    assert {event.type for event in await world.client.list(Event, namespace=world.namespace)} == {"Normal"}


async def test_waiting_for_the_interpreter_does_not_reset_the_backoff(world):
    await world.parent("p")
    world.interpreter.setbacks = [InterpreterError("no"), InterpreterBusy(0)] * 3
    with capture_logs() as logs:
        async with world.running():
            await eventually(lambda: not world.interpreter.setbacks)
    assert [line["retry_in"] for line in logs if "retry_in" in line] == [0.005, 0.01, 0.02]


async def test_a_setting_that_another_parent_just_took_up_is_not_lost(world):
    await world.create("v1", "ConfigMap", "a")
    leaving = await world.parent("leaving", world.need(name="a"), preserveResourcesOnDeletion=True)
    staying = await world.parent("staying", world.need(name="a"))
    async with world.running() as manager:
        await settled(manager)
        with world.proxy.when("PATCH", BINDINGS + "/a-configmap").delay() as paused:
            await world.client.delete(leaving)
            await eventually(lambda: paused.hits)
            world.proxy.when("GET", BINDINGS, watch=True).hold()
            await world.edit(staying, {"spec": {"preserveResourcesOnDeletion": True}})
    assert await world.parents("a-configmap") == ["staying"]
    assert (await world.binding("a-configmap")).spec.preserve_resources_on_deletion


async def test_a_conflict_on_the_parent_keeps_the_other_write_and_is_no_failure(world):
    parent = await world.parent("p", world.need(name="a"))
    await world.edit(parent, {"metadata": {"annotations": {DEPENDENCIES_ANNOTATION: "{"}}})
    paused = world.proxy.when("PATCH", BINDINGS + "/p", times=1).delay()
    async with world.running() as manager:
        await eventually(lambda: paused.hits)
        await world.edit(parent, {"metadata": {"annotations": {"example.com/note": "kept"}}})
        paused.end()
        await settled(manager)
    annotations = (await world.binding("p")).metadata.annotations
    assert json.loads(annotations.pop(DEPENDENCIES_ANNOTATION)) == [world.need(name="a")]
    assert annotations == {"example.com/note": "kept"}
    assert not await world.failures()


async def test_a_failed_release_holds_back_attaching_and_the_finalizer(world):
    for name in ("old", "new"):
        await world.create("v1", "ConfigMap", name)
    parent = await world.parent("p", world.need(name="old"))
    async with world.running() as manager:
        await settled(manager)
        with world.proxy.when("PATCH", BINDINGS + "/old-configmap").answer(403) as refused:
            workload = await world.client.get(Needy.gvk, "p", namespace=world.namespace)
            await world.edit(workload, {"needs": [world.need(name="new")]})
            await world.edit(parent, {"spec": {"resource": {"resourceVersion": "2"}}})
            await eventually(world.failures)
            await world.client.delete(parent)
            hits = refused.hits
            await eventually(lambda: refused.hits > hits + 1)
            assert (await world.binding("p")).metadata.finalizers
        await settled(manager)
    assert await world.parents("old-configmap") == []
    assert not await world.client.find(ResourceBinding, "new-configmap", namespace=world.namespace)
    assert not await world.client.find(ResourceBinding, "p", namespace=world.namespace)


@pytest.mark.parametrize("last_write", ["p", "a-configmap", "b-configmap"])
async def test_a_parent_deleted_after_a_crash_leaves_nothing_attached(world, last_write):
    for name in ("a", "b"):
        await world.create("v1", "ConfigMap", name)
        resource = world.need(name=name)
        await world.create(
            ResourceBinding.gvk.api_version, "ResourceBinding", f"{name}-configmap", spec={"resource": resource}
        )
    parent = await world.parent("p", world.need(name="a"), world.need(name="b"))
    with (
        world.proxy.when("PATCH", f"{BINDINGS}/{last_write}").hold() as landed,
        pytest.raises(ctrlrt.Error, match="still running"),
    ):
        async with world.running(graceful_shutdown_timeout=0):
            await eventually(lambda: landed.hits)
    await world.client.delete(parent)
    async with world.running() as manager:
        await settled(manager)
    left = await world.client.list(ResourceBinding, namespace=world.namespace)
    assert [(each.metadata.labels, each.spec.required_by) for each in left] == [({}, []), ({}, [])]


async def test_each_shard_hears_of_a_late_dependency(world):
    election = ctrlrt.LeaderElection(id="shards", namespace=world.namespace, shards=4, retry_period=0.1)
    names = [f"p{number}" for number in range(12)]
    async with world.running(leader_election=election), world.running(leader_election=election):
        for name in names:
            await world.parent(name, world.need(name="a"))
        await eventually(lambda: len(world.proxy.seen("GET", "*/configmaps", watch=True)) >= 2)
        await world.client.create(ConfigMap.from_dict({"metadata": {"namespace": world.namespace, "name": "a"}}))
        await world.until_parents("a-configmap", *names)
