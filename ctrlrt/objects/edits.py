"""What was changed in an object since it was read, and how it takes in the server's answer to a write."""

from functools import cached_property
from typing import Any, Literal

import msgspec

from ctrlrt.objects.decoding import validate
from ctrlrt.objects.envelope import Parts, parts_of
from ctrlrt.objects.layout import layout_of, note_edits
from ctrlrt.objects.meta import ObjectMeta
from ctrlrt.objects.model import Model
from ctrlrt.objects.patches import same
from ctrlrt.objects.resource import Origin, PartialObjectMetadata, Resource, origin_of, remember

Json = dict[str, Any]
#: What a write saves. Where a kind has the status subresource, no write saves all of an object.
Half = Literal["all", "status", "rest", "nothing"]

_NULL = msgspec.Raw(b"null")
# Laid over two objects' parts, these leave a comparison only the others.
_COMPARED_APART = {"status": _NULL, "metadata": _NULL}
_BOOKKEEPING = {"resourceVersion": _NULL, "managedFields": _NULL}


class Edits:
    """An object's wire form as it was read, and as it is now. Each is worked out only if the write needs it."""

    def __init__(self, obj: Resource, *, new: bool = False) -> None:
        self._obj, self._origin = obj, None if new else origin_of(obj)
        self._parts: Parts | None = None

    @cached_property
    def after(self) -> Json:
        return self._obj.to_dict()

    @cached_property
    def before(self) -> Json:
        # A fresh decode, not the bytes themselves: what the model normalises must not count as an edit.
        return validate(type(self._obj), self._origin.raw).to_dict() if self._origin else {}

    def of(self, half: Half) -> tuple[Json, Json]:
        """Both wire forms of one half. If it is now as the server sent it, there is no need to decode that again."""
        if half == "nothing":
            return {}, {}
        after = _status_of(self._obj) if half == "status" else _only(self.after, half)
        if self._origin is None:
            return {}, after
        if half == "status":
            parts = self._read_parts(self._origin)
            if _has_status(parts, after):
                return after, after
            if (model := layout_of(type(self._obj)).status_model) is None or parts.get("status") == _NULL:
                return _status_of(validate(type(self._obj), self._origin.raw)), after
            return ({"status": validate(model, bytes(parts["status"])).to_dict()} if "status" in parts else {}), after
        if same(_only(msgspec.json.decode(self._origin.raw), half), after):
            return after, after
        return _only(self.before, half), after

    def absorb(self, raw: bytes, saved: Half) -> None:
        """Make the object what the server answered, apart from the edits that were not `saved`."""
        obj, (before, after) = self._obj, self.of(_OTHER[saved])
        merged = raw if same(before, after) else msgspec.json.encode(_rebase(before, after, msgspec.json.decode(raw)))
        _overwrite(obj, validate(type(obj), merged))
        remember(obj, Origin(raw))

    def absorb_version(self, raw: bytes, parts: Parts) -> bool:
        """A cheap `absorb` for a status write, or False. Its usual answer is the status as sent and new bookkeeping."""
        obj, origin = self._obj, self._origin
        if origin is None or origin.transformed or type(obj.metadata) is not ObjectMeta:
            return False
        if isinstance(obj, PartialObjectMetadata) or not _has_status(parts, _status_of(obj)):
            return False
        was, metadata = self._read_parts(origin), obj.metadata
        old, new = parts_of(was.get("metadata", b"{}")), parts_of(parts["metadata"])
        read = validate(ObjectMeta, bytes(was["metadata"])).managed_fields if "managedFields" in old else None
        if (metadata.managed_fields or None) != (read or None):
            return False
        if was | _COMPARED_APART != parts | _COMPARED_APART or old | _BOOKKEEPING != new | _BOOKKEEPING:
            return False
        if not (answered := validate(ObjectMeta, bytes(parts["metadata"]))).managed_fields:
            return False
        metadata.__dict__.update(resource_version=answered.resource_version, managed_fields=answered.managed_fields)
        metadata.__pydantic_fields_set__.update(("resource_version", "managed_fields"))
        remember(obj, Origin(raw))
        return True

    def _read_parts(self, origin: Origin) -> Parts:
        if self._parts is None:
            self._parts = parts_of(origin.raw)
        return self._parts


def _has_status(parts: Parts, half: Json) -> bool:
    if "status" not in parts or "status" not in half:
        return "status" not in parts and "status" not in half
    raw = bytes(parts["status"])
    return raw == msgspec.json.encode(half["status"]) or same(msgspec.json.decode(raw), half["status"])


def _status_of(obj: Resource) -> Json:
    """The status half of the wire form, without walking the rest."""
    layout = layout_of(type(obj))
    status: Any = obj.__dict__.get("status")
    if type(status) is layout.status_model and "status" in obj.__pydantic_fields_set__:
        return {"status": Model.to_dict(status)}
    if not layout.has_plain_status:
        return _only(obj.to_dict(), "status")
    note_edits(obj, only="status")
    document: Json = obj.__pydantic_serializer__.to_python(
        obj, mode="json", by_alias=True, exclude_unset=True, warnings=False, include={"status"}
    )
    return document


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
