"""What may be repeated of the server's words about a Secret, and of a member cluster's about anything.

The server and its webhooks quote a Secret's values whole, in part, decoded or escaped, also ones that the request did
not hold. Searching for them cannot be safe, so only wording that is known to be harmless stays.
"""

import re
from collections.abc import Iterable

from ctrlrt._http.status import BY_REASON, describe_code
from ctrlrt.errors import ApiError, Cause

_NAME = r'"[^"\\]{0,253}"'
_OPENINGS = (
    rf"[\w.]+ {_NAME} (?:not found|already exists|is invalid)",
    r"\w+ '[\w.:-]{1,253}' (?:not found(?: in namespace '[\w-]{1,63}')?|is gone)",  # The client's own wording.
    rf"[\w.]+(?: {_NAME})? is forbidden(?:: User {_NAME} cannot \w+ resource {_NAME} in API group {_NAME}"
    rf"(?: in the namespace {_NAME})?|: exceeded quota: [\w.-]+|: ValidatingAdmissionPolicy '[\w.-]+')?",
    rf"Operation cannot be fulfilled on [\w.]+ {_NAME}",
    rf"Apply failed with \d+ conflicts?(?:: conflicts? with {_NAME})?",
    rf"conflict with {_NAME}",
    rf"admission webhook {_NAME} denied the request",
    rf"Internal error occurred(?:: failed calling webhook {_NAME})?",
    rf"(?:unknown|duplicate) field {_NAME}",
)
_PHRASES = (
    "Invalid value",
    "Required value",
    "Unsupported value",
    "Duplicate value",
    "Forbidden",
    "Unauthorized",
    "Too long",
    "Precondition failed",
    "field is immutable when `immutable` is set",
    "field is immutable",
    "may not be more than 1048576 bytes",
    "a valid config key must consist of alphanumeric characters, '-', '_' or '.'",
    "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.'",
    "name or generateName is required",
    "the object has been modified; please apply your changes to the latest version and try again",
    "because it is being terminated",
    "no new finalizers can be added if the object is being deleted",
    "Only one reference can have Controller set to true",
    "illegal base64 data",
    "cannot unmarshal",
    "strict decoding error",
    "unknown field",
    "field not declared in schema",
    "failed to create typed patch object",
    "expected string",
    "Request entity too large",
    "request is too large",
    "the server rejected our request due to an error in our request",
)
# The server ends a message with the paths of the fields that it refuses, after whatever it quotes.
_PATH = r"[\w./\[\]-]{1,253}"
_ENDINGS = (
    rf'strict decoding error: unknown field "{_PATH}"(?:, unknown field "{_PATH}"){{0,100}}',
    rf"(?<=\): )\.{_PATH}: field not declared in schema",
)
_HARMLESS = re.compile(
    "|".join([*(f"^{each}" for each in _OPENINGS), *(f"{each}$" for each in _ENDINGS), *map(re.escape, _PHRASES)])
)
_FIELD = re.compile(
    r"\.?(?:type|immutable|patch|(?:data|stringData|metadata)(?:\.[\w./-]{1,253}|\[[\w./-]{1,253}\]){0,4})"
)
_CAUSE_REASON = re.compile(
    "FieldValue(?:NotFound|Required|Duplicate|Invalid|NotSupported|Forbidden|TooLong|TooMany|TypeInvalid)"
    "|FieldManagerConflict|NamespaceTerminating"
)
_WITHHELD = "(details withheld, as they may quote a Secret)"
MAX_QUOTED = 4096
_LONG_WORD, _HIDDEN = re.compile(r"[\w+/-]{8,}"), "(credential)"


def redact_text(text: str) -> str:
    harmless = harmless_words(text)
    return text if harmless == text else f"{harmless} {_WITHHELD}".lstrip()


def redact_error(error: ApiError) -> ApiError:
    """An error of the same type that still names the fields and what is wrong with them."""
    causes = [
        Cause(_matching(_CAUSE_REASON, cause.reason), _matching(_FIELD, cause.field), harmless_words(cause.message))
        for cause in error.causes
    ]
    message = harmless_words(error.message) or describe_code(error.code)
    if any(cause.field for cause in causes):
        problems = ", ".join(f"{cause.field}: {cause.message}".strip(": ") for cause in causes)
        message = f"{message.partition(': ')[0]}: {problems}"
    return type(error)(
        message if message == error.message else f"{message} {_WITHHELD}",
        code=error.code,
        reason=error.reason if error.reason in BY_REASON else "",
        causes=causes,
        retry_after=error.retry_after,
    )


def without_credentials(text: str, credentials: Iterable[str]) -> str:
    """Text from a server that may echo what it was sent, whole or cut short. It is cut to `MAX_QUOTED` characters."""
    shown = text[:MAX_QUOTED]
    for credential in credentials:
        # A short one could be part of any word.
        shown = re.sub(rf"(?<![\w-]){re.escape(credential)}(?![\w-])", _HIDDEN, shown)
        for word in sorted(set(_LONG_WORD.findall(shown)), key=len, reverse=True):
            if word in credential or (_LONG_WORD.fullmatch(credential) and credential in word):
                shown = shown.replace(word, _HIDDEN)
    return shown if len(text) <= MAX_QUOTED else f"{shown}..."


def harmless_words(text: str) -> str:
    return ": ".join(dict.fromkeys(_HARMLESS.findall(text)))


def _matching(pattern: re.Pattern[str], text: str) -> str:
    return text if pattern.fullmatch(text) else ""
