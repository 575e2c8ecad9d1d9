"""Whether the controllers that make Pods would still act. Each rule gives what is left to do, or nothing."""

import math

from ctrlrt._objects import Json
from ctrlrt.testing._node.status import finished
from ctrlrt.testing._pending.snapshot import Snapshot, condition, holds, terminating

_STALE = "its status is behind"
_TRACKED = "batch.kubernetes.io/job-tracking"


def replica_set(obj: Json, snapshot: Snapshot) -> str:
    pods = _active(snapshot.controlled_by(obj, "Pod"))
    if len(pods) != obj["spec"]["replicas"] and not holds(obj, "ReplicaFailure"):
        return f"it has {len(pods)} of {obj['spec']['replicas']} Pods"
    return _counts(obj, replicas=len(pods), readyReplicas=_ready(pods), availableReplicas=_ready(pods))


def deployment(obj: Json, snapshot: Snapshot) -> str:
    sets, spec = snapshot.controlled_by(obj, "ReplicaSet"), obj["spec"]
    fields = ("replicas", "readyReplicas", "availableReplicas")
    if stale := _counts(obj, **{field: sum(each["status"].get(field, 0) for each in sets) for field in fields}):
        return stale
    if spec.get("paused"):
        return ""
    if any(holds(each, "ReplicaFailure") for each in sets) and not holds(obj, "ReplicaFailure"):
        return _STALE
    new = next((each for each in sets if _template(each) == _template(obj)), None)
    old = [each for each in sets if each is not new]
    old_size, wanted = sum(each["spec"]["replicas"] for each in old), spec["replicas"]
    if spec["strategy"]["type"] == "Recreate":
        if old_size:
            return "its old Pods have yet to go"
        if any(not finished(pod) for each in old for pod in snapshot.controlled_by(each, "Pod")):
            return ""  # It waits for Pods that are being deleted. Whether those will go is asked of each.
    if new is None:
        refused = condition(obj, "Progressing").get("reason") == "ReplicaSetCreateError"
        return "" if refused else "it has no ReplicaSet for its template"
    size, limits = new["spec"]["replicas"], spec["strategy"].get("rollingUpdate", {})
    surge = math.ceil(_scaled(limits.get("maxSurge", 0), wanted))
    unavailable = math.floor(_scaled(limits.get("maxUnavailable", 0), wanted)) or (0 if surge else 1)
    if size > wanted or (size < wanted and size + old_size < wanted + surge):
        return "its new ReplicaSet has yet to be scaled"
    if old_size and old_size + new["status"].get("availableReplicas", 0) > max(wanted - unavailable, 0):
        return "an old ReplicaSet has yet to be scaled down"
    if not old_size and new["status"].get("availableReplicas", 0) == wanted:
        if sum(not terminating(each) for each in old) > spec["revisionHistoryLimit"]:
            return "an old ReplicaSet has yet to be deleted"
        if condition(obj, "Progressing").get("reason", "NewReplicaSetAvailable") != "NewReplicaSetAvailable":
            return _STALE
    return _counts(obj, updatedReplicas=new["status"].get("replicas", 0))


def stateful_set(obj: Json, snapshot: Snapshot) -> str:
    pods, spec, status = snapshot.controlled_by(obj, "Pod"), obj["spec"], obj["status"]
    by_ordinal = {_ordinal(pod): pod for pod in pods}
    first, in_order = spec.get("ordinals", {}).get("start", 0), spec["podManagementPolicy"] == "OrderedReady"
    ordinals = range(first, first + spec["replicas"])
    updated = [pod for pod in _active(pods) if _revision(pod) == status.get("updateRevision")]
    ready = _ready(pods)
    stale = _counts(obj, replicas=len(pods), readyReplicas=ready, availableReplicas=ready, updatedReplicas=len(updated))
    if stale:
        return stale
    for ordinal in ordinals:
        if (pod := by_ordinal.get(ordinal)) is None or (finished(pod) and not terminating(pod)):
            return f"it has yet to create Pod {ordinal}; if that is refused, its Events say why"
        if in_order and not _serves(pod):
            return ""
    if surplus := [pod for ordinal, pod in sorted(by_ordinal.items()) if ordinal not in ordinals]:
        unhealthy = [pod for pod in surplus if not _serves(pod)]
        if not in_order and not all(map(terminating, surplus)):
            return "it has yet to scale down"
        if in_order:
            # The last Pod goes first, unless both it and an earlier one are unhealthy.
            last = surplus[-1]
            can_go = not terminating(last) and (_serves(last) or last is unhealthy[0])
            return "it has yet to scale down" if can_go else ""
    if spec["updateStrategy"]["type"] == "RollingUpdate":
        for ordinal in reversed(ordinals[spec["updateStrategy"].get("rollingUpdate", {}).get("partition", 0) :]):
            pod = by_ordinal[ordinal]
            if _revision(pod) != status.get("updateRevision") and not terminating(pod):
                return f"it has yet to update Pod {ordinal}"
            if not _serves(pod):
                return ""
        if len(updated) == ready == spec["replicas"] and status.get("currentRevision") != status.get("updateRevision"):
            return _STALE
    return ""


def daemon_set(obj: Json, snapshot: Snapshot) -> str:
    pods, wanted = _active(snapshot.controlled_by(obj, "Pod")), obj["status"]["desiredNumberScheduled"]
    generation = obj["metadata"].get("annotations", {}).get("deprecated.daemonset.template.generation")
    hashes = snapshot.controlled_by(obj, "ControllerRevision")
    latest = _revision(max(hashes, key=lambda each: each["revision"])) if hashes else None
    new = [
        pod
        for pod in pods
        if _revision(pod) == latest or pod["metadata"].get("labels", {}).get("pod-template-generation") == generation
    ]
    if len(pods) > wanted and new and not _ready(new) and _ready(pods):
        return _counts(obj)  # A surge that is stuck: the old Pod stays.
    if len(pods) != wanted:
        return f"it has {len(pods)} of {wanted} Pods; if one is refused, its Events say why"
    if len(new) < wanted and obj["spec"]["updateStrategy"]["type"] == "RollingUpdate":
        return "it has yet to update a Pod"
    counts = {"numberReady": _ready(pods), "numberAvailable": _ready(pods), "updatedNumberScheduled": len(new)}
    return _counts(obj, currentNumberScheduled=len(pods), **counts)


def job(obj: Json, snapshot: Snapshot) -> str:
    spec, status, pods = obj["spec"], obj["status"], snapshot.controlled_by(obj, "Pod")
    if spec.get("managedBy", "kubernetes.io/job-controller") != "kubernetes.io/job-controller":
        return ""
    if holds(obj, "Complete") or holds(obj, "Failed"):
        return "it has yet to be deleted" if spec.get("ttlSecondsAfterFinished") == 0 else ""
    active = _active(pods)
    if holds(obj, "FailureTarget") or holds(obj, "SuccessCriteriaMet") or status.get("uncountedTerminatedPods"):
        return "it has yet to finish"
    if any(finished(pod) and _TRACKED in pod["metadata"].get("finalizers", []) for pod in pods):
        return "it has yet to count a finished Pod"
    if spec.get("suspend", False) != holds(obj, "Suspended"):
        return _STALE
    succeeded = status.get("succeeded", 0)
    left = spec["completions"] - succeeded if "completions" in spec else len(active) if succeeded else math.inf
    left -= _count_indexes(status.get("failedIndexes", ""))
    wanted = 0 if spec.get("suspend") else min(spec["parallelism"], left)
    containers = (
        each
        for pod in active
        for each in pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", [])
    )
    in_place = spec["template"]["spec"]["restartPolicy"] == "OnFailure"
    if left <= 0 or (in_place and sum(each["restartCount"] for each in containers) >= max(spec["backoffLimit"], 1)):
        return "it has yet to finish"
    if len(active) != wanted:
        return f"it has {len(active)} of {wanted} Pods; if one is refused, its Events say why"
    counted = (status.get("active", 0), status.get("ready"))
    return "" if counted == (len(active), _ready(active)) else _STALE


def _counts(obj: Json, **counts: int) -> str:
    status = obj["status"]
    if status.get("observedGeneration", 0) < obj["metadata"]["generation"]:
        return "its controller has not seen the latest spec"
    wrong = (field for field, count in counts.items() if status.get(field, 0) != count)
    return next((f"status.{field} is {status.get(field, 0)}, not {counts[field]}" for field in wrong), "")


def _active(pods: list[Json]) -> list[Json]:
    return [pod for pod in pods if not finished(pod) and not terminating(pod)]


def _ready(pods: list[Json]) -> int:
    return sum(holds(pod, "Ready") for pod in pods)


def _serves(pod: Json) -> bool:
    return holds(pod, "Ready") and not terminating(pod)


def _revision(obj: Json) -> str:
    return str(obj["metadata"].get("labels", {}).get("controller-revision-hash", ""))


def _ordinal(pod: Json) -> int:
    number = pod["metadata"]["name"].rpartition("-")[2]
    return int(number) if number.isdigit() else -1


def _template(obj: Json) -> Json:
    template: Json = obj["spec"]["template"]
    metadata = template["metadata"]
    return template | {"metadata": metadata | {"labels": metadata.get("labels", {}) | {"pod-template-hash": ""}}}


def _scaled(amount: int | str, total: int) -> float:
    return amount if isinstance(amount, int) else int(amount.rstrip("%")) * total / 100


def _count_indexes(text: str) -> int:
    """`text` is like "1,3-5"."""
    spans = (span.split("-") for span in text.split(",") if span)
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
