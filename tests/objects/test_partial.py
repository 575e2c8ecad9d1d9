import copy
import json
from datetime import datetime

import pydantic
import pytest
from pydantic import field_validator, model_validator

from ctrlrt import DecodeError, Model, Resource
from ctrlrt._objects.partial import decode_partly, fill_from, noting_reads


class Plain(pydantic.BaseModel):
    a: int = 0
    b: int = 0


class Part(Model):
    name: str
    part_size: int = 1
    parts: list["Part"] = []


class Spec(Model):
    size: int = 7
    bucket: str = ""
    low: int = 0
    high: int = 9
    blob: bytes = b""
    at: datetime | None = None
    parts: list[Part] = []
    named: dict[str, Part] = {}
    plain: Plain | None = None
    either: Part | Plain | None = None
    echo: str = ""

    @field_validator("echo")
    @classmethod
    def from_size(cls, value, info):
        return f"{value}{info.data['size']}"


class Box(Resource, api_version="partial.example.com/v1"):
    spec: Spec = Spec()


def document(**spec):
    return {"apiVersion": "partial.example.com/v1", "kind": "Box", "metadata": {"name": "b"}, "spec": spec}


def partly(model=Box, **spec):
    return decode_partly(model, json.dumps(document(**spec)).encode())


def broken(obj):
    names = set()
    for name in type(obj).model_fields:
        try:
            getattr(obj, name)
        except DecodeError:
            names.add(name)
    return names


def test_only_broken_fields_are_lost_at_any_depth_and_the_wire_form_keeps_them():
    spec = {
        "size": "x",
        "blob": "aGk=",
        "parts": [{"name": "a"}, {"partSize": [], "parts": [{"name": "c", "partSize": "x"}]}],
        "named": {"k": {"name": "n", "partSize": "x"}},
        "plain": {"a": "x", "b": 2},
        "either": {"a": "x"},
        "unknown": 1,
    }
    box = partly(**spec)
    for obj in box, copy.deepcopy(box), box.model_copy():
        assert isinstance(obj, Box) and isinstance(obj.spec, Spec)
        assert broken(obj.spec) == {"size", "either"}
        assert (obj.spec.blob, obj.spec.high, obj.spec.parts[0]) == (b"hi", 9, Part(name="a"))
        assert broken(obj.spec.parts[1]) == {"name", "part_size"}
        assert (obj.spec.parts[1].parts[0].name, obj.spec.named["k"].name, obj.spec.plain.b) == ("c", "n", 2)
        assert obj.to_dict() == document(**spec)
    box.spec.size = 3
    assert box.to_dict() == document(**spec | {"size": 3})


def test_a_null_is_absent_and_a_field_made_from_a_broken_one_is_broken():
    box = partly(size="x", parts=None, echo="e", at="2026-01-02T03:04:05Z")
    assert (broken(box.spec), box.spec.parts, box.spec.at.year) == ({"size", "echo"}, [], 2026)


@pytest.mark.parametrize(
    "read",
    [
        lambda box: getattr(box.spec, "size", 0),
        lambda box: box.model_dump(),
        lambda box: box.spec.model_dump_json(),
        lambda box: dict(box.spec),
        lambda box: box.spec == Spec(),
        lambda box: Spec() == box.spec,
    ],
)
def test_no_way_of_reading_gives_the_default(read):
    box = partly(size="x")
    with noting_reads() as reads, pytest.raises(Exception, match="size cannot be read"):
        read(box)
    assert reads.broken == {"Spec.size"}


def test_a_model_validator_that_fails_breaks_what_it_read_and_might_have_filled_in():
    class Ordered(Box):
        @model_validator(mode="after")
        def check(self):
            if self.spec.low > self.spec.high:
                raise ValueError("out of order")
            self.spec.bucket = self.spec.bucket or self.metadata.name
            return self

    box = partly(Ordered, low=5, high=1, size=2)
    assert broken(box.spec) == Spec.model_fields.keys() - {"size"}
    assert box.to_dict() == document(low=5, high=1, size=2)
    box = partly(Ordered, size="x")
    assert (broken(box.spec), box.spec.bucket) == ({"size"}, "b")
    box = partly(Ordered, low="x", size=2)
    assert box.spec.size == 2 and "bucket" in broken(box.spec)


def test_if_a_validator_fails_before_any_field_only_the_identity_is_known():
    class Migrated(Box):
        @model_validator(mode="before")
        @classmethod
        def migrate(cls, data):
            return data["old"]

    box = partly(Migrated, size=1)
    assert (broken(box), box.metadata.name, box.to_dict()) == ({"spec"}, "b", document(size=1))


def test_the_metadata_can_always_be_read():
    class Named(Box):
        @field_validator("metadata")
        @classmethod
        def refuse(cls, value):
            raise ValueError("the name is too short")

    box = partly(Named, size=1)
    assert (box.metadata.name, box.spec.size) == ("b", 1)


def test_filling_makes_an_ordinary_object():
    box = partly(size="x", bucket="old", parts=[{"name": "a", "partSize": "x"}])
    fill_from(box, Box.from_dict(document(size=2, bucket="new", parts=[{"name": "b", "partSize": 3}])))
    assert type(box) is Box
    assert box == Box.from_dict(document(size=2, bucket="old", parts=[{"name": "a", "partSize": 3}]))
