"""What was changed in an object since it was read, and how it takes in the server's answer to a write."""

from typing import Any, Literal

import msgspec

from ctrlrt.objects.decoding import validate
from ctrlrt.objects.model import Model
from ctrlrt.objects.patches import same
from ctrlrt.objects.resource import Origin, Resource, origin_of, remember

Json = dict[str, Any]
#: What a write saves. Where a kind has the status subresource, no write saves all of an object.
Half = Literal["all", "status", "rest", "nothing"]


class Edits:
    """An object's wire form as it was read, and as it is now."""

    def __init__(self, obj: Resource) -> None:
        self._obj = obj
        origin = origin_of(obj)
        self.after = obj.to_dict()
        # A fresh decode, not the bytes themselves: what the model normalises must not count as an edit.
        self.before = validate(type(obj), origin.raw).to_dict() if origin else {}

    def of(self, half: Half) -> tuple[Json, Json]:
        return _only(self.before, half), _only(self.after, half)

    def absorb(self, raw: bytes, saved: Half) -> None:
        """Make the object what the server answered, apart from the edits that were not `saved`."""
        obj = self._obj
        before, after = self.of(_OTHER[saved])
        merged = raw if same(before, after) else msgspec.json.encode(_rebase(before, after, msgspec.json.decode(raw)))
        _overwrite(obj, validate(type(obj), merged))
        remember(obj, Origin(raw))


_OTHER: dict[Half, Half] = {"all": "nothing", "nothing": "all", "status": "rest", "rest": "status"}


def _only(document: Json, half: Half) -> Json:
    if half in ("all", "nothing"):
        return document if half == "all" else {}
    return {key: value for key, value in document.items() if (key == "status") == (half == "status")}


def _rebase(before: Any, after: Any, onto: Any) -> Any:
    if not (isinstance(after, dict) and isinstance(onto, dict)):
        return after
    before = before if isinstance(before, dict) else {}
    merged = {key: value for key, value in onto.items() if key in after or key not in before}
    for key, value in after.items():
        if key not in before or not same(before[key], value):
            merged[key] = _rebase(before.get(key), value, onto.get(key))
    return merged


def _overwrite(target: Any, source: Any) -> Any:
    """Give `target` the content of `source`, so that references to its parts (`status = obj.status`) stay live."""
    if type(target) is not type(source):
        return source
    if isinstance(target, Model) and not target.model_config.get("frozen"):
        _overwrite(target.__dict__, source.__dict__)
        object.__setattr__(target, "__pydantic_fields_set__", source.__pydantic_fields_set__)
        extras = _overwrite(target.__pydantic_extra__, source.__pydantic_extra__)
        object.__setattr__(target, "__pydantic_extra__", extras)
    elif isinstance(target, dict):
        merged = {key: _overwrite(target.get(key), value) for key, value in source.items()}
        target.clear()
        target.update(merged)
    elif isinstance(target, list):
        # Items are matched by position, so only while nothing was added or removed.
        target[:] = map(_overwrite, target, source) if len(target) == len(source) else source
    else:
        return source
    return target
