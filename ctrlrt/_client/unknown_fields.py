"""The server's refusal of fields that its schema lacks: which they are, and what to do about it."""

import re
from collections.abc import Iterator
from typing import Any

from ctrlrt._client.discovery import APIResource
from ctrlrt._objects.patches import same
from ctrlrt.errors import ApiError, BadRequest, Cause, Invalid, ServerError

_STRICT = "strict decoding error: "
_UNKNOWN = re.compile(r'unknown field "((?:[^"\\]|\\.)*)"')
# An apply is refused in other words, whatever its field validation.
_APPLY = "failed to create typed patch object"
_UNDECLARED = re.compile(r" \.(\S+): field not declared in schema")
_INDEX = re.compile(r"\[\d+\]")
_PROBLEM = "unknown field"


def explained(error: ApiError, resource: APIResource) -> ApiError | None:
    """If unknown fields were refused, an error of the same type that names them and the likely cure.

    The server's own message is left out, since for a patch it quotes the whole object.
    """
    if error.message.startswith("admission webhook"):
        return None
    if isinstance(error, BadRequest | Invalid) and _STRICT in error.message:
        paths = _UNKNOWN.findall(error.message.rpartition(_STRICT)[2])
        option = ', or pass field_validation="Warn" to let the server drop it'
    elif isinstance(error, ServerError) and error.message.startswith(_APPLY):
        paths, option = _UNDECLARED.findall(error.message), ""
    else:
        return None
    if not paths:
        return None
    named, group = ", ".join(f'{_PROBLEM} "{path}"' for path in paths), resource.gvk.group
    # The group of a CRD always has a dot. Built-in groups either have none or end in k8s.io, as few CRDs do.
    if "." not in group:
        cure = "this version of Kubernetes has it"
    elif group.endswith(".k8s.io"):
        cure = "this version of Kubernetes, or of the kind's CRD, has it"
    else:
        cure = f"the installed CRD {resource.plural}.{group} is up to date"
    return type(error)(
        f"the server refused a {resource.gvk.kind}: {named}. Check the spelling, and that {cure}{option}",
        code=error.code,
        reason=error.reason,
        causes=[Cause("FieldValueInvalid", path, _PROBLEM) for path in paths],
    )


def refuses_unknown_fields(error: BaseException) -> bool:
    """Whether it is an `explained` error."""
    return isinstance(error, ApiError) and {cause.message for cause in error.causes} == {_PROBLEM}


def only_untouched(error: ApiError, read: Any, edited: Any) -> bool:
    """Whether an `explained` error is only about values that were read from the server and sent back unchanged."""
    if not refuses_unknown_fields(error):
        return False
    # An edit may have moved a list's items, so their positions do not count.
    for path in {_INDEX.sub("[]", cause.field) for cause in error.causes}:
        stored, sent = list(_values_at(read, f".{path}")), list(_values_at(edited, f".{path}"))
        if not 0 < len(sent) <= len(stored) or not all(any(same(a, b) for b in stored) for a in sent):
            return False
    return True


def _values_at(value: Any, path: str) -> Iterator[Any]:
    """The path is matched against the keys rather than split, as a key may hold dots."""
    if not path:
        yield value
    elif isinstance(value, list) and path.startswith("[]"):
        for item in value:
            yield from _values_at(item, path[2:])
    elif isinstance(value, dict):
        for key, member in value.items():
            if path.startswith(f".{key}"):
                yield from _values_at(member, path[len(key) + 1 :])
