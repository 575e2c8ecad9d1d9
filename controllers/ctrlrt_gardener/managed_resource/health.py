"""Whether a live object is healthy, and whether it is still rolling out. Each check returns what is wrong, or None."""

from collections.abc import Callable, Iterable

from ctrlrt_gardener.managed_resource import markers
from ctrlrt_gardener.managed_resource.identity import GroupKind
from ctrlrt_gardener.managed_resource.trees import Json, map_at, maps_at, value_at

Check = Callable[[Json], str | None]

DEPLOYMENT = ("apps", "Deployment")
SERVICE = ("", "Service")

_PROMETHEUS = ("monitoring.coreos.com", "Prometheus")
_ALERTMANAGER = ("monitoring.coreos.com", "Alertmanager")
_CERTIFICATE = ("cert.gardener.cloud", "Certificate")
_ISSUER = ("cert.gardener.cloud", "Issuer")


def has_health_check(group_kind: GroupKind) -> bool:
    """Objects of other kinds need only exist."""
    return group_kind in _HEALTH_CHECKS


def unhealthy(group_kind: GroupKind, obj: Json) -> str | None:
    return _first_finding(_HEALTH_CHECKS.get(group_kind, ()), obj)


def progressing(group_kind: GroupKind, obj: Json) -> str | None:
    """A Deployment that passes may still have `pods_in_flux`."""
    return _first_finding(_ROLLOUT_CHECKS.get(group_kind, ()), obj)


def is_exempt(obj: Json) -> bool:
    return map_at(obj, "metadata", "annotations").get(markers.SKIP_HEALTH_CHECK) == "true"


def pods_in_flux(deployment: Json, pods: Iterable[Json]) -> str | None:
    live, wanted = sum(map(_is_live, pods)), _replicas(deployment)
    if live == wanted:
        return None
    problem = "there are still non-terminated old pods" if live > wanted else "some pods do not exist yet"
    return f"{problem} ({live} live pod(s) for {wanted} replica(s))"


def _is_live(pod: Json) -> bool:
    reason = value_at(pod, "status", "reason") or ""
    ready = _condition(pod, "Ready")
    return not (
        value_at(pod, "status", "phase") in ("Succeeded", "Failed")
        or reason.startswith("OutOf")
        or any(word in reason for word in ("Evicted", "NodeAffinity", "NodeLost", "Preempting"))
        or (ready.get("status"), ready.get("reason")) == ("False", "PodCompleted")
        or _condition(pod, "DisruptionTarget").get("status") == "True"
    )


def _first_finding(checks: Iterable[Check], obj: Json) -> str | None:
    if is_exempt(obj):
        return None
    return next((finding for check in checks if (finding := check(obj))), None)


def _integer(tree: Json, *path: str, default: int = 0) -> int:
    """A CRD's schema may allow anything here. A value that is not an integer counts as unset."""
    value = value_at(tree, *path)
    return value if isinstance(value, int) else default


def _count(obj: Json, name: str) -> int:
    return _integer(obj, "status", name)


def _replicas(obj: Json) -> int:
    return _integer(obj, "spec", "replicas", default=1)


def _condition(obj: Json, name: str) -> Json:
    return next((condition for condition in maps_at(obj, "status", "conditions") if condition.get("type") == name), {})


def _condition_is(name: str, expected: str, *, required: bool = False) -> Check:
    def check(obj: Json) -> str | None:
        condition = _condition(obj, name)
        if not condition:
            return f'condition "{name}" is missing' if required else None
        if condition.get("status") == expected:
            return None
        cause = f"{condition.get('reason', '')}: {condition.get('message', '')}"
        return f'condition "{name}" has invalid status {condition.get("status")} (expected {expected}) due to {cause}'

    return check


def _currently_true(name: str) -> tuple[Check, ...]:
    """The Prometheus operator records the observed generation in each condition, rather than in the status."""

    def is_current(obj: Json) -> str | None:
        condition = _condition(obj, name)
        return _outdated(obj, condition) if condition else None

    return is_current, _condition_is(name, "True", required=True)


def _generation(obj: Json) -> str | None:
    return _outdated(obj, map_at(obj, "status"))


def _outdated(obj: Json, report: Json) -> str | None:
    observed, current = _integer(report, "observedGeneration"), _integer(obj, "metadata", "generation")
    return f"observed generation outdated ({observed}/{current})" if observed < current else None


def _ready_state(obj: Json) -> str | None:
    state = value_at(obj, "status", "state") or ""
    return None if state == "Ready" else f'{obj["kind"].lower()} state is "{state}" ("Ready" expected)'


def _available_replicas(obj: Json) -> str | None:
    available, wanted = _count(obj, "availableReplicas"), _replicas(obj)
    return f"not enough available replicas ({available}/{wanted})" if available < wanted else None


def _ready_replicas(obj: Json) -> str | None:
    ready, wanted = _count(obj, "readyReplicas"), _replicas(obj)
    return f"not enough ready replicas ({ready}/{wanted})" if ready < wanted else None


def _minimum_availability(obj: Json) -> str | None:
    return f"{obj['kind']} does not have minimum availability" if _ready_replicas(obj) else None


def _daemon_pods(obj: Json) -> str | None:
    scheduled, desired = _count(obj, "currentNumberScheduled"), _count(obj, "desiredNumberScheduled")
    if scheduled < desired:
        return f"not enough scheduled pods ({scheduled}/{desired})"
    if misscheduled := _count(obj, "numberMisscheduled"):
        return f"misscheduled pods found ({misscheduled})"
    allowed = _max_unavailable(obj, desired) if _daemons_updated(obj) else 0
    if (unavailable := _count(obj, "numberUnavailable")) > allowed:
        limit = f", only max. {allowed} unavailable pods allowed" if allowed else ""
        return f"too many unavailable pods found ({unavailable}/{scheduled}{limit})"
    return None


def _max_unavailable(daemon_set: Json, desired: int) -> int:
    strategy = map_at(daemon_set, "spec", "updateStrategy")
    if strategy.get("type") != "RollingUpdate":
        return 0
    limit = value_at(strategy, "rollingUpdate", "maxUnavailable") or 0
    return desired * int(limit.removesuffix("%")) // 100 if isinstance(limit, str) else int(limit)


def _pod_phase(pod: Json) -> str | None:
    phase = value_at(pod, "status", "phase") or ""
    if phase in ("Running", "Succeeded"):
        return None
    return f'pod is in invalid phase "{phase}" (expected Running or Succeeded)'


def _ingress(service: Json) -> str | None:
    if value_at(service, "spec", "type") != "LoadBalancer" or value_at(service, "status", "loadBalancer", "ingress"):
        return None
    return "service is missing ingress status"


def _updated(updated: int, desired: int) -> str | None:
    return f"{updated} of {desired} replica(s) have been updated" if updated < desired else None


def _replicas_updated(obj: Json) -> str | None:
    return _updated(_count(obj, "updatedReplicas"), _replicas(obj))


def _daemons_updated(obj: Json) -> str | None:
    return _updated(_count(obj, "updatedNumberScheduled"), _count(obj, "desiredNumberScheduled"))


def _new_replica_set(deployment: Json) -> str | None:
    condition = _condition(deployment, "Progressing")
    if not condition:
        return 'condition "Progressing" is missing'
    if (condition.get("status"), condition.get("reason")) == ("True", "NewReplicaSetAvailable"):
        return None
    return condition.get("message") or "the new ReplicaSet is not available yet"


_HEALTH_CHECKS: dict[GroupKind, tuple[Check, ...]] = {
    DEPLOYMENT: (
        _generation,
        _condition_is("Available", "True", required=True),
        _condition_is("Progressing", "True"),
        _condition_is("ReplicaFailure", "False"),
    ),
    ("apps", "StatefulSet"): (_generation, _ready_replicas),
    ("apps", "ReplicaSet"): (_generation, _minimum_availability),
    ("", "ReplicationController"): (_generation, _minimum_availability),
    ("apps", "DaemonSet"): (_generation, _daemon_pods),
    ("batch", "Job"): (_condition_is("Failed", "False"),),
    ("", "Pod"): (_pod_phase,),
    SERVICE: (_ingress,),
    ("apiextensions.k8s.io", "CustomResourceDefinition"): (
        _condition_is("NamesAccepted", "True", required=True),
        _condition_is("Established", "True", required=True),
        _condition_is("Terminating", "False"),
    ),
    _PROMETHEUS: (*_currently_true("Available"), _available_replicas),
    _ALERTMANAGER: (*_currently_true("Available"), _available_replicas),
    _CERTIFICATE: (_condition_is("Ready", "True"), _ready_state),
    _ISSUER: (_ready_state,),
    # Its generation is not checked: Gardener waits for these to be healthy before it deploys their controller.
    ("autoscaling.k8s.io", "VerticalPodAutoscaler"): (_condition_is("ConfigUnsupported", "False"),),
}

_ROLLOUT_CHECKS: dict[GroupKind, tuple[Check, ...]] = {
    DEPLOYMENT: (_generation, _new_replica_set),
    ("apps", "StatefulSet"): (_generation, _replicas_updated),
    ("apps", "DaemonSet"): (_generation, _daemons_updated),
    _PROMETHEUS: (*_currently_true("Reconciled"), _replicas_updated),
    _ALERTMANAGER: (*_currently_true("Reconciled"), _replicas_updated),
    _CERTIFICATE: (_generation,),
    _ISSUER: (_generation,),
}
