import base64
import gzip
import json

import pytest

from ctrlrt import Request
from ctrlrt_fleet.bundle.objectset import APPLIED_ANNOTATION, HASH_LABEL, PRUNE_LABEL, applied, set_hash
from tests.fleet.objects import found


def wanted(labels=None, **spec):
    metadata = {"name": "app", "namespace": "n", "labels": labels or {"ours": "1"}, "annotations": {"id": "bundle"}}
    return {"metadata": metadata, "spec": spec}


def record_of(obj):
    text = obj["metadata"]["annotations"][APPLIED_ANNOTATION]
    assert "=" not in text
    return json.loads(gzip.decompress(base64.b64decode(text + "==")))


def test_the_hash_is_that_of_wrangler():
    assert set_hash(Request(namespace="object-set", name="app")) == "b7cc359b79b0d30ac899df4516607d0b779e4032"


def test_what_we_wrote_goes_and_what_others_wrote_stays():
    live = applied({}, wanted({"old": "1", "kept": "1"}, paused=True, options={"a": 1}))
    live["metadata"]["labels"] |= {"theirs": "1", "kept": "edited"}
    live["metadata"]["annotations"]["note"] = "theirs"
    live["spec"] |= {"newer": 1, "options": {"a": 1, "edited": 1}}
    after = applied(live | {"status": {"ready": True}}, wanted({"kept": "1"}, options={"a": 1}))
    assert after["metadata"]["labels"] == {"kept": "1", "theirs": "1"}
    assert after["metadata"]["annotations"]["note"] == "theirs"
    assert (after["spec"], after["status"]) == ({"options": {"a": 1}, "newer": 1}, {"ready": True})
    assert record_of(after)["metadata"]["labels"] == {"kept": "1"}


def test_the_record_cuts_strings_in_maps_as_go_does():
    long = "x" * 70
    spec = {"a": long, "split": "x" * 62 + "€", "list": [long, {"name": long, "other": long}]}
    assert record_of(applied({}, wanted(**spec)))["spec"] == {
        "a": long[:64],
        "split": "x" * 62 + "\ufffd\ufffd",
        "list": [long, {"name": long, "other": long[:64]}],
    }


@pytest.mark.parametrize("zipped", [True, False])
def test_a_record_in_other_bytes_is_no_reason_to_write(zipped):
    live = applied({}, wanted(deploymentID="s" * 128))
    text = json.dumps(record_of(live), indent=1)
    other = base64.b64encode(gzip.compress(text.encode(), 1)).decode().rstrip("=") if zipped else text
    live["metadata"]["annotations"][APPLIED_ANNOTATION] = other
    assert applied(live, wanted(deploymentID="s" * 128)) == live


@pytest.mark.parametrize("text", ["", "é", "H4sI", "{", '{"metadata": 1}', base64.b64encode(b"plain").decode()])
def test_a_broken_record_removes_nothing_and_is_replaced(text):
    after = applied({"metadata": {"labels": {"theirs": "1"}, "annotations": {APPLIED_ANNOTATION: text}}}, wanted())
    assert after["metadata"]["labels"] == {"theirs": "1", "ours": "1"}
    assert record_of(after)["metadata"]["labels"] == {"ours": "1"}


def test_only_our_own_unpinned_members_are_pruned():
    ours, twin = Request(namespace="c", name="ab"), Request(namespace="bc", name="a")
    labels = {HASH_LABEL: set_hash(ours)}
    owned = {"fleet.cattle.io/bundle-name": "a", "fleet.cattle.io/bundle-namespace": "bc"}
    assert found(labels=labels).membership.prunable_by(ours)
    assert not found(labels=labels | {PRUNE_LABEL: "false"}).membership.prunable_by(ours)
    assert not found(labels=owned).membership.prunable_by(twin)
    assert found(labels=labels | owned).membership.prunable_by(twin)
    assert not found(labels=labels | owned).membership.prunable_by(ours)
