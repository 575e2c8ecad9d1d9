"""A reconciler with children, called as a plain function."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import FakeClient, crash_after_each_write
from tests.children.family import Family, Scene, everywhere


def fake_scene():
    return Scene(FakeClient(kinds=[Family]), "home", "away")


async def one_pass(scene, client):
    family = await client.get(Family, "f", namespace=scene.home)
    await scene.declare(family, ctrlrt.Children(client, family, owns=[ConfigMap, ClusterRole]))


async def test_the_fake_client_prunes_and_spares_strangers():
    scene = fake_scene()
    await scene.client.create(scene.child("home/stranger"))
    await scene.create(everywhere("a", "b", "kept"), kept=sorted(everywhere("kept")))
    await one_pass(scene, scene.client)
    await scene.edit(everywhere("a"))
    await one_pass(scene, scene.client)
    assert set(await scene.uids()) == everywhere("a", "kept") | {"home/stranger"}


async def test_the_finalizer_is_saved_before_a_child_that_needs_it():
    scene = fake_scene()
    await scene.create(["away/a"])
    scene.client.fail(ctrlrt.Forbidden, "PATCH", "*/families/f")
    with pytest.raises(ctrlrt.Forbidden):
        await one_pass(scene, scene.client)
    assert await scene.uids() == {}


async def test_a_parent_that_owns_all_its_children_gets_no_finalizer():
    scene = fake_scene()
    await scene.create(["home/a"])
    await one_pass(scene, scene.client)
    assert (await scene.family()).metadata.finalizers == []


async def converges_after_each_crash(new_scene):
    scenes = []

    async def arrange():
        scenes.append(scene := new_scene())
        await scene.create(["home/old", "home/same"])
        await one_pass(scene, scene.client)
        await scene.edit(everywhere("new") | {"home/same"})
        return scene.client

    async def check(client):
        scene = scenes[-1]
        assert set(await scene.uids()) == everywhere("new") | {"home/same"}
        await scene.edit([])
        await one_pass(scene, client)
        assert await scene.uids() == {}

    assert await crash_after_each_write(arrange, lambda client: one_pass(scenes[-1], client), check) >= 5


async def test_crash_after_each_write_with_the_fake_client():
    await converges_after_each_crash(fake_scene)


async def test_crash_after_each_write_on_the_real_server(new_scene):
    await converges_after_each_crash(new_scene)
