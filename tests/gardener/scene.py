"""One ManagedResource named `mr` with a Secret named `s`, and a manager that reaches them through a fault proxy."""

import contextlib
import json

import anyio

import ctrlrt
from ctrlrt.testing import eventually
from ctrlrt.testing._faults import Selection
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import Settings, markers, setup

CONFIG_MAP = ctrlrt.GroupVersionKind("", "v1", "ConfigMap")
SECRET = ctrlrt.GroupVersionKind("", "v1", "Secret")
SERVICE = ctrlrt.GroupVersionKind("", "v1", "Service")
DEPLOYMENT = ctrlrt.GroupVersionKind("apps", "v1", "Deployment")
FINALIZER = "resources.gardener.cloud/gardener-resource-manager"


def crd(kind, plural):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": kind.group, "scope": "Namespaced", "names": {"kind": kind.kind, "plural": plural}}
    spec["versions"] = [{"name": kind.version, "served": True, "storage": True, "schema": schema}]
    metadata = {"name": f"{plural}.{kind.group}", "annotations": {"api-approved.kubernetes.io": "unapproved, a test"}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }


class Scene:
    def __init__(self, client, proxy, namespace):
        self.client, self.proxy, self.namespace = client, proxy, namespace

    @contextlib.asynccontextmanager
    async def running(self, clock=None, **settings):
        """The manager ends as in a crash, with no reconcile left to finish."""
        config = ctrlrt.Config.load(self.proxy.kubeconfig)
        self.manager = ctrlrt.Manager(config, namespaces=[self.namespace], clock=clock)
        setup(self.manager, Settings(**settings))
        with anyio.CancelScope() as kill:
            async with self.manager:
                yield
                kill.cancel()

    def stall_writes_after(self, count):
        def is_too_late(request):
            return request.method != "GET" and len(self.proxy.writes()) > count

        return Selection(is_too_late, None, self.proxy._add).silence()

    def manifest(self, kind, name, metadata=None, **rest):
        metadata = {"name": name, "namespace": self.namespace, **(metadata or {})}
        return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, **rest}

    def deployment(self, name, replicas=1, cpu="1"):
        container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}
        template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
        return self.manifest(DEPLOYMENT, name, spec=spec)

    async def create(self, obj):
        return await self.client.create(ctrlrt.Unstructured.from_dict(obj))

    async def find(self, kind, name):
        return await self.client.find(kind, name, namespace=self.namespace)

    async def patch(self, kind, name, patch):
        obj = await self.client.get(kind, name, namespace=self.namespace)
        return await self.client.patch(obj, patch, guarded=False)

    async def delete(self, kind, name):
        await self.client.delete(kind, name, namespace=self.namespace)

    async def store(self, *manifests, secret="s"):
        data = {"stringData": {"objects.json": "".join(map(json.dumps, manifests))}}
        if await self.find(SECRET, secret):
            await self.patch(SECRET, secret, data)
        else:
            await self.create(self.manifest(SECRET, secret, **data))

    async def manage(self, *manifests, metadata=None, **spec):
        await self.store(*manifests)
        await self.create(
            self.manifest(ManagedResource.gvk, "mr", metadata, spec={"secretRefs": [{"name": "s"}], **spec})
        )

    async def resource(self):
        return await self.find(ManagedResource, "mr")

    async def listed(self):
        return [entry.name for entry in (await self.resource()).status.resources]

    async def reaches(self, reason, saying=""):
        """Wait for a condition with this reason, and return it."""

        async def check():
            conditions = (await self.resource()).status.conditions
            found = [each for each in conditions if each.reason == reason and saying in each.message]
            assert found, [(each.reason, each.message) for each in conditions]
            return found[0]

        return await eventually(check)

    async def holds(self, kind, name, test):
        """Wait until the object passes the test."""

        async def check():
            obj = await self.client.get(kind, name, namespace=self.namespace)
            assert test(obj), obj
            return obj

        return await eventually(check)

    async def carries(self, kind, name, finalizers):
        await self.holds(kind, name, lambda obj: obj.metadata.finalizers == finalizers)

    async def ask_for_a_pass(self):
        with contextlib.suppress(ctrlrt.NotFound):
            await self.annotate({markers.OPERATION: "reconcile"})

    async def annotate(self, annotations):
        await self.patch(ManagedResource, "mr", {"metadata": {"annotations": annotations}})

    async def is_gone(self, kind, name):
        """Wait for that, asking for passes rather than waiting out the pause between two."""

        async def check():
            await self.ask_for_a_pass()
            return await self.find(kind, name) is None

        await eventually(check)

    async def reconciles(self, more, controller="managed-resource"):
        """Wait until so many more have ended."""
        wanted = self.reconciled(controller) + more
        await eventually(lambda: self.reconciled(controller) >= wanted)

    def reconciled(self, controller="managed-resource"):
        series = "controller_runtime_reconcile_time_seconds_count"
        return self.manager.metrics.get_sample_value(series, {"controller": controller})
