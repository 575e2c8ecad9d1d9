"""Tells a refusal to change an immutable field from other refusals. The server says so only in words."""

import re

from ctrlrt.errors import ApiError

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_IMMUTABLE = re.compile(
    "|".join(
        (
            r"\bimmutable\b",
            r"\b(may not|cannot|can not|can't) (change|be (changed|modified|updated))\b",  # A Service, a RoleBinding.
            r"\bupdates to .* are forbidden",  # A StatefulSet, a StorageClass.
            r"\bpod updates may not\b",
            r"failed rule: (self == oldSelf|oldSelf == self)$",  # A CEL rule without a message.
        )
    ),
    re.IGNORECASE,
)


def is_immutable(error: ApiError) -> bool:
    """A webhook refuses with 400 or 403. What is in quotes is the object's own text, and proves nothing."""
    texts = [cause.message for cause in error.causes] or [error.message]
    return error.code in (400, 403, 422) and any(_IMMUTABLE.search(_QUOTED.sub("", text)) for text in texts)
