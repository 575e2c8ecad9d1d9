"""`Field(gt=, ge=, lt=, le=)` for the server: as keywords where it has some, and otherwise as CEL."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter

from ctrlrt._crds.formats import CLOCK, ISO_DURATION
from ctrlrt._crds.keywords import Inexpressible, Schema, check, limit_length, require, without
from ctrlrt._objects.durations import format_duration

OPERATORS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_WORDS = {"gt": "greater than", "ge": "at least", "lt": "less than", "le": "at most"}
_JSON_SCHEMA_NAMES = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_ISO_SECONDS = {"Y": 365 * 86400, "W": 7 * 86400, "D": 86400, "H": 3600, "M": 60, "S": 1}
_INT64 = 2**63
_SMALL = {"minimum": -(2**62), "maximum": 2**62}


def bounds_of(schema: Schema) -> dict[str, Any]:
    """The finite bounds, as gt, ge, lt and le. After a validator or a union, pydantic leaves them under those names."""
    found = {name: schema.get(name, schema.get(other)) for name, other in _JSON_SCHEMA_NAMES.items()}
    return {name: bound for name, bound in found.items() if bound is not None and bound not in (math.inf, -math.inf)}


def demand(name: str, bound: object) -> str:
    return f"must be {_WORDS[name]} {bound}"


def bound_number(result: Schema, bounds: Mapping[str, Any]) -> None:
    """Add numeric bounds, in a form that survives the server's rounding.

    To check a whole number, the server converts the bound to an int64, which drops its fraction or overflows.
    """
    for name, given in bounds.items():
        side, exclusive = "minimum" if name[0] == "g" else "maximum", name[1] == "t"
        bound = given if isinstance(given, int | float) else float(given)
        strictly, whole = {f"exclusive{side.title()}": True}, int(bound)
        zero_is_inside = (bound > 0) == (side == "maximum")
        if zero_is_inside and abs(float(bound)) >= _INT64:
            if result.get("type") == "number":
                require(result, anyOf=[{side: bound, **(strictly if exclusive else {})}, _SMALL])
        elif whole == bound:
            require(result, **{side: bound}, **(strictly if exclusive else {}))
        elif result.get("type") != "number":
            require(result, **{side: whole}, **({} if zero_is_inside else strictly))
        elif not exclusive:
            require(result, **{side: bound})
            if not zero_is_inside:
                require(result, **{side: whole}, **strictly)
        elif zero_is_inside:
            require(result, **{side: bound})
            require(result, anyOf=[{side: bound, **strictly}, {side: whole}])
        else:
            require(result, **{side: bound}, **strictly)


def only_numbers(result: Schema, values: Sequence[float]) -> None:
    """Allow only these numbers. With `enum`, the server would round a value to compare it with a whole number."""
    members: list[Schema] = [{"type": "number"} for _ in values]
    for member, value in zip(members, values, strict=True):
        bound_number(member, {"ge": value, "le": value})
    require(result, anyOf=[without(member, "type") for member in members])


def only_multiples(result: Schema, step: float) -> None:
    """Allow only multiples of `step`. With `multipleOf`, the server would divide a whole value by `int(step)`."""
    if step < 1 or step == int(step):
        require(result, multipleOf=step)
        return
    error = f"double(int(double(self) / {step} + (self < 0 ? -0.5 : 0.5))) * {step} - double(self)"
    check(result, f"{error} < 1e-10 && {error} > -1e-10", f"must be a multiple of {step}")


def bound_duration(result: Schema, bounds: Mapping[str, Any]) -> None:
    for name, seconds in bounds.items():
        limit_length(result, 40)
        text = format_duration(float(seconds))
        value = "duration(self.matches('[smh]$') ? self : self + 's')"
        check(result, f"{value} {OPERATORS[name]} duration('{text}')", demand(name, text))


def bound_quantity(result: Schema, bounds: Mapping[str, Any]) -> None:
    for name, given in bounds.items():
        bound, operator = Decimal(str(given)), OPERATORS[name]
        if not bound and name in ("gt", "ge"):
            bound_number(result, {name: 0})
            require(result, pattern=r"^\+?[0.]*[1-9]" if name == "gt" else "^[^-]")
            continue
        limit_length(result, 64)
        text = f"quantity(self).compareTo(quantity('{bound:f}')) {operator} 0"
        check(result, f"type(self) == int ? double(self) {operator} {float(bound)} : {text}", demand(name, given))


def bound_timedelta(result: Schema, bounds: Mapping[str, Any]) -> None:
    """CEL cannot read ISO 8601 durations, so the rule adds up their parts."""
    if not bounds:
        return
    require(result, pattern=f"^{ISO_DURATION}$")
    limit_length(result, 32)
    parts = (
        f"double('0' + self.find('[0-9.]+{unit}').replace('{unit}', '')) * {n}.0" for unit, n in _ISO_SECONDS.items()
    )
    seconds = f"(self.startsWith('-') ? -1.0 : 1.0) * ({' + '.join(parts)})"
    for name, given in bounds.items():
        bound = TypeAdapter(timedelta).validate_python(given)
        check(result, f"{seconds} {OPERATORS[name]} {bound.total_seconds()}", demand(name, bound))


def bound_moment(result: Schema, bounds: Mapping[str, Any]) -> None:
    """The formats `date` and `date-time` make the value a timestamp in CEL. A naive one has neither."""
    for name, given in bounds.items():
        value = "self"
        if result.get("format") == "date":
            bound = datetime.combine(TypeAdapter(date).validate_python(given), time(), UTC)
        else:
            bound = TypeAdapter(datetime).validate_python(given)
        if "format" not in result:
            limit_length(result, 40)
            value, bound = "timestamp(self + 'Z')", bound.replace(tzinfo=UTC)
        elif bound.tzinfo is None:
            # pydantic compares such a bound with the value's own clock, whatever its zone.
            require(result, pattern=r"(Z|\+00:00)$")
            bound = bound.replace(tzinfo=UTC)
        if name == "gt":
            # The model drops what is finer than a microsecond.
            rule = f"{value} >= timestamp('{(bound + timedelta(microseconds=1)).isoformat()}')"
        else:
            rule = f"{value} {OPERATORS[name]} timestamp('{bound.isoformat()}')"
        check(result, rule, demand(name, given))


def bound_time(result: Schema, bounds: Mapping[str, Any]) -> None:
    """Times of day sort as their text does, if they are written as Python writes them."""
    for name, given in bounds.items():
        bound = TypeAdapter(time).validate_python(given)
        if bound.tzinfo is not None:
            raise Inexpressible("the server cannot compare times of day across zones; check that in a validator")
        require(result, pattern=rf"^{CLOCK}$")
        require(result, pattern=r"^.{8}(\.0*[1-9][0-9]*)?$")
        require(result, pattern=r"^.{8}(.{7})?$")
        limit_length(result, 15)
        check(result, f"self {OPERATORS[name]} '{bound.isoformat()}'", demand(name, bound))
