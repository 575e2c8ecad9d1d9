"""The documented ways to swap the controller in and out. A second manager stands in for Gardener's."""

import pytest

from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import markers
from tests.gardener.scene import CONFIG_MAP, FINALIZER, Scene


@pytest.fixture
def gardener(scene):
    return Scene(scene.client, scene.proxy, scene.namespace)


async def is_managed(scene, value):
    """Wait until a new manifest has been applied, and return the object's UID."""
    await scene.store(scene.manifest(CONFIG_MAP, "a", data={"k": value}))
    obj = await scene.holds(CONFIG_MAP, "a", lambda obj: obj.get("data") == {"k": value})
    await scene.reaches("ResourcesHealthy")
    return obj.metadata.uid


async def test_a_whole_class_is_swapped_and_no_object_deleted(scene, gardener):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"), **{"class": "seed"})
    async with gardener.running(resource_class="seed"):
        uid = await is_managed(scene, "before")
    async with gardener.running(resource_class="unused"), scene.running(resource_class="seed"):
        assert await is_managed(scene, "there") == uid
        await scene.carries(ManagedResource, "mr", [f"{FINALIZER}-seed"])
    async with gardener.running(resource_class="seed"):
        assert await is_managed(scene, "back") == uid
    assert not [request for request in scene.proxy.writes() if request.method == "DELETE"]


async def test_one_managed_resource_is_handed_over_and_no_object_deleted(scene, gardener):
    await scene.manage(scene.manifest(CONFIG_MAP, "a"))
    async with gardener.running(), scene.running(resource_class="ctrlrt"):
        uid = await is_managed(scene, "before")
        for new_class, finalizer in [("ctrlrt", f"{FINALIZER}-ctrlrt"), (None, FINALIZER)]:
            await scene.annotate({markers.IGNORE: "true"})
            await scene.reaches("ManagedResourceIgnored")
            edit = {"metadata": {"finalizers": [finalizer]}, "spec": {"class": new_class, "keepObjects": True}}
            await scene.patch(ManagedResource, "mr", edit)
            await scene.annotate({markers.IGNORE: None})
            assert await is_managed(scene, finalizer) == uid
            await scene.patch(ManagedResource, "mr", {"spec": {"keepObjects": None}})
            assert await is_managed(scene, "afterwards") == uid
            await scene.carries(ManagedResource, "mr", [finalizer])
    assert not [request for request in scene.proxy.writes() if request.method == "DELETE"]
