"""Fits the CEL rules that types need into the server's budget.

The server refuses a CRD if a rule could cost too much, and takes a list or map with no limit to be as large as a
request can make it. So those around a rule get the largest limits that the budget allows.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from ctrlrt._crds.keywords import CHECKS, VALIDATIONS, Schema, refusal

# The server allows 10 million for a rule, and 100 million for a schema, which users' rules share.
_FOR_ONE_RULE = 9_000_000
_FOR_ALL_RULES = 40_000_000
_SMALLEST_LIMIT = 8
_REGEX = re.compile(r"""(?:matches|find)\((r?'[^']*'|"(?:\\.|[^"\\])*")""")


class _Place(NamedTuple):
    schema: Schema
    path: str
    around: tuple[Schema, ...]


def place_checks(root: Schema, path: str) -> None:
    """Turn each check into a validation rule. Raises `WiringError` if one is nested too deeply to be afforded."""
    places = [place for place in _places(_Place(root, path, ())) if CHECKS in place.schema]
    budget = min(_FOR_ONE_RULE, _FOR_ALL_RULES // max(1, sum(len(place.schema[CHECKS]) for place in places)))
    limits: list[tuple[Schema, int]] = []
    for schema, where, around in places:
        checks = schema.pop(CHECKS)
        schema[VALIDATIONS] = [*({"rule": r, "message": m} for r, m in checks), *schema.get(VALIDATIONS, ())]
        # A rule on a map runs once for each key.
        collections = [*around, schema] if schema.get("type") == "object" else around
        open_ended = [collection for collection in collections if _limit_keyword(collection) not in collection]
        runs = math.prod(collection.get(_limit_keyword(collection), 1) for collection in collections)
        room = budget / max(1, runs) / max(_cost(rule, schema) for rule, _ in checks)
        limit = int(room ** (1 / len(open_ended))) if open_ended else _SMALLEST_LIMIT
        if limit < _SMALLEST_LIMIT:
            raise refusal(where, "checking it would cost the server too much; give the lists around it a max_length")
        limits += [(collection, _round_down(limit)) for collection in open_ended]
    for collection, limit in limits:
        keyword = _limit_keyword(collection)
        collection[keyword] = min(limit, collection.get(keyword, limit))


def _places(place: _Place) -> Iterator[_Place]:
    yield place
    schema, path, around = place
    for name, child in schema.get("properties", {}).items():
        yield from _places(_Place(child, f"{path}.{name}", around))
    if member := schema.get("items") or schema.get("additionalProperties"):
        yield from _places(_Place(member, f"{path}[*]", (*around, schema)))


def _limit_keyword(collection: Schema) -> str:
    return "maxItems" if collection["type"] == "array" else "maxProperties"


def _cost(rule: str, schema: Schema) -> int:
    """No less than the server's estimate: a scan costs a tenth for each byte, times a quarter of a regex's length."""
    scan = math.ceil((4 * int(schema.get("maxLength", 0)) + 1) / 10)
    scans = sum(math.ceil(len(regex) / 4) for regex in _REGEX.findall(rule))
    scans += rule.count("self") + 4 * rule.count("replace") + 2 * rule.count("matches(self)")
    return 15 + scan * scans + len(_REGEX.sub("", rule)) // 3


def _round_down(limit: int) -> int:
    """To one digit, so that a small change to a model seldom moves a limit."""
    unit: int = 10 ** (len(str(limit)) - 1)
    return limit // unit * unit
