"""A parent whose spec lists its children, its operator, and the means to look at what that has left on the server."""

import asyncio
import contextlib

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import eventually
from ctrlrt.workqueue import ExponentialBackoff

#: A child is written `place/name`. Only one at home can have an owner reference.
PLACES = ("home", "away", "cluster")


def everywhere(*names):
    return {f"{place}/{name}" for place in PLACES for name in names}


class FamilySpec(ctrlrt.Model):
    children: list[str] = []
    kept: list[str] = []
    value: str = "first"


class Family(ctrlrt.Resource, api_version="pruning.example.com/v1"):
    spec: FamilySpec = FamilySpec()
    status: ctrlrt.ReadyStatus = ctrlrt.ReadyStatus()


def is_ready(family):
    ready = ctrlrt.find_condition(family.status.conditions, "Ready")
    return bool(ready and ready.status == "True" and family.status.observed_generation == family.metadata.generation)


class Scene:
    """Two namespaces, and the ClusterRoles that are named after the first. `client` is an administrator's."""

    def __init__(self, client, home, away):
        self.client, self.home, self.away = client, home, away
        self.namespaces = [home, away]
        #: What the operator does in a pass. A test puts its own in place.
        self.reconcile = self.declare
        self.passes = 0

    def child(self, entry, value="first"):
        place, name = entry.split("/")
        if place == "cluster":
            return ClusterRole(metadata=ObjectMeta(name=f"{self.home}.{name}", labels={"value": value}))
        namespace = self.home if place == "home" else self.away
        return ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace, labels={"value": value}))

    async def name_all(self, family, children):
        for entry in family.spec.children:
            await children.ensure(self.child(entry, family.spec.value), keep=entry in family.spec.kept)

    async def declare(self, family, children):
        await self.name_all(family, children)
        await children.prune()

    def wire(self, manager, **options):
        builder = manager.controller(Family, rate_limiter=ExponentialBackoff(0.02, 0.2), **options)
        return builder.owns(ConfigMap).owns(ClusterRole)

    async def run_pass(self, family, children):
        try:
            return await self.reconcile(family, children)
        finally:
            self.passes += 1

    def setup(self, manager):
        manager.crds(Family)
        self.controller = self.wire(manager).complete_with_children(self.run_pass)

    @contextlib.asynccontextmanager
    async def operator(self, config, setup=None, **options):
        """An operator that is killed, with no time to finish anything, when the block is left."""
        manager = ctrlrt.Manager(config, namespaces=self.namespaces, **options)
        (setup or self.setup)(manager)
        started = asyncio.Event()

        async def note_start():
            started.set()

        manager.on_start(note_start)
        running = asyncio.create_task(manager.run())
        try:
            await eventually(lambda: started.is_set() or running.done())
            yield manager
        finally:
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running

    async def create(self, children, name="f", **spec):
        spec = FamilySpec(children=sorted(children), **spec)
        return await self.client.create(Family(metadata=ObjectMeta(name=name, namespace=self.home), spec=spec))

    async def family(self, name="f"):
        return await self.client.find(Family, name, namespace=self.home)

    async def edit(self, children, name="f", **spec):
        family = Family(metadata=ObjectMeta(name=name, namespace=self.home))
        return await self.client.patch(family, {"spec": {"children": sorted(children), **spec}})

    async def delete(self, name="f", **options):
        await self.client.delete(Family, name, namespace=self.home, **options)

    async def objects(self):
        found = {}
        for place, namespace in (("home", self.home), ("away", self.away)):
            for obj in await self.client.list(ConfigMap, namespace=namespace):
                found[f"{place}/{obj.metadata.name}"] = obj
        for role in await self.client.list(ClusterRole, labels="value"):
            if role.metadata.name.startswith(f"{self.home}."):
                found[f"cluster/{role.metadata.name.partition('.')[2]}"] = role
        return found

    async def uids(self):
        """Equal UIDs show that nothing was deleted, not even to be made again."""
        return {entry: obj.metadata.uid for entry, obj in (await self.objects()).items()}

    async def holds(self, entries):
        async def check():
            assert (found := set(await self.objects())) == set(entries), found
            return True

        await eventually(check)

    async def ready(self, name="f"):
        async def check():
            family = await self.family(name)
            assert is_ready(family), family.status
            return True

        await eventually(check)

    async def gone(self, name="f"):
        async def check():
            assert (family := await self.family(name)) is None, (family.metadata.finalizers, family.status)
            return True

        await eventually(check)

    async def grown(self, children, name="f", **spec):
        await self.create(children, name, **spec)
        await self.ready(name)
        return await self.uids()

    async def two_more_passes(self):
        """A controller's passes over one parent do not overlap, so the first of them has then done all its deleting."""
        for _ in range(2):
            before = self.passes
            self.controller.enqueue(ctrlrt.Request(namespace=self.home, name="f"))
            await eventually(lambda before=before: self.passes > before)
