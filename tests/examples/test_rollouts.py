"""The examples that run Pods, with Kubernetes' own workload controllers. No test here writes a status."""

import pytest

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment, StatefulSet
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.core.v1 import ConfigMap, Event, Pod, Secret, Service
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.policy.v1 import PodDisruptionBudget
from ctrlrt.testing import ControlPlane, eventually, settled, simulate_image
from examples import database, webapp
from examples.database import Database
from examples.webapp import WebApp, WebAppSpec
from tests.examples.test_database import Scene


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane(workloads=True) as plane:
        yield plane


async def serving(client, service):
    """The images of the ready Pods behind a Service."""
    pods = await client.list(Pod, namespace=service.metadata.namespace, labels=service.spec.selector)
    return [pod.spec.containers[0].image for pod in pods if ctrlrt.health(pod).ready]


async def test_a_web_app_from_creation_through_a_failed_rollout_to_a_good_one(start, client, namespace):
    manager = await start(webapp.setup, under_role=True)

    async def get(kind):
        return await client.get(kind, "shop", namespace=namespace)

    async def edit(kind, **spec):
        await client.patch(await get(kind), {"spec": spec}, guarded=False)

    async def outcome():
        await settled(manager)
        return ctrlrt.health(await get(WebApp)).state, await serving(client, await get(Service))

    async def has_failed():
        return ctrlrt.health(await get(WebApp)).state == "Failed"

    metadata = ObjectMeta(name="shop", namespace=namespace)
    app = await client.create(WebApp(metadata=metadata, spec=WebAppSpec(image="shop:1", replicas=2)))
    assert await outcome() == ("Ready", ["shop:1", "shop:1"])
    assert (await get(Service)).spec.ports[0].target_port == 8080

    await simulate_image(client, namespace, "shop:2", "crash")
    await edit(WebApp, image="shop:2")
    assert await outcome() == ("Progressing", ["shop:1", "shop:1"])

    await edit(Deployment, progressDeadlineSeconds=1)  # By default Kubernetes gives up after ten minutes.
    await eventually(has_failed)
    assert await outcome() == ("Failed", ["shop:1", "shop:1"])
    stalled = ctrlrt.find_condition((await get(WebApp)).status.conditions, "Stalled")
    assert stalled.reason == "ChildFailed"
    assert "Deployment" in stalled.message

    await edit(Deployment, progressDeadlineSeconds=None)
    await edit(WebApp, image="shop:3")
    assert await outcome() == ("Ready", ["shop:3", "shop:3"])

    async def gone():
        return not any([await client.list(kind, namespace=namespace) for kind in (WebApp, Deployment, Service, Pod)])

    await client.delete(app)
    await eventually(gone)
    events = await eventually(lambda: client.list(Event, namespace=namespace, fields={"reason": "Deregistered"}))
    assert [event.involved_object.kind for event in events] == ["WebApp"]


async def test_a_database_from_creation_to_deletion(start, client, namespace, buckets):
    manager = await start(database.setup, under_role=True, namespaces=[namespace, "kube-public"])
    scene = Scene(client, namespace)

    async def after(step):
        await step
        await settled(manager)
        return await scene.state(), await serving(client, await scene.get(Service))

    async def first_pod():
        return (await scene.get(Pod, "-0")).metadata.uid

    # The migration comes before the rollout.
    await simulate_image(client, namespace, "db:1", "hang")
    assert await after(scene.create(users={"ann"})) == ("Progressing", [])
    assert await scene.children() == scene.wanted(users=["ann"])
    assert await after(simulate_image(client, namespace, "db:1", "run")) == ("Ready", ["db:1"])
    passwords = [(await scene.get(Secret, suffix)).data for suffix in (".admin", ".user.ann")]
    first = await first_pod()

    # Growing, renaming a child and shrinking restart no Pod.
    assert await after(scene.edit(replicas=3, minAvailable=2, users=["ann", "bob"])) == ("Ready", ["db:1"] * 3)
    assert await scene.children() == scene.wanted(StatefulSet, PodDisruptionBudget, users=["ann", "bob"])
    assert await after(scene.edit(users=["ann", "rob"])) == ("Ready", ["db:1"] * 3)
    assert await scene.children() == scene.wanted(StatefulSet, PodDisruptionBudget, users=["ann", "rob"])
    assert await after(scene.edit(replicas=1, minAvailable=None, users=["ann"])) == ("Ready", ["db:1"])
    assert await scene.children() == scene.wanted(StatefulSet, users=["ann"])
    assert await first_pod() == first

    # New settings roll the Pods, as does a new certificate. Neither repeats the migration.
    job = await scene.get(Job)
    assert await after(scene.edit(settings={"CACHE": "1Gi"})) == ("Ready", ["db:1"])
    assert (await scene.get(ConfigMap)).data == {"CACHE": "1Gi"}
    assert (second := await first_pod()) != first
    assert await after(scene.set_certificate("two")) == ("Ready", ["db:1"])
    assert await first_pod() != second
    assert (await scene.get(Job)).metadata.uid == job.metadata.uid

    # A Job's template is immutable, so each image gets a new Job. The old Pods stay until one succeeds.
    await simulate_image(client, namespace, "db:broken", "crash")
    assert await after(scene.edit(image="db:broken")) == ("Failed", ["db:1"])
    assert await after(scene.edit(image="db:2")) == ("Ready", ["db:2"])
    assert [(await scene.get(Secret, suffix)).data for suffix in (".admin", ".user.ann")] == passwords
    db = await scene.get(Database)
    assert buckets() == {db.metadata.uid}

    async def gone():
        left = [await client.list(kind, namespace=namespace) for kind in (Database, Pod)]
        return not any(left) and not await scene.children()

    await client.delete(db)
    await eventually(gone)
    assert buckets() == set()
    assert await client.find(Secret, "tls", namespace=namespace)
