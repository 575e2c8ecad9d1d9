"""An operator that is killed at each of its writes in turn leaves no orphan."""

import itertools

import pytest

from ctrlrt.testing import eventually
from tests.children.family import everywhere, is_ready


async def crash(scene, proxy, faulty, writes):
    """Run an operator until `writes` of its writes have landed. Returns False if it needed no more than those."""
    with proxy.after_writes(writes).silence() as fault:

        async def is_over():
            family = await scene.family()
            return fault.hits or family is None or (is_ready(family) and not family.metadata.deletion_timestamp)

        async with scene.operator(faulty):
            await eventually(is_over)
    return bool(fault.hits)


@pytest.mark.parametrize("while_down", ["renamed", "deleted"])
async def test_a_crash_while_children_are_made(new_scene, config, faulty, proxy, while_down):
    for writes in itertools.count(1):
        scene = new_scene()
        await scene.create(everywhere("a"))
        if not await crash(scene, proxy, faulty, writes):
            break
        await (scene.edit(everywhere("b")) if while_down == "renamed" else scene.delete())
        async with scene.operator(config):
            await (scene.ready() if while_down == "renamed" else scene.gone())
        await scene.holds(everywhere("b") if while_down == "renamed" else [])
    assert writes > len(everywhere("a"))


@pytest.mark.parametrize("change", ["renamed", "deleted"])
async def test_a_crash_while_children_are_deleted(new_scene, config, faulty, proxy, change):
    for writes in itertools.count(1):
        scene = new_scene()
        async with scene.operator(config):
            await scene.grown(everywhere("a"))
        await (scene.edit(["home/b"]) if change == "renamed" else scene.delete())
        if not await crash(scene, proxy, faulty, writes):
            break
        if change == "renamed":
            await scene.delete()
        async with scene.operator(config):
            await scene.gone()
        await scene.holds([])
    assert writes > 2
