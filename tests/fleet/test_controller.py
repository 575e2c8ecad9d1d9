"""The controller on a real API server, under the faults that scenarios cannot stage."""

import gzip
import hashlib

import pytest

from ctrlrt.api.core.v1 import Namespace
from ctrlrt.testing import eventually, settled
from ctrlrt_fleet import api
from ctrlrt_fleet.api import Bundle, BundleDeployment, Cluster, Content, GitRepo, ImageScan
from tests.fleet.objects import bundle, cluster
from tests.selecting import Tenants, left

BROKEN = {"rolloutStrategy": {"maxUnavailable": "some"}}
DEV = [{"clusterSelector": {"matchLabels": {"env": "dev"}}}]


async def test_values_and_content_arrive_whole_and_a_restart_writes_nothing(world):
    await world.start()
    await world.cluster("a")
    values = {"name": "${ .ClusterName }", "null": None, "gone": 1, "big": 1.2345678901234567e19}
    await world.bundle(files={"a.txt": f"<{world.namespace}>"}, helm={"values": values})
    name = (await world.deployed("a")).spec.deployment_id.partition(":")[0]
    content = gzip.decompress((await world.client.get(Content, name)).content)
    assert f"s-{hashlib.sha256(content).hexdigest()}".startswith(name)
    await world.edit(Bundle, "app", [{"op": "add", "path": "/spec/helm/values/gone", "value": None}])
    changed = await world.deployed("a", check=lambda found: found.spec.options["helm"]["values"]["gone"] is None)
    assert changed.spec.options["helm"]["values"] == {
        "name": "a",
        "null": None,
        "gone": None,
        "big": 12345678901234567000,
    }
    await world.report_ready("a")
    await world.status(lambda status: status.summary.ready == 1)
    world.manager.stop()
    world.proxy.requests.clear()
    await world.start()
    await settled(world.manager)
    assert world.proxy.writes() == []


async def test_edits_by_hand_are_repaired_and_a_random_template_settles(world):
    await world.start()
    await world.cluster("a")
    await world.bundle(helm={"values": {"v": "${ uuidv4 }"}})
    before = await world.deployed("a")
    edit = {"metadata": {"labels": {api.BUNDLE_NAME_LABEL: None}}, "spec": {"options": {"namespace": "edited"}}}
    await world.client.patch(before, edit, guarded=False)
    await world.edit(Bundle, "app", {"metadata": {"labels": {"team": "blue"}}, "spec": {"dependsOn": []}})
    after = await world.deployed("a", check=lambda found: "team" in found.metadata.labels)
    assert (after.spec, after.metadata.labels[api.BUNDLE_NAME_LABEL]) == (before.spec, "app")


async def test_a_rollout_keeps_its_limit_with_lost_replies_and_a_lagging_watch(world):
    for name in "abc":
        await world.cluster(name)
    await world.bundle(rolloutStrategy={"maxUnavailable": 1})
    await world.start()
    for name in "abc":
        await world.report_ready(name)
    await world.status(lambda status: status.summary.ready == 3)
    with world.lagging("bundledeployments"):
        lost = world.proxy.when("PATCH", "*/bundledeployments/app", times=2).drop_reply()
        await world.edit(Bundle, "app", {"spec": {"defaultNamespace": "new"}})
        await world.status(lambda status: status.observed_generation == 2)
    await world.status(lambda status: status.summary.out_of_sync == 2)
    assert lost.hits == 2
    assert ["defaultNamespace" in (await world.deployment(name)).spec.options for name in "abc"] == [True, False, False]


async def test_an_unseen_git_repo_keeps_its_bundle_and_scan(world):
    await world.start()
    with world.lagging("gitrepos"):
        repo = await world.create(GitRepo, "repo")
        await world.create(ImageScan, "scan", spec={"gitrepoName": "repo"})
        await world.bundle(labels={api.REPO_LABEL: "repo"})
        await world.status(lambda status: status.conditions)
    await settled(world.manager)
    assert not world.proxy.seen("DELETE")
    await world.client.delete(repo)
    await world.gone(ImageScan, "scan")
    await world.gone(Bundle, "app")


async def test_an_unseen_group_keeps_its_deployments(world):
    await world.cluster("a")
    await world.bundle()
    await world.start()
    await world.deployed("a")
    with world.lagging("clustergroups"):
        await world.create(api.ClusterGroup, "all", spec={"selector": {}})
        await world.edit(Bundle, "app", {"spec": {"targets": [{"clusterGroup": "all"}]}})
        await world.asked_twice("*/clustergroups")
    await world.status(lambda status: status.observed_generation == 2)
    assert not world.proxy.seen("DELETE")
    assert (await world.deployment("a")).metadata.generation == 1


async def test_an_unseen_bundle_keeps_its_deployments(world):
    await world.cluster("a")
    first = await world.bundle()
    await world.start()
    made = await world.deployed("a")
    await world.client.delete(first)
    await world.gone(BundleDeployment, "app", world.homes["a"])
    await settled(world.manager)
    with world.lagging("bundles"):
        await world.bundle()
        made.metadata.resource_version = ""
        await world.client.create(made)  # As another replica would.
        await world.asked_twice("*/bundles/app")
    await world.status(lambda status: status.summary.wait_applied == 1)
    assert (await world.deployment("a")).metadata.uid == made.metadata.uid


async def test_the_deployments_of_bundles_in_other_namespaces_are_left_alone(world):
    await world.cluster("a")
    doomed = await world.bundle()
    await world.start()
    await world.deployed("a")
    world.manager.stop()
    await world.start(namespaces=[await world.new_namespace()])
    await world.client.delete(doomed)
    await world.report_ready("a")
    await settled(world.manager)
    assert await world.deployment("a")


async def test_a_namespace_that_leaves_loses_no_deployment_and_catches_up_on_return(world, control_plane):
    tenants, far = Tenants(control_plane), await world.new_namespace(**{"for": world.namespace})
    await world.offer()
    for name in "ab":
        await world.cluster(name, far, labels={"env": "dev"})  # Their namespace is never selected.
    await world.bundle(targets=DEV)
    tenants.select(world.namespace)
    await world.start(namespace_selector=tenants.selector, under_role=True)
    await world.status(lambda status: status.summary.wait_applied == 2)
    await world.edit(Bundle, "app", {"spec": BROKEN})
    await world.error()

    tenants.unselect(world.namespace)
    await left(world.manager, world.namespace)
    await world.edit(Cluster, "b", {"metadata": {"labels": {"env": "prod"}}}, far)
    await world.report_ready("a")
    await settled(world.manager)
    assert await world.deployment("b")

    tenants.select(world.namespace)
    await world.gone(BundleDeployment, "app", world.homes["b"])
    assert await world.deployment("a")


async def test_only_a_changed_cluster_leaves_a_bundle_that_is_in_error(world):
    far = await world.new_namespace(**{"for": world.namespace})
    await world.offer()
    await world.cluster("a", labels={"env": "dev"})
    await world.cluster("a", far, alias="namesake", labels={"env": "dev"})
    await world.cluster("b")
    await world.bundle()
    await world.start()
    await world.status(lambda status: status.summary.wait_applied == 3)
    await world.edit(Bundle, "app", {"spec": {"targets": DEV, **BROKEN}})
    assert (await world.error()).startswith("invalid maxUnavailable, ")
    await world.edit(Cluster, "a", {"metadata": {"labels": {"env": "prod"}}}, far)
    await world.gone(BundleDeployment, "app", world.homes["namesake"])
    assert await world.deployment("a")
    assert await world.deployment("b")


async def test_an_agents_bundle_hears_only_of_its_own_cluster(world):
    await world.start()
    agent = bundle("fleet-agent-a", world.namespace)
    agent.metadata.annotations["objectset.rio.cattle.io/id"] = "fleet-manage-agent"
    await world.client.create(agent)
    await world.status(lambda status: status.conditions, "fleet-agent-a")
    await settled(world.manager)
    await world.cluster("b")
    await settled(world.manager)
    assert not await world.deployment("b", "fleet-agent-a")
    await world.cluster("a")
    await world.deployed("a", "fleet-agent-a")


async def test_bundles_of_one_name_do_not_fight_over_a_cluster(world):
    other = await world.new_namespace()
    await world.edit(Namespace, world.namespace, {"metadata": {"labels": {"for": world.namespace}}})
    await world.offer(other)
    await world.cluster("a")
    first = await world.client.create(bundle("app", other))
    await world.start(namespaces=[world.namespace, other])
    await world.deployed("a")
    await world.bundle()
    assert f"belongs to the Bundle {other}/app" in await world.error()
    await world.client.delete(first)
    await world.deployed("a", check=lambda found: found.metadata.labels[api.BUNDLE_NAMESPACE_LABEL] == world.namespace)


async def test_a_pinned_deployment_changes_hands_only_when_its_bundle_lets_go(world):
    other = await world.new_namespace()
    await world.edit(Namespace, world.namespace, {"metadata": {"labels": {"for": world.namespace}}})
    await world.offer(other)
    await world.cluster("a")
    await world.client.create(bundle("app", other))
    await world.start(namespaces=[world.namespace, other])
    pin = {"metadata": {"labels": {"objectset.rio.cattle.io/prune": "false"}}}
    pinned = await world.client.patch(await world.deployed("a"), pin, guarded=False)
    await world.bundle(defaultNamespace="second")
    await world.status(lambda status: status.conditions)
    assert (await world.deployment("a")).metadata.generation == pinned.metadata.generation
    assert f"belongs to the Bundle {other}/app" in await world.error()
    await world.edit(Bundle, "app", {"spec": {"targets": DEV}}, other)
    taken = await world.deployed("a", check=lambda found: "defaultNamespace" in found.spec.options)
    assert taken.metadata.uid == pinned.metadata.uid


async def test_a_deployment_labelled_for_a_bundle_of_another_name_is_adopted(world):
    await world.cluster("a")
    await world.bundle("other", targets=DEV)
    await world.bundle()
    await world.start(namespaces=[world.namespace])
    made = await world.deployed("a")
    await world.client.patch(made, {"metadata": {"labels": {api.BUNDLE_NAME_LABEL: "other"}}}, guarded=False)
    await world.deployed("a", check=lambda found: found.metadata.labels[api.BUNDLE_NAME_LABEL] == "app")


async def test_a_missing_helm_stops_only_the_bundles_that_need_it(world):
    await world.cluster("a")
    await world.bundle("plain")
    await world.bundle("chart", files={"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}"})
    await world.start(helm="no-such-helm")
    await world.deployed("a", "plain")
    assert "install helm" in await world.error("chart")
    assert not await world.deployment("a", "chart")


async def test_a_conflict_is_not_shown_but_a_refusal_is(world):
    await world.cluster("a")
    await world.start()
    conflict = world.proxy.when("POST", "*/bundledeployments", times=2).answer(409)
    with world.proxy.when("POST", "*/bundledeployments").answer(403):
        await world.bundle()
        assert "the fault proxy gave this answer" in await world.error()
        assert [write.status for write in world.proxy.writes("*/bundle*")][:4] == [409, 409, 403, 200]
    await world.deployed("a")
    assert conflict.hits == 2


async def test_a_slow_render_holds_up_no_other_bundle(world, tmp_path):
    helm, running = tmp_path / "helm", tmp_path / "running"
    helm.write_text(f"#!/bin/sh\n: > '{running}'\nwhile [ -e '{running}' ]; do /bin/sleep 0.05; done\nexit 1\n")
    helm.chmod(0o755)
    await world.cluster("a")
    await world.bundle("slow", helm={"values": {"v": "${ 1 }"}})
    await world.start(helm=str(helm))
    await eventually(running.exists)
    await world.bundle("plain")
    await world.deployed("a", "plain")
    running.unlink()
    assert (await world.error("slow")).startswith("failed to parse helm values template")


@pytest.mark.parametrize("fault", ["namespace", "template", "selector"])
async def test_the_summary_follows_the_agents_while_the_bundle_is_in_error(world, fault):
    await world.cluster("b", labels={"zone": "east"})
    await world.bundle(helm={"values": {"v": "${ .ClusterLabels.zone }"}})
    await world.start()
    await world.report_ready("b")
    await world.status(lambda status: status.summary.ready == 1)
    if fault == "selector":
        broken = {"clusterSelector": {"matchExpressions": [{"key": "zone", "operator": "Near"}]}}
        await world.edit(Bundle, "app", {"spec": {"targets": [broken]}})
    elif fault == "template":
        await world.cluster("a", labels={"env": "dev"})
    else:
        made = await world.client.create(cluster("a", world.namespace, {"zone": "west"}, home=""))
        await world.client.patch_status(made, {"status": {"namespace": f"{world.namespace}-missing"}})
    await world.error()
    await world.client.patch_status(await world.deployment("b"), {"status": {"ready": False}}, guarded=False)
    status = await world.status(lambda status: status.summary.not_ready == 1)
    assert status.display.ready_clusters == ("0/1" if fault == "selector" else "0/2")
    assert {each.type: each.status for each in status.conditions} == {"Ready": "False", "Processed": "False"}


async def test_a_refused_write_does_not_stop_the_pruning_of_other_clusters(world):
    await world.cluster("a", labels={"env": "dev"})
    await world.cluster("b")
    await world.bundle()
    await world.start()
    await world.status(lambda status: status.summary.wait_applied == 2)
    await settled(world.manager)
    with world.proxy.when("PATCH", "*/bundledeployments/app").answer(403):
        await world.edit(Bundle, "app", {"spec": {"targets": DEV, "defaultNamespace": "new"}})
        await world.gone(BundleDeployment, "app", world.homes["b"])
        assert "the fault proxy gave this answer" in await world.error()


async def test_a_vanished_bundle_loses_the_deployments_that_the_cache_lacks(world):
    await world.cluster("a")
    doomed = await world.bundle()
    await world.start()
    made = await world.deployed("a")
    await settled(world.manager)
    with world.lagging("bundledeployments"):
        made.metadata.namespace = await world.new_namespace()
        made.metadata.resource_version = ""
        await world.client.create(made)  # As a restore of etcd brings one back.
        await world.client.delete(doomed)
        await world.gone(BundleDeployment, "app", made.metadata.namespace)


async def test_a_bundle_that_only_the_cache_has_loses_its_deployments(world):
    await world.cluster("a")
    doomed = await world.bundle()
    await world.start()
    await world.status(lambda status: status.summary.wait_applied == 1)
    await settled(world.manager)
    with world.lagging("bundles"):
        await world.client.delete(doomed)
        await world.report_ready("a")
        await world.gone(BundleDeployment, "app", world.homes["a"])


async def test_a_deleted_content_is_made_again(world):
    await world.cluster("a")
    await world.bundle(files={"a.txt": world.namespace})
    await world.start()
    name = (await world.deployed("a")).spec.deployment_id.partition(":")[0]
    await settled(world.manager)
    await world.client.delete(Content, name)
    await eventually(lambda: world.client.find(Content, name))
