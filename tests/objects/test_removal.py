"""`del obj.field` reaches the server, also where the field holds its default."""

import copy

import pytest

import ctrlrt
from ctrlrt._objects.edits import Edits
from ctrlrt._objects.patches import merge_patch
from ctrlrt._objects.resource import decode


class Part(ctrlrt.Model):
    max_size: int = 1


class Whole(ctrlrt.Resource, api_version="removal.example.com/v1"):
    spec: Part = Part()
    status: Part = Part()


class Holder(ctrlrt.Model):
    part: Part | int


def test_a_model_with_a_deleted_field_is_written_within_a_union():
    holder = Holder(part=Part(max_size=2))
    del holder.part.max_size

    assert holder.to_dict() == {"part": {}}
    assert holder.model_dump(warnings="error") == {"part": {"max_size": 1}}


@pytest.mark.parametrize(("field", "half"), [("spec", "rest"), ("status", "status")])
def test_a_patch_removes_a_deleted_field_that_held_its_default(field, half):
    obj = decode(Whole, b'{"spec": {"maxSize": 1}, "status": {"maxSize": 1}}')
    rebuilt = obj.model_copy(update={field: Part()})
    del getattr(obj, field).max_size

    for edited in (obj, copy.deepcopy(obj)):
        assert merge_patch(*Edits(edited).to_patch(half)) == {field: {"maxSize": None}}
    assert merge_patch(*Edits(rebuilt).to_patch(half)) == {}
    assert getattr(obj, field) == Part()
    assert getattr(obj, field).model_dump() == dict(getattr(obj, field)) == {"max_size": 1}
