"""From a refusal's code and body to a typed error. The body may be anything, since proxies answer too."""

import re
from http.client import responses
from typing import Any

import msgspec

from ctrlrt import errors
from ctrlrt.errors import ApiError, Cause

BY_REASON: dict[str, type[ApiError]] = {
    "BadRequest": errors.BadRequest,
    "Unauthorized": errors.Unauthorized,
    "Forbidden": errors.Forbidden,
    "NotFound": errors.NotFound,
    "AlreadyExists": errors.AlreadyExists,
    "Conflict": errors.Conflict,
    "Gone": errors.Gone,
    "Expired": errors.Gone,
    "Invalid": errors.Invalid,
    "TooManyRequests": errors.TooManyRequests,
    "InternalError": errors.ServerError,
    "ServerTimeout": errors.ServerError,
    "ServiceUnavailable": errors.ServerError,
    "Timeout": errors.ServerError,
}
_BY_CODE: dict[int, type[ApiError]] = {
    400: errors.BadRequest,
    401: errors.Unauthorized,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    410: errors.Gone,
    422: errors.Invalid,
    429: errors.TooManyRequests,
}
_EXCERPT = 200
_ESCALATION = "is attempting to grant RBAC permissions not currently held"
_DENIED = re.compile(r'cannot (\w+) resource "([\w-]+)(?:/([\w-]+))?" in API group "([\w.-]*)"')


def api_error(code: int, body: bytes, retry_after: str | None = None) -> ApiError:
    """Classified by the Status's reason, then by code. A code of 0 is taken from the body, as for a watch's ERROR."""
    status = _parse_status(body)
    code = code or _field(status, "code", 0)
    reason, details = _field(status, "reason", ""), _field(status, "details", {})
    # Whatever its body says, a failing server has not shown that anything is absent.
    trusted = "" if reason == "NotFound" and (code == 429 or code >= 500) else reason
    kind = BY_REASON.get(trusted) or _BY_CODE.get(code) or (errors.ServerError if code >= 500 else ApiError)
    causes = [
        Cause(_field(cause, "reason", ""), _field(cause, "field", ""), _field(cause, "message", ""))
        for cause in _field(details, "causes", [])
        if isinstance(cause, dict)
    ]
    delay = _seconds(retry_after or str(_field(details, "retryAfterSeconds", 0) or ""))
    message = _field(status, "message", "") or ": ".join(filter(None, [describe_code(code), _excerpt(body)]))
    return kind(message, code=code, reason=reason, causes=causes, retry_after=delay)


def missing_rule(error: ApiError) -> str | None:
    """If it was RBAC that refused, the call that would put the rule in the generated role."""
    if isinstance(error, errors.Forbidden) and _ESCALATION in error.message:
        return "manager.permissions(...) for all that it grants to others, or for `bind` on the bound role"
    if not (isinstance(error, errors.Forbidden) and (denied := _DENIED.search(error.message))):
        return None
    verb, plural, subresource, group = denied.groups()
    arguments = [f'"{plural}.{group}"' if group else f'"{plural}"', f'verbs=["{verb}"]']
    if subresource:
        arguments.append(f'subresource="{subresource}"')
    return f"manager.permissions({', '.join(arguments)})"


def describe_code(code: int) -> str:
    return f"the server answered {code} {responses.get(code, '')}".rstrip() if code else "the server reported an error"


def _parse_status(body: bytes) -> dict[str, Any]:
    try:
        status = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return {}
    return status if isinstance(status, dict) and status.get("kind", "Status") == "Status" else {}


def _field(mapping: dict[str, Any], key: str, empty: Any) -> Any:
    value = mapping.get(key)
    return value if type(value) is type(empty) else empty


def _seconds(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[0-9]{1,9}", text.strip(" ")) else None


def _excerpt(body: bytes) -> str:
    text = " ".join(body[:_EXCERPT].decode(errors="replace").split())
    return text if text.isprintable() else ""
