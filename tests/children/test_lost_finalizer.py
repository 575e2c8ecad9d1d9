"""A finalizer that an edit drops, as `kubectl replace` does, is put back although the spec is the same."""

import pytest

import ctrlrt
from ctrlrt import predicates
from ctrlrt.testing import eventually, settled


@pytest.fixture(params=["of the children", "of its own"])
async def held(request, scene, start):
    """The manager of a parent that has a finalizer. Its controller ignores parents with the label `paused`."""

    async def nothing(family):
        pass

    def setup(manager):
        builder = scene.wire(manager, predicates=[predicates.generation_changed, predicates.matching("!paused")])
        if request.param == "of the children":
            builder.complete_with_children(scene.run_pass)
        else:
            builder.complete_with_object(nothing, finalizer=ctrlrt.Finalizer("example.com/cleanup", nothing))

    manager = await start(setup, namespaces=scene.namespaces)
    await scene.create(["away/a"])
    await eventually(lambda: finalizers(scene))
    await settled(manager)
    return manager


async def finalizers(scene):
    return (await scene.family()).metadata.finalizers


async def drop_finalizers(scene, **labels):
    family = await scene.family()
    family.metadata.finalizers, family.metadata.labels = [], labels
    await scene.client.update(family)


async def test_it_is_put_back(scene, held):
    await drop_finalizers(scene)
    await eventually(lambda: finalizers(scene))
    await scene.delete()
    await scene.gone()
    await scene.holds([])


async def test_it_stays_off_an_object_that_the_predicates_no_longer_choose(scene, held):
    await drop_finalizers(scene, paused="true")
    await settled(held)
    assert await finalizers(scene) == []
