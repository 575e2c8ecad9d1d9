"""Compares an object with the partial picture of it that a scenario gives."""

import json
import re
from collections.abc import Iterable
from typing import Any


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING: Any = _Missing()


def mismatch(want: Any, have: Any, at: str = "") -> str | None:
    """Say where `have` departs from `want`, or None where it fits."""
    if isinstance(want, dict) and len(want) == 1 and str(next(iter(want))).startswith("$"):
        [(operator, operand)] = want.items()
        fits = _holds(operator, operand, have)
    elif isinstance(want, dict) and (isinstance(have, dict) or (have is MISSING and want)):
        fields = {} if have is MISSING else have
        return _first(mismatch(value, fields.get(key, MISSING), f"{at}.{key}") for key, value in want.items())
    elif isinstance(want, list) and isinstance(have, list) and len(want) == len(have):
        return _first(mismatch(item, have[index], f"{at}[{index}]") for index, item in enumerate(want))
    else:
        fits = want == have and isinstance(want, bool) == isinstance(have, bool)
    return None if fits else f"{at or '.'}: want {want!r:.600}, have {have!r:.1200}"


def _first(problems: Iterable[str | None]) -> str | None:
    return next(filter(None, problems), None)


def _holds(operator: str, operand: Any, have: Any) -> bool:
    match operator:
        case "$absent":
            return bool((have is MISSING) == operand)
        case "$empty":
            return bool((have is MISSING or not have) == operand)
        case "$exact":
            return bool(have == operand)
        case "$not":
            return mismatch(operand, have) is not None
        case "$regex":
            return isinstance(have, str) and re.search(operand, have) is not None
        case "$json":
            return isinstance(have, str) and _holds_json(operand, have)
        case "$len":
            return bool(len(() if have is MISSING else have) == operand)
        case "$contains":
            return isinstance(have, list) and _pairs_off(operand, have)
        case "$unordered":
            return isinstance(have, list) and len(have) == len(operand) and _pairs_off(operand, have)
    raise ValueError(f"unknown matcher {operator}")


def _holds_json(want: Any, text: str) -> bool:
    try:
        return mismatch(want, json.loads(text)) is None
    except json.JSONDecodeError:
        return False


def _pairs_off(wants: list[Any], haves: list[Any]) -> bool:
    """Whether each wanted item fits an item of its own."""
    return not wants or any(
        mismatch(wants[0], have) is None and _pairs_off(wants[1:], haves[:index] + haves[index + 1 :])
        for index, have in enumerate(haves)
    )
