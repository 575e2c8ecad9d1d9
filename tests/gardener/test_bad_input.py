"""A slip in one name fails that object or Secret, says so, and holds up nothing else."""

import pytest

from ctrlrt_gardener.api import ManagedResource
from tests.gardener.scene import CONFIG_MAP, FINALIZER


async def test_objects_that_no_url_can_name_spare_the_rest_and_can_be_let_go(scene):
    slips = [scene.manifest(CONFIG_MAP, name) for name in ("a/b", "..", "50%", "a b?c")]
    slips += [scene.manifest(CONFIG_MAP, "a", {"namespace": namespace}) for namespace in ("a/b", ".")]
    slips += [scene.manifest(CONFIG_MAP, "a") | {"apiVersion": text} for text in ("../v1", "a b/v1", "apps")]
    slips += [scene.manifest(CONFIG_MAP, "a") | {"kind": text} for text in ("Config/Map", "configmap")]
    await scene.manage(scene.manifest(CONFIG_MAP, "z"), *slips)
    async with scene.running():
        failed = await scene.reaches("ApplyFailed")
        assert failed.message.count("error during apply") == len(slips)
        assert await scene.find(CONFIG_MAP, "z")
        await scene.delete(ManagedResource, "mr")
        await scene.is_gone(ManagedResource, "mr")


@pytest.mark.parametrize("ref", [{}, {"name": "other/s"}])
async def test_a_reference_that_can_name_no_secret_is_reported(scene, ref):
    await scene.manage(secretRefs=[ref, {"name": "s"}])
    async with scene.running():
        await scene.reaches("CannotReadSecret")


async def test_a_listed_name_that_no_object_can_have_does_not_block_deletion(scene):
    await scene.manage(metadata={"finalizers": [FINALIZER]})
    entry = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": scene.namespace, "name": "a/b"}
    await scene.client.patch_status(await scene.resource(), {"status": {"resources": [entry]}})
    await scene.delete(ManagedResource, "mr")
    async with scene.running():
        await scene.is_gone(ManagedResource, "mr")
