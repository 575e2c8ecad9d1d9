"""A way past an apply that the server refuses because of what others have put into the object.

An apply only adds to other writers' fields. Where somebody renumbered our port or swapped a member of a union, the sum
is invalid for ever. The repair is the apply's result without the fewest of those parts, as dry runs show them.
"""

import copy
import re
from collections.abc import Awaitable, Callable
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from ctrlrt._client.ensure.merging import Location, Merge, Suspect
from ctrlrt._client.ensure.wanted import Wanted
from ctrlrt._objects import Json
from ctrlrt.errors import Cause, Invalid, ServerError

# Another writer's value that is only out of range with ours is theirs to keep.
_OUT_OF_RANGE = re.compile(r"(less|greater|smaller|larger|lower|higher) than|exceed")
_SCHEMA_CHOICE = re.compile(r'"([^"]*)" must (?:not )?validate')
_KEYLESS_ITEM = re.compile(
    r"to smd typed: (?:errors:\s+)?\.([\w.]+): element \d+: associative list with keys has an el"
)

#: Tries an object by a dry run, and gives the server's refusal, if any.
Trial = Callable[[Json], Awaitable[Invalid | None]]


class Repair(NamedTuple):
    document: Json
    #: The paths of other writers' parts that it lacks.
    removed: list[str]


async def find_repair(live: Json, wanted: Wanted, refusal: Invalid, refuses: Trial) -> Repair | None:
    """None if the body itself is at fault, or if it would take more than clearing the item or union that we name."""
    complaints = {_field_of(cause) for cause in refusal.causes if not _OUT_OF_RANGE.search(cause.message)}
    merge = Merge(live, wanted.body, wanted.field_manager, lambda at: _is_blamed(Suspect(at, [at]), complaints))
    removed = [suspect.location for suspect in merge.suspects if _is_blamed(suspect, complaints)]
    # An apply that empties another writer's map leaves a null, and the merge does not.
    if not (removed or merge.resets_keys or any('"null"' in cause.message for cause in refusal.causes)):
        return None
    while (refused := await refuses(_without(merge.result, removed))) is not None:
        needed = {_field_of(cause) for cause in refused.causes}
        if (fewer := [location for location in removed if _dotted(location) not in needed]) == removed:
            return None
        removed = fewer
    removed = await _fewest(merge.result, removed, [], refuses)
    for suspect in merge.suspects:
        if suspect.location in removed and await _is_a_bound(merge.result, suspect, removed, refuses):
            return None
    for location in list(removed):
        held, others = _at(merge.result, location), [other for other in removed if other != location]
        if isinstance(held, dict) and isinstance(location[-1], str):
            members = [(*location, key) for key in held]
            if await refuses(_without(merge.result, others + members)) is None:
                removed = others + await _fewest(merge.result, members, others, refuses)
    return Repair(_without(merge.result, removed), [".".join(map(str, location)) for location in removed])


def without_blank_items(live: Json, error: ServerError) -> Json | None:
    """The server applies nothing to an object that has a list item without its key. A blank one holds no data."""
    if (found := _KEYLESS_ITEM.search(str(error))) is None:
        return None
    at: Location = tuple(found[1].split("."))
    try:
        blank = [(*at, index) for index, item in enumerate(_at(live, at)) if item == {}]
    except KeyError:
        return None
    return _without(live, blank) if blank else None


async def _fewest(merged: Json, removed: list[Location], also: list[Location], refuses: Trial) -> list[Location]:
    for location in list(removed):
        fewer = [other for other in removed if other != location]
        if await refuses(_without(merged, fewer + also)) is None:
            removed = fewer
    return removed


async def _is_a_bound(merged: Json, suspect: Suspect, removed: list[Location], refuses: Trial) -> bool:
    """Whether the part could stay if it were about our value. Members of a union clash whatever their values are."""
    *above, key = suspect.location
    holder = _at(merged, tuple(above))
    if not isinstance(holder, dict) or isinstance(held := holder[key], dict | list | bool):
        return False
    others = [location for location in removed if location != suspect.location]
    for ours in (holder.get(location[-1]) for location in suspect.near):
        if isinstance(ours, bool) or not isinstance(ours, str if isinstance(held, str) else (int, float)):
            continue
        for value in (ours,) if isinstance(ours, str) else (ours, ours + 1, ours - 1):
            document = copy.deepcopy(merged)
            _at(document, tuple(above))[key] = value
            if await refuses(_without(document, others)) is None:
                return True
    return False


def _is_blamed(suspect: Suspect, complaints: set[str]) -> bool:
    near = [_dotted(location) for location in suspect.near]
    return any(
        field in (_dotted(suspect.location), _dotted(suspect.location[:-1]))
        or any(f"{field}.".startswith(f"{each}.") for each in near)
        for field in complaints
    )


def _field_of(cause: Cause) -> str:
    """As `_dotted` has it. A complaint about `oneOf` or the like names its field only in the message."""
    choice = _SCHEMA_CHOICE.search(cause.message)
    field = choice[1] if choice else cause.field.removeprefix("<nil>")
    return re.sub(r"\[(.*?)\]", r".\1", re.sub(r"\[\d+\]", "", field)).lower()


def _dotted(location: Location) -> str:
    """Without indexes, as the server orders a merged list its own way, and without case, which it does not keep to."""
    return ".".join(step for step in location if isinstance(step, str)).lower()


def _at(document: Json, location: Location) -> Any:
    return reduce(getitem, location, document)  # type: ignore[arg-type]


def _without(merged: Json, locations: list[Location]) -> Json:
    document = copy.deepcopy(merged)
    # From the end, so that no removal moves the item of another.
    for location in sorted(locations, reverse=True):
        del _at(document, location[:-1])[location[-1]]
    return document
