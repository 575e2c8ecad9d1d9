"""Pruning by a pass that has acted on something out of date."""

import pytest

from ctrlrt.api.core.v1 import Secret
from ctrlrt.testing import settled
from tests.children.family import everywhere


def names(scene, *listed):
    metadata = {"name": "names", "namespace": scene.home, "annotations": {"names": " ".join(listed)}}
    return Secret(metadata=metadata)


async def by_find(client, scene):
    return await client.find(Secret, "names", namespace=scene.home)


async def by_list(client, scene):
    return next(iter(await client.list(Secret, namespace=scene.home)), None)


def with_listed(scene, operator, read, after_reading=None):
    async def reconcile(family, children):
        secret = await read(operator.client, scene)
        if after_reading:
            await after_reading()
        for entry in secret.metadata.annotations["names"].split() if secret else ():
            await children.ensure(scene.child(entry))
        await scene.declare(family, children)

    return reconcile


@pytest.mark.parametrize("read", [by_find, by_list])
@pytest.mark.parametrize("existed", [True, False])
async def test_a_stale_read_of_another_object_costs_no_child(scene, operator, proxy, read, existed):
    if existed:
        await scene.client.ensure(names(scene))
    scene.reconcile = with_listed(scene, operator, read)
    before = await scene.grown(everywhere("a"))
    await settled(operator)
    with proxy.when("GET", "*/secrets", watch=True).hold():
        await scene.client.ensure(names(scene, *everywhere("a")))
        await scene.edit([])
        await scene.ready()
    assert await scene.uids() == before


async def test_an_object_that_changes_during_every_pass_does_not_stop_pruning(scene, operator):
    async def touch():
        await scene.client.patch(names(scene), {"metadata": {"labels": {"pass": str(scene.passes)}}})

    await scene.client.ensure(names(scene))
    scene.reconcile = with_listed(scene, operator, by_find, touch)
    await scene.grown(everywhere("a"))
    await scene.edit([])
    await scene.holds([])
