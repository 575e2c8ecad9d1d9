from datetime import UTC, datetime

import ctrlrt
from ctrlrt_fleet.api import Bundle, BundleStatus
from ctrlrt_fleet.bundle.status import after_error, after_pass
from tests.fleet.objects import bundle

MONDAY, TUESDAY = (datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2))


def patched(obj, patch):
    return Bundle.from_dict(ctrlrt.apply_merge_patch(obj.to_dict(), patch))


def days(obj):
    return {condition.type: condition.last_update_time[8:10] for condition in obj.status.conditions}


def test_processed_moves_with_every_write_and_ready_only_when_it_changes():
    first = patched(bundle(), after_pass(bundle(), BundleStatus(max_new=50), MONDAY))
    assert after_pass(first, BundleStatus(max_new=50), TUESDAY) == {}
    second = patched(first, after_pass(first, BundleStatus(), TUESDAY))
    assert days(second) == {"Ready": "01", "Processed": "02"}
    assert "maxNew" not in second.status.to_dict()


def test_an_error_changes_only_processed_and_only_once():
    good = patched(bundle(), after_pass(bundle(), BundleStatus(unavailable=3), MONDAY))
    patch = after_error(good, "boom", TUESDAY)
    assert list(patch["status"]) == ["conditions"]
    assert patch["status"]["conditions"][1] == {
        "type": "Processed",
        "status": "False",
        "lastUpdateTime": "2024-01-02T00:00:00Z",
        "reason": "Error",
        "message": "boom",
    }
    assert after_error(patched(good, patch), "boom", MONDAY) == {}


def test_other_writers_conditions_and_fields_stay():
    theirs = {"conditions": [{"type": "Audited", "status": "True"}], "newer": 1}
    before = patched(bundle(), {"status": theirs})
    after = patched(before, after_pass(before, BundleStatus(), MONDAY)).status.to_dict()
    assert (after["conditions"][0], after["newer"]) == (theirs["conditions"][0], 1)
