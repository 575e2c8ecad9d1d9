"""`explore` must find each operator's bug, and nothing in its corrected twin.

A twin meets only the sort of disturbance that shows its bug. With ZOO_FULL set, as by `make zoo`, it meets them all.
"""

import os
import re

import pytest

from tests.zoo import intermediate_state, stale_state, state_transitions, unobserved_state
from tests.zoo.specimen import Store

KINDS = (intermediate_state, unobserved_state, stale_state, state_transitions)
each_specimen = pytest.mark.parametrize(
    "specimen", [each for kind in KINDS for each in kind.SPECIMENS], ids=lambda each: each.operator.__name__
)


async def play(explore, specimen, *, fixed, only):
    def setup(manager):
        manager.crds(Store)
        specimen.operator(manager, fixed)

    return await explore(setup, *specimen.steps, observe=specimen.observe, only=only, budget=240)


@each_specimen
async def test_the_bug_is_found(explore, specimen):
    with pytest.raises(AssertionError) as failure:
        await play(explore, specimen, fixed=False, only=[specimen.found_by])
    story = str(failure.value)
    assert re.search(rf"--explore-replay='?{specimen.found_by}", story), story
    assert re.search(specimen.symptom, story.partition("Differences")[2], re.DOTALL), story


@each_specimen
async def test_the_twin_raises_no_alarm(explore, specimen):
    only = None if os.environ.get("ZOO_FULL") else [specimen.found_by]
    report = await play(explore, specimen, fixed=True, only=only)
    assert any(run.startswith(specimen.found_by) for run in report.ran)
    assert not report.left_out
