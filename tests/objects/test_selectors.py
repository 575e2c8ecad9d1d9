import random
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlrt import ApiError, FieldSelector, Selector
from ctrlrt.api.meta.v1 import LabelSelector

TOKENS = [
    *("a", "b", "x.io/a", "1", "7", "in", "notin", " ", ",", "=", "==", "!=", "!", "(", ")", ">", "<", "-", "/"),
    *("a=1", "b!=7", "a in (1,7)", " notin (1)", "()", "a>1"),
]
LABEL_SETS = [{}, {"a": "1"}, {"a": "7", "b": "7"}, {"a": "", "b": "a"}, {"x.io/a": "1", "in": "in"}]


@pytest.mark.parametrize(
    ("text", "matching"),
    [
        ("", [0, 1, 2, 3, 4]),
        ("a", [1, 2, 3]),
        ("!a", [0, 4]),
        ("a=", [3]),
        (" a == 1 ", [1]),
        ("a!=1", [0, 2, 3, 4]),
        ("a in (1, 7),b", [2]),
        ("a notin (1,7)", [0, 3, 4]),
        ("a>1", [2]),
        ("a<7", [1]),
        ("x.io/a=1,in in (in)", [4]),
    ],
)
def test_matching(text, matching):
    assert [index for index, labels in enumerate(LABEL_SETS) if Selector(text).matches(labels)] == matching


def test_text_mappings_and_models_agree():
    expressions = [
        {"key": "b", "operator": "NotIn", "values": ["y", "x"]},
        {"key": "c", "operator": "Exists"},
        {"key": "d", "operator": "DoesNotExist"},
    ]
    model = Selector(LabelSelector(match_labels={"a": "1"}, match_expressions=expressions))
    assert str(model) == "a=1,b notin (x,y),c,!d"
    assert {model} == {Selector("!d, c, b notin (y,x), a in (1)")}
    assert Selector({"a": "1"}) == Selector("a=1")
    assert Selector(LabelSelector()).empty


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": "1,b"}, "not a label value"),
        ({"a": 1}, "not a label value"),
        ({"a": None}, "not a label value"),
        ({"a": "x" * 64}, "not a label value"),
        ({"a!": "1"}, "not a label key"),
        ({"Upper.io/a": "1"}, "not a label key"),
        ({"a\n": "1"}, "not a label key"),
        ("a=1,", "cannot read"),
        ("a>x", "integer"),
        (LabelSelector(match_expressions=[{"key": "a", "operator": "In"}]), "at least one value"),
        (LabelSelector(match_expressions=[{"key": "a", "operator": "Exists", "values": ["1"]}]), "no values"),
        (LabelSelector(match_expressions=[{"key": "a", "operator": "Gt", "values": ["1"]}]), "not a selector operator"),
    ],
)
def test_a_bad_selector_is_refused_with_its_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        Selector(value)


@pytest.mark.parametrize("kind", [Selector, FieldSelector])
def test_none_does_not_match_everything(kind):
    with pytest.raises(TypeError, match="would match everything"):
        kind(None)


@pytest.mark.parametrize("kind", [Selector, FieldSelector])
@given(st.text() | st.lists(st.sampled_from([*TOKENS, "\\", "\n", "\x00"])).map("".join))
def test_any_text_is_refused_or_survives_printing(kind, text):
    try:
        selector = kind(text)
    except ValueError as error:
        assert any(word in str(error) for word in ("selector", "label", "integer", "field path"))
    else:
        assert kind(str(selector)) == selector


@pytest.mark.parametrize("kind", [Selector, FieldSelector])
@pytest.mark.parametrize("unit", ["a", " ", "a ", "a in (", "a.", "a=\\\\", "!", "a-"])
def test_a_huge_bad_selector_is_refused_briefly_and_without_backtracking(kind, unit):
    with pytest.raises(ValueError) as caught:
        kind(unit * 200_000 + "\\(")
    assert len(str(caught.value)) < 300


def test_the_server_reads_random_selectors_as_we_do(control_plane, namespace):
    path = f"/api/v1/namespaces/{namespace}/podtemplates"
    for index, labels in enumerate(LABEL_SETS):
        template = {"spec": {"containers": [{"name": "c", "image": "i"}]}}
        control_plane.request("POST", path, {"metadata": {"name": str(index), "labels": labels}, "template": template})

    def theirs(text):
        try:
            items = control_plane.request("GET", f"{path}?labelSelector={quote(text)}")["items"]
        except ApiError:
            return None
        return [int(item["metadata"]["name"]) for item in items]

    chance, accepted = random.Random(0), 0
    for _ in range(200):
        text = "".join(chance.choices(TOKENS, k=chance.randint(1, 4)))
        try:
            selector = Selector(text)
        except ValueError:
            assert theirs(text) is None, text
        else:
            accepted += 1
            ours = [index for index, labels in enumerate(LABEL_SETS) if selector.matches(labels)]
            assert ours == theirs(text) == theirs(str(selector)), text
    assert accepted > 30


@given(st.text())
def test_a_field_value_stays_one_value(value):
    selector = FieldSelector(str(FieldSelector({"spec.x": value})))
    assert selector.terms == (("spec.x", True, value),)
    assert selector.matches({"spec": {"x": value}})
    assert not selector.matches({"spec": {"x": value + "!"}})


def test_fields_are_compared_as_text():
    document = {"spec": {"replicas": 2, "paused": True}, "status": "flat"}
    assert FieldSelector("spec.replicas==2,spec.paused=true,spec.absent=,status.phase!=Failed").matches(document)
    assert not FieldSelector("spec.replicas!=2").matches(document)


def test_the_server_reads_an_escaped_field_value_as_we_wrote_it(control_plane, namespace):
    path, name = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/roles", r"a,b=c\d!=e"
    for each in (name, "a"):
        control_plane.request("POST", path, {"metadata": {"name": each}})
    found = control_plane.request("GET", f"{path}?fieldSelector={quote(str(FieldSelector({'metadata.name': name})))}")
    assert [item["metadata"]["name"] for item in found["items"]] == [name]
