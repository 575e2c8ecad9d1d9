"""Converts defaults such as `timeout: Duration = "5m"`, which pydantic would hand out as they were written."""

from contextlib import suppress
from datetime import timedelta
from typing import Any, get_args

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from ctrlrt._objects.durations import Duration
from ctrlrt._objects.layout import holds
from ctrlrt._objects.quantity import Quantity

_DURATION_MARK = get_args(Duration)[-1]


def convert_defaults(model: type[BaseModel]) -> bool:
    """Parse each `Duration` or `Quantity` default that is text or a `timedelta`. Returns whether there was one.

    A default that its type cannot read is left as it is. A model whose schema is already built must be rebuilt.
    """
    converted = False
    for field in model.__pydantic_fields__.values():
        annotation: Any = Duration if _DURATION_MARK in field.metadata else field.annotation
        if holds(field.default, (str, timedelta)) and _needs_parsing(annotation):
            with suppress(ValidationError, PydanticUserError):
                field.default = TypeAdapter(annotation).validate_python(field.default)
                converted = True
    return converted


def _needs_parsing(annotation: Any) -> bool:
    return annotation is _DURATION_MARK or annotation is Quantity or any(map(_needs_parsing, get_args(annotation)))
