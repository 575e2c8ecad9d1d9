"""One round of the soak test, without its slowest faults."""

import anyio
import pytest

from e2e.chaos.__main__ import Usage, judge
from e2e.chaos.faults import NETWORK, SIGNALS, SLOW
from e2e.chaos.run import SUITES, open_run
from e2e.chaos.upsets import UPSETS


async def play(suite):
    async with open_run(suite, 1) as run, run.running(2, lasting_lease=True):
        await run.round([name for name in (*NETWORK, *SIGNALS, *UPSETS) if name not in SLOW])
        await run.clear()
    assert run.counts["facts"] > 0 and run.counts["writes"] > 0 and run.counts["processes"] >= 4


@pytest.mark.control_plane
async def test_after_faults_kills_and_hand_overs_the_state_is_as_wanted_and_nothing_leaks():
    """Side by side, since they mostly wait."""
    async with anyio.create_task_group() as tasks:
        for suite in SUITES:
            tasks.start_soon(play, suite)


@pytest.mark.parametrize("leaking", Usage._fields)
def test_the_soak_tells_a_leak_from_warming_up_and_from_spikes(leaking):
    steady = [Usage(50 + min(second, 20), 40 + 30 * (second % 7 == 0), 9) for second in range(100)]
    leaky = [each._replace(**{leaking: getattr(each, leaking) + second / 4}) for second, each in enumerate(steady)]
    lines, flat = judge(leaky)
    assert judge(steady)[1] and not flat
    assert [line.split()[0] for line in lines if "GROWS" in line] == [leaking]
