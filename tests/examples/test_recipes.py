"""The code of docs/recipes.md keeps the promises that the page makes."""

import threading
from contextlib import asynccontextmanager
from datetime import timedelta

import anyio
import pytest

import ctrlrt
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.coordination.v1 import Lease
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import ManualClock, eventually, settled
from tests.test_docs import load

recipes = load("docs/recipes.md", None)


@pytest.fixture
def running(config, namespace):
    """Runs a manager that is killed at the end of the block: its reconciles are cancelled where they stand."""

    @asynccontextmanager
    async def running(add, *arguments, **options):
        manager = ctrlrt.Manager(config, namespaces=[namespace], **options)
        add(manager, *arguments)
        with anyio.CancelScope() as life:
            async with manager:
                yield manager
                life.cancel()
                await anyio.sleep_forever()

    return running


@pytest.fixture(autouse=True)
def crds(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(kind) for kind in (recipes.Queue, recipes.Restore, recipes.Zone)])


async def read(client, obj):
    return await client.find(type(obj), obj.metadata.name, namespace=obj.metadata.namespace)


def true_conditions(obj):
    return {condition.type for condition in obj.status.conditions if condition.status == "True"}


class Cloud:
    """It forgets idempotency keys at once, and stops its caller for good the first time that it reaches `fatal`."""

    def __init__(self, fatal=None):
        self.queues, self.made, self.fatal, self.reached = {}, 0, fatal, anyio.Event()

    async def _point(self, name):
        if name == self.fatal and not self.reached.is_set():
            self.reached.set()
            await anyio.sleep_forever()

    async def create_queue(self, *, idempotency_key, tag):
        await self._point("before create")
        self.made += 1
        self.queues[url := f"queue-{self.made}"] = tag
        await self._point("after create")
        return url

    async def find_queue(self, *, tag):
        return next((url for url, its_tag in self.queues.items() if its_tag == tag), None)

    async def delete_queue(self, url):
        await self._point("before delete")
        del self.queues[url]
        await self._point("after delete")


@pytest.fixture
async def queue(client, namespace):
    return await client.create(recipes.Queue(metadata=ObjectMeta(name="orders", namespace=namespace)))


@pytest.mark.parametrize("fatal", ["before create", "after create"])
@pytest.mark.parametrize("deleted_meanwhile", [False, True])
async def test_a_crash_while_a_queue_is_made(running, client, namespace, queue, fatal, deleted_meanwhile):
    cloud = Cloud(fatal)
    async with running(recipes.add_queues, cloud):
        await cloud.reached.wait()
    assert (await read(client, queue)).status.url == ""
    if deleted_meanwhile:
        await client.delete(queue)
    async with running(recipes.add_queues, cloud) as manager:
        await settled(manager)
    queue = await read(client, queue)
    if deleted_meanwhile:
        assert (queue, cloud.queues) == (None, {})
    else:
        assert (list(cloud.queues), queue.status.url, true_conditions(queue)) == (["queue-1"], "queue-1", {"Ready"})
        assert (await client.get(ConfigMap, "orders", namespace=namespace)).data == {"url": "queue-1"}


@pytest.mark.parametrize("fatal", ["before delete", "after delete"])
async def test_a_crash_while_a_queue_is_deleted(running, client, queue, fatal):
    cloud = Cloud(fatal)
    async with running(recipes.add_queues, cloud) as manager:
        await settled(manager)
        await client.delete(queue)
        await cloud.reached.wait()
    async with running(recipes.add_queues, cloud) as manager:
        await settled(manager)
    assert (await read(client, queue), cloud.queues, cloud.made) == (None, {}, 1)


async def test_a_queue_that_vanishes_from_the_cloud_is_made_again(start, client, queue, clock):
    cloud = Cloud()
    manager = await start(lambda manager: recipes.add_queues(manager, cloud), clock=clock, under_role=True)
    await settled(manager)
    cloud.queues.clear()
    await clock.advance(600)
    await settled(manager)
    assert (await read(client, queue)).status.url == "queue-2"


@pytest.fixture
async def restore(client, namespace):
    metadata = ObjectMeta(name="monday", namespace=namespace)
    return await client.create(recipes.Restore(metadata=metadata, spec=recipes.RestoreSpec(backup="b1")))


async def jobs(client, restore):
    found = await client.list(Job, namespace=restore.metadata.namespace)
    return {job.spec.template.spec.containers[0].args[0]: job for job in found if not job.metadata.deletion_timestamp}


async def end(client, restore, step, *, failed=False):
    """Write the status that the Job controller would."""
    time = "2030-01-01T00:00:00Z"
    types = ("FailureTarget", "Failed") if failed else ("SuccessCriteriaMet", "Complete")
    status = {"startTime": time, "conditions": [{"type": each, "status": "True"} for each in types]}
    status |= {"failed": 1} if failed else {"succeeded": 1, "completionTime": time}
    await client.patch_status((await jobs(client, restore))[step], {"status": status})


async def test_a_restore_goes_on_after_a_restart_at_each_step(running, client, restore):
    began, uids = ManualClock().now().replace(microsecond=0), {}

    async def run_at(seconds):
        async with running(recipes.add_restores, clock=ManualClock(began + timedelta(seconds=seconds))) as manager:
            await settled(manager)
        return await read(client, restore)

    for number, step in enumerate(recipes.STEPS):
        restore = await run_at(1000 * number)
        assert (restore.status.done, true_conditions(restore)) == (list(uids), {"Reconciling"})
        assert restore.status.deadline == began + timedelta(hours=1)
        found = await jobs(client, restore)
        assert found[step].spec.active_deadline_seconds == 3600 - 1000 * number
        uids[step] = found[step].metadata.uid
        assert {name: job.metadata.uid for name, job in found.items()} == uids
        await end(client, restore, step)
    # The last Job ended in time, though the operator hears of it late. A later start must not begin again.
    for seconds in (4000, 5000):
        restore = await run_at(seconds)
        assert (restore.status.done, true_conditions(restore)) == (list(recipes.STEPS), {"Ready"})
        assert await jobs(client, restore) == {}


async def test_a_restore_stalls_at_its_deadline_though_it_was_restarted(running, start, client, restore, clock):
    async with running(recipes.add_restores, clock=clock) as manager:
        await settled(manager)
    await clock.advance(3000)
    manager = await start(recipes.add_restores, clock=clock, under_role=True)
    await settled(manager)
    await clock.advance(590)
    await settled(manager)
    assert true_conditions(await read(client, restore)) == {"Reconciling"}
    await clock.advance(10)
    await settled(manager)
    assert true_conditions(await read(client, restore)) == {"Stalled"}
    await end(client, restore, "fetch")
    await settled(manager)
    assert true_conditions(await read(client, restore)) == {"Stalled"}
    assert list(await jobs(client, restore)) == ["fetch"]


async def test_a_failed_step_stalls_a_restore(start, client, restore):
    manager = await start(recipes.add_restores)
    await settled(manager)
    await end(client, restore, "fetch", failed=True)
    await settled(manager)
    assert true_conditions(await read(client, restore)) == {"Stalled"}
    assert list(await jobs(client, restore)) == ["fetch"]


class Dns:
    """A call for the host `slow` blocks until it is released."""

    def __init__(self):
        self.calls, self.released = [], threading.Event()

    def upsert(self, host, address, *, timeout):
        self.calls.append(host)
        if host == "slow":
            self.released.wait(30)


def zone(namespace, name, *hosts):
    return recipes.Zone(
        metadata=ObjectMeta(name=name, namespace=namespace), addresses=dict.fromkeys(hosts, "192.0.2.1")
    )


async def test_a_blocked_call_holds_up_no_other_zone_and_a_time_out_ends_its_thread(start, client, namespace, clock):
    dns = Dns()
    await start(lambda manager: recipes.add_zones(manager, dns), clock=clock)
    await client.create(zone(namespace, "a", "slow", "then"))
    await eventually(lambda: dns.calls == ["slow"])
    await client.create(zone(namespace, "b", "other"))
    await eventually(lambda: dns.calls == ["slow", "other"])
    await clock.advance(70)
    assert dns.calls == ["slow", "other"]
    dns.released.set()

    async def retried():
        await clock.advance(0.1)
        return "then" in dns.calls

    await eventually(retried)
    assert dns.calls == ["slow", "other", "slow", "then"]


async def test_no_call_begins_once_the_lease_is_lost(config, client, namespace):
    dns = Dns()
    election = ctrlrt.LeaderElection(id="zones", namespace=namespace, retry_period=0.1)
    manager = ctrlrt.Manager(config, namespaces=[namespace], leader_election=election)
    recipes.add_zones(manager, dns)
    await client.create(zone(namespace, "a", "slow", "then"))

    async def release_on_loss():
        try:
            await anyio.sleep_forever()
        finally:
            dns.released.set()

    manager.add(release_on_loss)
    with pytest.raises(ctrlrt.LeaseLost):
        async with manager:
            await eventually(lambda: dns.calls == ["slow"])
            lease = await client.get(Lease, "zones", namespace=namespace)
            await client.patch(lease, {"spec": {"holderIdentity": "another"}}, guarded=False)
            await anyio.sleep_forever()
    assert dns.calls == ["slow"]
