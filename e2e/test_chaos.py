"""One round of the soak test, without its slowest faults."""

from collections import Counter

import anyio
import pytest

from ctrlrt._cache.entry import Entry
from ctrlrt.errors import Error
from e2e.chaos.__main__ import Usage, judge
from e2e.chaos.churn.audit import Audit
from e2e.chaos.churn.census import surplus, take_census
from e2e.chaos.churn.journal import Journal
from e2e.chaos.churn.run import open_churn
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


@pytest.mark.control_plane
async def test_clusters_namespaces_and_replicas_come_and_go_with_nothing_lost_deleted_or_left():
    async with open_churn(1, lasting_lease=True) as churn:
        await churn.round(network=False)
        await churn.clear()
    witnessed = ("facts", "tasks", "clean-up", "delete event", "delete request", "read as missing")
    assert all(churn.counts[each] for each in witnessed), churn.counts


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.mark.parametrize("what", ["clean-up", "delete event", "read as missing"])
def test_the_audit_allows_signs_of_a_deletion_only_for_a_retired_name(journal, what):
    audit = Audit(journal, {}, Counter())
    audit.retired.add("old")
    journal.note(what, "old")
    audit.review()
    journal.note(what, "new")
    with pytest.raises(Error, match=f"{what}: new, which is still wanted"):
        audit.review()


def test_the_audit_allows_a_second_task_only_once_the_first_has_ended_or_was_killed(journal):
    audit = Audit(journal, {}, Counter())
    for pid, what in [(1, "task began"), (1, "task ended"), (2, "task began"), (2, "killed"), (3, "task began")]:
        journal.note(what, "order", pid=pid)
    audit.review()
    journal.note("task began", "order", pid=4)
    with pytest.raises(Error, match="twice at once, in processes 3 and 4"):
        audit.review()


async def test_the_census_finds_a_task_and_an_entry_that_the_collector_does_not_track():
    before = take_census()
    held = {"key": (Entry("left", "behind", "uid", "1", b"{}"),)}
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.sleep_forever, name="stray")
        assert surplus(take_census(), before) == ["1 more tasks stray", "an entry for left/behind"]
        tasks.cancel_scope.cancel()
    held.clear()
    assert surplus(take_census(), before) == []


@pytest.mark.parametrize("leaking", Usage._fields)
def test_the_soak_tells_a_leak_from_warming_up_and_from_spikes(leaking):
    steady = [Usage(50 + min(second, 20), 40 + 30 * (second % 7 == 0), 9) for second in range(100)]
    leaky = [each._replace(**{leaking: getattr(each, leaking) + second / 4}) for second, each in enumerate(steady)]
    lines, flat = judge(leaky)
    assert judge(steady)[1] and not flat
    assert [line.split()[0] for line in lines if "GROWS" in line] == [leaking]
