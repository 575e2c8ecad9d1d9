"""The refusal of a later Fleet's CRDs."""

import asyncio
import contextlib

import pytest

import ctrlrt
from ctrlrt.testing import eventually, settled
from ctrlrt_fleet import api
from ctrlrt_fleet.bundle import Settings, setup
from ctrlrt_fleet.bundle.version import CRD, sign_of_later_fleet

REFUSAL = "supports Fleet 0.9"
SCHEMA = "/spec/versions/0/schema/openAPIV3Schema"
GENERATED = {"controller-gen.kubebuilder.io/version": "v0.15.0"}


@contextlib.asynccontextmanager
async def upgraded(client, plural, path=f"{SCHEMA}/properties/spec/properties/later", value=None):
    crd = await client.get(CRD, f"{plural}.fleet.cattle.io")
    await client.patch(crd, [{"op": "add", "path": path, "value": value or {"type": "string"}}], guarded=False)
    try:
        yield
    finally:
        await client.patch(crd, [{"op": "remove", "path": path}], guarded=False)


@contextlib.asynccontextmanager
async def running(world, helm="helm", **options):
    """The `start` fixture would fail the test when the manager fails."""
    manager = ctrlrt.Manager(ctrlrt.Config.load(world.proxy.kubeconfig), namespaces=[world.namespace], **options)
    setup(manager, Settings(helm_binary=helm))
    task = asyncio.create_task(manager.run())
    try:
        yield manager, task
    finally:
        manager.stop()
        await asyncio.wait([task])


async def refusal(task):
    await eventually(task.done)
    assert REFUSAL in str(task.exception())
    return str(task.exception())


def test_a_nested_field_is_a_sign_and_a_missing_one_is_not():
    crd = ctrlrt.crd_for(api.Bundle)
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    del spec["deleteCRDResources"]
    assert sign_of_later_fleet(crd) == ""
    spec["targets"]["items"]["properties"]["helm"]["properties"]["later"] = {"type": "string"}
    assert sign_of_later_fleet(crd) == "the field spec.targets.helm.later"


async def test_our_own_crds_pass_under_the_generated_role(world, start):
    await world.cluster("a")
    await world.bundle()
    await start(setup, under_role=True)
    await world.deployed("a")


@pytest.mark.parametrize(
    "change",
    [
        ("bundles",),
        ("bundledeployments",),
        ("contents", f"{SCHEMA}/properties/later"),
        ("clustergroups", "/metadata/annotations", GENERATED),
    ],
    ids=lambda change: change[0],
)
async def test_nothing_is_written_on_a_later_crd(world, change):
    await world.cluster("a")
    await world.bundle()
    await world.create(api.ImageScan, "orphan", spec={"gitrepoName": "gone"})
    election = ctrlrt.LeaderElection(id="fleet", namespace=world.namespace)
    async with upgraded(world.client, *change), running(world, leader_election=election) as (_, task):
        assert f"{change[0]}.fleet.cattle.io" in await refusal(task)
    assert world.proxy.writes() == []


async def test_an_upgrade_stops_the_leader_and_the_standby(world):
    await world.cluster("a")
    await world.bundle()
    election = ctrlrt.LeaderElection(id="fleet", namespace=world.namespace)
    async with running(world, leader_election=election) as (_, leader):
        await world.deployed("a")
        world.proxy.requests.clear()
        async with running(world, leader_election=election) as (_, standby):
            await eventually(lambda: world.proxy.seen("GET", "*/leases", watch=True))
            async with upgraded(world.client, "bundledeployments"):
                await refusal(leader)
                await refusal(standby)


async def test_an_upgrade_cancels_a_pass_that_is_under_way(world):
    await world.cluster("a")
    await world.bundle(files={"a.txt": world.namespace})
    with world.proxy.when("POST", "*/contents").delay() as delay:
        async with running(world) as (_, task):
            await eventually(lambda: delay.hits)
            async with upgraded(world.client, "bundles"):
                await refusal(task)
    assert not world.proxy.writes("*/bundle*")


async def test_a_later_bundle_that_overtakes_its_crd_is_not_deployed(world):
    await world.cluster("a")
    await world.bundle("first")
    async with running(world) as (manager, task):
        await world.deployed("a", "first")
        await settled(manager)
        with world.lagging("customresourcedefinitions"):
            async with upgraded(world.client, "bundles"):
                await world.bundle(later="oci")
                await refusal(task)
    assert not await world.deployment("a")
