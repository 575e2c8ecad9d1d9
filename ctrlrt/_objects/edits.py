"""Works out what was edited in an object since it was read, and refreshes it from the response to a write."""

import base64
import copy
from functools import cached_property
from typing import Any, Literal

import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.decoding import validate
from ctrlrt._objects.envelope import Parts, parts_of
from ctrlrt._objects.equivalence import refresh, without_false_edits
from ctrlrt._objects.layout import layout_of, note_edits
from ctrlrt._objects.meta import ObjectMeta
from ctrlrt._objects.model import Model
from ctrlrt._objects.patches import same
from ctrlrt._objects.resource import Origin, PartialObjectMetadata, Resource, origin_of, remember
from ctrlrt._objects.spelling import respell, with_whole_numbers
from ctrlrt.errors import DecodeError

#: What a write saves. Where a kind has the status subresource, no write saves all of an object.
WrittenPart = Literal["all", "status", "rest", "nothing"]

#: The metadata that says which object, and which version of it, a write is meant for.
IDENTITY = ("name", "namespace", "uid", "resourceVersion")

_encode = msgspec.json.encode
_NULL = msgspec.Raw(b"null")
# Merged into both sides of a comparison, these make it ignore their keys.
_COMPARED_APART = {"status": _NULL, "metadata": _NULL}
_BOOKKEEPING = {"resourceVersion": _NULL, "managedFields": _NULL}


class Edits:
    """Compares an object's JSON as it was read with what it is now. Each is computed only if the write needs it."""

    def __init__(self, obj: Resource, *, new: bool = False) -> None:
        self._obj, self._origin = obj, None if new else origin_of(obj)
        self._parts: Parts | None = None

    @cached_property
    def after(self) -> Json:
        return self._obj.to_dict()

    def of(self, written_part: WrittenPart) -> tuple[Json, Json]:
        """That part of the object as the server sent it, and the same with the edits. Unedited, both are one dict."""
        if written_part == "nothing":
            return {}, {}
        obj = self._obj
        after = _status_of(obj) if written_part == "status" else _only(self.after, written_part)
        if self._origin is None:
            return {}, after
        raw, model = self._origin.raw, layout_of(type(obj)).status_model
        if written_part == "status":
            part = self._read_parts(self._origin).get("status")
            stored = {} if part is None else {"status": msgspec.json.decode(part)}
        else:
            part, stored = (
                None,
                _only({"apiVersion": obj.api_version, "kind": obj.kind} | msgspec.json.decode(raw), written_part),
            )
        if same(stored, after):
            return stored, stored
        if written_part == "status" and part is None and model is not None:
            return stored, after  # A first status has nothing to be compared with.
        # Edits are measured against a fresh decode: what the model normalises must not count as one.
        if model is not None and part not in (None, _NULL) and "status" in after:
            status = validate(model, bytes(part))
            before = {"status": status.to_dict()}
            after = without_false_edits(
                type(obj), {"status": obj.__dict__["status"]}, after, {"status": status}, before
            )
        else:
            read = validate(type(obj), raw)
            before = _status_of(read) if written_part == "status" else _only(read.to_dict(), written_part)
            after = without_false_edits(type(obj), obj, after, read, before)
        careful, thorough = (respell(stored, before, after, in_lists=in_lists) for in_lists in (False, True))
        if _encode(careful) == _encode(thorough) or not self._read_alike(raw, written_part, careful, thorough):
            return stored, careful
        return stored, thorough

    def to_update(self, written_part: WrittenPart) -> Json:
        """The whole object, for a PUT that saves `written_part`."""
        before, after = self.of("all")
        if written_part == "status" and self._origin is not None:
            # Many built-in kinds save metadata through the status too, so edits to it are held back.
            read, now = before.get("metadata", {}), after.get("metadata", {})
            metadata = {key: read[key] for key in read if key not in IDENTITY}
            after = after | {"metadata": metadata | {key: now[key] for key in IDENTITY if key in now}}
        body: Json = with_whole_numbers(after)
        return body

    def to_patch(self, written_part: WrittenPart) -> tuple[Json, Json]:
        """As `of`, but a Secret's `stringData` is an edit only where its `data` says something else."""
        before, after = self.of(written_part)
        if "stringData" in after:
            fold_string_data(after := dict(after))
        return before, after

    def absorb(self, raw: bytes, saved: WrittenPart, *, transformed: bool = False) -> None:
        """Refresh the object from the server's response. Edits outside the `saved` part are kept."""
        obj, (before, after) = self._obj, self.of(_OTHER[saved])
        merged = raw if same(before, after) else _encode(rebase(before, after, msgspec.json.decode(raw)))
        answer = validate(type(obj), merged)
        refresh(obj, obj.to_dict(), answer, answer.to_dict())
        remember(obj, Origin(raw, transformed))

    def was_read_with_status_of(self, live: Json) -> bool:
        """Whether `live` is the object that was read, with its status unchanged. An empty status is as good as none."""
        if self._origin is None:
            return False
        read = msgspec.json.decode(self._origin.raw)
        if read.get("metadata", {}).get("uid") != live["metadata"].get("uid"):
            return False
        return same(read.get("status") or {}, live.get("status") or {})

    def absorb_status(self, raw: bytes, saved: WrittenPart) -> None:
        """Refresh only the status. The object keeps its old resourceVersion, which still guards writes of the rest."""
        if (origin := self._origin) is not None:
            document = with_status_of(msgspec.json.decode(raw), msgspec.json.decode(origin.raw))
            self.absorb(_encode(document), saved, transformed=origin.transformed)

    def absorb_version(self, raw: bytes, parts: Parts) -> bool:
        """A shortcut for `absorb` after a status write. Returns False, having changed nothing, if it does not apply.

        It applies if the response differs from what was sent only in resourceVersion and managedFields.
        """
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
        obj.__dict__["metadata"] = metadata = copy.copy(metadata)  # Another object may share it.
        metadata.__dict__.update(resource_version=answered.resource_version, managed_fields=answered.managed_fields)
        metadata.__pydantic_fields_set__.update(("resource_version", "managed_fields"))
        remember(obj, Origin(raw))
        return True

    def _read_alike(self, raw: bytes, written_part: WrittenPart, a: Json, b: Json) -> bool:
        """Whether the model decodes two versions of a part to the same value. It may sort a list, as it does a set."""
        other, model = _only(msgspec.json.decode(raw), _OTHER[written_part]), type(self._obj)
        try:
            return same(*(validate(model, _encode(other | each)).to_dict() for each in (a, b)))
        except DecodeError:
            return False

    def _read_parts(self, origin: Origin) -> Parts:
        if self._parts is None:
            self._parts = parts_of(origin.raw)
        return self._parts


def with_status_of(source: Json, document: Json) -> Json:
    """`document` with the status of `source` in place of its own."""
    return _only(document, "rest") | _only(source, "status")


def _has_status(parts: Parts, written_part: Json) -> bool:
    if "status" not in parts or "status" not in written_part:
        return "status" not in parts and "status" not in written_part
    raw = bytes(parts["status"])
    return raw == _encode(written_part["status"]) or same(msgspec.json.decode(raw), written_part["status"])


def _status_of(obj: Resource) -> Json:
    """`{"status": ...}` as it would be sent, without serializing the rest of the object."""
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


_OTHER: dict[WrittenPart, WrittenPart] = {"all": "nothing", "nothing": "all", "status": "rest", "rest": "status"}


def _only(document: Json, written_part: WrittenPart) -> Json:
    if written_part in ("all", "nothing"):
        return document if written_part == "all" else {}
    return {key: value for key, value in document.items() if (key == "status") == (written_part == "status")}


def rebase(before: Any, after: Any, onto: Any) -> Any:
    """`onto`, with the changes from `before` to `after`. Lists are replaced whole."""
    if not (isinstance(after, dict) and isinstance(onto, dict)):
        return after
    before = before if isinstance(before, dict) else {}
    merged = {key: value for key, value in onto.items() if key in after or key not in before}
    for key, value in after.items():
        if key not in before or not same(before[key], value):
            merged[key] = rebase(before.get(key), value, onto.get(key))
    return merged


def fold_string_data(body: Json) -> None:
    """Move a Secret's `stringData` into its `data`, as the server would. Any other body is left as it is.

    The result can be compared with the stored Secret, and a later apply can remove its keys. An apply cannot remove
    a key that came in through `stringData`.
    """
    if body.get("kind") != "Secret" or body.get("apiVersion") != "v1":
        return
    texts = body.get("stringData") or {}
    if not (isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values())):
        return  # The server refuses it, as it does with any other write.
    body.pop("stringData", None)
    if texts:
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        body["data"] = {**(body.get("data") or {}), **encoded}
