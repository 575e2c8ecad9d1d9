"""Words a validation failure so that it is safe in a log line or an Event."""

import re
import traceback
from collections.abc import Iterator
from typing import Any, get_args

from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

_HIDDEN = "not valid"
_PYDANTICS_OWN = frozenset({"", *get_args(ErrorType)})
# Pydantic's messages for these quote the value.
_QUOTING = frozenset({"union_tag_invalid", "bytes_invalid_encoding"})
_tokens = re.compile(r"\w+|[^\w\s'\",()\[\]{}]").findall


def problem_in(detail: ErrorDetails) -> str:
    """The failure's message, unless it may hold a value of the object."""
    if detail["type"] in ("value_error", "assertion_error"):
        error = detail.get("ctx", {}).get("error")
        return _own_message(error, detail["input"]) if isinstance(error, Exception) else _HIDDEN
    if detail["type"] in _PYDANTICS_OWN:
        return _HIDDEN if detail["type"] in _QUOTING else detail["msg"]
    return _HIDDEN if detail.get("ctx") or _quotes(detail["msg"], detail["input"]) else detail["msg"]


def _own_message(error: Exception, value: Any) -> str:
    """A validator's message is kept if every word of it is written in the validator's code.

    Searching it for the value would not do: the value may have been decoded, cut short or taken from another field.
    """
    message = str(error).partition("\n")[0]
    constants = [str(constant) for constant in _constants(error)]
    if message and message in constants:
        return message
    words = set(_tokens(message))
    return message if words and words <= set(_tokens(" ".join(constants))) and not _quotes(message, value) else _HIDDEN


def _constants(error: Exception) -> Iterator[object]:
    """The literals of the functions that raised, and the upper-case globals that they name."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        yield from (each for each in frame.f_code.co_consts if isinstance(each, str | int | float | tuple | frozenset))
        yield from (frame.f_globals.get(name, "") for name in frame.f_code.co_names if name.isupper())


def _quotes(message: str, value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(_quotes(message, each) for each in (value.values() if isinstance(value, dict) else value))
    return value != "" and re.search(rf"(?<!\w){re.escape(str(value))}(?!\w)", message) is not None
