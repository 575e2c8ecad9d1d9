"""Tells which parts of two objects mean the same although their wire forms differ, and refreshes one from the other.

Each function walks two values together with their wire forms.
"""

import copy
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from ctrlrt._objects.layout import REMOVED
from ctrlrt._objects.patches import same

_BUILT_IN = ("ctrlrt.api.", "ctrlrt._objects.meta")
_ABSENT = object()


def without_false_edits(kind: type[BaseModel], now: Any, after: Any, read: Any, before: Any) -> Any:
    """Return `after`, but with the values of `before` wherever the two mean the same.

    `after` is the JSON of `now`, and `before` that of `read`. Both are objects of `kind`, or parts of them. This is
    needed since a newly built status leaves out the defaults that the server filled in, and may say `0.5` for `500m`.
    """
    if after == before:
        return after
    if isinstance(after, dict) and isinstance(before, dict) and _have_members(now, read):
        ours, theirs, agreed = _members(now), _members(read), dict(after)
        hollow: dict[str, Any] = {}
        for key in ours.keys() & theirs.keys():
            value, old = ours[key], theirs[key]
            if key in after and key in before:
                agreed[key] = without_false_edits(kind, value, after[key], old, before[key])
            elif key in before and _is_filled_in(kind, value) and value == old and not _was_removed(now, key):
                (hollow if before[key] == {} else agreed)[key] = before[key]
            elif key in after and _is_empty(value) and value == old and type(now).__module__.startswith(_BUILT_IN):
                del agreed[key]  # Go stores no empty list or map.
        # An empty object may be one choice of several, as `selfSigned: {}` is, so it goes when its neighbours change.
        return before if hollow and same(agreed | hollow, before) else agreed
    if _are_lists(now, after, read, before):
        if len(now) != len(read):
            return after
        return [without_false_edits(kind, *item) for item in zip(now, after, read, before, strict=True)]
    return before if type(now) is type(read) and now == read else after


def refresh(obj: BaseModel, wire: Any, answer: BaseModel, answer_wire: Any) -> None:
    """Give `obj` the content of `answer`, which must not be used afterwards.

    Another object may share any part of `obj`, so no part is ever edited. One that the answer changes is replaced.
    All others stay, so that a caller who holds one (`status = obj.status`) can go on editing it.
    """
    _keep_members(obj, without_false_edits(type(obj), obj, wire, answer, answer_wire), answer, answer_wire)
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__"):
        object.__setattr__(obj, slot, getattr(answer, slot))


def _kept(held: Any, wire: Any, answer: Any, answer_wire: Any) -> Any:
    """`held` if the answer leaves it as it is, or else `answer` with as many of its parts as are unchanged."""
    if type(held) is not type(answer) or not isinstance(held, BaseModel | dict | list | set):
        return answer
    if wire is _ABSENT or answer_wire is _ABSENT:
        blank = all(side is _ABSENT or _is_empty(side) for side in (wire, answer_wire))
        if blank and held == answer:
            return held
        wire, answer_wire = ({} if side is _ABSENT else side for side in (wire, answer_wire))
    elif same(wire, answer_wire):
        return held
    if isinstance(held, list) and _are_lists(held, wire, answer, answer_wire):
        answer[: len(held)] = list(map(_kept, held, wire, answer, answer_wire))
    elif isinstance(wire, dict) and isinstance(answer_wire, dict) and _have_members(held, answer):
        if isinstance(answer, BaseModel):
            answer = copy.copy(answer)  # A frozen default is shared by all objects of its class.
            object.__setattr__(answer, "__pydantic_private__", copy.copy(held.__pydantic_private__))  # type: ignore[union-attr]
        _keep_members(held, wire, answer, answer_wire)
    return answer


def _keep_members(held: Any, wire: dict[str, Any], answer: Any, answer_wire: dict[str, Any]) -> None:
    ours, is_model = _members(held), isinstance(answer, BaseModel)
    attributes = _attributes(answer.__class__) if is_model else {}
    for key, value in _members(answer).items():
        kept = _kept(ours.get(key), wire.get(key, _ABSENT), value, answer_wire.get(key, _ABSENT))
        if key in attributes:
            answer.__dict__[attributes[key]] = kept
        else:
            (answer.__pydantic_extra__ if is_model else answer)[key] = kept


def _have_members(a: Any, b: Any) -> bool:
    if isinstance(a, BaseModel) and isinstance(b, BaseModel):
        return not (a.__pydantic_root_model__ or b.__pydantic_root_model__)
    return isinstance(a, dict) and isinstance(b, dict)


def _members(value: BaseModel | dict[str, Any]) -> dict[str, Any]:
    """A map's values or a model's fields, by their names on the wire."""
    if isinstance(value, dict):
        return value
    fields = {key: value.__dict__.get(name) for key, name in _attributes(type(value)).items()}
    return {**(value.__pydantic_extra__ or {}), **fields}


@lru_cache(maxsize=1024)
def _attributes(model: type[BaseModel]) -> dict[str, str]:
    return {field.serialization_alias or name: name for name, field in model.__pydantic_fields__.items()}


def _are_lists(a: Any, a_wire: Any, b: Any, b_wire: Any) -> bool:
    return (
        all(isinstance(each, list) for each in (a, a_wire, b, b_wire))
        and len(a) == len(a_wire)
        and len(b) == len(b_wire)
    )


def _was_removed(value: Any, key: str) -> bool:
    return isinstance(value, BaseModel) and _attributes(type(value)).get(key) in value.__dict__.get(REMOVED, ())


def _is_empty(value: Any) -> bool:
    return isinstance(value, list | dict | set | frozenset | tuple) and not value


def _is_filled_in(kind: type[BaseModel], default: Any) -> bool:
    """Whether a CRD has the server fill in this default, so that removing the field would change nothing."""
    if isinstance(default, BaseModel) and getattr(getattr(kind, "__crd__", None), "partial", False):
        return False  # In a model of somebody else's CRD, an empty object only stands in for an absent one.
    return default is not None and not _is_empty(default)
