"""Text in bytes fields, sets, None and naive datetimes."""

import dataclasses
import enum
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone
from typing import Annotated, Any, Literal

import pytest
from pydantic import Base64Bytes, BaseModel, Field, RootModel, ValidationError, model_validator
from typing_extensions import TypeAliasType, TypedDict

from ctrlrt import Model, Resource, Unstructured, crd_for
from ctrlrt.api.core.v1 import Secret
from ctrlrt.api.meta.v1 import ObjectMeta

Blob = TypeAliasType("Blob", bytes)
Limit = TypeAliasType("Limit", int | None)


@pytest.mark.parametrize("text", ["password", "not base64!", "pä55", ""])
def test_text_is_stored_as_that_text_however_it_is_set(text):
    data = {"k": text}
    assigned, indexed, updated = Secret(), Secret(), Secret()
    assigned.data = data
    indexed.data["k"] = text
    updated.data.update(data)
    copied = Secret().model_copy(update={"data": data})
    for secret in Secret(data=data), Secret.model_validate({"data": data}), assigned, copied:
        assert secret.data == Secret.from_dict(secret.to_dict()).data == {"k": text.encode()}
    assert indexed.to_dict() == updated.to_dict() == assigned.to_dict()
    assert data == {"k": text}


class Key(Model):
    pem: bytes = b""

    @model_validator(mode="before")
    @classmethod
    def unchanged(cls, data):
        return data


class KeyDict(TypedDict):
    pem: bytes


@dataclasses.dataclass
class KeyData:
    pem: bytes


@pytest.mark.parametrize(
    ("annotation", "value", "wire"),
    [
        (bytes | None, "text", "dGV4dA=="),
        (int | bytes, "text", "dGV4dA=="),
        (bytes | str, "some text!", "some text!"),
        (Blob, "text", "dGV4dA=="),
        (Annotated[bytes, Field(min_length=4)], "text", "dGV4dA=="),
        (list[bytes], ["text"], ["dGV4dA=="]),
        (Sequence[bytes], ["text"], ["dGV4dA=="]),
        (set[bytes], {"text"}, ["dGV4dA=="]),
        (Key, {"pem": "text"}, {"pem": "dGV4dA=="}),
        (KeyDict, {"pem": "text"}, {"pem": "dGV4dA=="}),
        (KeyData, {"pem": "text"}, {"pem": "dGV4dA=="}),
        (list[tuple[Key, ...]], [({"pem": "text"},)], [[{"pem": "dGV4dA=="}]]),
    ],
)
def test_text_in_bytes_fields_of_any_shape(annotation, value, wire):
    class Holder(Model):
        field: annotation = None

    assigned = Holder()
    assigned.field = value
    assert Holder(field=value).to_dict() == assigned.to_dict() == {"field": wire}
    assert Holder.from_dict({"field": wire}) == Holder(field=value) == assigned


def test_text_without_a_utf8_form_is_refused_without_being_quoted():
    text = "hunter" + "2\udc80"
    edited = Secret()
    edited.data["k"] = text
    for attempt in lambda: Secret(data={"k": text}), edited.to_dict:
        with pytest.raises(ValueError, match="surrogate") as caught:
            attempt()
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_type_that_declares_base64_is_decoded_once():
    class Encoded(Model):
        pem: Base64Bytes = b""

    for model in Encoded(pem="dGV4dA=="), Encoded.from_dict({"pem": "dGV4dA=="}):
        assert (model.pem, model.to_dict()) == (b"text", {"pem": "dGV4dA=="})


def test_strict_bytes_refuse_text():
    class Strict(Model):
        pem: bytes = Field(default=b"", strict=True)

    for attempt in lambda: Strict(pem="text"), lambda: setattr(Strict(), "pem", "text"):
        with pytest.raises(ValidationError):
            attempt()


LETTERS = list("abcdefghij")
Letter = enum.Enum("Letter", {letter.upper(): letter for letter in LETTERS})


class Port(Model, frozen=True):
    name: str
    tags: frozenset[str] = frozenset()


class Plain(BaseModel):
    host_names: set[str] = Field(alias="hostNames")


@dataclasses.dataclass
class Hosts:
    names: set[str]


NAIVE = datetime(2024, 1, 2, 3, 4, 5, 600)


@pytest.mark.parametrize(
    ("annotation", "value", "wire"),
    [
        (set[str], set(LETTERS), LETTERS),
        (set[int], {100, 9, -1, 16}, [-1, 9, 16, 100]),
        (set[int | str | None], {"b", 10, "a", None, 9}, [None, 9, 10, "a", "b"]),
        (set[Letter], set(Letter), LETTERS),
        (set[str] | str | None, "ba", "ba"),
        (list[str] | set[str], ["b", "a"], ["b", "a"]),
        (dict[str, list[frozenset[str]]], {"k": [frozenset(LETTERS)]}, {"k": [LETTERS]}),
        (set[frozenset[str]], {frozenset(LETTERS), frozenset("zb")}, [LETTERS, ["b", "z"]]),
        (set[Port], {Port(name=n, tags=LETTERS) for n in LETTERS}, [{"name": n, "tags": LETTERS} for n in LETTERS]),
        (Plain, Plain(hostNames=LETTERS), {"hostNames": LETTERS}),
        (RootModel[set[str]], RootModel[set[str]](LETTERS), LETTERS),
        (Hosts, Hosts(set(LETTERS)), {"names": LETTERS}),
        (dict[str, Any], {"k": [{"s": set(LETTERS), "l": [2, 1]}]}, {"k": [{"s": LETTERS, "l": [2, 1]}]}),
        (dict, {"k": set(LETTERS)}, {"k": LETTERS}),
        (datetime, NAIVE, "2024-01-02T03:04:05.000600Z"),
        (list[datetime | None], [NAIVE.replace(microsecond=0), None], ["2024-01-02T03:04:05Z", None]),
        (datetime, NAIVE.replace(tzinfo=timezone(timedelta(hours=1))), "2024-01-02T03:04:05.000600+01:00"),
        (datetime | str, "soon", "soon"),
    ],
)
def test_sets_are_sorted_and_naive_datetimes_are_utc(annotation, value, wire):
    class Holder(Model):
        field: annotation

    class Outer(Model):
        holders: list[Holder]

    holder = Holder(field=value)
    assert holder.to_dict() == holder.model_dump(mode="json", by_alias=True) == {"field": wire}
    assert Outer(holders=[holder]).to_dict() == {"holders": [{"field": wire}]}
    assert Holder.from_dict({"field": wire}).to_dict() == {"field": wire}


def test_sets_and_datetimes_in_an_unstructured_object():
    obj = Unstructured(spec={"hosts": set(LETTERS), "at": NAIVE})
    assert obj.to_dict()["spec"] == {"hosts": LETTERS, "at": "2024-01-02T03:04:05.000600Z"}


class Limits(Model):
    most: int | None = 5
    aliased: Limit = 5
    mode: Literal["a", None] = "a"
    hosts: list[str] | None = []
    note: str | None = None
    count: int = 1


@pytest.mark.parametrize("name", ["most", "aliased", "mode", "hosts"])
def test_none_is_sent_where_the_default_is_something_else(name):
    assigned = Limits()
    setattr(assigned, name, None)
    for limits in Limits(**{name: None}), Limits().model_copy(update={name: None}), assigned:
        assert limits.to_dict() == {name: None}
        assert Limits.from_dict(limits.to_dict()) == limits
    delattr(assigned, name)
    assert (assigned, assigned.to_dict()) == (Limits(), {})


def test_none_removes_any_other_field():
    limits = Limits(note="n", count=2)
    limits.note = limits.count = None
    assert limits.to_dict() == {}


class QuotaSpec(Model):
    most: int | None = 5
    at: datetime | None = None


class Quota(Resource, api_version="values.example.com/v1"):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaSpec = QuotaSpec()


async def test_none_and_a_naive_datetime_survive_every_write(control_plane, client, namespace):
    control_plane.install_crds([crd_for(Quota)])

    def quota(name, **spec):
        return Quota(metadata=ObjectMeta(name=name, namespace=namespace), spec=QuotaSpec(**spec))

    for write in client.create, client.apply, client.ensure:
        stored = await write(quota(write.__name__, most=None, at=NAIVE))
        assert stored.spec == QuotaSpec(most=None, at=NAIVE.replace(tzinfo=UTC))
    for write in client.apply, client.ensure:
        for spec, most in ({"most": 7}, 7), ({"most": None}, None), ({}, 5), ({"most": None}, None):
            assert (await write(quota(write.__name__, **spec))).spec.most == most
    for write in client.update, client.patch:
        stored = await client.create(quota(write.__name__))
        stored.spec.most = None
        assert (await write(stored)).spec.most is None
        del stored.spec.most
        assert (await write(stored)).spec.most == 5
    stored.status.most = None
    assert (await client.patch_status(stored)).status.most is None
