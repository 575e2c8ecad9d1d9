"""One schema for the members of a union."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ctrlrt._crds.bounds import only_numbers
from ctrlrt._crds.keywords import CHECKS, INT_OR_STRING, PRESERVE, Inexpressible, Schema, check, require, without

_FOR_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_FOR_STRINGS = ("pattern", "minLength", "maxLength")
_FOR_ANY = ("enum", "format", "allOf", "anyOf", "not")
# A member under anyOf cannot name its type, so it rules out the other type with limits that nothing meets.
_NO_NUMBER = {"minimum": 1, "maximum": 0}
_NO_STRING = {"minLength": 1, "maxLength": 0}
_TIMESTAMPS = {"date": "timestamp(self + 'T00:00:00Z')", "date-time": "timestamp(self)"}
INT_OR_STRING_TYPES = ({"type": "integer"}, {"type": "string"})


def merge(choices: Sequence[Schema], shared: Schema) -> Schema:
    """The schema that takes the values of all the choices, and no others. Raises `Inexpressible`."""
    types = {choice.get("type", INT_OR_STRING if INT_OR_STRING in choice else "any") for choice in choices}
    if "any" in types:
        return shared | {PRESERVE: True, "nullable": True}
    if types <= {"integer", "number"} or types in ({"string"}, {"boolean"}):
        merged = _of_one_type(choices, "number" if "number" in types else next(iter(types)))
    elif types <= {"integer", "string", INT_OR_STRING}:
        merged = without(shared, *_FOR_NUMBERS, *_FOR_STRINGS) | _int_or_string(choices)
    else:
        raise Inexpressible(
            f"a union of {' and '.join(sorted(types))} values has no single schema; "
            "use one Model with an optional field for each choice, or Any"
        )
    _keep_checks(merged, choices)
    return merged


def _of_one_type(choices: Sequence[Schema], kind: str) -> Schema:
    merged = {key: value for key, value in choices[0].items() if all(c.get(key) == value for c in choices)}
    merged["type"] = kind
    if kind != "number" and all("enum" in choice for choice in choices):
        return merged | {"enum": _enum_values(choices)}
    demands = [without(_demands(choice), *merged) for choice in choices]
    for choice, demand in zip(choices, demands, strict=True):
        if kind == "number" and "enum" in demand:
            only_numbers(demand, demand.pop("enum"))
        elif kind == "number" and choice["type"] == "integer":
            require(demand, multipleOf=1)
    if all(demands):
        require(merged, anyOf=demands)
    return merged


def _int_or_string(choices: Sequence[Schema]) -> Schema:
    merged: Schema = {"anyOf": [dict(member) for member in INT_OR_STRING_TYPES], INT_OR_STRING: True}
    integers = [_demands(choice) for choice in choices if choice.get("type") == "integer"]
    strings = [_demands(choice) for choice in choices if choice.get("type") == "string"]
    both = [without(_demands(choice), "anyOf") for choice in choices if "type" not in choice]
    if strings and all("enum" in choice for choice in strings):
        strings = [{"pattern": f"^({'|'.join(map(re.escape, _enum_values(strings)))})$"}]
    # A member that demands nothing covers the others of its type.
    integers = integers if all(integers) else [{}]
    strings = strings if all(strings) else [{}]
    sides = [*integers, *strings]
    if not both and len(sides) == 2 and not any(side.keys() & _FOR_ANY for side in sides):
        # These keywords apply only to values of their own type.
        return merged | without(integers[0], *_FOR_STRINGS) | without(strings[0], *_FOR_NUMBERS)
    members = [*both, *({**side, **_NO_STRING} for side in integers), *({**side, **_NO_NUMBER} for side in strings)]
    return merged | {"allOf": [{"anyOf": members}]}


def _keep_checks(merged: Schema, choices: Sequence[Schema]) -> None:
    """A member's rules apply to the text that has its pattern."""
    checked = [choice for choice in choices if CHECKS in choice]
    if not checked or CHECKS in merged or any(c.get("type") == "string" and not _demands(c) for c in choices):
        return
    if "format" not in merged:
        checked = [_as_text(choice) if choice.get("format") in _TIMESTAMPS else choice for choice in checked]
    if any("maxLength" not in choice for choice in checked):
        raise Inexpressible(
            "the server cannot check this member's constraints within a union; check them in a validator"
        )
    longest = max(choice["maxLength"] for choice in checked)
    others = [choice for choice in choices if CHECKS not in choice and choice.get("type") != "integer"]
    merged["maxLength"] = max([longest, *(_longest(choice) for choice in others)])
    for choice in _joined(checked):
        skipped = ["type(self) == int"] if "type" in choice and INT_OR_STRING in merged else []
        if literals := [value for other in others for value in other.get("enum", ())]:
            skipped.append(f"self in {json.dumps(literals, ensure_ascii=False)}")
        if any("enum" not in other for other in others) or len(checked) > 1:
            skipped.append(f"!self.matches(r'{choice['pattern']}')")
        for rule, message in choice[CHECKS]:
            check(merged, " || ".join([*skipped, f"({rule})"]), message)


def _joined(checked: Sequence[Schema]) -> Iterator[Schema]:
    """Members of one type cannot be told apart by their pattern, so a value must meet the rules of any one."""
    for pattern in dict.fromkeys(choice["pattern"] for choice in checked):
        first, *others = alike = [choice for choice in checked if choice["pattern"] == pattern]
        rule = " || ".join(" && ".join(f"({rule})" for rule, _ in choice[CHECKS]) for choice in alike)
        message = ", or ".join(" and ".join(message for _, message in choice[CHECKS]) for choice in alike)
        yield first | {CHECKS: [(rule, message)]} if others else first


def _as_text(choice: Schema) -> Schema:
    """Within a union a date has no format, so its rules see text."""
    value = _TIMESTAMPS[choice["format"]]
    checks = [(rule.replace("self", value), message) for rule, message in choice[CHECKS]]
    return choice | {CHECKS: checks, "maxLength": 40}


def _longest(choice: Schema) -> int:
    length: int = max(map(len, choice["enum"])) if "enum" in choice else choice.get("maxLength", 253)
    return length


def _demands(choice: Schema) -> Schema:
    return {key: value for key, value in choice.items() if key in (*_FOR_NUMBERS, *_FOR_STRINGS, *_FOR_ANY)}


def _enum_values(choices: Sequence[Schema]) -> list[Any]:
    return list(dict.fromkeys(value for choice in choices for value in choice["enum"]))
