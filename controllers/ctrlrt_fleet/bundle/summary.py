"""What the agents have reported, for one cluster and for many."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

import ctrlrt
from ctrlrt_fleet.api import (
    BundleDeployment,
    BundleDisplay,
    BundleSummary,
    Condition,
    ModifiedStatus,
    NonReadyResource,
    NonReadyStatus,
    ResourceKey,
)
from ctrlrt_fleet.bundle.objectset import Membership

State = Literal["ErrApplied", "WaitApplied", "Modified", "OutOfSync", "Pending", "NotReady", "Ready"]

_MAX_LISTED = 10
_MAX_ENTRIES = 4
_NO_CONDITION = Condition()
# Worst first, each with its counter in a summary.
_COUNTERS: dict[State, str] = {
    "ErrApplied": "err_applied",
    "WaitApplied": "wait_applied",
    "Modified": "modified",
    "OutOfSync": "out_of_sync",
    "Pending": "pending",
    "NotReady": "not_ready",
    "Ready": "ready",
}


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Found:
    """All of an existing BundleDeployment that a pass decides on."""

    key: ctrlrt.Request
    uid: str
    version: str
    membership: Membership
    deployment_id: str
    applied_id: str
    ready: bool
    state: State
    message: str
    modified: list[ModifiedStatus]
    non_ready: list[NonReadyStatus]

    @classmethod
    def of(cls, deployment: BundleDeployment) -> Self:
        metadata, status = deployment.metadata, deployment.status
        messages = (_condition(deployment, name).message for name in ("Deployed", "Installed", "Monitored"))
        return cls(
            ctrlrt.Request(namespace=metadata.namespace, name=metadata.name),
            metadata.uid,
            metadata.resource_version,
            Membership.of(metadata),
            deployment.spec.deployment_id,
            status.applied_deployment_id,
            status.ready,
            _state(deployment),
            next(filter(None, messages), ""),
            status.modified_status,
            status.non_ready_status,
        )

    def available_as(self, deployment_id: str) -> bool:
        return self.ready and self.applied_id == deployment_id


def summarize(clusters: Iterable[tuple[str, Found | None]]) -> BundleSummary:
    """`clusters` are pairs of `NAMESPACE/CLUSTER` and its BundleDeployment."""
    counts: Counter[State] = Counter()
    listed: list[NonReadyResource] = []
    for name, found in clusters:
        state = found.state if found else "Pending"
        counts[state] += 1
        if state != "Ready" and len(listed) < _MAX_LISTED:
            entry = NonReadyResource(name=name, bundle_state=state)
            if found:
                entry.message, entry.modified_status = found.message, found.modified
                entry.non_ready_status = found.non_ready
            listed.append(entry)
    summary = BundleSummary(desired_ready=counts.total(), non_ready_resources=listed)
    return summary.model_copy(update={_COUNTERS[state]: count for state, count in counts.items()})


def display(summary: BundleSummary) -> BundleDisplay:
    listed = {entry.bundle_state for entry in summary.non_ready_resources}
    worst = next((state for state in _COUNTERS if state in listed), "")
    return BundleDisplay(ready_clusters=f"{summary.ready}/{summary.desired_ready}", state=worst)


def ready_message(summary: BundleSummary) -> str:
    pieces = []
    for state, counter in _COUNTERS.items():
        if first := next((entry for entry in summary.non_ready_resources if entry.bundle_state == state), None):
            detail = f": {first.message}" if first.message else ""
            pieces.append(f"{state}({getattr(summary, counter)}) [Cluster {first.name}{detail}]")
            pieces += [f"{_name(entry)} {_drift(entry)}" for entry in first.modified_status[:_MAX_ENTRIES]]
            pieces += [f"{_name(entry)} {_progress(entry)}" for entry in first.non_ready_status[:_MAX_ENTRIES]]
    return "; ".join(sorted(pieces))


def _state(deployment: BundleDeployment) -> State:
    spec, status = deployment.spec, deployment.status
    if status.applied_deployment_id != spec.deployment_id:
        return "ErrApplied" if _condition(deployment, "Deployed").status == "False" else "WaitApplied"
    if not status.ready:
        return "NotReady"
    if spec.staged_deployment_id != spec.deployment_id:
        return "OutOfSync"
    return "Ready" if status.non_modified else "Modified"


def _condition(deployment: BundleDeployment, name: str) -> Condition:
    return next((condition for condition in deployment.status.conditions if condition.type == name), _NO_CONDITION)


def _name(key: ResourceKey) -> str:
    prefix = f".{key.api_version.partition('/')[0]}" if key.api_version else ""
    namespace = f"{key.namespace}/" if key.namespace else ""
    return f"{key.kind.lower()}{prefix} {namespace}{key.name}"


def _drift(entry: ModifiedStatus) -> str:
    if entry.missing:
        return "missing"
    return "extra" if entry.delete else f"modified {entry.patch}"


def _progress(entry: NonReadyStatus) -> str:
    summary = entry.summary
    if summary.transitioning:
        flags = "[progressing,error]" if summary.error else "[progressing]"
    elif summary.error:
        flags = "error]"  # As Go writes it.
    else:
        return summary.state
    return f"{flags} {', '.join(summary.message)}" if summary.message else flags
