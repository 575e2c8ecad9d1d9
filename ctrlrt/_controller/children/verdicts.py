"""What a pass says about its parent, and the conditions that say it."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ctrlrt._controller.children.outcome import PassOutcome
from ctrlrt._health.rules import health
from ctrlrt._objects import Json
from ctrlrt._objects.times import format_time

#: Where a parent has several controllers, each keeps its own verdict in a condition whose type starts like this.
SHARE = "ready.ctrlrt.dev/"

_READY = "Reconciled"
_STALLED = ("ChildFailed", "TerminalError", "DecodeFailed")
_TYPES = ("Ready", "Reconciling", "Stalled")
# Kubernetes allows a condition 32,768 bytes. This is far less, since each watcher of the parent is sent it.
_MAX_MESSAGE = 1024
_MAX_NAMED = 3
_MAX_PART = 300


class Verdict(NamedTuple):
    """The reason and the message of `Ready`. The reason decides the rest."""

    reason: str
    message: str


def verdict_on(outcome: PassOutcome, namespace: str) -> Verdict:
    """For a pass that returned. `namespace` is the parent's."""
    failed: list[str] = []
    waiting = list(outcome.waiting)
    for (cluster, _), child in outcome.children.items():
        if not (found := health(child)).ready:
            elsewhere = "" if child.metadata.namespace in ("", namespace) else f"{child.metadata.namespace}/"
            text = f"{child.kind} {elsewhere}{child.metadata.name}: {found.message or found.state}"
            if cluster:
                text = shortened(f"Cluster {cluster}: {text}")
            (failed if found.state == "Failed" else waiting).append(text)
    if failed:
        return Verdict("ChildFailed", listed(failed))
    if outcome.unavailable:
        return Verdict("ClusterUnavailable", listed(outcome.unavailable))
    if waiting or not outcome.complete:
        return Verdict("Progressing", listed(waiting) or "The reconciler returned before children.prune()")
    left = f". Some may be left in clusters that are no longer members: {listed(outcome.departed)}"
    return Verdict(_READY, f"All children are ready{left if outcome.departed else ''}")


def listed(texts: Sequence[str]) -> str:
    """Sorted, as children that are made concurrently come in any order."""
    more = [f"and {len(texts) - _MAX_NAMED} more"] if len(texts) > _MAX_NAMED else []
    return "; ".join([*sorted(texts)[:_MAX_NAMED], *more])


def shortened(text: str) -> str:
    """For `listed`, so that a long text leaves room for the others and for their number."""
    return text if len(text) <= _MAX_PART else f"{text[: _MAX_PART - 3]}..."


def is_managed(type: str) -> bool:
    return type in _TYPES or type.startswith(SHARE)


def with_verdict(
    conditions: list[Json],
    verdict: Verdict,
    generation: int,
    fields: Collection[str],
    share: str,
    awaited: Sequence[str],
) -> list[Json]:
    """The conditions once they tell the verdict. Of a condition's `fields`, only those that the model has are set.

    With a `share`, the verdict goes there, and `Ready` is the worst of all shares. Every controller works that out
    alike, so they do not fight. A share of an older generation counts only if it is `awaited`: its writer may be gone.
    """
    by_type = {condition["type"]: condition for condition in conditions}

    def put(type: str, status: bool, reason: str, message: str) -> None:
        message = message if len(message) <= _MAX_MESSAGE else f"{message[: _MAX_MESSAGE - 3]}..."
        old = by_type.get(type, {})
        since = old.get("lastTransitionTime") if old.get("status") == str(status) else None
        new = {
            "type": type,
            "status": str(status),
            "reason": reason,
            "message": message,
            "observedGeneration": generation,
            "lastTransitionTime": since or format_time(datetime.now(UTC).replace(microsecond=0)),
        }
        by_type[type] = old | {name: value for name, value in new.items() if name in fields}

    if share:
        put(share, verdict.reason == _READY, *verdict)
        verdict = _worst(by_type, generation, awaited)
    ready, stalled = verdict.reason == _READY, verdict.reason in _STALLED
    put("Ready", ready, *verdict)
    for type, holds in (("Reconciling", not ready and not stalled), ("Stalled", stalled)):
        if holds:
            put(type, True, *verdict)
        else:
            by_type.pop(type, None)
    return list(by_type.values())


def _worst(by_type: dict[str, Json], generation: int, awaited: Sequence[str]) -> Verdict:
    shares = {type: Verdict("Progressing", f"Waiting for {type.removeprefix(SHARE)}") for type in awaited}
    for type, condition in by_type.items():
        if type.startswith(SHARE) and condition.get("observedGeneration", generation) >= generation:
            shares[type] = Verdict(condition.get("reason", ""), condition.get("message", ""))
    return min(shares.values(), key=lambda each: (each.reason == _READY, each.reason not in _STALLED, each))
