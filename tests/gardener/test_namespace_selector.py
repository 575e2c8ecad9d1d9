"""ManagedResources in a namespace that leaves and joins."""

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._manager.manager import manager_internals
from ctrlrt.testing import eventually, settled
from ctrlrt_gardener.managed_resource import setup
from tests.gardener.scene import CONFIG_MAP, FINALIZER
from tests.selecting import Tenants, left


async def test_nothing_is_pruned_or_watched_while_the_namespace_is_away(scene, start, control_plane):
    tenants, kept, dropped = Tenants(control_plane), scene.manifest(CONFIG_MAP, "a"), scene.manifest(CONFIG_MAP, "b")
    tenants.select(scene.namespace)
    await scene.manage(kept, dropped)
    manager = await start(setup, namespace_selector=tenants.selector, under_role=True)
    target = cluster_internals(manager_internals(manager).lifecycle.clusters[-1])

    def is_watched():
        return any(each.gvk == CONFIG_MAP for each in target.informers)

    await scene.reaches("ResourcesHealthy")
    await eventually(is_watched)

    tenants.unselect(scene.namespace)
    await left(manager, scene.namespace)
    await scene.store(kept)
    await settled(manager)
    assert await scene.find(CONFIG_MAP, "b")
    assert (await scene.resource()).metadata.finalizers == [FINALIZER]
    await eventually(lambda: not is_watched())

    tenants.select(scene.namespace)
    await scene.is_gone(CONFIG_MAP, "b")
    assert await scene.find(CONFIG_MAP, "a")
