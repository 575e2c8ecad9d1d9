"""Every error that ctrlrt raises on purpose. None quotes a credential or a field's value.

Error
├── ConfigError            a kubeconfig, credential or flag cannot be used
├── WiringError            a mistake in `setup` or a model, or a call that the setup does not allow
├── DecodeError            an object does not fit its model
├── YamlError              text is not YAML or JSON, or passes a limit
├── NoKindMatch            the server does not serve the kind
├── AlreadyOwned           the object has another controller
├── TerminalError          raised by a reconciler: do not retry
│   └── OutOfView          the namespace or cluster is not, or no longer, among those in use
├── LeaseLost              this replica may no longer write
├── Unhealthy              an awaited object has failed, or is being deleted
├── WaitTimeout            an awaited object did not get there in time
├── TransportError         no answer came, so a write may or may not have landed
│   └── ClusterUnavailable a member cluster is down, slow or refuses us
└── ApiError               the server refused
    ├── BadRequest, Unauthorized, Forbidden, NotFound, AlreadyExists, Conflict, Gone, Invalid, TooManyRequests
    └── ServerError        any 5xx
"""

from collections.abc import Sequence
from typing import NamedTuple


class Error(Exception):
    """The base of ctrlrt's errors."""


class ConfigError(Error):
    """A kubeconfig, credential or flag cannot be used."""


class WiringError(Error):
    """The program is set up wrongly: a mistake in `setup` or a model, or a call that its setup does not allow."""


class DecodeError(Error):
    """An object does not fit its model. Each of `problems` names a field's path, and never its value."""

    def __init__(self, kind: str, namespace: str, name: str, problems: Sequence[str]) -> None:
        super().__init__(kind, namespace, name, problems)
        self.kind, self.namespace, self.name, self.problems = kind, namespace, name, tuple(problems)

    def __str__(self) -> str:
        subject = f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"
        return f"{subject.rstrip()} does not fit its model: {'; '.join(self.problems)}"


class YamlError(Error):
    """Text is not YAML or JSON, or passes a limit. `reason` quotes none of it, and `line` counts from 1."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason, line)
        self.reason, self.line = reason, line

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}" if self.line else self.reason


class NoKindMatch(Error):
    """The server does not serve the kind."""


class AlreadyOwned(Error):
    """The object has another controller."""


class TerminalError(Error):
    """Raise it, or raise from it, to fail a reconcile without a retry."""


class OutOfView(TerminalError):
    """The namespace is not selected, or the cluster is not a member. That says nothing of whether its objects exist.

    A reconcile that fails with it runs again when a namespace or cluster joins, if its controller has a kind.
    It runs again at once if one came or went while it ran.
    """


class LeaseLost(Error):
    """This replica's Lease has expired, so the write was not sent."""


class Unhealthy(Error):
    """The object that `wait_until` waits for has failed, or is being deleted."""


class WaitTimeout(Error, TimeoutError):
    """The time for `wait_until` ran out. The message gives the object's last health."""


class TransportError(Error):
    """No complete answer came from the server, so a write may or may not have landed."""


class ClusterUnavailable(TransportError):
    """A member cluster is down, slow or refuses us. That says nothing of whether its objects exist."""


class Cause(NamedTuple):
    """One of the server's reasons for refusing a request."""

    reason: str
    field: str
    message: str


class ApiError(Error):
    """The server refused a request.

    `code` is the HTTP status, `reason` and `causes` come from the server's `Status`, and `retry_after` is the number of
    seconds that it asked the client to wait, if any.
    """

    def __init__(
        self,
        message: str,
        *,
        code: int = 0,
        reason: str = "",
        causes: Sequence[Cause] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.code, self.reason = message, code, reason
        self.causes, self.retry_after = tuple(causes), retry_after


class BadRequest(ApiError):
    """400: the server could not understand the request."""


class Unauthorized(ApiError):
    """401: the credentials are missing, wrong or expired."""


class Forbidden(ApiError):
    """403: RBAC, a quota or an admission plug-in does not allow the request."""


class NotFound(ApiError):
    """404: the object or its namespace does not exist."""


class AlreadyExists(ApiError):
    """409: an object of that name already exists."""


class Conflict(ApiError):
    """409: the object has changed since it was read, or another field manager owns a field that was applied."""


class Gone(ApiError):
    """410: a resourceVersion or a continue token has expired."""


class Invalid(ApiError):
    """422: the object failed validation. `causes` names the fields."""


class TooManyRequests(ApiError):
    """429: the server is overloaded, or a disruption budget forbids an eviction. See `retry_after`."""


class ServerError(ApiError):
    """5xx: the server failed, or timed out."""
