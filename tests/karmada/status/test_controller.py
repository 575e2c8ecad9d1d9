"""The controller against a real API server, for what the scenarios cannot see: requests, faults and webhooks."""

from contextlib import asynccontextmanager

import anyio
import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt.api.core.v1 import Event
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import FaultProxy, eventually, settled
from ctrlrt_karmada.api.config import (
    ResourceInterpreterCustomization,
    ResourceInterpreterWebhookConfiguration,
)
from ctrlrt_karmada.api.work import ClusterResourceBinding, ResourceBinding, Work
from ctrlrt_karmada.interpreter import lanes
from ctrlrt_karmada.status import Settings, setup
from tests.karmada.interpreter.server import WebhookServer, patching, rule, webhook
from tests.karmada.status.objects import applied, binding, manifest, reference, report, work
from tests.selecting import Tenants, left

WIDGET, GADGET, DEPLOYMENT = "status.example.com/v1 Widget", "status.example.com/v1 Gadget", "apps/v1 Deployment"
POD = {"containers": [{"name": "c", "image": "i"}]}
SELECTOR = {"selector": {"matchLabels": {"a": "b"}}}
WORKLOAD = SELECTOR | {"template": {"metadata": {"labels": {"a": "b"}}, "spec": POD}}
JOB = {"template": {"spec": POD | {"restartPolicy": "Never"}}}
TIME = "2025-01-01T00:00:00Z"


class WidgetStatus(ctrlrt.Model):
    note: str = ""


class Widget(ctrlrt.Resource, api_version="status.example.com/v1"):
    status: WidgetStatus = WidgetStatus()


class Gadget(ctrlrt.Resource, api_version="status.example.com/v1"):
    """It has no status subresource."""


@pytest.fixture(scope="module", autouse=True)
def crds(control_plane):
    configs = ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration
    control_plane.install_crds(
        map(ctrlrt.crd_for, (ResourceBinding, ClusterResourceBinding, Work, Widget, Gadget, *configs))
    )


class World:
    """One namespace, one member cluster of the same name, and a manager that reaches the server through a proxy."""

    def __init__(self, client, proxy, namespace):
        self.client, self.proxy, self.namespace = client, proxy, namespace
        self.cluster_scoped = []

    @asynccontextmanager
    async def running(self):
        manager = ctrlrt.Manager(ctrlrt.Config.load(self.proxy.kubeconfig), namespaces=[self.namespace])
        setup(manager, Settings(concurrent_resourcebinding_syncs=1))
        async with manager:
            yield manager

    async def bind(self, kind, name="web", spec=None, status=None):
        """Make a template and its binding and, if there is a status to report, a Work."""
        resource = reference(kind, self.namespace, name)
        await self.client.create(ctrlrt.Unstructured.from_dict(manifest(resource, **({"spec": spec} if spec else {}))))
        if status is not None:
            await self.client.create(work(resource, self.namespace))
            await self.report(resource, status)
        await self.client.create(binding(resource, [self.namespace]))
        return resource

    async def report(self, resource, status):
        patch = [{"op": "add", "path": "/status", "value": applied(report(resource, status))}]
        await self.client.patch_status(work(resource, self.namespace), patch)

    async def status(self, resource):
        gvk = ctrlrt.GroupVersionKind.parse(resource["apiVersion"], resource["kind"])
        return (await self.client.get(gvk, resource["name"], namespace=self.namespace)).get("status")

    async def until_status(self, resource, **fields):
        async def holds():
            return (await self.status(resource) or {}).items() >= fields.items()

        await eventually(holds)

    async def messages(self, kind, reason):
        events = await self.client.list(Event, namespace=self.namespace)
        return [each.message for each in events if (each.involved_object.kind, each.reason) == (kind, reason)]

    async def customize(self, kind, script):
        api_version, kind = kind.split()
        target, rules = {"apiVersion": api_version, "kind": kind}, {"statusAggregation": {"luaScript": script}}
        await self.add(ResourceInterpreterCustomization, spec={"target": target, "customizations": rules})

    async def add(self, model, **fields):
        self.cluster_scoped.append(await self.client.create(model(metadata=ObjectMeta(name=self.namespace), **fields)))

    def writes(self):
        return [each for each in self.proxy.writes(f"*/namespaces/{self.namespace}/*") if "/events" not in each.path]


@pytest.fixture
async def world(control_plane, client, namespace):
    control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": f"karmada-es-{namespace}"}})
    async with FaultProxy(control_plane) as proxy:
        yield (world := World(client, proxy, namespace))
    for obj in world.cluster_scoped:
        await client.delete(obj)


async def test_every_native_status_is_accepted_and_then_never_written_again(world):
    balancer = {"loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ports": [{"port": 1, "protocol": "TCP"}]}]}}
    states = {"running": {}}, {"waiting": {}}, {"terminated": {"exitCode": 1}}
    done = [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")]
    failed = [{"type": "Failed", "status": "True"}]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    scaled = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}, "maxReplicas": 2}
    backend = {"defaultBackend": {"service": {"name": "s", "port": {"number": 1}}}}
    cases = [
        (DEPLOYMENT, WORKLOAD, {"replicas": 1}),
        ("apps/v1 ReplicaSet", WORKLOAD, {"replicas": 1}),
        ("apps/v1 StatefulSet", WORKLOAD, {"replicas": 1}),
        ("apps/v1 DaemonSet", WORKLOAD, {"numberReady": 1}),
        ("v1 Service", {"type": "LoadBalancer", "ports": [{"port": 1}]}, balancer),
        ("networking.k8s.io/v1 Ingress", backend, balancer),
        ("batch/v1 Job", JOB, {"active": 1, "startTime": TIME}),
        ("batch/v1 Job", JOB, {"startTime": TIME, "completionTime": TIME, "conditions": done}),
        ("batch/v1 Job", JOB, {"conditions": failed}),
        ("batch/v1 Job", JOB, {"active": 1, "conditions": failed}),
        ("batch/v1 CronJob", {"schedule": "0 0 * * *", "jobTemplate": {"spec": JOB}}, {"lastScheduleTime": TIME}),
        ("v1 Pod", POD, {"phase": "Running", "containerStatuses": [{"state": state} for state in states]}),
        ("v1 PersistentVolumeClaim", claim, {"phase": "Bound"}),
        ("policy/v1 PodDisruptionBudget", SELECTOR, {"disruptedPods": {"p": TIME}}),
        ("autoscaling/v2 HorizontalPodAutoscaler", scaled, {"desiredReplicas": 1, "currentMetrics": None}),
    ]
    for number, (kind, spec, status) in enumerate(cases):
        await world.bind(kind, f"n{number}", spec, status)
    async with world.running() as manager:
        await settled(manager)
    assert len(world.writes()) == 2 * len(cases)
    world.proxy.requests.clear()
    async with world.running() as manager:
        await settled(manager)
    assert len(world.proxy.seen("GET", f"*/namespaces/{world.namespace}/*/n[0-9]*")) == len(cases)
    assert not world.proxy.writes(f"*/namespaces/{world.namespace}/*")


@pytest.mark.parametrize(("status", "writes"), [({"phase": "Bound"}, 1), (None, 0)])
async def test_what_the_server_adds_to_a_volume_causes_no_write(world, status, writes):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
    await world.bind("v1 PersistentVolume", world.namespace, spec, status)
    for _ in range(2):
        async with world.running() as manager:
            await settled(manager)
    assert len(world.proxy.writes(f"*/persistentvolumes/{world.namespace}/status")) == writes


async def test_a_lost_second_write_is_made_up_for_at_start(world):
    web = await world.bind(DEPLOYMENT, spec=WORKLOAD, status={"replicas": 2})
    with world.proxy.when("PUT", "*/status").answer(403):
        async with world.running():
            await eventually(lambda: world.messages("Deployment", "AggregateStatusFailed"))
    assert await world.messages("ResourceBinding", "AggregateStatusSucceed") == [
        f"Update ResourceBinding({world.namespace}/web) with AggregatedStatus successfully."
    ]
    async with world.running():
        await world.until_status(web, replicas=2)


async def test_conflicts_are_retried_on_the_spot_from_a_new_read(world):
    web = await world.bind(DEPLOYMENT, spec=WORKLOAD, status={"replicas": 2})
    world.proxy.when("PUT", "*/status", times=4).answer(409)
    delayed = world.proxy.when("PATCH", "*/resourcebindings/web/status", times=1).delay()
    async with world.running() as manager:
        await eventually(lambda: delayed.hits)
        await world.client.patch(binding(web), {"spec": {"clusters": [{"name": "another"}]}})
        delayed.end()
        await world.until_status(web, replicas=2)
        await settled(manager)
    stored = await world.client.get(ResourceBinding, "web", namespace=world.namespace)
    assert stored.status.conditions[0].status == "False"
    assert all(each.type == "Normal" for each in await world.client.list(Event, namespace=world.namespace))


async def test_a_failed_write_of_the_binding_is_reported_on_it(world):
    web = await world.bind(DEPLOYMENT, spec=WORKLOAD, status={"replicas": 2})
    world.proxy.when("PATCH", "*/resourcebindings/web/status", times=5).answer(409)
    async with world.running():
        await eventually(lambda: world.messages("ResourceBinding", "AggregateStatusFailed"))
        await world.until_status(web, replicas=2)


async def test_a_work_whose_birth_and_report_were_both_missed_still_counts(world):
    web = await world.bind(DEPLOYMENT, spec=WORKLOAD)
    async with world.running() as manager:
        await settled(manager)
        with world.proxy.when("GET", "*/works", watch=False).delay(), world.proxy.when("GET", "*/works").expire():
            await world.client.create(work(web, world.namespace))
            await world.report(web, {"replicas": 2})
        await world.until_status(web, replicas=2)


async def test_a_malformed_report_fails_only_its_own_template(world):
    await world.bind(DEPLOYMENT, "bad", WORKLOAD, {"replicas": "two"})
    good = await world.bind(DEPLOYMENT, "good", WORKLOAD, {"replicas": 2})
    async with world.running():
        await world.until_status(good, replicas=2)
        [message] = await eventually(lambda: world.messages("Deployment", "AggregateStatusFailed"))
    assert message.startswith(f"cluster {world.namespace}: status.replicas is malformed")


async def test_without_items_a_script_gets_nil_only_just_after_a_write(world):
    """The first call is slow, so its answer is collected by a later reconcile, which writes no binding."""
    await world.customize(
        WIDGET,
        """function AggregateStatus(widget, items)
            widget.status = {note = type(items), pruned = 1}
            return widget
        end""",
    )
    widget = await world.bind(WIDGET)
    async with world.running() as manager:
        await world.until_status(widget, note="nil")
        await world.client.patch(binding(widget), {"spec": {"resource": {"resourceVersion": "2"}}})
        await world.until_status(widget, note="table")
        world.proxy.requests.clear()
        await world.client.patch(binding(widget), {"spec": {"resource": {"resourceVersion": "3"}}})
        await eventually(world.writes)
        await settled(manager)
    # The last write changed nothing, since the server prunes the one field that differed.
    events = await world.client.list(Event, namespace=world.namespace, fields={"involvedObject.kind": "Widget"})
    assert [each.count for each in events] == [2]


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        (GADGET, "o.status = {note = 'x'} return o", "has no status subresource"),
        (WIDGET, "return {status = {note = 'x'}}", "must return the whole object, with its kind Widget"),
        (WIDGET, "o.status = {note = 1} return o", "status.note"),
    ],
)
async def test_a_result_that_cannot_be_written_is_reported(world, kind, body, message):
    await world.customize(kind, f"function AggregateStatus(o) {body} end")
    await world.bind(kind)
    async with world.running():
        assert message in (await eventually(lambda: world.messages(kind.split()[1], "AggregateStatusFailed")))[0]


async def test_a_slow_answer_that_cannot_be_written_is_backed_off(world, monkeypatch):
    monkeypatch.setattr(lanes, "PATIENCE", 0)
    await world.customize(GADGET, "function AggregateStatus(o) o.status = {note = 'x'} return o end")
    await world.bind(GADGET)
    with capture_logs() as logs:
        async with world.running():
            await eventually(lambda: sum("retry_in" in line for line in logs) >= 3)
    assert [line["retry_in"] for line in logs if "retry_in" in line][:3] == [0.005, 0.01, 0.02]


async def test_a_status_that_a_script_empties_is_removed(world):
    await world.customize(WIDGET, "function AggregateStatus(o, items) o.status = items[1].status return o end")
    widget = await world.bind(WIDGET, status={"note": "x"})
    async with world.running():
        await world.until_status(widget, note="x")
        await world.report(widget, {})

        async def removed():
            return await world.status(widget) is None

        await eventually(removed)


async def test_a_hanging_webhook_holds_up_only_its_own_kinds(world):
    """There is one worker. The webhook stands behind a Service, and outranks the native rules."""
    async with WebhookServer(f"hook.{world.namespace}.svc") as server:
        server.gate = anyio.Event()
        server.answer = patching({"op": "add", "path": "/status/replicas", "value": 7})
        service = manifest(reference("v1 Service", world.namespace, "hook"))
        spec = {"type": "ExternalName", "externalName": "localhost"}
        await world.client.create(ctrlrt.Unstructured.from_dict(service | {"spec": spec}))
        address = {"namespace": world.namespace, "name": "hook", "port": server.port, "path": "/interpret"}
        config = {"service": address, "caBundle": server.ca_bundle, "url": "ignored"}
        hook = webhook(clientConfig=config, rules=[rule(kind="StatefulSet")], timeoutSeconds=30)
        await world.add(ResourceInterpreterWebhookConfiguration, webhooks=[hook])
        held = [await world.bind("apps/v1 StatefulSet", f"held{number}", WORKLOAD) for number in range(3)]
        async with world.running():
            await eventually(lambda: len(server.requests) == 3)
            await world.until_status(await world.bind(DEPLOYMENT, spec=WORKLOAD, status={"replicas": 2}), replicas=2)
            server.gate.set()
            for each in held:
                await world.until_status(each, replicas=7)
        assert [url.host for url, _ in server.requests] == [f"hook.{world.namespace}.svc"] * 3
        assert not await world.messages("StatefulSet", "AggregateStatusFailed")


async def test_a_binding_is_left_alone_until_it_has_a_work(world):
    resource = reference(DEPLOYMENT, world.namespace)
    await world.client.create(ctrlrt.Unstructured.from_dict(manifest(resource, spec=WORKLOAD)))
    await world.client.create(binding(resource))
    async with world.running() as manager:
        await settled(manager)
        assert not world.writes()
        member = await world.client.create(work(resource, world.namespace))
        await world.report(resource, {"replicas": 2})
        await world.until_status(resource, replicas=2)
        await world.client.delete(member)

        async def cleared():
            return "replicas" not in await world.status(resource)

        await eventually(cleared)


async def test_a_released_dependency_s_template_is_retried_after_its_last_work_has_gone(world):
    """Once its reports are cleared, such a binding with a policy of its own looks like one that was never scheduled."""
    web = await world.bind(DEPLOYMENT, spec=WORKLOAD, status={"replicas": 2})
    async with world.running() as manager:
        await world.until_status(web, replicas=2)
        await world.client.patch(binding(web), {"spec": {"clusters": None, "placement": {}}})
        await settled(manager)
        refused = world.proxy.when("PUT", "*/status", times=1).answer(403)
        await world.client.delete(work(web, world.namespace))

        async def cleared():
            return "replicas" not in await world.status(web)

        await eventually(cleared)
    assert refused.hits


async def test_a_released_dependency_s_template_is_cleared_after_a_crash_between_the_two_writes(world):
    web = await world.bind(DEPLOYMENT, spec=WORKLOAD, status={"replicas": 2})
    async with world.running():
        await world.until_status(web, replicas=2)
    await world.client.patch(binding(web), {"spec": {"clusters": None}})
    await world.client.delete(work(web, world.namespace))
    emptied = [
        {"op": "remove", "path": "/status/aggregatedStatus"},
        {"op": "replace", "path": "/status/conditions/0/status", "value": "False"},
    ]
    await world.client.patch_status(binding(web), emptied)
    async with world.running() as manager:
        await settled(manager)
        assert "replicas" not in await world.status(web)


async def test_reports_for_a_namespace_that_has_left_are_gathered_on_its_return(world, start, control_plane):
    tenants = Tenants(control_plane)
    tenants.select(world.namespace)  # The Works' namespace is never selected.
    resource = await world.bind(DEPLOYMENT, spec=WORKLOAD, status={"replicas": 1})
    manager = await start(setup, namespace_selector=tenants.selector, under_role=True)
    await world.until_status(resource, replicas=1)

    tenants.unselect(world.namespace)
    await left(manager, world.namespace)
    await world.report(resource, {"replicas": 2})
    await settled(manager)
    assert (await world.status(resource))["replicas"] == 1

    tenants.select(world.namespace)
    await world.until_status(resource, replicas=2)
