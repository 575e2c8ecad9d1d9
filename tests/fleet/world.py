"""A test's Fleet objects, and the controller behind a fault proxy."""

import ctrlrt
from ctrlrt.api.core.v1 import Namespace
from ctrlrt.testing import eventually, program_path
from ctrlrt_fleet import api
from ctrlrt_fleet.api import Bundle, BundleDeployment
from ctrlrt_fleet.bundle import Settings, setup
from tests.fleet.objects import bundle, cluster


class World:
    def __init__(self, client, namespace, proxy, start):
        self.client, self.namespace, self.proxy, self._start = client, namespace, proxy, start
        self.homes = {}

    async def start(self, helm=None, **options):
        settings = Settings(helm_binary=helm or str(program_path("helm")))
        config = ctrlrt.Config.load(self.proxy.kubeconfig)
        self.manager = await self._start(setup, settings, config=config, install_crds=False, **options)

    async def new_namespace(self, **labels):
        made = await self.client.create(Namespace(metadata={"generate_name": "fleet-", "labels": labels}))
        return made.metadata.name

    async def create(self, kind, name, namespace=None, **fields):
        metadata = {"name": name, "namespace": namespace or self.namespace}
        return await self.client.create(kind.from_dict({"metadata": metadata, **fields}))

    async def cluster(self, name, namespace=None, alias=None, **fields):
        home = self.homes[alias or name] = await self.new_namespace()
        made = await self.client.create(cluster(name, namespace or self.namespace, home="", **fields))
        await self.client.patch_status(made, {"status": {"namespace": home}})

    async def bundle(self, name="app", **fields):
        return await self.client.create(bundle(name, self.namespace, **fields))

    async def offer(self, namespace=None):
        """Map a namespace's Bundles to the namespaces with the label `for`."""
        selectors = {"bundleSelector": {}, "namespaceSelector": {"matchLabels": {"for": self.namespace}}}
        await self.create(api.BundleNamespaceMapping, "share", namespace, **selectors)

    async def edit(self, kind, name, patch, namespace=None):
        obj = await self.client.get(kind, name, namespace=namespace or self.namespace)
        return await self.client.patch(obj, patch, guarded=False)

    async def deployment(self, cluster, name="app"):
        return await self.client.find(BundleDeployment, name, namespace=self.homes[cluster])

    async def deployed(self, cluster, name="app", check=lambda _: True):
        async def ready():
            found = await self.deployment(cluster, name)
            return found if found and check(found) else None

        return await eventually(ready)

    async def gone(self, kind, name, namespace=None):
        async def absent():
            return await self.client.find(kind, name, namespace=namespace or self.namespace) is None

        await eventually(absent)

    async def status(self, check, name="app"):
        async def reached():
            status = (await self.client.get(Bundle, name, namespace=self.namespace)).status
            return status if check(status) else None

        return await eventually(reached)

    async def error(self, name="app"):
        status = await self.status(lambda status: any(each.reason for each in status.conditions), name)
        return status.conditions[-1].message

    async def report_ready(self, cluster):
        found = await self.deployed(cluster)
        status = {"appliedDeploymentID": found.spec.deployment_id, "ready": True, "nonModified": True}
        await self.client.patch_status(found, {"status": status}, guarded=False)

    def lagging(self, plural):
        return self.proxy.when("GET", f"*/{plural}", watch=True).hold()

    async def asked_twice(self, path):
        """The first pass that read this from the server has then come to its end."""
        self.proxy.requests.clear()
        await eventually(lambda: len(self.proxy.seen("GET", path, watch=False)) >= 2)
