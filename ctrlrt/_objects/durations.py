"""Durations as Go writes them (`1m30s`), held as seconds."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, GetJsonSchemaHandler, PlainSerializer
from pydantic_core import CoreSchema

MAX_LENGTH = 1000

_SECOND = 10**9
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
}
_PART = re.compile(rf"(?=\.?[0-9])([0-9]*+)\.?([0-9]*+)({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_PART.pattern})+)")
_NUMBER = re.compile(r"[+-]?(?=\.?[0-9])[0-9]*+\.?[0-9]*+(?:[eE][+-]?[0-9]+)?")
_MAX_SECONDS = 2**63 / _SECOND
_OUT_OF_RANGE = "a duration is finite and at most about 292 years"

# What a CRD lets in: up to eight parts of under 10**9 seconds, which cannot overflow, or a longer time in Go's form.
_SCHEMA_DIGITS = {"h": 5, "m": 7, "s": 9, "ms": 12, "[u\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]s": 15, "ns": 18}
_SCHEMA_PART = "|".join(
    rf"([0-9]{{1,{n}}}(\.[0-9]{{0,18}})?|\.[0-9]{{1,18}}){unit}" for unit, n in _SCHEMA_DIGITS.items()
)
_SCHEMA_LONG = (
    r"(1?[0-9]{6}|2[0-4][0-9]{5}|25[0-5][0-9]{4}|256[01][0-9]{3})h([0-9]{1,2}m)?([0-9]{1,2}(\.[0-9]{1,9})?s)?"
)
SCHEMA_PATTERN = rf"^[+-]?(({_SCHEMA_PART}){{1,8}}|{_SCHEMA_LONG}|[0-9]{{1,9}}(\.[0-9]{{1,18}})?)$"


def parse_duration(text: str) -> float:
    """The seconds in `text`, read as Go's `time.ParseDuration` does. Raises `ValueError` if Go would refuse it."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a duration has at most {MAX_LENGTH} characters")
    if not _DURATION.fullmatch(text):
        raise ValueError("a duration is numbers with units (ns, us, ms, s, m, h), such as 300ms or 1m30s")
    nanos = sum(
        int(whole + fraction) * _UNITS[unit] // int(10 ** len(fraction))
        for whole, fraction, unit in _PART.findall(text)
    )
    if text.startswith("-"):
        nanos = -nanos
    if not -(2**63) <= nanos < 2**63:
        raise ValueError(_OUT_OF_RANGE)
    return nanos / _SECOND


def format_duration(seconds: float) -> str:
    """`seconds` to the nearest nanosecond, as Go prints a `time.Duration`: 90 is `1m30s`.

    Raises `ValueError` for nan, or for more than about 292 years.
    """
    # The shortest decimal form of a float has none of the noise that multiplying it would show.
    nanos = min(round(Decimal(str(abs(_checked(seconds)))).scaleb(9)), 2**63 - 1)
    if nanos == 0:
        return "0s"
    sign = "-" if seconds < 0 else ""
    if nanos < _SECOND:
        return sign + _in_unit(nanos, "ns" if nanos < 10**3 else "\N{MICRO SIGN}s" if nanos < 10**6 else "ms")
    minutes, nanos = divmod(nanos, _UNITS["m"])
    larger = f"{minutes // 60}h{minutes % 60}m" if minutes >= 60 else f"{minutes}m" if minutes else ""
    return sign + larger + _in_unit(nanos, "s")


def _in_unit(nanos: int, unit: str) -> str:
    return f"{Decimal(nanos) / _UNITS[unit]:f}{unit}"


def _checked(seconds: float) -> float:
    if not abs(seconds) <= _MAX_SECONDS:
        raise ValueError(_OUT_OF_RANGE)
    return float(seconds)


def _to_seconds(value: object) -> float:
    if isinstance(value, timedelta):
        return _checked(value.total_seconds())
    if isinstance(value, str):
        return _checked(float(value)) if _NUMBER.fullmatch(value) else parse_duration(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"a duration is a string such as 1m30s or a number of seconds, not {type(value).__name__}")
    return _checked(value)


def _to_text(value: object) -> str:
    return format_duration(_to_seconds(value))


class _AsText:
    """Unlike `WithJsonSchema`, this keeps the field's bounds, from which a CRD makes its rules."""

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "type": "string", "format": "go-duration"}


Duration = Annotated[float, BeforeValidator(_to_seconds), PlainSerializer(_to_text), _AsText()]
"""Seconds, in a model or in settings. Read from `1m30s`, a number or a `timedelta`, and written as Go's text."""
