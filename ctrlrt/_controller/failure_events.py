"""Shows a failed reconcile on its object, as a Warning Event."""

import ast
import linecache
import traceback
from functools import lru_cache

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.scope import NamespaceNotCached
from ctrlrt._client.unknown_fields import refuses_unknown_fields
from ctrlrt._controller.overdue import TimedOut
from ctrlrt._http.redaction import redact_text
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import Request
from ctrlrt._telemetry.reconciliation import Reconciliation, summary_of
from ctrlrt.errors import AlreadyExists, ApiError, DecodeError, Error, Forbidden, LeaseLost, NotFound


class ShowableError(Error):
    """Its text was put together from parts that hold no Secret's value."""


def record_failure(
    cluster: Cluster, view: KindView, reconciliation: Reconciliation, error: Exception, retried: bool
) -> None:
    """Nothing is recorded if the object is gone, or if another Event already tells of this failure."""
    key, gvk = reconciliation.key, view.gvk
    assert isinstance(key, Request)
    # An Event about an Event would be reconciled, and fail, in its turn.
    if isinstance(error, LeaseLost) or (gvk.kind == "Event" and gvk.group in ("", "events.k8s.io")):
        return
    # The cache has recorded DecodeFailed.
    if isinstance(error, DecodeError) and (error.kind, error.namespace, error.name) == (
        gvk.kind,
        key.namespace,
        key.name,
    ):
        return
    informer = cluster_internals(cluster).informers.existing(view)
    partition = informer.partition(key.namespace) if informer else None
    entry = partition.store.get(key.namespace, key.name) if partition else None
    if entry is None or reconciliation.has_warned(entry.uid, error):
        return
    outlook = "will try again" if retried else "waits for a change"
    message = f"{describe_error(error)}. The controller {reconciliation.controller} {outlook}; its log has the details."
    cluster_internals(cluster).informers.warn(gvk, entry, "ReconcileFailed", message)


def describe_error(error: BaseException) -> str:
    """More people can read Events than logs, so an error's text is left out unless it cannot hold a Secret's value."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if refuses_unknown_fields(error):
        return f"{summary_of(error)}: the installed CRD lacks the field, or Kubernetes does if the kind is built in"
    if isinstance(error, ShowableError):
        return str(error).rstrip(".")
    if isinstance(error, NamespaceNotCached):
        return f"WiringError: {error}"
    if isinstance(error, TimedOut) or _is_literal(error):
        return f"{type(error).__name__}: {error.args[0]}".rstrip(".")
    if isinstance(error, NotFound | Forbidden | AlreadyExists):
        return f"{type(error).__name__}: {redact_text(error.message)}"
    # These have a summary of their own, which names fields.
    if not isinstance(error, ApiError | DecodeError) and (template := raised_template(error)):
        return f"{type(error).__name__}: {''.join(text for text, _ in template)}".rstrip(".")
    return summary_of(error)


def raised_template(error: BaseException) -> tuple[tuple[str, bool], ...]:
    """The parts of the f-string that was raised, if one was: each as it is written, and whether it is a placeholder."""
    frames = list(traceback.walk_tb(error.__traceback__))
    return _template(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else ()


@lru_cache(maxsize=256)
def _template(filename: str, line: int) -> tuple[tuple[str, bool], ...]:
    """The f-string that is raised on that line, not filled in. It is read from the source, so it holds no value."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return ()
    for node in ast.walk(tree):
        match node:
            case ast.Raise(exc=ast.Call(args=[ast.JoinedStr(values=parts)])) if node.lineno == line:
                return tuple((_as_written(part), isinstance(part, ast.FormattedValue)) for part in parts)
    return ()


def _as_written(part: ast.expr) -> str:
    if isinstance(part, ast.FormattedValue):
        return f"{{{ast.unparse(part.value)}}}"
    return str(ast.literal_eval(part))


def _is_literal(error: BaseException) -> bool:
    """Whether its whole message is a constant of the function that raised it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or len(error.args) != 1 or type(error.args[0]) is not str:
        return False
    return any(error.args[0] is constant for constant in frames[-1].f_code.co_consts)
