"""managed-resource ends in the same state however a run is disturbed."""

from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import Settings, setup
from tests.gardener.scene import CONFIG_MAP, Scene
from tests.own_plane import control_plane  # noqa: F401


async def create(client, namespace):
    scene = Scene(client, None, namespace)
    await scene.manage(scene.manifest(CONFIG_MAP, "kept", data={"v": "1"}), scene.manifest(CONFIG_MAP, "dropped"))


async def change(client, namespace):
    scene = Scene(client, None, namespace)
    await scene.store(scene.manifest(CONFIG_MAP, "kept", data={"v": "2"}), scene.deployment("added"))


async def delete(client, namespace):
    await client.delete(ManagedResource, "mr", namespace=namespace)


def settings(namespace):
    return Settings(target_namespace=[namespace])


async def test_managed_resource(explore, budget):
    await explore(setup, create, change, delete, settings=settings, budget=budget)
