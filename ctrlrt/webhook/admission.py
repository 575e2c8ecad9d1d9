"""One admission review: what a handler is given, and the answer that is made of what it did."""

import base64
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

import msgspec

from ctrlrt.errors import DecodeError, Error
from ctrlrt.objects.form import Form
from ctrlrt.objects.patches import json_patch
from ctrlrt.objects.resource import decode

T = TypeVar("T", covariant=True)
Json = dict[str, Any]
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

    @cached_property
    def object(self) -> T:
        """The object as it would be stored, or the one that would be deleted. A defaulting handler edits it."""
        return self._decode(self._request.old_object if self.operation == "DELETE" else self._request.object)

    @cached_property
    def old(self) -> T | None:
        """The stored object, on an update. It is decoded only if asked for, so one that is broken can be mended."""
        return self._decode(self._request.old_object) if self.operation == "UPDATE" else None

    def warn(self, message: str) -> None:
        """Show the user a warning, whether or not the request is allowed."""
        self._warnings.append(message)

    def _decode(self, raw: msgspec.Raw) -> T:
        obj: T = decode(self._model, bytes(raw))
        return obj


Handler = Callable[[Admission[Any]], Awaitable[None]]


async def admit(request: AdmissionRequest, form: Form, handler: Handler, *, defaulting: bool) -> Json:
    """The review's response. An exception that is no verdict on the object comes through."""
    operation = _OPERATIONS.get(request.operation)
    if msgspec.structs.astuple(request.kind) != form.gvk or operation is None:
        return refusal(400, f"this webhook judges the creation, update and deletion of {form.gvk}, and nothing else")
    admission: Admission[Any] = Admission(request, operation, form.model)
    response: Json = {"allowed": True}
    try:
        if operation != "DELETE":
            obj = admission.object
            before = obj.to_dict() if defaulting else {}
            await _call(handler, admission)
            # Both sides have been through the model, so whatever it does not know or normalises is left as it came.
            if defaulting and (patch := json_patch(before, admission.object.to_dict())):
                response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
        elif not defaulting:
            await _call(handler, admission)
    except Denied as denial:
        response = refusal(403, str(denial))
    except DecodeError as error:
        response = refusal(400, str(error))
    return response | ({"warnings": admission._warnings} if admission._warnings else {})


def refusal(code: int, message: str) -> Json:
    reason = {400: "BadRequest", 403: "Forbidden", 413: "RequestEntityTooLarge", 500: "InternalError"}[code]
    return {"allowed": False, "status": {"code": code, "reason": reason, "message": message}}


async def _call(handler: Callable[[Admission[Any]], Awaitable[object]], admission: Admission[Any]) -> None:
    # `return False` must not pass for a yes.
    if await handler(admission) is not None:
        raise TypeError("a webhook handler returns nothing: it raises Denied, or edits admission.object in place")


_OPERATIONS: dict[str, Operation] = {"CREATE": "CREATE", "UPDATE": "UPDATE", "DELETE": "DELETE"}
