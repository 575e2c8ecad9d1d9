"""One admission review: what a handler is given, and how its result becomes the response."""

import base64
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.partial import decode_partly, fill_from, noting_reads
from ctrlrt._objects.patches import json_patch, same
from ctrlrt._objects.resource import decode
from ctrlrt.errors import DecodeError, Error

T = TypeVar("T", covariant=True)
Operation = Literal["CREATE", "UPDATE", "DELETE"]

_NULL = msgspec.Raw(b"null")


class Denied(Error):
    """Raise it to refuse the request. The user sees the message."""


class User(msgspec.Struct, frozen=True):
    """Who made the request."""

    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}


class _Kind(msgspec.Struct):
    group: str = ""
    version: str = ""
    kind: str = ""


class AdmissionRequest(msgspec.Struct, rename="camel"):
    uid: str
    kind: _Kind
    operation: str
    name: str = ""
    namespace: str = ""
    dry_run: bool | None = None
    user_info: User = User()
    object: msgspec.Raw = _NULL
    old_object: msgspec.Raw = _NULL


class Admission(Generic[T]):
    """A request that the API server is asking about."""

    def __init__(self, request: AdmissionRequest, operation: Operation, model: type[Any]) -> None:
        self.operation: Operation = operation
        #: The name is empty while the server has yet to generate one.
        self.name, self.namespace = request.name, request.namespace
        self.user, self.dry_run = request.user_info, bool(request.dry_run)
        self._request, self._model = request, model
        self._warnings: list[str] = []
        # Set if `object` is only partly decoded.
        self._misfit: DecodeError | None = None

    @cached_property
    def object(self) -> T:
        """The object as it would be stored, or the one that would be deleted. A defaulting handler edits it."""
        raw = bytes(self._request.old_object if self.operation == "DELETE" else self._request.object)
        obj: T
        try:
            obj = decode(self._model, raw)
        except DecodeError as error:
            if self.operation != "DELETE" and not self._releases_unfit():
                raise
            self._misfit = error
            obj = decode_partly(self._model, raw)
        return obj

    @cached_property
    def old(self) -> T | None:
        """The stored object, on an update. A field of it that does not fit the model reads as its new value."""
        if self.operation != "UPDATE":
            return None
        raw = bytes(self._request.old_object)
        obj: T
        try:
            obj = decode(self._model, raw)
        except DecodeError:
            obj = decode_partly(self._model, raw, distrust=self._misfit is not None)
            # The handler runs to its end, so every rule about the other fields holds for the edit that mends this one.
            if self._misfit is None:
                fill_from(obj, decode(self._model, bytes(self._request.object)))
        return obj

    def warn(self, message: str) -> None:
        """Show the user a warning, whether or not the request is allowed."""
        self._warnings.append(message)

    def _releases_unfit(self) -> bool:
        """Whether the stored object does not fit, and this update only takes finalizers or owners off it."""
        if self.operation != "UPDATE" or _NULL in (self._request.object, self._request.old_object):
            return False
        try:
            decode(self._model, bytes(self._request.old_object))
        except DecodeError:
            return _only_releases(*map(msgspec.json.decode, (self._request.old_object, self._request.object)))
        return False


Handler = Callable[[Admission[Any]], Awaitable[None]]


async def admit(request: AdmissionRequest, view: KindView, handler: Handler, *, defaulting: bool) -> Json:
    """Run the handler, and return the response. Exceptions other than `Denied` and `DecodeError` propagate."""
    operation = _OPERATIONS.get(request.operation)
    if msgspec.structs.astuple(request.kind) != view.gvk or operation is None:
        return refusal(400, f"this webhook judges the creation, update and deletion of {view.gvk}, and nothing else")
    admission: Admission[Any] = Admission(request, operation, view.model)
    response: Json = {"allowed": True}
    if defaulting and operation == "DELETE":
        return response
    try:
        obj = admission.object
        if admission._misfit is not None:
            await _judge_unfit(handler, admission, admission._misfit)
        else:
            before = obj.to_dict() if defaulting else {}
            await _call(handler, admission)
            # Both sides have been through the model, so whatever it does not know or normalises is left as it came.
            if defaulting and (patch := json_patch(before, admission.object.to_dict())):
                response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    except Denied as denial:
        response = refusal(403, str(denial))
    except DecodeError as error:
        response = refusal(400, str(error))
    return response | ({"warnings": admission._warnings} if admission._warnings else {})


def refusal(code: int, message: str) -> Json:
    reason = {400: "BadRequest", 403: "Forbidden", 413: "RequestEntityTooLarge", 500: "InternalError"}[code]
    return {"allowed": False, "status": {"code": code, "reason": reason, "message": message}}


async def _judge_unfit(handler: Handler, admission: Admission[Any], misfit: DecodeError) -> None:
    """Run the handler when an object that does not fit its model is deleted, or loses finalizers or owners.

    A denial stands, and edits are dropped. A handler that reads a broken field cannot decide. That field may be what
    protects the object, so the request is then allowed only if the object's deletion has been admitted already.
    """
    terminating = admission.object.metadata.deletion_timestamp is not None
    with noting_reads() as reads:
        try:
            await _call(handler, admission)
        except Exception as error:
            if isinstance(error, Denied) or not reads.broken:
                raise
    if reads.broken and not terminating:
        raise misfit


def _only_releases(old: Json, new: Json) -> bool:
    before, after = old.get("metadata", {}), new.get("metadata", {})
    for key in ("finalizers", "ownerReferences"):
        held = before.pop(key, None) or ()
        if any(each not in held for each in after.pop(key, None) or ()):
            return False
    for key in ("managedFields", "resourceVersion"):
        before.pop(key, None)
        after.pop(key, None)
    return same(old, new)


async def _call(handler: Callable[[Admission[Any]], Awaitable[object]], admission: Admission[Any]) -> None:
    # A handler that means to deny with `return False` must not allow the request.
    if await handler(admission) is not None:
        raise TypeError("a webhook handler returns nothing: it raises Denied, or edits admission.object in place")


_OPERATIONS: dict[str, Operation] = {"CREATE": "CREATE", "UPDATE": "UPDATE", "DELETE": "DELETE"}
