"""An object that is decoded on first use must be indistinguishable from any other, whatever that use is."""

import copy
import inspect
import pickle
import threading
import warnings
from datetime import date

import msgspec
import pydantic
import pytest
from typing_extensions import Protocol, runtime_checkable

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.objects import deferring
from ctrlrt.objects.edits import Edits
from ctrlrt.objects.resource import decode, decode_later
from tests.kinds import Gadget, StrictGadget, gadget

DOCUMENT = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "v"}, "unknown": [1]}
RAW = msgspec.json.encode(DOCUMENT)


class Holder(ctrlrt.Model):
    items: list[ConfigMap]


@runtime_checkable
class HasData(Protocol):
    """As `typing` has it from Python 3.12."""

    metadata: object
    data: object


def matched(obj):
    match obj:
        case ConfigMap(data={"k": value}):
            return value


USES = {
    "attribute": lambda obj: obj.data,
    "unknown field": lambda obj: obj.unknown,
    "missing attribute": lambda obj: hasattr(obj, "nothing"),
    "assignment": lambda obj: setattr(obj, "immutable", True),
    "private assignment": lambda obj: (setattr(obj, "_note", 1), obj.kind, obj._note),
    "forced assignment": lambda obj: object.__setattr__(obj, "data", {"other": "v"}),
    "deletion": lambda obj: delattr(obj, "data"),
    "to_dict": lambda obj: obj.to_dict(),
    "model_dump": lambda obj: obj.model_dump(),
    "model_dump_json": lambda obj: obj.model_dump_json(exclude_unset=True),
    "dump inside a list": lambda obj: pydantic.TypeAdapter(list[ConfigMap]).dump_json([obj]),
    "dump as anything": lambda obj: pydantic.TypeAdapter(object).dump_json({"of": obj}),
    "inside a model": lambda obj: Holder(items=[obj]).to_dict(),
    "fields set": lambda obj: obj.model_fields_set,
    "extras": lambda obj: obj.model_extra,
    "equality": lambda obj: (decode(ConfigMap, RAW) == obj, obj == decode_later(ConfigMap, RAW)),
    "edits": lambda obj: Edits(obj).of("all"),
    "copy": copy.copy,
    "deep copy": copy.deepcopy,
    "pickle": lambda obj: pickle.loads(pickle.dumps(obj)),
    "match": matched,
    "vars": vars,
    "iteration": list,
    "repr": repr,
    "type": type,
}


@pytest.fixture
def decoded(monkeypatch):
    models, validate = [], deferring.validate
    monkeypatch.setattr(deferring, "validate", lambda model, raw: models.append(model) or validate(model, raw))
    return models


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_any_first_use_sees_the_whole_object(use):
    later, at_once = decode_later(ConfigMap, RAW), decode(ConfigMap, RAW)
    assert use(later) == use(at_once)
    assert later.to_dict() == at_once.to_dict()


def test_an_unstructured_object_is_indexed_as_ever():
    assert decode_later(ctrlrt.Unstructured, RAW)["data"] == {"k": "v"}


def test_it_is_decoded_once_and_only_when_used(decoded):
    obj = decode_later(ConfigMap, RAW)
    assert decoded == []
    obj.data["k"] = "edited"
    assert (obj.data, decoded) == ({"k": "edited"}, [ConfigMap])


def test_a_slower_thread_does_not_undo_an_edit(monkeypatch):
    obj, validate = decode_later(ConfigMap, RAW), deferring.validate

    def overtaken(model, raw):
        monkeypatch.undo()
        faster = threading.Thread(target=lambda: obj.data.update(k="edited"))
        faster.start()
        faster.join()
        return validate(model, raw)

    monkeypatch.setattr(deferring, "validate", overtaken)
    assert obj.data == {"k": "edited"}


@pytest.mark.parametrize("make", [decode, decode_later])
def test_a_protocol_sees_the_fields(make):
    assert isinstance(make(ConfigMap, RAW), HasData)
    assert not isinstance(Gadget(), HasData)


def test_the_fields_are_no_attributes_of_the_class():
    class Required(ConfigMap):
        data: dict[str, str]

    assert inspect.getattr_static(Required(data={}), "data")
    assert not hasattr(Required, "data")
    assert Required.model_fields["data"].is_required()


def test_a_field_may_be_named_after_its_type():
    class Dated(ConfigMap):
        date: "date | None"

    class Derived(Dated):
        pass

    assert Derived.from_dict({"date": "2020-01-02"}).date == date(2020, 1, 2)


class Plain:
    pass


class Mixed(Plain, ConfigMap):
    pass


class WithPrivateState(ConfigMap):
    _notes: list[str] = pydantic.PrivateAttr(default_factory=list)


class Checked(ConfigMap):
    @pydantic.model_validator(mode="after")
    def check(self):
        return self


with warnings.catch_warnings(action="ignore"):

    class Shadowing(ConfigMap):
        copy: str = ""


@pytest.mark.parametrize("model", [Mixed, WithPrivateState, Checked, Shadowing])
def test_a_model_that_could_tell_the_difference_is_decoded_at_once(model, decoded):
    obj = decode_later(model, RAW)
    assert decoded == [model]
    assert obj.to_dict() == DOCUMENT


@pytest.mark.usefixtures("gadgets")
async def test_what_a_write_returns_is_the_servers_object_and_shares_nothing_with_its_argument(client, namespace):
    obj = await client.create(gadget(namespace, color="red"))
    obj.status.note = "saved"
    written = await client.patch_status(obj)
    obj.spec.color, obj.status.note, obj.metadata.managed_fields[0].manager = "blue", "unsaved", "nobody"
    assert written == await client.get(Gadget, obj.metadata.name, namespace=namespace)


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.usefixtures("gadgets")
async def test_a_reply_that_does_not_fit_fails_the_write_itself(client, namespace, guarded):
    class Spec(ctrlrt.Model):
        color: int = 0

    class Narrow(Gadget):
        spec: Spec = Spec()

    metadata = (await client.create(gadget(namespace, color="red"))).metadata
    with pytest.raises(ctrlrt.DecodeError):
        await client.patch(Narrow(metadata=metadata), {"metadata": {"labels": {"a": "b"}}}, guarded=guarded)


@pytest.mark.usefixtures("gadgets")
async def test_a_status_that_was_saved_but_does_not_fit_fails_the_write_itself(client, namespace):
    class Status(ctrlrt.Model):
        note: str = pydantic.Field("", max_length=3)

    class Narrow(Gadget):
        status: Status = Status()

    obj = await client.create(Narrow(metadata=gadget(namespace).metadata))
    obj.status.note = "too long"
    with pytest.raises(ctrlrt.DecodeError, match=r"status\.note"):
        await client.patch_status(obj)


@pytest.mark.usefixtures("gadgets")
async def test_an_unsaved_edit_does_not_hide_that_a_reply_does_not_fit(client, namespace):
    obj = await client.create(StrictGadget(metadata=gadget(namespace).metadata))
    obj.spec.size = 2
    with pytest.raises(ctrlrt.DecodeError, match=r"spec\.size"):
        await client.patch(obj, {"spec": {"size": "large"}})
