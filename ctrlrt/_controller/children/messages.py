"""Words an error for a condition, which everybody who may read the parent can read.

A message holds no Secret's value, and is the same on each try, so that a failing parent is not written again and again.
Searching an error's text for such things cannot be safe, so a message is put together from parts that are known to be.
"""

import re
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from ctrlrt._client.unknown_fields import refuses_unknown_fields
from ctrlrt._controller.children.immutable import is_immutable
from ctrlrt._controller.failure_events import describe_error, raised_template
from ctrlrt._http.redaction import harmless_words
from ctrlrt._http.status import describe_code, missing_rule
from ctrlrt._objects import Json
from ctrlrt._telemetry.reconciliation import Write, summary_of
from ctrlrt.errors import (
    AlreadyOwned,
    ApiError,
    DecodeError,
    Error,
    NoKindMatch,
    TransportError,
    WiringError,
    YamlError,
)

_MAX_CAUSES = 4
_MAX_TEXT = 4096
# These modules' errors name objects and types, and quote none of their values.
_QUOTING_NO_VALUES = (f"{__package__}.", "ctrlrt._client.ensure.memory", "ctrlrt._controller.result")
# Python's own words for a call that does not fit, which hold only names from the source.
_BAD_CALL = re.compile(r"[\w.<>]+\(\) (got an unexpected keyword argument '\w+'|missing \d+ required [\w ',:-]+)")


def message_for(error: BaseException, parent: Json, writes: Sequence[Write]) -> str:
    """The error and its direct cause. `writes` tell which object the server refused."""
    if isinstance(error, BaseExceptionGroup):
        # Tasks fail in any order.
        return min(message_for(each, parent, writes) for each in error.exceptions)
    chain = [error] if error.__cause__ is None or isinstance(error, TransportError) else [error, error.__cause__]
    return ": ".join(dict.fromkeys(_describe(each, parent, writes) for each in chain))


def _describe(error: BaseException, parent: Json, writes: Sequence[Write]) -> str:
    if isinstance(error, TransportError):
        return "The API server did not answer"
    if isinstance(error, ValidationError):
        problems = (f"{'.'.join(map(str, each['loc']))} ({each['type']})" for each in error.errors()[:_MAX_CAUSES])
        return f"{error.title} is not valid: {', '.join(problems)}"
    if isinstance(error, DecodeError | YamlError):
        return str(error)
    module = _raising_module(error)
    if module.startswith(_QUOTING_NO_VALUES) and isinstance(error, Error | ValueError | TypeError):
        return str(error)
    if module.startswith("ctrlrt.") and isinstance(error, AlreadyOwned | NoKindMatch | WiringError):
        return str(error)
    if isinstance(error, ApiError) and error.code and not refuses_unknown_fields(error):
        return _refusal(error, writes)
    if isinstance(error, TypeError) and (call := _BAD_CALL.match(str(error))):
        return f"TypeError: {call[0]}"
    if isinstance(error, AttributeError) and _is_misspelling(error):
        return f"AttributeError: {error}"
    if text := _filled_in(error, parent):
        return f"{type(error).__name__}: {text}"
    return describe_error(error)


def _is_misspelling(error: AttributeError) -> bool:
    """Whether it names only a class and an attribute from the source. A name given to `getattr` could be any value."""
    in_source = any(error.name in frame.f_code.co_names for frame, _ in traceback.walk_tb(error.__traceback__))
    return in_source and str(error) == f"{type(error.obj).__name__!r} object has no attribute {error.name!r}"


def _raising_module(error: BaseException) -> str:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return modules[-1] if modules else ""


def _refusal(error: ApiError, writes: Sequence[Write]) -> str:
    """Any kind's refusal may quote a Secret's value that the reconciler has copied."""
    problems = {f"{cause.field}: {harmless_words(cause.message)}".strip(": ") for cause in error.causes if cause.field}
    why = ", ".join(sorted(problems)[:_MAX_CAUSES]) or harmless_words(error.message) or describe_code(error.code)
    if rule := missing_rule(error):
        why = f"the controller's role needs the rule of {rule}"
    if is_immutable(error):
        why += " (it cannot be changed: go back to the old value, or have the controller pass recreate=True)"
    refused = [f"{write.kind} {write.name}".strip() for write in writes if write.error == summary_of(error)]
    return ": ".join([*refused[-1:], type(error).__name__, why])


def _filled_in(error: BaseException, parent: Json) -> str:
    """The f-string that was raised. A placeholder is filled in only with the parent's name or a value of its spec."""
    parts = raised_template(error)
    if not parts or len(error.args) != 1 or not isinstance(text := error.args[0], str) or len(text) > _MAX_TEXT:
        return ""
    metadata = parent["metadata"]
    public = set(_values([metadata["name"], metadata.get("namespace", ""), parent.get("spec")]))
    shown = []
    for (written, is_placeholder), (following, _) in zip(parts, [*parts[1:], ("", False)], strict=True):
        if is_placeholder:
            value = text.partition(following)[0] if following else text
            # The quotes are those of `!r`.
            shown.append(value if re.sub(r"^'(.*)'$", r"\1", value) in public else written)
        else:
            value = written
            shown.append(written)
        text = text.removeprefix(value)
    return "".join(shown)


def _values(node: Any) -> Iterator[str]:
    if isinstance(node, dict | list):
        for each in [*node, *node.values()] if isinstance(node, dict) else node:
            yield from _values(each)
    elif node not in (None, ""):
        yield str(node)
