"""JSON to models, with errors that are safe to log."""

import re
import traceback
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

import msgspec
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

from ctrlrt.errors import DecodeError

M = TypeVar("M", bound=BaseModel)

_MAX_PROBLEMS = 10
_HIDDEN = "not valid"
_PYDANTICS_OWN = frozenset({"", *get_args(ErrorType)})
# Pydantic's messages for these quote the value.
_QUOTING = frozenset({"union_tag_invalid", "bytes_invalid_encoding"})
_tokens = re.compile(r"\w+|[^\w\s'\",()\[\]{}]").findall


def validate(model: type[M], raw: bytes) -> M:
    """Decode `raw` by its wire names. Go writes an empty list or map as null, so a refused null counts as absent."""
    try:
        instance: M = model.__pydantic_validator__.validate_json(raw, by_name=False)
        return instance
    except ValidationError as error:
        details = error.errors(include_url=False)
    except Exception as error:
        details = [ErrorDetails(type="", loc=(), msg=f"a validator raised {type(error).__name__}", input=raw)]
    # Outside the handlers, so that the error chains nothing that holds the input.
    try:
        document = msgspec.json.decode(raw)
    except (msgspec.MsgspecError, RecursionError):
        document = None
    if sum(_drop_null(document, detail["loc"]) for detail in details if detail["input"] is None):
        return validate(model, msgspec.json.encode(document))
    raise _error(model, document, details)


def _drop_null(node: Any, path: tuple[int | str, ...]) -> bool:
    for step in path:
        if isinstance(node, dict) and step in node:
            if node[step] is None:
                del node[step]
                return True
            node = node[step]
        elif isinstance(node, list) and isinstance(step, int):
            node = node[step]
    return False


def _error(model: type[BaseModel], document: Any, details: list[ErrorDetails]) -> DecodeError:
    problems = [f"{_dotted(detail['loc'])}: {_safe_message(detail)}" for detail in details[:_MAX_PROBLEMS]]
    if len(details) > _MAX_PROBLEMS:
        problems.append(f"and {len(details) - _MAX_PROBLEMS} more")
    metadata = document.get("metadata") if isinstance(document, dict) else None
    kind = _text(document, "kind") if metadata is not None else ""
    return DecodeError(kind or model.__name__, _text(metadata, "namespace"), _text(metadata, "name"), problems)


def _text(node: Any, key: str) -> str:
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, str) else ""


def _dotted(path: tuple[int | str, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".") or "the object"


def _safe_message(detail: ErrorDetails) -> str:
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
