"""Chooses an object's rule, and holds those for the kinds that run no Pods. docs/health.md lists them all."""

from collections.abc import Callable
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel

from ctrlrt._health import workloads
from ctrlrt._health.fields import attributes_of, condition, is_true, items, number, read, with_reason
from ctrlrt._health.state import READY, UNREPORTED, Health, failed, progressing
from ctrlrt._objects.resource import PartialObjectMetadata, Resource
from ctrlrt.errors import WiringError

_BEHIND = progressing("its controller has not seen the latest spec")
# Kubernetes sets one of these on a claim as soon as it starts to find a volume for it.
_PROVISIONING = (
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
)


def health(obj: Resource) -> Health:
    """Whether `obj` is Ready, Progressing, Failed or Terminating. It reads nothing but the object.

    Built-in kinds have their own rules, and others are judged by their conditions. A model can bring a rule as the
    method `__health__(self) -> Health | None`, where None leaves it to the usual one. No rule is asked about an object
    that is being deleted, or whose `status.observedGeneration` is behind.
    Raises `WiringError` for an object of which only the metadata was read.
    """
    status, kind = _status_of(obj), (obj.api_version.rpartition("/")[0], obj.kind)
    if obj.metadata.deletion_timestamp is not None:
        return Health("Terminating", "being deleted")
    # No kubelet looks at a finished Pod again.
    finished = kind == ("", "Pod") and read(status, "phase") in ("Succeeded", "Failed")
    if _is_behind(obj, status) and not finished:
        return _BEHIND
    if (own_rule := getattr(type(obj), "__health__", None)) and (own := own_rule(obj)) is not None:
        if not isinstance(own, Health):
            raise WiringError(f"{type(obj).__name__}.__health__ must return a ctrlrt.Health or None")
        return own
    return _RULES.get(kind, _by_conditions)(obj, status)


def holds_condition(obj: Resource, type: str) -> bool:
    """Whether this status condition is True, and not about an earlier spec."""
    status = _status_of(obj)
    found = condition(status, type)
    return is_true(found) and not _is_behind(obj, status) and not _is_behind(obj, found)


def _status_of(obj: Resource) -> Any:
    if not isinstance(obj, Resource):
        raise TypeError(f"health takes a model's object or an Unstructured, not {type(obj).__name__}")
    if isinstance(obj, PartialObjectMetadata):
        raise WiringError(f"the health of a {obj.kind} depends on its status: read it without metadata_only")
    return read(obj, "status")


def _is_behind(obj: Resource, report: Any) -> bool:
    """Whether a status or a condition says that it is about another generation."""
    generation = obj.metadata.generation or 0
    return bool(generation) and number(report, "observedGeneration", default=generation) != generation


def _by_conditions(obj: Resource, status: Any) -> Health:
    if not items(status, "conditions"):
        return UNREPORTED if _promises_conditions(type(obj)) and _is_blank(status) else READY
    for type_ in ("Stalled", "Failed"):
        if is_true(failure := condition(status, type_)):
            return _BEHIND if _is_behind(obj, failure) else failed(with_reason(type_.lower(), failure))
    ready = condition(status, "Ready") or condition(status, "Available")
    if _is_behind(obj, ready):
        return _BEHIND
    if ready is not None and not is_true(ready):
        return progressing(with_reason("not ready", ready))
    if is_true(reconciling := condition(status, "Reconciling")):
        return progressing(with_reason("reconciling", reconciling))
    return READY


def _is_blank(status: Any) -> bool:
    return not (status.model_fields_set if isinstance(status, BaseModel) else status)


@cache
def _promises_conditions(model: type[Resource]) -> bool:
    """Whether this is a custom kind whose model has `status.conditions`. Many built-in kinds never set theirs."""
    field = model.__pydantic_fields__.get("status")
    if field is None or any(base.__module__.startswith("ctrlrt.api.") for base in model.__mro__):
        return False
    return any(
        isinstance(each, type) and issubclass(each, BaseModel) and "conditions" in attributes_of(each)
        for each in (field.annotation, *get_args(field.annotation))
    )


def _claim(obj: Resource, status: Any) -> Health:
    phase = read(status, "phase")
    if phase == "Bound":
        return READY
    if phase == "Lost":
        return failed("its volume is lost")
    # Under WaitForFirstConsumer nothing happens until a Pod uses the claim, and a parent may make that Pod only once
    # the claim is ready. The binding mode is on the StorageClass; the claim shows only that nothing has started.
    started = read(obj, "spec", "volumeName") or any(key in obj.metadata.annotations for key in _PROVISIONING)
    if phase == "Pending" and read(obj, "spec", "storageClassName") and not started:
        return Health("Ready", "not bound yet; it may be waiting for its first Pod")
    return progressing("not bound")


def _service(obj: Resource, status: Any) -> Health:
    if read(obj, "spec", "type") == "LoadBalancer" and not items(status, "loadBalancer", "ingress"):
        return progressing("the load balancer has no address")
    return READY


def _disruption_budget(obj: Resource, status: Any) -> Health:
    # A budget that allows no disruption is doing its job. One that cannot be computed is not.
    if read(allowed := condition(status, "DisruptionAllowed"), "reason") == "SyncFailed":
        return progressing(with_reason("the allowed disruptions cannot be computed", allowed))
    return READY


def _definition(obj: Resource, status: Any) -> Health:
    names, established = condition(status, "NamesAccepted"), condition(status, "Established")
    if read(names, "status") == "False":
        return failed(with_reason("its names are not accepted", names))
    if read(established, "status") == "False" and read(established, "reason") != "Installing":
        return failed(with_reason("not established", established))
    return READY if is_true(established) else progressing("not established")


def _api_service(obj: Resource, status: Any) -> Health:
    available = condition(status, "Available")
    return READY if is_true(available) else progressing(with_reason("not available", available))


_RULES: dict[tuple[str, str], Callable[[Resource, Any], Health]] = {
    ("", "PersistentVolumeClaim"): _claim,
    ("", "Pod"): workloads.pod,
    ("", "ReplicationController"): workloads.replica_set,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _definition,
    ("apiregistration.k8s.io", "APIService"): _api_service,
    ("apps", "DaemonSet"): workloads.daemon_set,
    ("apps", "Deployment"): workloads.deployment,
    ("apps", "ReplicaSet"): workloads.replica_set,
    ("apps", "StatefulSet"): workloads.stateful_set,
    ("batch", "Job"): workloads.job,
    ("policy", "PodDisruptionBudget"): _disruption_budget,
}
