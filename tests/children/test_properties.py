"""Random edits, faults and crashes always end with exactly the wanted children and a true Ready."""

import contextlib
import random

import pytest

import ctrlrt
from ctrlrt.testing import eventually, settled
from tests.children.family import everywhere, is_ready

ENTRIES = sorted(everywhere("a", "b", "c"))
LIVES = 6


async def change_something(scene, rng):
    change = rng.choice(["edit", "edit", "edit", "delete a child", "delete the parent"])
    family, wanted = await scene.family(), rng.sample(ENTRIES, rng.randint(0, 5))
    if family is None:
        await scene.create(wanted)
    elif change == "edit":
        with contextlib.suppress(ctrlrt.NotFound):
            await scene.edit(wanted, value=rng.choice(["first", "second"]))
    elif change == "delete a child":
        await scene.client.delete(scene.child(rng.choice(ENTRIES)), missing_ok=True)
    else:
        await scene.delete(missing_ok=True)


def spoil_something(proxy, rng):
    method = rng.choice(["PATCH", "DELETE"])
    return rng.choice(
        [
            proxy.when(method, times=2).drop_reply,
            lambda: proxy.when(method, times=2).answer(500),
            proxy.when("GET", "*/configmaps", watch=True, times=1).expire,
            proxy.when("GET", "*/families", watch=True, times=1).reset,
        ]
    )()


@pytest.mark.parametrize("seed", range(6))
async def test_any_history_ends_with_the_wanted_children(scene, config, faulty, proxy, seed):
    rng = random.Random(seed)
    for entry in everywhere("stranger"):
        await scene.client.create(scene.child(entry))
    strangers = await scene.uids()

    for _ in range(LIVES):
        await change_something(scene, rng)
        with proxy.after_writes(rng.randint(0, 8)).silence() as crash:

            async def is_over(crash=crash):
                family = await scene.family()
                return crash.hits or family is None or (is_ready(family) and not family.metadata.deletion_timestamp)

            async with scene.operator(faulty):
                with spoil_something(proxy, rng):
                    for _ in range(rng.randint(1, 2)):
                        await eventually(is_over)
                        await change_something(scene, rng)
                    await eventually(is_over)

    async with scene.operator(config) as manager:
        await settled(manager)
        if await scene.family() is None:
            await scene.holds(strangers)
            await scene.create(ENTRIES[::2])
        await scene.ready()
        spec = (await scene.family()).spec
        await scene.holds({*spec.children, *strangers})
        objects = await scene.objects()
        assert all(objects[entry].metadata.labels["value"] == spec.value for entry in spec.children)

        await scene.delete(missing_ok=True)
        await scene.gone()
        await scene.holds(strangers)
    assert await scene.uids() == strangers
