"""Health checks of a custom kind whose CRD changes the versions that it serves."""

import pytest

import ctrlrt
from ctrlrt.testing import eventually
from tests.gardener.scene import crd

CRD = ctrlrt.GroupVersionKind("apiextensions.k8s.io", "v1", "CustomResourceDefinition")
ISSUER = ctrlrt.GroupVersionKind("cert.gardener.cloud", "v1alpha1", "Issuer")
NEWER = ISSUER._replace(version="v1")
NAME = "issuers.cert.gardener.cloud"


@pytest.fixture
async def issuer(scene, control_plane):
    """A managed Issuer that is not ready yet."""
    definition = crd(ISSUER, "issuers")
    [first] = definition["spec"]["versions"]
    first["subresources"] = {"status": {}}
    definition["spec"]["versions"].append(first | {"name": NEWER.version, "storage": False})
    control_plane.install_crds([definition])
    await scene.manage(scene.manifest(ISSUER, "i"))
    yield
    await scene.client.delete(CRD, NAME, missing_ok=True)

    async def is_gone():
        return await scene.client.find(CRD, NAME) is None

    await eventually(is_gone)


async def serve(scene, *names):
    definition = await scene.client.get(CRD, NAME)
    versions = [version | {"served": version["name"] in names} for version in definition["spec"]["versions"]]
    await scene.client.patch(definition, {"spec": {"versions": versions}}, guarded=False)


async def report(scene, state):
    obj = await scene.client.get(NEWER, "i", namespace=scene.namespace)
    await scene.client.patch_status(obj, {"status": {"state": state, "observedGeneration": 1}})


async def test_an_object_is_judged_in_a_version_that_is_still_served(scene, issuer):
    async with scene.running(health_sync_period=0.2):
        await scene.reaches("IssuerUnhealthy")
        await serve(scene, NEWER.version)
        await eventually(lambda: any(f"/{NEWER.api_version}/issuers" in each.path for each in scene.proxy.requests))
        await report(scene, "Ready")
        await scene.reaches("ResourcesHealthy")
        await scene.reaches("ResourcesRolledOut")


async def test_an_object_is_missing_only_when_its_crd_is(scene, issuer):
    async with scene.running(health_sync_period=0.2):
        await scene.reaches("IssuerUnhealthy")
        await report(scene, "Ready")
        await scene.reaches("ResourcesHealthy")
        await serve(scene)
        assert (await scene.reaches("IssuerNotServed")).status == "Unknown"
        await serve(scene, ISSUER.version)
        await scene.reaches("ResourcesHealthy")
        await scene.client.delete(CRD, NAME)
        await scene.reaches("IssuerMissing")
