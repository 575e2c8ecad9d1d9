"""Rules for the keys of a map, for which a structural schema has no keyword."""

import json

from ctrlrt._crds.bounds import OPERATORS, bounds_of, demand
from ctrlrt._crds.keywords import CHECKS, Inexpressible, Schema, check

_CALENDAR = {"date": "key + 'T00:00:00Z'", "date-time": "key"}
_TEXT_OF = {
    "integer": "^-?[0-9]{1,18}$",
    "number": "^-?[0-9]{1,30}([.][0-9]+)?(e[+-]?[0-9]{1,2})?$",
    "boolean": "^(true|false)$",
}


def check_keys(result: Schema, key: Schema) -> None:
    """Make the map `result` refuse the keys that the structural schema `key` would. Raises `Inexpressible`."""
    if key.get("type") in ("object", "array") or CHECKS in key:
        raise Inexpressible("the server cannot check such keys; use a list of models")
    if "enum" in key:
        result["maxProperties"] = min(len(key["enum"]), result.get("maxProperties", len(key["enum"])))
    # An int-or-string takes a key as its string.
    tests = _tests({name: value for name, value in key.items() if name != "anyOf" or "type" in key})
    if tests:
        rule = " && ".join(test for test, _ in tests)
        check(result, f"self.all(key, {rule})", f"each key {' and '.join(message for _, message in tests)}")


def _tests(key: Schema) -> list[tuple[str, str]]:
    if "enum" in key:
        names = json.dumps([text_of(value) for value in key["enum"]], ensure_ascii=False)
        return [(f"key in {names}", f"must be one of {names}")]
    tests = []
    if pattern := _TEXT_OF.get(key.get("type", "")):
        tests.append((f"key.matches('{pattern}')", f"must be of type {key['type']}"))
        for name, bound in bounds_of({side: key.get(side) for side in ("minimum", "maximum")}).items():
            exclusive = key.get("exclusiveMinimum" if name == "ge" else "exclusiveMaximum")
            kind = f"{name[0]}t" if exclusive else name
            tests.append((f"double(key) {OPERATORS[kind]} {float(bound)}", demand(kind, bound)))
        if "multipleOf" in key:
            tests.append((f"int(key) % {int(key['multipleOf'])} == 0", f"must be a multiple of {key['multipleOf']}"))
    if "pattern" in key:
        pattern = json.dumps(key["pattern"], ensure_ascii=False)
        tests.append((f"key.matches({pattern})", f"must match {pattern}"))
    for keyword, name in (("minLength", "ge"), ("maxLength", "le")):
        if keyword in key:
            tests.append((f"size(key) {OPERATORS[name]} {key[keyword]}", f"{demand(name, key[keyword])} characters"))
    if moment := _CALENDAR.get(key.get("format", "")):
        tests.append((f"timestamp({moment}).getFullYear() > 0", "must be in the calendar"))
    for member in key.get("allOf", ()):
        tests += _tests(member)
    if "not" in key:
        tests += [(f"!{test}", message.replace("must", "must not", 1)) for test, message in _tests(key["not"])]
    if "anyOf" in key:
        choices = (" && ".join(test for test, _ in _tests(member)) or "true" for member in key["anyOf"])
        tests.append((f"({' || '.join(choices)})", "must be of one of its types"))
    return tests


def text_of(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key)
