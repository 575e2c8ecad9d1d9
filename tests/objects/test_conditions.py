from datetime import UTC, datetime

import pytest

from ctrlrt import find_condition, remove_condition, set_condition

EARLY, LATE = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 2, tzinfo=UTC)


@pytest.fixture
def conditions():
    conditions = []
    assert set_condition(conditions, "Ready", True, "Up", now=EARLY.replace(microsecond=5))
    return conditions


def test_repeating_a_condition_changes_nothing(conditions):
    assert not set_condition(conditions, "Ready", "True", "Up", observed_generation=0, now=LATE)
    assert [condition.to_dict() for condition in conditions] == [
        {"type": "Ready", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    ]


@pytest.mark.parametrize("change", [{"reason": "Other"}, {"message": "text"}, {"observed_generation": 2}])
def test_details_change_without_a_transition(conditions, change):
    assert set_condition(conditions, "Ready", True, **{"reason": "Up"} | change, now=LATE)
    assert {name: getattr(conditions[0], name) for name in change} == change
    assert conditions[0].last_transition_time == EARLY


def test_a_new_status_is_a_transition(conditions):
    assert set_condition(conditions, "Ready", "Unknown", "Up", now=LATE)
    assert (conditions[0].status, conditions[0].last_transition_time) == ("Unknown", LATE)


def test_removing_leaves_the_others(conditions):
    set_condition(conditions, "Synced", False, "Late")
    assert remove_condition(conditions, "Ready")
    assert not remove_condition(conditions, "Ready")
    assert find_condition(conditions, "Ready") is None
    assert find_condition(conditions, "Synced").status == "False"


def test_a_misspelt_status_is_refused(conditions):
    with pytest.raises(ValueError, match="Ready"):
        set_condition(conditions, "Ready", "true", "Up")
