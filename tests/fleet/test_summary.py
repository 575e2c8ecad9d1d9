import pytest

from ctrlrt_fleet.bundle.summary import display, ready_message, summarize
from tests.fleet.objects import found

NOT_DEPLOYED = [{"type": "Deployed", "status": "False"}]


@pytest.mark.parametrize(
    ("deployment", "state"),
    [
        (found(applied="0", ready=False, conditions=NOT_DEPLOYED), "ErrApplied"),
        (found(applied="0", ready=False, staged="2"), "WaitApplied"),
        (found(ready=False, staged="2", conditions=NOT_DEPLOYED), "NotReady"),
        (found(staged="2", nonModified=False), "OutOfSync"),
        (found(nonModified=False), "Modified"),
        (found(), "Ready"),
    ],
)
def test_the_first_state_that_applies(deployment, state):
    assert deployment.state == state


def test_only_the_first_ten_decide_the_display_and_the_message():
    summary = summarize(
        [*((f"n/{index:02}", None) for index in range(11)), ("n/x", found(applied="0")), ("n/y", found())]
    )
    assert (summary.pending, summary.wait_applied, len(summary.non_ready_resources)) == (11, 1, 10)
    assert display(summary).to_dict() == {"readyClusters": "1/13", "state": "Pending"}
    assert ready_message(summary) == "Pending(11) [Cluster n/00]"


def test_the_message_has_four_entries_of_each_sort():
    summaries = [
        {"state": "idle", "message": ["unused"]},
        {"transitioning": True},
        {"error": True, "message": ["a", "b"]},
        {"error": True, "transitioning": True},
        {"state": "fifth"},
    ]
    deployment = found(
        ready=False,
        nonReadyStatus=[{"kind": "Pod", "name": f"p{index}", "summary": each} for index, each in enumerate(summaries)],
        modifiedStatus=[
            {"apiVersion": "apps/v1", "kind": "Set", "namespace": "n", "name": f"s{index}", "missing": True}
            for index in range(5)
        ],
        conditions=[{"type": "Monitored", "message": "third"}, {"type": "Deployed", "message": ""}],
    )
    assert ready_message(summarize([("n/a", deployment)])).split("; ") == [
        "NotReady(1) [Cluster n/a: third]",
        *("pod p0 idle", "pod p1 [progressing]", "pod p2 error] a, b", "pod p3 [progressing,error]"),
        *(f"set.apps n/s{index} missing" for index in range(4)),
    ]
