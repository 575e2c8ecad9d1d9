"""The schema of each form of type, and the types that can have none."""

import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, Json, JsonValue, PastDate, SecretStr, computed_field, create_model
from pydantic.json_schema import SkipJsonSchema

from ctrlrt._crds.definition import check_needs_no_conversion, crd_for
from ctrlrt._crds.markers import CelRule, ListType, crd
from ctrlrt._objects.model import Model
from ctrlrt._objects.resource import Resource
from ctrlrt.api.meta.v1 import Condition, LabelSelector
from ctrlrt.errors import WiringError

PRESERVE = {"x-kubernetes-preserve-unknown-fields": True}
ANY = {**PRESERVE, "nullable": True}
INT_OR_STRING = {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
STRINGS = {"type": "array", "items": STRING}


class Cat(Model):
    kind: Literal["cat"]


class Dog(Model):
    kind: Literal["dog"]


class Tree(Model):
    children: "list[Tree]" = []


class Size(Model):
    low: int = 1
    high: int = 3


class Open(BaseModel, extra="allow"):
    name: str | None = None


class Computing(Model):
    @computed_field
    def total(self) -> int:
        return 1


class Renamed(Model):
    size: int = Field(serialization_alias="length")


def kind_with(annotation, default=...):
    spec = create_model("Spec", __base__=Model, value=(annotation, default))
    return create_model("Thing", __base__=Resource, __cls_kwargs__={"api_version": "a.example/v1"}, spec=(spec, ...))


def schema_for(annotation, default=...):
    root = crd_for(kind_with(annotation, default))["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return root["properties"]["spec"]["properties"]["value"]


@pytest.mark.parametrize(
    ("annotation", "schema"),
    [
        (str | None, {**STRING, "nullable": True}),
        (int | str, INT_OR_STRING),
        (int | str | None, {**INT_OR_STRING, "nullable": True}),
        (int | Literal["a.b"], {**INT_OR_STRING, "pattern": r"^(a\.b)$"}),
        (Literal["a", None], {**STRING, "allOf": [{"enum": ["a"]}], "nullable": True}),
        (Literal["a"] | Literal["b", "c"], {**STRING, "enum": ["a", "b", "c"]}),
        (Literal["a"] | str, STRING),
        (Annotated[float, Field(gt=0, le=1)], {"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 1}),
        (Annotated[int | None, Field(multiple_of=2)], {**INTEGER, "multipleOf": 2, "nullable": True}),
        (Model, {"type": "object", **PRESERVE}),
        (Open, {"type": "object", "properties": {"name": {**STRING, "nullable": True}}, **PRESERVE}),
        (Any, ANY),
        (JsonValue, ANY),
        (dict, {"type": "object", **PRESERVE}),
        (dict[str, Any] | None, {"type": "object", **ANY}),
        (list[dict[str, Any]], {"type": "array", "items": {"type": "object", **PRESERVE}}),
        (Mapping[str, Sequence[str]], {"type": "object", "additionalProperties": STRINGS}),
        (tuple[str, ...], STRINGS),
        (tuple[str, str], {**STRINGS, "minItems": 2, "maxItems": 2}),
        (Annotated[list[str] | None, ListType("set")], {**STRINGS, "x-kubernetes-list-type": "set", "nullable": True}),
        (
            Annotated[Annotated[str, CelRule("a")] | None, CelRule("b", message_expression="c")],
            {
                **STRING,
                "nullable": True,
                "x-kubernetes-validations": [{"rule": "a"}, {"rule": "b", "messageExpression": "c"}],
            },
        ),
    ],
    ids=str,
)
def test_the_schema_of_a_type(annotation, schema):
    assert schema_for(annotation) == schema


@pytest.mark.parametrize(
    ("annotation", "default", "wire"),
    [
        (Size, Size(high=9), {"low": 1, "high": 9}),
        (Size | None, Size(), {"low": 1, "high": 3}),
        (Size | None, None, None),
        (list[Size], [Size(low=2)], [{"low": 2}]),
        (set[str], {"c", "a", "b"}, ["a", "b", "c"]),
        (bytes, b"\xfb\xff", "+/8="),
        (list[str], Field(default_factory=lambda: ["a"]), ["a"]),
        (uuid.UUID, Field(default_factory=uuid.uuid4), None),
    ],
)
def test_defaults_are_in_their_wire_form(annotation, default, wire):
    assert schema_for(annotation, default).get("default") == wire


def test_a_rule_stays_on_the_field_that_has_it():
    pair = create_model("Pair", __base__=Model, a=(Annotated[Size, CelRule("true")], ...), b=(Size, ...))

    fields = schema_for(pair)["properties"]

    assert ["x-kubernetes-validations" in fields[name] for name in "ab"] == [True, False]


def test_the_meta_types_keep_their_merge_rules():
    assert schema_for(LabelSelector)["x-kubernetes-map-type"] == "atomic"


def test_conditions_are_keyed_by_type_unless_told_otherwise():
    assert schema_for(list[Condition])["x-kubernetes-list-map-keys"] == ["type"]
    assert "x-kubernetes-list-map-keys" not in schema_for(Annotated[list[Condition], ListType("atomic")])


@pytest.mark.parametrize(
    ("annotation", "complaint"),
    [
        (Tree, "Thing.spec.value.children[*] cannot go in a CRD: it contains itself"),
        (list[Cat | Dog], "Thing.spec.value[*] cannot go in a CRD: a union of object values"),
        (Annotated[Cat | Dog, Field(discriminator="kind")], "Thing.spec.value cannot go in a CRD: a union"),
        (dict[str, str | list[str]], "Thing.spec.value[*] cannot go in a CRD: a union of array and string values"),
        (str | bool, "a union of boolean and string values"),
        (tuple[str, int], "the items of a tuple must have one type"),
        (Callable[[], None], "Thing.spec.value cannot go in a CRD: its type has no JSON Schema"),
        (Callable[[], None] | None, "Thing.spec.value cannot go in a CRD: its type has no JSON Schema"),
        (Annotated[list[Size], ListType("map", "name")], "key 'name' is not the wire name of a scalar field"),
        (Annotated[str, ListType("set")], "ListType applies only to lists"),
        (Annotated[dict[str, str], ListType("set")], "ListType applies only to lists"),
        (Computing, "Thing.spec.value cannot go in a CRD: the server would drop its computed field total"),
        (list[Renamed], "Thing.spec.value[*] cannot go in a CRD: its field size is read and written under different"),
        (SecretStr | None, "Thing.spec.value cannot go in a CRD: a secret type would be written back as asterisks"),
        (Resource, "Thing.spec.value cannot go in a CRD: only its metadata would be written"),
        (SkipJsonSchema[int], "Thing.spec cannot go in a CRD: the server would drop its field value"),
        (PastDate, "what is past or future changes while the value is stored"),
        (Json[int], "the server cannot check JSON within a string"),
        (Annotated[str, Field(pattern=re.compile("(?!a)b"))], "Go's regular expressions lack the (?!"),
        (Annotated[str, Field(pattern="a{1,1001}")], "Go's regular expressions lack the {1,1001}"),
        (Annotated[Decimal, Field(multiple_of=3)], "multiple_of of a Decimal must divide 1"),
        (dict[int, Any], "the server cannot check the keys of a map of Any"),
        (set[tuple[Any, ...]], "a set cannot hold the lists and maps that Any allows"),
        (list[list[list[list[list[list[dict[int, int]]]]]]], "checking it would cost the server too much"),
        ("Missing", "Missing is not defined"),
    ],
    ids=str,
)
def test_a_type_with_no_structural_schema_is_refused_with_its_path(annotation, complaint):
    with pytest.raises(WiringError, match=re.escape(complaint)):
        crd_for(kind_with(annotation))


def two_versions(stored, other):
    definition, second = crd_for(kind_with(stored)), crd_for(kind_with(other))
    definition["spec"]["versions"].append(second["spec"]["versions"][0] | {"name": "v2"})
    return definition


@pytest.mark.parametrize(
    ("stored", "narrower", "lost"),
    [
        (list[Size], list[create_model("Low", __base__=Model, low=(int, 1))], "value[*].high"),
        (dict[str, Any], Size, "value[*]"),
        (dict[str, int], Size, "value[*]"),
        (Any, list[Size], "value"),
        (int | str, str, "value"),
        (float, int, "value"),
    ],
    ids=str,
)
def test_without_a_converter_the_stored_version_must_hold_the_others(stored, narrower, lost):
    check_needs_no_conversion(two_versions(stored, narrower))

    with pytest.raises(WiringError, match=re.escape(f"Thing.spec.{lost} of v2 would be lost")):
        check_needs_no_conversion(two_versions(narrower, stored))


def test_a_newer_version_does_not_inherit_a_deprecation():
    @crd(deprecation_warning="use v2")
    class Old(Resource, api_version="a.example/v1", kind="Thing"):
        pass

    class New(Old, api_version="a.example/v2", kind="Thing"):
        pass

    assert ["deprecated" in version for version in crd_for(New, Old)["spec"]["versions"]] == [False, True]


def test_a_kind_itself_can_be_refused():
    class Sum(Resource, Computing, api_version="a.example/v1"):
        pass

    with pytest.raises(WiringError, match="Sum cannot go in a CRD: the server would drop"):
        crd_for(Sum)


@pytest.mark.parametrize(
    "mistake",
    [lambda: ListType("map"), lambda: ListType("set", "a"), lambda: crd(short_names="ab"), lambda: crd()(Cat)],
)
def test_a_misused_marker_is_refused(mistake):
    with pytest.raises(WiringError):
        mistake()
