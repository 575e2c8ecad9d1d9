import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlrt import apply_json_patch, apply_merge_patch, json_patch, merge_patch

keys = st.sampled_from(["a", "b", "", "0", "-", "~1", "x/y"])
values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.5, "", "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
documents = st.dictionaries(keys, values, max_size=4)
pointers = st.sampled_from(["", "/", "/a", "/a/0", "/a/-", "/a/b", "/b/01", "/~", "a", 3])
operations = st.fixed_dictionaries(
    {"op": st.sampled_from(["add", "remove", "replace", "move", "copy", "test", "other"]), "path": pointers},
    optional={"from": pointers, "value": values},
)


def text(value):
    """Unlike ==, this tells true from 1."""
    return json.dumps(value, sort_keys=True)


@given(documents, documents)
def test_applying_a_computed_patch_gives_the_edited_object(before, edits):
    for after in (edits, before | edits, apply_merge_patch(before, edits)):
        untouched = text([before, after])
        assert text(apply_json_patch(before, json_patch(before, after))) == text(after)
        if (patch := merge_patch(before, after)) is None:
            assert "null" in text(after)
        else:
            assert text(apply_merge_patch(before, patch)) == text(after)
            assert (patch == {}) == (text(before) == text(after))
        assert text([before, after]) == untouched


@pytest.fixture(scope="module")
def free_form(control_plane):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "patches.example.com",
        "scope": "Cluster",
        "names": {"kind": "Blob", "plural": "blobs"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    control_plane.install_crds([{"metadata": {"name": "blobs.patches.example.com"}, "spec": spec}])
    return "/apis/patches.example.com/v1/blobs"


@settings(max_examples=40)
@given(before=documents, after=documents)
def test_the_server_gets_the_edited_object_from_our_merge_patch(control_plane, free_form, before, after):
    if (patch := merge_patch({"spec": before}, {"spec": after})) is not None:
        blob = {"apiVersion": "patches.example.com/v1", "kind": "Blob", "metadata": {"generateName": "b-"}}
        name = control_plane.request("POST", free_form, blob | {"spec": before})["metadata"]["name"]
        assert text(control_plane.request("PATCH", f"{free_form}/{name}", patch)["spec"]) == text(after)


def test_a_patch_holds_only_the_difference():
    before = {"same": {"x": 1}, "map": {"gone": 1, "kept": 1}, "list": [1, 2], "flag": 1}
    after = {"same": {"x": 1.0}, "map": {"kept": 1}, "list": [1, 3], "flag": True}
    assert merge_patch(before, after) == {"map": {"gone": None}, "list": [1, 3], "flag": True}
    assert json_patch({"a/~": 1}, {}) == [{"op": "remove", "path": "/a~1~0"}]


@pytest.mark.parametrize("value", [None, {"b": None}, [{"b": None}]])
def test_a_merge_patch_cannot_set_a_null(value):
    assert merge_patch({"a": 1}, {"a": value}) is None


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ({"op": "add", "path": "/a/1", "value": 9}, {"a": [1, 9, 2]}),
        ({"op": "add", "path": "/a/-", "value": None}, {"a": [1, 2, None]}),
        ({"op": "remove", "path": "/a/0"}, {"a": [2]}),
        ({"op": "replace", "path": "", "value": 9}, 9),
        ({"op": "move", "from": "/a/0", "path": "/a/1"}, {"a": [2, 1]}),
        ({"op": "copy", "from": "/a", "path": "/b"}, {"a": [1, 2], "b": [1, 2]}),
        ({"op": "test", "path": "/a/0", "value": 1.0}, {"a": [1, 2]}),
    ],
)
def test_each_operation(operation, expected):
    assert apply_json_patch({"a": [1, 2]}, [operation]) == expected


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ({"op": "add", "path": "/a/3", "value": 9}, "has no '/a/3'"),
        ({"op": "add", "path": "/b"}, "'value' is missing"),
        ({"op": "remove", "path": "/a/01"}, "has no"),
        ({"op": "replace", "path": "/b", "value": 9}, "has no"),
        ({"op": "move", "from": "/a", "path": "/a/0"}, "into itself"),
        ({"op": "test", "path": "/a/0", "value": True}, "failed"),
        ({"op": "remove", "path": "a"}, "JSON pointer"),
    ],
)
def test_a_failing_operation_is_named(operation, cause):
    with pytest.raises(ValueError, match=f"operation 0: .*{cause}"):
        apply_json_patch({"a": [1, 2]}, [operation])


@given(documents, st.lists(operations | values, max_size=3))
def test_any_json_patch_is_refused_or_applied_to_a_copy(document, patch):
    original = copy.deepcopy(document)
    try:
        apply_json_patch(document, patch)
    except ValueError as error:
        assert str(error).startswith("JSON patch operation")
    assert text(document) == text(original)


def test_copying_and_nesting_are_limited():
    with pytest.raises(ValueError, match="copies more than"):
        apply_json_patch(["x" * 10_000], [{"op": "copy", "from": "", "path": "/-"}] * 100)
    deep = {}
    for _ in range(5000):
        deep = {"a": deep}
    with pytest.raises(ValueError, match="nested"):
        apply_merge_patch({}, deep)
