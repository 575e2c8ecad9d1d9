"""Children under each way of running a manager."""

import pytest
import yaml
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._cli.tool import main
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import ControlPlane, eventually, settled
from tests.children.family import Family, Scene, everywhere, is_ready


def election(scene, shards=None):
    return ctrlrt.LeaderElection(
        id="families", namespace=scene.home, lease_duration=60, renew_deadline=50, retry_period=0.5, shards=shards
    )


async def complaint(scene):
    async def message():
        ready = ctrlrt.find_condition((await scene.family()).status.conditions, "Ready")
        return ready and ready.status == "False" and ready.message

    return await eventually(message)


@pytest.mark.parametrize("shards", [None, 4])
async def test_replicas_share_parents_and_prune_what_another_has_made(scene, start, faulty, proxy, shards):
    names, options = ["p", "q", "r", "s"], {"config": faulty, "namespaces": scene.namespaces}
    first = await start(scene.setup, leader_election=election(scene, shards), **options)
    await scene.grown(everywhere("p-a", "p-b"), "p")
    await start(scene.setup, leader_election=election(scene, shards), **options)
    for name in names[1:]:
        before = await scene.grown(everywhere(f"{name}-a", f"{name}-b"), name)
    assert proxy.seen("DELETE", "*-[ab]") == []

    first.stop()
    for name in names:
        await scene.edit(everywhere(f"{name}-a"), name)
    for name in names:
        await scene.ready(name)
    assert await scene.uids() == {entry: uid for entry, uid in before.items() if entry.endswith("-a")}

    for name in names:
        await scene.delete(name)
    await scene.holds([])


@pytest.mark.parametrize("whole_cluster", [False, True])
async def test_the_generated_role_is_enough_for_a_parents_whole_life(scene, start, whole_cluster):
    async def declare(family, children):
        await children.create_once(scene.child("away/once"))
        await scene.declare(family, children)

    def setup(manager):
        manager.crds(Family)
        ours = [lambda event: event.metadata.namespace == scene.home]
        scene.wire(manager, predicates=ours).complete_with_children(scene.run_pass)

    async def only_ours(family, children):
        if family.metadata.namespace == scene.home:
            await declare(family, children)

    scene.reconcile = only_ours
    await start(setup, under_role=True, namespaces=[] if whole_cluster else scene.namespaces)
    await scene.grown(everywhere("a", "b"))
    await scene.edit(everywhere("a"), value="second")
    await scene.ready()
    assert set(await scene.uids()) == everywhere("a") | {"away/once"}
    await scene.delete()
    await scene.gone()
    await scene.holds([])


@pytest.mark.parametrize("verb", ["ensure", "create_once"])
async def test_a_child_outside_the_managers_namespaces_is_refused(scene, start, verb):
    async def declare(family, children):
        await getattr(children, verb)(scene.child("away/a"))
        await children.prune()

    scene.reconcile = declare
    await start(scene.setup, namespaces=[scene.home])
    await scene.create([])
    assert scene.away in await complaint(scene)
    assert await scene.uids() == {}
    await scene.delete()
    await scene.gone()


async def test_instances_for_different_namespaces_ignore_each_others_children(new_scene, start):
    ours, theirs = new_scene(), new_scene()
    await start(theirs.setup, namespaces=theirs.namespaces)
    before = await theirs.grown(["cluster/a"])

    with capture_logs() as logs:
        await settled(await start(ours.setup, namespaces=ours.namespaces))
    assert [line for line in logs if "error" in line] == []
    assert await theirs.uids() == before


async def test_a_child_outside_the_caches_selector_is_refused(scene, start):
    def setup(manager):
        manager.cache.configure(ConfigMap, labels={"value": "first"})
        scene.setup(manager)

    await start(setup, namespaces=scene.namespaces)
    before = await scene.grown(["home/a", "away/a"])
    await scene.edit(["away/b"], value="second")
    await scene.two_more_passes()
    assert not is_ready(await scene.family())
    assert await scene.uids() == before


async def test_a_child_whose_mark_the_cache_would_drop_is_refused(scene, start):
    def slim(obj):
        obj["metadata"].pop("annotations", None)
        return obj

    def setup(manager):
        manager.cache.configure(ConfigMap, transform=slim)
        scene.setup(manager)

    await start(setup, namespaces=scene.namespaces)
    await scene.create(["away/a"])
    assert "transform" in await complaint(scene)
    assert await scene.uids() == {}


async def test_children_that_are_watched_by_their_metadata_alone_are_pruned(scene, start):
    def setup(manager):
        manager.crds(Family)
        builder = manager.controller(Family).owns(ConfigMap, metadata_only=True).owns(ClusterRole, metadata_only=True)
        builder.complete_with_children(scene.declare)

    await start(setup, namespaces=scene.namespaces)
    await scene.grown(everywhere("a", "b"))
    await scene.edit(everywhere("a"))
    await scene.holds(everywhere("a"))
    await scene.delete()
    await scene.holds([])


async def test_children_in_a_second_cluster(scene, config):
    with ControlPlane() as plane:
        for namespace in scene.namespaces:
            plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        second_config = ctrlrt.Config.load(plane.kubeconfig)

        def setup(manager):
            async def declare(family, children):
                await children.ensure(scene.child("home/b"))
                for entry in family.spec.children:
                    await children.ensure(scene.child(entry), cluster=second)
                await children.prune()

            second = manager.add_cluster(second_config, namespaces=scene.namespaces)
            builder = manager.controller(Family).owns(ConfigMap)
            builder.owns(ConfigMap, cluster=second).owns(ClusterRole, cluster=second).complete_with_children(declare)

        async with ctrlrt.Client(second_config) as client, scene.operator(config, setup):
            remote = Scene(client, scene.home, scene.away)
            local = await scene.grown(everywhere("a", "b"))
            assert set(local) == {"home/b"}
            # That cluster's garbage collector would delete an object whose owner it does not have.
            assert not any(obj.metadata.owner_references for obj in (await remote.objects()).values())

            await client.delete(remote.child("away/a"))
            await remote.holds(everywhere("a", "b"))

            await scene.edit(everywhere("a"))
            await remote.holds(everywhere("a"))
            assert await scene.uids() == local

            await scene.delete()
            await scene.gone()
            assert await remote.uids() == {}


PROGRAM = """
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.rbac.v1 import ClusterRole
from tests.children.family import Family


async def reconcile(family, children):
    await children.prune()


def setup(manager):
    manager.crds(Family)
    second = manager.add_cluster(lambda: manager.config)
    builder = manager.controller(Family).owns(ConfigMap).owns(ClusterRole).owns(Secret, cluster=second)
    builder.complete_with_children(reconcile)
"""


def test_manifests_derive_the_role(tmp_path, capsys):
    (tmp_path / "family_operator.py").write_text(PROGRAM)
    assert main(["manifests", "--image=example.com/it:1", f"{tmp_path}/family_operator.py:setup"]) == 0

    verbs = {}
    for document in yaml.safe_load_all(capsys.readouterr().out):
        for rule in document["rules"] if document["kind"] == "ClusterRole" else ():
            for resource in rule["resources"]:
                verbs.setdefault(resource, set()).update(rule["verbs"])
    for child in ("configmaps", "clusterroles"):
        assert verbs[child] >= {"get", "list", "watch", "create", "patch", "delete"}
    assert verbs["families"] == {"get", "list", "watch", "patch"}
    assert "patch" in verbs["families/status"]
    assert "secrets" not in verbs
