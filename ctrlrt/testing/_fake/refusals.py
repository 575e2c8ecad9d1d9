"""The fake's errors: those that the real server would give, and `NotImitated`."""

from ctrlrt import errors

_CODES: dict[type[errors.ApiError], int] = {
    errors.BadRequest: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.AlreadyExists: 409,
    errors.Conflict: 409,
    errors.Gone: 410,
    errors.Invalid: 422,
    errors.TooManyRequests: 429,
}


class NotImitated(Exception):
    """`FakeClient` cannot tell what a real server would do. It is no `ctrlrt.Error`, so reconcilers let it pass."""

    def __str__(self) -> str:
        return f"FakeClient cannot imitate {self.args[0]}: test this against the control_plane fixture"


def refusal(error: type[errors.ApiError], message: str, *causes: errors.Cause) -> errors.ApiError:
    """The error as the real server would give it."""
    reason = error.__name__ if error in _CODES else "InternalError"
    return error(message, code=_CODES.get(error, 500), reason=reason, causes=causes)


def invalid(field: str, problem: str, reason: str = "FieldValueInvalid") -> errors.ApiError:
    return refusal(errors.Invalid, f"{field}: {problem}", errors.Cause(reason, field, problem))
