"""JSON to models, with errors that are safe to log."""

from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ctrlrt._objects.problems import problem_in
from ctrlrt.errors import DecodeError

M = TypeVar("M", bound=BaseModel)

_MAX_PROBLEMS = 10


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
    problems = [f"{_dotted(detail['loc'])}: {problem_in(detail)}" for detail in details[:_MAX_PROBLEMS]]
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
