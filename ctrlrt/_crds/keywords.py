"""The schema keywords that the steps from a model to its CRD share. The `x-` ones of our own never reach the CRD."""

from typing import Any

from ctrlrt.errors import WiringError

Schema = dict[str, Any]

PRESERVE = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"
VALIDATIONS = "x-kubernetes-validations"

# Holds the reason why a type has no schema, until its path is known.
REFUSAL = "x-refusal"
# Holds what a model reads for an absent field, where the server is not told to fill that in.
IMPLIED = "x-implied"
# Holds the CEL rules that a type needs, as pairs of rule and message, until their cost is known.
CHECKS = "x-checks"


class Inexpressible(Exception):
    """The server cannot be told to refuse what a type cannot read. The message gives the reason."""


def refusal(path: str, reason: object) -> WiringError:
    return WiringError(f"{path} cannot go in a CRD: {reason}")


def without(schema: Schema, *keys: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}


def require(schema: Schema, **keywords: Any) -> None:
    """Add constraints to `schema`. If it already has one of these keywords, both apply, through `allOf`."""
    if schema.keys() & keywords.keys():
        schema["allOf"] = [*schema.get("allOf", ()), keywords]
    else:
        schema |= keywords


def check(schema: Schema, rule: str, message: str) -> None:
    """Add a CEL rule that the type needs. `place_checks` later makes it a validation rule."""
    schema[CHECKS] = [*schema.get(CHECKS, ()), (rule, message)]


def limit_length(schema: Schema, length: int) -> None:
    schema["maxLength"] = min(length, schema.get("maxLength", length))
