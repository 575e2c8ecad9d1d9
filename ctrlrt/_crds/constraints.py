"""pydantic's JSON Schema, with the constraints that it leaves out because JSON Schema has no keyword for them."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import EncodedStr
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from ctrlrt._crds.bounds import OPERATORS
from ctrlrt._crds.formats import PATTERNS, ZONE
from ctrlrt._crds.keywords import REFUSAL, Schema

_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


class ConstraintsGenerator(GenerateJsonSchema):
    """Adds keywords of our own, which `scalar_schema` turns into patterns and rules."""

    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        if schema.get("now_op"):
            return {REFUSAL: "what is past or future changes while the value is stored; check that in your controller"}
        if schema["type"] in ("date", "datetime", "time", "timedelta"):
            return result | _picked(schema, *OPERATORS)
        owner = schema["type"] == "function-after" and getattr(schema["function"]["function"], "__self__", None)
        return result | ({"of_text": True} if isinstance(owner, EncodedStr) else {})

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        limits = {"minLength": self._config.str_min_length, "maxLength": self._config.str_max_length}
        result = {name: limit for name, limit in limits.items() if limit} | super().str_schema(schema)
        if isinstance(pattern := schema.get("pattern"), re.Pattern):
            flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
            result["pattern"] = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        return result | (
            {"stripped": True} if schema.get("strip_whitespace", self._config.str_strip_whitespace) else {}
        )

    def bytes_schema(self, schema: core_schema.BytesSchema) -> Schema:
        limits = {"min_bytes": schema.get("min_length", 0), "max_bytes": schema.get("max_length")}
        return {"type": "string", "format": "byte", **limits}

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Schema:
        constraints = _picked(schema, *OPERATORS, "multiple_of", "max_digits", "decimal_places")
        return {"type": "string", "format": "decimal", **constraints}

    def complex_schema(self, schema: core_schema.ComplexSchema) -> Schema:
        return {"type": "string", "format": "complex"}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> Schema:
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "format": "naive-date-time"}
        return super().datetime_schema(schema)

    def time_schema(self, schema: core_schema.TimeSchema) -> Schema:
        ending = {"aware": f"{ZONE}$", "naive": "^[0-9:.]*$"}.get(str(schema.get("tz_constraint")))
        return super().time_schema(schema) | ({"pattern": ending} if ending else {})

    def url_schema(self, schema: core_schema.UrlSchema) -> Schema:
        return super().url_schema(schema) | _url_constraints(schema)

    def multi_host_url_schema(self, schema: core_schema.MultiHostUrlSchema) -> Schema:
        return super().multi_host_url_schema(schema) | _url_constraints(schema)

    def union_schema(self, schema: core_schema.UnionSchema) -> Schema:
        if schema.get("custom_error_type") == "byte_size":
            text = {"type": "string", "pattern": f"^({PATTERNS['byte-size']})$"}
            return {"anyOf": [{"type": "integer", "minimum": 0}, text]}
        return super().union_schema(schema)

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        result = super().dict_schema({**schema, "keys_schema": core_schema.any_schema()})
        return result | (
            {"propertyNames": self.generate_inner(schema["keys_schema"])} if "keys_schema" in schema else {}
        )


def _picked(schema: Mapping[str, Any], *names: str) -> Schema:
    return {name: schema[name] for name in names if schema.get(name) is not None}


def _url_constraints(schema: Mapping[str, Any]) -> Schema:
    return {"schemes": schema.get("allowed_schemes"), "host_required": bool(schema.get("host_required"))}
