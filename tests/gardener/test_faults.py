"""Quiet when settled, and safe when watches lag, requests fail or the process dies."""

import itertools
import json

import pytest
import structlog.testing

from ctrlrt.testing import ManualClock, eventually
from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import markers
from tests.gardener.scene import CONFIG_MAP, DEPLOYMENT, SECRET, SERVICE


async def test_settled_objects_cause_no_write_and_after_a_restart_one_update_at_most(scene):
    await scene.manage(
        scene.manifest(CONFIG_MAP, "plain", data={"k": "v"}),
        scene.manifest(SECRET, "text", stringData={"k": "v"}),
        scene.manifest(SERVICE, "defaulted", spec={"ports": [{"port": 80}]}),
        scene.deployment("normalised", cpu=0.1),
    )
    async with scene.running(sync_period="20ms", health_sync_period="20ms"):
        await scene.reaches("DeploymentUnhealthy")
        assert not scene.proxy.seen("PUT")
        scene.proxy.requests.clear()
        await scene.client.patch_status(await scene.find(DEPLOYMENT, "normalised"), {"status": {"replicas": 1}})
        await scene.reconciles(5)
        assert scene.proxy.writes() == []

        async def periods_pass_without_reading_an_object():
            scene.proxy.requests.clear()
            await scene.reconciles(3)
            return not scene.proxy.seen(path=f"*/{scene.namespace}/*", watch=False)

        await eventually(periods_pass_without_reading_an_object)
    scene.proxy.requests.clear()
    async with scene.running(sync_period="20ms"):
        await scene.reconciles(5)
    written = [(request.method, request.path.rpartition("/")[2]) for request in scene.proxy.writes()]
    assert written == [("PUT", "text"), ("PUT", "defaulted"), ("PUT", "normalised")]


@pytest.mark.parametrize(
    ("names", "reason"),
    [([], "ResourcesHealthy"), (["Bad_Name"], "ApplyFailed"), (["twice", "twice"], "DecodingFailed")],
)
async def test_an_empty_or_failing_resource_keeps_its_status_even_over_a_restart(scene, names, reason):
    await scene.manage(*(scene.manifest(CONFIG_MAP, name) for name in names))
    async with scene.running(sync_period="20ms"):
        await scene.reaches(reason)
        scene.proxy.requests.clear()
        await scene.reconciles(2)
    async with scene.running(sync_period="20ms"):
        await scene.reconciles(2)
    assert scene.proxy.writes("*/managedresources/*") == []


async def test_a_crash_after_any_write_leaks_nothing(scene):
    """The manager dies as its n-th write lands, and the ManagedResource is deleted before the next one starts."""
    for fatal in itertools.count(1):
        await scene.manage(*(scene.manifest(CONFIG_MAP, name) for name in "ab"))
        scene.proxy.requests.clear()
        stalled = scene.stall_writes_after(fatal)
        async with scene.running():
            await eventually(lambda count=fatal: len(scene.proxy.writes()) > count)
        stalled.end()
        finished = any(each.reason == "ApplySucceeded" for each in (await scene.resource()).status.conditions)
        await scene.delete(ManagedResource, "mr")
        async with scene.running():
            await scene.is_gone(ManagedResource, "mr")
        assert await scene.client.list(CONFIG_MAP, namespace=scene.namespace) == []
        if finished:
            break
    assert fatal == 6  # The finalizer, the announcement, the list, two objects and the outcome.


async def test_a_lagging_secret_watch_prunes_nothing(scene):
    moving = scene.manifest(CONFIG_MAP, "moving")
    await scene.store(secret="t")
    await scene.manage(moving, secretRefs=[{"name": "s"}, {"name": "t"}])
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
        with scene.proxy.when(path="*/secrets", watch=True).hold():
            await scene.store(moving, secret="t")
            await scene.patch(ManagedResource, "mr", {"spec": {"secretRefs": [{"name": "t"}]}})
            await scene.holds(ManagedResource, "mr", lambda mr: mr.status.observed_generation == 2)
    assert scene.proxy.seen("DELETE") == []


async def test_a_manifest_that_moves_between_two_reads_is_not_pruned(scene):
    moving = scene.manifest(CONFIG_MAP, "moving")
    await scene.store(moving, secret="t")
    await scene.manage(secretRefs=[{"name": "s"}, {"name": "t"}])
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
        with scene.proxy.when("GET", "*/secrets/t").delay() as reading_t:
            await scene.ask_for_a_pass()
            await eventually(lambda: reading_t.hits)
            await scene.store(moving, scene.manifest(CONFIG_MAP, "new"))
            await scene.store(secret="t")
        await eventually(lambda: scene.find(CONFIG_MAP, "new"))
    assert scene.proxy.seen("DELETE") == []


async def test_an_object_marked_as_kept_at_the_last_moment_survives(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running():
        await scene.reaches("ApplySucceeded")
        with scene.proxy.when("DELETE").delay() as deleting:
            await scene.delete(ManagedResource, "mr")
            await eventually(lambda: deleting.hits)
            await scene.patch(CONFIG_MAP, "a", {"metadata": {"annotations": {markers.KEEP_OBJECT: "true"}}})
        await scene.is_gone(ManagedResource, "mr")
    assert await scene.find(CONFIG_MAP, "a")


async def test_an_adopted_object_is_listed_only_once_updated(scene):
    for name in ("refused", "taken"):
        await scene.create(scene.manifest(CONFIG_MAP, name))
    scene.proxy.when("PUT", "*/taken", times=2).answer(409)
    scene.proxy.when("PUT", "*/refused").answer(403)
    await scene.manage(*(scene.manifest(CONFIG_MAP, name) for name in ("new", "refused", "taken")))
    async with scene.running():
        failed = await scene.reaches("ApplyFailed")
        status = (await scene.resource()).status
        assert failed.message == (
            "Could not apply all new resources: "
            f'error during apply of object "v1/ConfigMap/{scene.namespace}/refused": the fault proxy gave this answer'
        )
        assert (await scene.listed(), status.observed_generation, status.secrets_data_checksum) == (
            ["new", "taken"],
            0,
            None,
        )
        await scene.delete(ManagedResource, "mr")
        await scene.is_gone(ManagedResource, "mr")
    assert [obj.metadata.name for obj in await scene.client.list(CONFIG_MAP, namespace=scene.namespace)] == ["refused"]


async def test_a_failed_deletion_is_pending_and_holds_up_the_rest(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "old"))
    async with scene.running():
        await scene.reaches("ApplySucceeded")
        with scene.proxy.when("DELETE").answer(403):
            await scene.store(scene.manifest(CONFIG_MAP, "new"))
            await scene.reaches("DeletionPending", '/old" is still pending: the fault proxy')
            assert (await scene.listed(), await scene.find(CONFIG_MAP, "new")) == (["old"], None)
        await scene.is_gone(CONFIG_MAP, "old")


async def test_a_failed_release_keeps_the_entry_until_it_works(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running():
        await scene.reaches("ApplySucceeded")
        with scene.proxy.when("PATCH", "*/configmaps/a").answer(403):
            await scene.store(scene.manifest(CONFIG_MAP, "a", {"annotations": {markers.MODE: "Ignore"}}))
            await scene.reaches("ReleaseOfOrphanedResourcesFailed", "Could not release all orphaned resources")
            assert await scene.listed() == ["a"]
        await scene.reaches("ApplySucceeded")
    assert (await scene.listed(), (await scene.find(CONFIG_MAP, "a")).metadata.annotations) == ([], {})


async def test_nothing_is_created_that_cannot_be_listed(scene):
    annotations = {"annotations": {"big": "x" * 250_000}}
    for number in range(4):
        manifests = (scene.manifest(CONFIG_MAP, f"{name}{number}", annotations) for name in "abcd")
        await scene.store(*manifests, secret=f"s{number}")
    await scene.manage(secretRefs=[{"name": f"s{number}"} for number in range(4)])
    async with scene.running():
        await scene.reaches("ApplyFailed", "error listing the new objects in the status")
    assert scene.proxy.seen("POST", "*/configmaps") == []


async def test_a_pass_that_runs_out_of_time_says_so(scene):
    clock = ManualClock()
    hanging = scene.proxy.when("POST", "*/configmaps").silence()
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running(clock):
        await eventually(lambda: hanging.hits)
        await clock.advance(56)
        await scene.reaches("ApplyFailed", "ran out of time")
    assert await scene.listed() == ["a"]


async def test_a_secrets_values_reach_no_log_and_no_status(scene):
    applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}}
    refusal = {"kind": "Status", "code": 400, "reason": "BadRequest", "message": "a webhook dislikes hunter2"}
    scene.proxy.when("POST", "*/secrets", times=1).answer(400, refusal)
    await scene.manage(
        scene.manifest(SECRET, "refused", applied, stringData={"k": "hunter2"}),
        scene.manifest(SECRET, "unencoded", data={"k": "hunter2!"}),
        scene.manifest(SECRET, "shapeless", {"finalizers": "hunter2"}),
    )
    with structlog.testing.capture_logs() as logs:
        async with scene.running():
            await scene.reaches("ApplyFailed", "metadata.finalizers")
            await scene.reconciles(1)
    statuses = [request.json() for request in scene.proxy.writes("*/status")]
    assert "/refused" in json.dumps(statuses) and "/unencoded" in repr(logs)
    assert "hunter2" not in repr([logs, statuses])


async def test_a_manifest_with_an_unknown_field_is_applied_without_it(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "c", data={"k": "1"}, colour="red"))
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
        await scene.store(scene.manifest(CONFIG_MAP, "c", data={"k": "2"}, colour="red"))
        await scene.holds(CONFIG_MAP, "c", lambda obj: obj["data"] == {"k": "2"})


async def test_a_pass_stops_if_the_resource_is_edited_before_its_announcement(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "unwanted"))
    announcing = scene.proxy.when("PATCH", "*/managedresources/mr/status", times=1).delay()
    async with scene.running():
        await eventually(lambda: announcing.hits)
        await scene.patch(ManagedResource, "mr", {"spec": {"secretRefs": []}})
        announcing.end()
        await scene.holds(ManagedResource, "mr", lambda mr: mr.status.observed_generation == 2)
    assert scene.proxy.seen("POST", "*/configmaps") == []
