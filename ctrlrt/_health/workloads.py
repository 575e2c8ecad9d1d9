"""The rules for Pods and the kinds that run them. Each takes the object and its status."""

from typing import Any

from ctrlrt._health.fields import condition, is_true, items, number, read, with_reason
from ctrlrt._health.state import READY, UNREPORTED, Health, failed, progressing
from ctrlrt._objects.resource import Resource


def deployment(obj: Resource, status: Any) -> Health:
    progress, available = condition(status, "Progressing"), condition(status, "Available")
    if read(progress, "reason") == "ProgressDeadlineExceeded":
        return failed(with_reason("the rollout has stopped", progress))
    wanted, paused = _replicas(obj), read(obj, "spec", "paused")
    counts = {"replicas": "created", "updatedReplicas": "updated", "readyReplicas": "ready"}
    if lack := _lack(status, wanted, **counts, availableReplicas="available") or _surplus(status, wanted):
        return progressing(f"paused with {lack}" if paused else _with_replica_failure(lack, status))
    if available is not None and not is_true(available):
        return progressing(with_reason("not available", available))
    if progress is not None and not paused and not (is_true(progress) and _rolled_out(progress)):
        return progressing(with_reason("the rollout is not complete", progress))
    return READY


def _rolled_out(progress: Any) -> bool:
    return read(progress, "reason") in ("NewReplicaSetAvailable", None)


def stateful_set(obj: Resource, status: Any) -> Health:
    wanted, strategy = _replicas(obj), read(obj, "spec", "updateStrategy")
    if lack := _lack(status, wanted, replicas="created", readyReplicas="ready") or _surplus(status, wanted):
        return progressing(lack)
    if read(strategy, "type") == "OnDelete":
        return READY
    if (partition := number(strategy, "rollingUpdate", "partition", default=-1)) >= 0:
        lack = _lack(status, wanted - partition, updatedReplicas="updated")
    elif read(status, "currentRevision") != read(status, "updateRevision"):
        lack = _lack(status, wanted, updatedReplicas="updated") or "the rollout is not complete"
    else:
        lack = _lack(status, wanted, currentReplicas="updated")
    return progressing(lack) if lack else READY


def daemon_set(obj: Resource, status: Any) -> Health:
    # The server fills a new one's counts with zeros, which would pass for a finished rollout on no nodes.
    wanted = number(status, "desiredNumberScheduled", default=-1)
    if wanted < 0 or not number(status, "observedGeneration"):
        return UNREPORTED
    counts = {"currentNumberScheduled": "created"}
    if read(obj, "spec", "updateStrategy", "type") != "OnDelete":
        counts["updatedNumberScheduled"] = "updated"
    lack = _lack(status, wanted, **counts, numberReady="ready", numberAvailable="available")
    return progressing(lack) if lack else READY


def replica_set(obj: Resource, status: Any) -> Health:
    wanted = _replicas(obj)
    lack = _lack(status, wanted, readyReplicas="ready", availableReplicas="available") or _surplus(status, wanted)
    if not lack and is_true(condition(status, "ReplicaFailure")):
        lack = "a Pod cannot be created or deleted"
    return progressing(_with_replica_failure(lack, status)) if lack else READY


def job(obj: Resource, status: Any) -> Health:
    if is_true(failure := condition(status, "Failed")):
        return failed(with_reason("failed", failure))
    if is_true(condition(status, "Complete")):
        return READY
    return progressing("suspended" if read(obj, "spec", "suspend") else "not complete")


def pod(obj: Resource, status: Any) -> Health:
    phase = read(status, "phase")
    if phase == "Succeeded" or (phase == "Running" and is_true(condition(status, "Ready"))):
        return READY
    if phase == "Failed":
        return failed(with_reason("failed", status))
    containers = [*items(status, "initContainerStatuses"), *items(status, "containerStatuses")]
    waiting = [(read(each, "name"), read(each, "state", "waiting", "reason")) for each in containers]
    for name, reason in waiting:
        if reason == "CrashLoopBackOff":
            return failed(f"container {name} keeps crashing (CrashLoopBackOff)")
    for name, reason in waiting:
        # The first two take turns, so they share one message.
        if reason in ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"):
            return progressing(f"the image of container {name} cannot be pulled")
        if reason in ("CreateContainerConfigError", "CreateContainerError"):
            return progressing(f"container {name} cannot be created ({reason})")
    if (scheduled := condition(status, "PodScheduled")) is not None and not is_true(scheduled):
        return progressing(with_reason("not scheduled", scheduled))
    return progressing("running, but not ready" if phase == "Running" else "not running")


def _replicas(obj: Resource) -> int:
    return number(obj, "spec", "replicas", default=1)


def _lack(status: Any, wanted: int, **counts: str) -> str:
    """Describes the first count that is below `wanted`. Each keyword is a field of `status`, with the word for it."""
    for field, word in counts.items():
        if (count := number(status, field)) < wanted:
            return f"{count} of {wanted} Pods {word}"
    return ""


def _surplus(status: Any, wanted: int) -> str:
    count = number(status, "replicas")
    if count <= wanted:
        return ""
    # A rollout keeps its old Pods until the new ones are ready, so those are what it waits for.
    return _lack(status, count, readyReplicas="ready") or f"{count - wanted} of {count} Pods still to be removed"


def _with_replica_failure(text: str, status: Any) -> str:
    failure = condition(status, "ReplicaFailure")
    return with_reason(text, failure) if is_true(failure) else text
