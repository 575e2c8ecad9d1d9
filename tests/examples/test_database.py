import itertools
from pathlib import Path

import pytest

import ctrlrt
from ctrlrt.api.apps.v1 import StatefulSet
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.core.v1 import ConfigMap, Secret, Service
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.policy.v1 import PodDisruptionBudget
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import crash_after_each_write, settled
from examples import database
from examples.database import Database, DatabaseSpec

KINDS = (Secret, ConfigMap, Service, ClusterRole, Job, StatefulSet, PodDisruptionBudget)
NOW = "2026-01-01T00:00:00Z"


class Scene:
    """One Database, and what its user does and sees."""

    def __init__(self, client, namespace, name="shop"):
        self.client, self.namespace, self.name = client, namespace, name
        self.unique = f"database.{namespace}.{name}"

    async def create(self, **spec):
        await self.set_certificate("one")
        metadata = ObjectMeta(name=self.name, namespace=self.namespace)
        spec = DatabaseSpec(image="db:1", tls_secret="tls", **spec)
        return await self.client.create(Database(metadata=metadata, spec=spec))

    async def set_certificate(self, text):
        metadata = ObjectMeta(name="tls", namespace=self.namespace)
        await self.client.ensure(Secret(metadata=metadata, string_data={"tls.crt": text}))

    async def get(self, kind, suffix=""):
        return await self.client.get(kind, self.name + suffix, namespace=self.namespace)

    async def edit(self, **spec):
        await self.client.patch(await self.get(Database), {"spec": spec}, guarded=False)

    async def state(self):
        return ctrlrt.health(await self.get(Database)).state

    async def children(self):
        found = set()
        for kind in KINDS:
            for obj in await self.client.list(kind, **({} if kind is ClusterRole else {"namespace": self.namespace})):
                if obj.metadata.name == self.unique or obj.metadata.name.partition(".")[0] == self.name:
                    found.add((kind, obj.metadata.name))
        if await self.client.find(ConfigMap, self.unique, namespace="kube-public"):
            found.add((ConfigMap, self.unique))
        return found

    def wanted(self, *kinds, users=()):
        return (
            {(kind, self.name) for kind in (ConfigMap, Service, Job, *kinds)}
            | {(Secret, f"{self.name}.admin"), (ConfigMap, self.unique), (ClusterRole, self.unique)}
            | {(Secret, f"{self.name}.user.{user}") for user in users}
        )

    async def finish_migration(self):
        """For a control plane without workloads, where the test decides when the Job ends."""
        job = await self.get(Job)
        if not job.status.conditions:
            conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
            status = {"startTime": NOW, "completionTime": NOW, "succeeded": 1, "conditions": conditions}
            await self.client.patch_status(job, {"status": status})


@pytest.fixture(scope="module")
def databases(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Database)])


def test_it_fits_in_a_hundred_lines():
    assert len(Path(database.__file__).read_text().splitlines()) <= 100


async def test_databases_of_one_name_share_nothing(databases, start, control_plane, client, namespace, buckets):
    control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": (other := f"{namespace}-a")}})
    # Joined by a hyphen, the last two would have the same name.
    scenes = [Scene(client, namespace, "shop"), Scene(client, other, "shop"), Scene(client, namespace, "a-shop")]
    manager = await start(database.setup, namespaces=[namespace, other, "kube-public"])
    first, doomed, last = [await scene.create() for scene in scenes]
    await settled(manager)
    assert [await scene.children() for scene in scenes] == [scene.wanted() for scene in scenes]

    await client.delete(doomed)
    await settled(manager)
    assert not await client.find(Database, "shop", namespace=other)
    assert scenes[1].unique not in {name for _, name in await scenes[1].children()}
    assert [await scene.children() for scene in scenes[::2]] == [scene.wanted() for scene in scenes[::2]]
    assert buckets() == {first.metadata.uid, last.metadata.uid}


@pytest.mark.parametrize("change", ["create", "upgrade"])
async def test_it_converges_after_a_crash_at_any_write(databases, client, namespace, buckets, change):
    scenes, uids, passwords = (Scene(client, namespace, f"db{n}") for n in itertools.count()), set(), []
    scene = None

    async def reconcile(own):
        db = await own.get(Database, scene.name, namespace=namespace)
        await database.reconcile(db, ctrlrt.Children(own, db, owns=KINDS))

    async def reconcile_and_migrate(own):
        await reconcile(own)
        passwords.append((await scene.get(Secret, ".admin")).data)
        if await client.find(Job, scene.name, namespace=namespace):
            await scene.finish_migration()
            await reconcile(own)

    async def arrange():
        nonlocal scene
        scene = next(scenes)
        passwords.clear()
        spec = {"users": {"ann"}} if change == "create" else {"users": {"bob"}, "min_available": 1}
        uids.add((await scene.create(**spec)).metadata.uid)
        if change == "upgrade":
            await reconcile_and_migrate(client)
            assert await scene.children() == scene.wanted(StatefulSet, PodDisruptionBudget, users=["bob"])
            await scene.edit(image="db:2", users=["ann"], minAvailable=None)
        return client

    async def check(_):
        assert await scene.children() == scene.wanted(StatefulSet, users=["ann"])
        for kind in (Job, StatefulSet):
            image = (await scene.get(kind)).spec.template.spec.containers[0].image
            assert image == ("db:1" if change == "create" else "db:2")
        assert all(password == passwords[0] for password in passwords)
        assert buckets() == uids

    assert await crash_after_each_write(arrange, reconcile_and_migrate, check) >= 6
