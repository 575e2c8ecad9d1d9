"""What works on any pydantic model works on ours."""

import copy
import functools
import pickle
from typing import Generic, TypeVar

import pytest
from pydantic import Field, ValidationError, field_validator, model_validator

from ctrlrt import DecodeError, Model, Resource, crd_for

T = TypeVar("T")


class Size(Model):
    max_width: int = 0
    key: bytes = b""
    inner: "Size | None" = None
    _calls: int = 0

    def __init__(self, max_width=3, **fields):
        super().__init__(max_width=max_width, **fields)
        self._calls += 1


class Box(Resource, api_version="example.com/v1"):
    size: Size = Size()
    sizes: list[Size] = []


def test_an_init_of_ones_own_runs_once_however_the_model_is_made():
    made = [
        Size(2),
        Size.model_validate({"max_width": 2}),
        Size.from_dict({"maxWidth": 2}),
        Box(size={"max_width": 2}).size,
        Box(size=Size(2)).size,
        Box.from_dict({"sizes": [{"maxWidth": 2}]}).sizes[0],
        Size.from_dict({"inner": {"maxWidth": 2}}).inner,
    ]
    assert [(size.max_width, size._calls) for size in made] == [(2, 1)] * len(made)
    assert Size().max_width == Size.from_dict({}).max_width == Box().size.max_width == 3


@pytest.mark.parametrize("given", [{}, {"maxWidth": 3}])
def test_an_init_of_ones_own_leaves_decoding_as_it_is(given):
    size = Box.from_dict({"size": {"key": "dGV4dA==", "newer": 1, **given}}).size
    assert size.key == Size(key="text").key == b"text"
    assert size.to_dict() == {"maxWidth": 3, "key": "dGV4dA==", "newer": 1}
    with pytest.raises(DecodeError, match=r"size\.maxWidth"):
        Box.from_dict({"size": {"maxWidth": "wide"}})
    with pytest.raises(ValidationError, match=r"size\.kee"):
        Box(size={"kee": b""})


def test_a_kind_with_an_init_of_its_own():
    class Tagged(Resource, api_version="example.com/v1"):
        tags: list[str] = []

        def __init__(self, **fields):
            super().__init__(**fields)

        @field_validator("tags")
        @classmethod
        def prefix(cls, tags):
            return [f"x-{tag}" for tag in tags]

        @model_validator(mode="wrap")
        @classmethod
        def copied(cls, data, handler):
            return handler(dict(data))

    assert Tagged(tags=["a"]).tags == Tagged.from_dict({"tags": ["a"]}).tags == ["x-a"]
    assert crd_for(Tagged)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["tags"]["type"] == "array"


class Square(Model):
    side: int = 0
    size: Size | None = None
    _seen: list[int] = []

    @functools.cached_property
    def area(self):
        return self.side**2


def test_a_cached_property_is_no_field():
    square = Square(side=2)
    assert square.area == 4 and square == Square(side=2) != Square(side=3)
    assert square.to_dict() == {"side": 2}
    square.size = {"max_width": 1}
    square.side = 3
    del square.area
    assert (square.area, square.size) == (9, Size(1))


def test_private_attributes_are_compared_and_copied_but_never_sent():
    square = Square()
    square._seen.append(1)
    assert square != Square() == Square.from_dict({})
    assert square == copy.deepcopy(square) == pickle.loads(pickle.dumps(square))
    assert square.to_dict() == {}


def test_a_generic_model_equals_its_parametrized_form():
    class Holder(Model, Generic[T]):
        item: T

    assert Holder[int](item=1) == Holder(item=1)


def test_a_frozen_field_cannot_be_changed():
    class Named(Model):
        name: str = Field(default="", frozen=True)

    for attempt in lambda: setattr(Named(), "name", "b"), lambda: delattr(Named(), "name"):
        with pytest.raises(ValidationError, match="frozen"):
            attempt()
    assert Named().model_copy(update={"name": "b"}).name == "b"


def test_validate_assignment_converts_and_runs_model_validators():
    class Span(Model, validate_assignment=True):
        length: float = 0
        _double: float = 0

        @model_validator(mode="after")
        def derive(self):
            self._double = self.length * 2
            return self

    span = Span.from_dict({"newer": 1})
    span.length = 2
    assert (type(span.length), span._double, span.to_dict()) == (float, 4, {"length": 2, "newer": 1})
