"""Secrets get no finalizer, and lose those that an earlier release gave them."""

import pytest

from ctrlrt.testing import eventually
from tests.gardener.scene import CONFIG_MAP, FINALIZER, SECRET

SEED, SHOOT, LOOKALIKE, FOREIGN = f"{FINALIZER}-seed", f"{FINALIZER}-shoot", f"{FINALIZER}s", "example.com/hold"


async def test_a_secret_is_never_written(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
    assert scene.proxy.writes("*/secrets/*") == []


@pytest.mark.parametrize(
    ("resource_class", "left"), [("resources", [SEED, SHOOT]), ("seed", [FINALIZER, SHOOT]), ("*", [])]
)
async def test_only_the_finalizers_of_our_classes_go_whether_or_not_the_secret_is_in_use(scene, resource_class, left):
    await scene.manage()
    await scene.store(secret="unused")
    for name in ("s", "unused"):
        await scene.patch(SECRET, name, {"metadata": {"finalizers": [FOREIGN, FINALIZER, SEED, SHOOT, LOOKALIKE]}})
    data = (await scene.find(SECRET, "s")).get("data")
    async with scene.running(resource_class=resource_class):
        for name in ("s", "unused"):
            await scene.carries(SECRET, name, [FOREIGN, *left, LOOKALIKE])
    assert (await scene.find(SECRET, "s")).get("data") == data


async def test_a_terminating_secret_goes_and_its_objects_stay(scene):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with scene.running():
        await scene.reaches("ResourcesHealthy")
    await scene.patch(SECRET, "s", {"metadata": {"finalizers": [FINALIZER]}})
    await scene.delete(SECRET, "s")
    async with scene.running():
        await scene.reaches("CannotReadSecret", "not found")
    assert (await scene.listed(), scene.proxy.seen("DELETE")) == (["a"], [])


async def test_a_secret_that_is_restored_later_loses_it_too_and_a_refusal_is_retried(scene):
    async with scene.running():
        with scene.proxy.when("PATCH", "*/secrets/s").answer(403) as refusing:
            await scene.create(scene.manifest(SECRET, "s", {"finalizers": [FINALIZER]}))
            await eventually(lambda: refusing.hits)
        await scene.carries(SECRET, "s", [])
