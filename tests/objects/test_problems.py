import pytest
from pydantic import field_validator
from pydantic_core import PydanticCustomError

from ctrlrt import DecodeError, Model

LIMIT = 5
VALUE = "hunter" + "2"


def problem(check):
    class Checked(Model):
        word: str

        @field_validator("word")
        @classmethod
        def run(cls, value):
            raise check(value)

    with pytest.raises(DecodeError) as caught:
        Checked.from_dict({"word": VALUE})
    return caught.value.problems[0].removeprefix("word: ")


def literal(value):
    raise ValueError("must be a colour")


def with_a_constant(value):
    raise ValueError(f"at most {LIMIT} letters")


def asserting(value):
    assert value == "red", "must be red"


def test_a_message_without_a_value_is_kept():
    assert problem(literal) == "must be a colour"
    assert problem(with_a_constant) == "at most 5 letters"
    assert problem(asserting) == "must be red"
    assert problem(lambda value: PydanticCustomError("colour", "no colour")) == "no colour"


@pytest.mark.parametrize("shown", [str, repr, str.upper, len, lambda v: v[:3], lambda v: v.encode().hex(), int])
def test_a_message_with_any_trace_of_the_value_is_not(shown):
    def check(value):
        raise ValueError(f"bad: {shown(value)}")

    assert problem(check) == "not valid"


def test_nor_is_a_custom_error_that_quotes_it():
    assert problem(lambda value: PydanticCustomError("colour", "bad {v}", {"v": value[:3]})) == "not valid"
    assert problem(lambda value: PydanticCustomError("colour", f"bad {value}")) == "not valid"
