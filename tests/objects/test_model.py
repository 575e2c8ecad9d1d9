import copy
import dataclasses
import pickle
import traceback
from datetime import UTC, datetime, timedelta, timezone
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, ValidationError, field_validator

from ctrlrt import DecodeError, GroupVersionKind, MicroTime, Model, Resource, Time, Unstructured, Wire, WiringError
from ctrlrt._objects.meta import ObjectMeta
from ctrlrt._objects.resource import decode, names_of, origin_of


class Part(Model):
    name: str
    args: list[str] = []


class Spec(Model):
    replicas: int = 1
    message: str | None = None
    cluster_ip: Annotated[str | None, Wire("clusterIP")] = None
    from_: str | None = None
    parts: list[Part] = []
    modes: list[str] = Field(default_factory=lambda: ["a"])
    values: dict[str, Any] = {}
    blobs: dict[str, bytes] = {}
    at: Time | None = None
    micro: MicroTime | None = None
    child: "Spec | None" = None


class Status(Model):
    count: int = 0
    notes: list[str] = []


class Policy(Resource, api_version="example.com/v1"):
    spec: Spec = Spec()
    status: Status = Status()


HEAD = {"apiVersion": "example.com/v1", "kind": "Policy"}


def test_class_keywords_name_the_kind():
    class Narrow(Policy):
        pass

    class Other(Resource, api_version="v1", kind="Box", namespaced=False):
        pass

    assert Policy.gvk == Narrow.gvk == Narrow().gvk == GroupVersionKind("example.com", "v1", "Policy")
    assert names_of(Policy)[1:] == ("policies", True)
    assert names_of(Other)[1:] == ("boxes", False)
    assert (Other().kind, Narrow(spec=Spec()).kind, Resource().kind) == ("Box", "Policy", "")
    with pytest.raises(WiringError, match="api_version"):
        names_of(Resource)


def test_untouched_defaults_are_never_sent():
    assert Policy().to_dict() == HEAD
    assert Policy(spec=Spec(replicas=1, message=None)).to_dict() == {**HEAD, "spec": {"replicas": 1}}


def test_defaults_edited_in_place_are_sent_and_never_shared():
    for policy in Policy(), Policy.from_dict(HEAD), Policy(metadata=ObjectMeta()):
        policy.status.count = 0
        policy.metadata.labels["a"] = "b"
        policy.spec.modes.append("b")
        policy.spec.parts.append(Part(name="p"))
        policy.spec.parts[0].args.append("-v")
        assert policy.to_dict() == {
            **HEAD,
            "metadata": {"labels": {"a": "b"}},
            "spec": {"modes": ["a", "b"], "parts": [{"name": "p", "args": ["-v"]}]},
            "status": {"count": 0},
        }


def test_edits_below_a_dataclass_are_sent():
    @dataclasses.dataclass
    class Pair:
        part: Part

    class Holder(Model):
        pair: Pair

    holder = Holder(pair=Pair(Part(name="p")))
    holder.pair.part.args.append("-v")
    assert holder.to_dict() == {"pair": {"part": {"name": "p", "args": ["-v"]}}}


def test_assigning_none_removes_a_field():
    spec = Spec.from_dict({"message": "hi", "clusterIP": "None", "from": "x"})
    spec.message = None
    assert spec.to_dict() == {"clusterIP": "None", "from": "x"}


def test_del_removes_a_field_and_leaves_a_fresh_default():
    spec = {"replicas": 3, "parts": [{"name": "p"}], "modes": ["b"], "values": {"a": 1}, "other": 1}
    policy = Policy.from_dict({**HEAD, "spec": spec, "status": {"count": 1}})

    del policy.spec.replicas, policy.spec.parts, policy.spec.modes, policy.spec.values, policy.status

    assert policy.to_dict() == {**HEAD, "spec": {"other": 1}}
    assert (policy.spec.replicas, policy.spec.parts, policy.spec.modes, policy.status) == (1, [], ["a"], Status())
    policy.spec.modes.append("c")
    policy.status.notes.append("n")
    assert policy.to_dict() == {**HEAD, "spec": {"modes": ["a", "c"], "other": 1}, "status": {"notes": ["n"]}}
    assert Policy().to_dict() == HEAD


def test_del_refuses_a_required_or_misspelt_field():
    part = Part(name="p")
    with pytest.raises(AttributeError, match=r"Part\.name is required"):
        del part.name
    with pytest.raises(AttributeError, match="arg"):
        del part.arg
    assert part.to_dict() == {"name": "p"}


def test_unknown_fields_and_free_form_nulls_survive():
    document = {**HEAD, "new": None, "spec": {"cluster_ip": 1, "values": {"a": None, "b": {}}, "child": {"x": []}}}
    policy = Policy.from_dict(document)
    assert policy.spec.cluster_ip is None
    assert policy.to_dict() == document


def test_a_null_that_the_model_refuses_counts_as_absent():
    assert Spec.from_dict({"parts": [{"name": "p", "args": None}], "blobs": None}).to_dict() == {
        "parts": [{"name": "p"}]
    }


@pytest.mark.parametrize(
    "slip",
    [
        lambda: Spec(replica=2),
        lambda: Policy(spec={"parts": [{"name": "p", "arg": []}]}),
        lambda: setattr(Spec(), "replica", 2),
        lambda: setattr(Policy(), "spec", {"replica": 2}),
        lambda: setattr(Spec(), "parts", [{"name": "p", "arg": []}]),
        lambda: Spec().model_copy(update={"replica": 2}),
    ],
)
def test_a_misspelt_field_is_refused(slip):
    with pytest.raises((ValidationError, AttributeError), match=r"replica|arg"):
        slip()


def test_assigning_a_dict_keeps_unknown_fields_and_identity():
    policy = Policy.from_dict({**HEAD, "new": 1, "spec": {"other": 2}})
    policy.status = {"count": 3}
    policy.spec.values = values = {"a": 1}
    values["b"] = 2
    assert policy.status == Status(count=3)
    assert policy.to_dict() == {**HEAD, "new": 1, "spec": {"other": 2, "values": values}, "status": {"count": 3}}


def test_constructed_and_decoded_objects_are_equal():
    policy = Policy(spec={"parts": [{"name": "p"}]})
    assert policy == Policy.from_dict(policy.to_dict()) != Policy()


def test_bytes_and_times_are_written_as_go_reads_them():
    noon = datetime(2026, 1, 2, 13, tzinfo=timezone(timedelta(hours=1)))
    document = Spec(blobs={"k": b"\xfb\xff"}, at=noon.replace(microsecond=5), micro=noon).to_dict()
    assert document == {"blobs": {"k": "+/8="}, "at": "2026-01-02T12:00:00Z", "micro": "2026-01-02T12:00:00.000000Z"}
    spec = Spec.from_dict(document)
    assert (spec.blobs, spec.at) == ({"k": b"\xfb\xff"}, datetime(2026, 1, 2, 12, tzinfo=UTC))


def test_decode_errors_name_paths_and_never_values():
    class Fussy(Policy):
        word: str = ""

        @field_validator("word")
        @classmethod
        def refuse(cls, value):
            raise ValueError(f"not {value}")

    secret = "hunter" + "2"
    document = {**HEAD, "metadata": {"name": "a", "namespace": "n"}, "word": secret, "spec": {"parts": [secret]}}
    with pytest.raises(DecodeError, match=r"Policy n/a .*spec\.parts\[0\].*word: not valid") as caught:
        Fussy.from_dict(document)
    assert caught.value.__context__ is None
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_copies_remember_the_original_bytes_and_equality_ignores_them():
    policy = decode(Policy, b'{"spec": {"replicas": 2}}')
    for twin in policy.model_copy(), copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)):
        assert origin_of(twin) == origin_of(policy) is not None
    assert policy == Policy(spec=Spec(replicas=2))


def test_unstructured_is_indexed_like_json():
    obj = Unstructured(api_version="a/v1", kind="B", metadata=ObjectMeta(name="c"), spec={"x": None})
    obj.setdefault("status", {})["y"] = 1
    del obj["spec"]
    assert (obj.gvk, "spec" in obj, obj.get("spec")) == (("a", "v1", "B"), False, None)
    assert obj.to_dict() == {"apiVersion": "a/v1", "kind": "B", "metadata": {"name": "c"}, "status": {"y": 1}}
    with pytest.raises(TypeError, match=r"\.metadata"):
        obj["metadata"]


def test_a_secret_prints_no_data():
    secret = Unstructured.from_dict({"apiVersion": "v1", "kind": "Secret", "stringData": {"k": "hunter2"}})
    assert "hunter2" not in f"{secret} {secret!r}"


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.text() | st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(json_values, json_values)
def test_random_json_round_trips(known, unknown):
    document = {**HEAD, "spec": {"values": {"v": known}, "unknown": unknown}}
    assert Policy.from_dict(document).to_dict() == Unstructured.from_dict(document).to_dict() == document
