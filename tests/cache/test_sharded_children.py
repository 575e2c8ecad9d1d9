"""Children of sharded parents, also those that only their mark ties to the parent."""

import pytest

import ctrlrt
from ctrlrt._cache import sweeping
from ctrlrt._client.client import parts_of_client
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import eventually, settled
from tests.cache.replicas import name_in, start_replica
from tests.children.conftest import families, new_scene, scene  # noqa: F401
from tests.children.family import Family, everywhere


@pytest.fixture
def replica(proxy, start, scene):  # noqa: F811
    def setup(manager):
        for kind in (Family, ConfigMap, ClusterRole):
            manager.cache.configure(kind, sharded=True)
        scene.setup(manager)

    return lambda: start_replica(start, proxy, setup, namespaces=scene.namespaces, install_crds=False)


def writes(proxy):
    return [each for each in proxy.requests if each.write and "/leases" not in each.path]


async def test_children_move_with_their_parent_and_the_move_costs_no_write(replica, scene, proxy):  # noqa: F811
    first, second, name = await replica(), await replica(), name_in(1, scene.home)
    await first.gain(1)
    await second.gain(0, 2, 3)
    await settled(first.manager)
    of_other_tests = first.holds(ClusterRole).keys()
    proxy.requests.clear()
    uids = await scene.grown(everywhere("a", "b"), name)
    assert not proxy.seen("GET", "*/configmaps*", watch=False), "a new child costs no read"
    await settled(first.manager)
    assert (first.informer(ConfigMap).size, len(first.holds(ClusterRole).keys() - of_other_tests)) == (4, 2)
    assert not second.holds(ConfigMap)

    first.lose(1)
    await eventually(lambda: not any(parts_of_client(first.client).ensured.settled.values()))
    proxy.requests.clear()
    passes = scene.passes
    await second.gain(1)
    await eventually(lambda: scene.passes > passes)
    await settled(second.manager)
    assert not writes(proxy) and await scene.uids() == uids

    await scene.edit(everywhere("a"), name)
    await scene.holds(everywhere("a"))
    await scene.delete(name)
    await scene.gone(name)
    await scene.holds([])


async def test_compacting_keeps_the_objects_and_what_ensure_knows(replica, scene, monkeypatch):  # noqa: F811
    monkeypatch.setattr(sweeping, "_MIN_FREED", 1)
    one, (staying, leaving) = await replica(), (name_in(each, scene.home) for each in (0, 1))
    await one.gain(0, 1)
    await scene.grown(["home/a", "home/b"], staying)
    await scene.grown(["home/c", "home/d"], leaving)
    await settled(one.manager)
    store, [memory] = (
        one.informer(ConfigMap).partition(scene.home).store,
        parts_of_client(one.client).ensured.settled.values(),
    )
    entry = store.get(scene.home, "a")
    known = memory[entry.uid]

    one.lose(1)
    await eventually(lambda: store.get(scene.home, "a") is not entry)
    assert (store.get(scene.home, "a"), memory[entry.uid], store.size, len(memory)) == (entry, known, 2, 2)
    await scene.edit(["home/a"], staying)
    await scene.holds(["home/a", "home/c", "home/d"])


async def test_a_name_that_is_taken_in_another_shard_or_in_none_is_not_overwritten(replica, scene):  # noqa: F811
    first, second = await replica(), await replica()
    await first.gain(0)
    await second.gain(1)
    await scene.grown(["home/theirs"], name_in(0, scene.home))
    await scene.client.create(scene.child("home/nobodys", "mine"))
    before, refusals = await scene.objects(), set()

    async def reconcile(family, children):
        for entry in family.spec.children:
            try:
                await children.ensure(scene.child(entry, "second"), adopt=family.spec.value == "adopt")
            except ctrlrt.AlreadyOwned:
                refusals.add((entry, family.spec.value))

    scene.reconcile, name = reconcile, name_in(1, scene.home)
    await scene.create(before, name)
    await eventually(lambda: len(refusals) == 2)
    assert await scene.objects() == before
    await scene.edit(before, name, value="adopt")
    await eventually(lambda: set(second.holds(ConfigMap)) == {"nobodys"} and ("home/theirs", "adopt") in refusals)


async def test_the_children_of_another_shards_parent_are_asked_of_the_server(replica, scene):  # noqa: F811
    first, second, name = await replica(), await replica(), name_in(0, scene.home)
    await first.gain(0)
    await scene.grown(["home/a"], name)
    await settled(first.manager)
    first.lose(0)
    children = ctrlrt.Children(second.client, await scene.family(name), owns=[ConfigMap])
    marked = await children._internals._kinds[0].marked((await scene.family(name)).metadata.uid, (), False)
    assert [each.metadata.name for each in marked] == ["a"]
