"""The schema of a single value, such that the server refuses what the model cannot read."""

import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any

from ctrlrt._crds import bounds
from ctrlrt._crds.decimals import constrain_decimal
from ctrlrt._crds.encoded import require_base64
from ctrlrt._crds.formats import NO_EMAIL, NO_FILE_URL, PATTERNS, url_pattern
from ctrlrt._crds.keywords import INT_OR_STRING, Inexpressible, Schema, check, limit_length, require, without
from ctrlrt._crds.regexes import SPACE, require_pattern
from ctrlrt._objects import durations

# The formats that the server knows, and that take all that pydantic writes.
_SERVER_FORMATS = frozenset({"byte", "date", "date-time", "email", "int32", "int64", "ipv4", "ipv6", "uri", "uuid"})
_BOUNDERS: Mapping[str, Callable[[Schema, Mapping[str, Any]], None]] = {
    "go-duration": bounds.bound_duration,
    "duration": bounds.bound_timedelta,
    "date": bounds.bound_moment,
    "date-time": bounds.bound_moment,
    "naive-date-time": bounds.bound_moment,
    "time": bounds.bound_time,
    "quantity": bounds.bound_quantity,
}


def scalar_schema(source: Schema, kept: Schema) -> Schema:
    """`kept` is the part of `source` that the server takes as it is. Raises `Inexpressible`."""
    result = without(kept, "pattern", "minimum", "maximum", "multipleOf")
    form, limits = source.get("format", ""), bounds.bounds_of(source)
    if form in ("file-path", "directory-path"):
        raise Inexpressible("the server cannot see your files; use Path")
    if "contentSchema" in source:
        raise Inexpressible("the server cannot check JSON within a string; use the type itself")
    if form in _SERVER_FORMATS:
        result["format"] = form
    if "const" in source:
        result["enum"] = [source["const"]]
    if "pattern" in source:
        require_pattern(result, source["pattern"])
    if source.get("type") == "string":
        _constrain_text(result, source, form)
    if form == "decimal":
        constrain_decimal(result, source, limits)
    elif form in _BOUNDERS:
        _BOUNDERS[form](result, limits)
    elif source.get("type") in ("integer", "number") or INT_OR_STRING in source:
        bounds.bound_number(result, limits)
        if source.get("type") == "number" and "enum" in result:
            bounds.only_numbers(result, result.pop("enum"))
        if step := source.get("multiple_of", source.get("multipleOf")):
            bounds.only_multiples(result, step)
    elif limits:
        raise Inexpressible("the server cannot compare its values; check the bounds in a validator")
    return result


def _constrain_text(result: Schema, source: Schema, form: str) -> None:
    if form in PATTERNS:
        require(result, pattern=f"^({PATTERNS[form]})$")
    if source.get("stripped") and result.keys() & {"pattern", "minLength"}:
        # The model checks the text after it has stripped it.
        require(result, pattern=f"(?s)^([^{SPACE}](.*[^{SPACE}])?)?$")
    match form:
        case "go-duration":
            require(result, pattern=durations.SCHEMA_PATTERN)
        case "naive-date-time":
            require(result, pattern=f"^{PATTERNS['date']}")
        case "duration":
            require(result, pattern="[0-9][A-Za-z]?$")
        case "byte":
            _count_bytes(result, source.get("min_bytes", 0), source.get("max_bytes"))
        case "base64" | "base64url":
            least, most = result.pop("minLength", 0), result.pop("maxLength", None)
            if source.get("of_text") and (least > 1 or most is not None or "pattern" in source):
                raise Inexpressible("the server cannot check the text within base64; check it in a validator")
            require_base64(result, form, of_text="of_text" in source)
            _count_bytes(result, least, most)
        case "regex":
            limit_length(result, 256)
            check(result, "''.matches(self) in [true, false]", "must be a regular expression")
        case "email" | "name-email":
            limit_length(result, 254)
            require(result, **{"not": {"pattern": NO_EMAIL}})
        case "zoneinfo":
            result["enum"] = sorted(zoneinfo.available_timezones())
        case "uri" | "multi-host-uri" if "schemes" in source:
            schemes = source["schemes"]
            pattern = url_pattern(schemes, host_required=source["host_required"], many_hosts=form != "uri")
            require(result, pattern=f"^({pattern})$")
            if not schemes or "file" in schemes:
                require(result, **{"not": {"pattern": NO_FILE_URL}})
        case "ipv4network" | "ipv6network" | "ipvanynetwork":
            limit_length(result, 49)
            rule = "!self.contains('/') || cidr(self).ip() == cidr(self).masked().ip()"
            check(result, rule, "must be a network, with no host bits set")


def _count_bytes(result: Schema, least: int, most: int | None) -> None:
    """Four characters hold three bytes, less one for each `=`."""
    if least:
        groups, spare = divmod(least, 3)
        length, padding = 4 * (groups + bool(spare)), -spare % 3
        require(result, anyOf=[{"minLength": length + 4}, {"minLength": length, "pattern": f"[^=]={{0,{padding}}}$"}])
    if most is not None:
        groups, spare = divmod(most, 3)
        require(
            result, anyOf=[{"maxLength": 4 * groups}, {"maxLength": 4 * groups + 4, "pattern": f"={{{3 - spare}}}$"}]
        )
