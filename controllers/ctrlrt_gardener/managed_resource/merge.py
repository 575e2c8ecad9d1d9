"""The body to send for a manifest: as written, but for what the cluster and other controllers own."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ctrlrt_gardener.managed_resource import markers
from ctrlrt_gardener.managed_resource.identity import GroupKind
from ctrlrt_gardener.managed_resource.trees import (
    Json,
    ShapeError,
    editable_map,
    map_at,
    maps_at,
    set_or_remove,
    value_at,
)

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_REFERENCE_PREFIX = "reference.resources.gardener.cloud/"
_OPENSTACK_PREFIX = "loadbalancer.openstack.org"

_SERVICE = ("", "Service")
_REPLICATED = {(group, kind) for group in ("apps", "extensions") for kind in ("Deployment", "StatefulSet")}
_POD_TEMPLATE_PATHS: dict[GroupKind, tuple[str, ...]] = {
    **dict.fromkeys([*_REPLICATED, ("apps", "DaemonSet"), ("batch", "Job")], ("spec", "template")),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
}


class Scaling(enum.Flag):
    """What autoscalers set: the replicas, the resources, or both."""

    NONE = 0
    HORIZONTAL = enum.auto()
    VERTICAL = enum.auto()


@dataclass(frozen=True, slots=True)
class MergeRules:
    """Everything that a body depends on, besides the manifest and the live object."""

    origin: str
    inject_labels: Mapping[str, str] = field(default_factory=dict)
    overwrite_labels: bool = False
    overwrite_annotations: bool = False
    applied_labels: Mapping[str, str] = field(default_factory=dict)
    applied_annotations: Mapping[str, str] = field(default_factory=dict, repr=False)
    scaling: Scaling = Scaling.NONE


def body_to_create(manifest: Json, rules: MergeRules) -> Json:
    """Edits `manifest`, and returns it."""
    manifest["metadata"].pop("resourceVersion", None)  # Exported manifests have one, and the server refuses it.
    if not _is_ignored(manifest):
        _inject_labels(manifest, rules.inject_labels)
        _stamp(manifest, rules.origin)
    return manifest


def body_to_update(manifest: Json, live: Json, rules: MergeRules) -> Json:
    """Edits `manifest` but not `live`, whose parts the result may share."""
    if _is_ignored(manifest):
        return _without_description(live)
    _inject_labels(manifest, rules.inject_labels)
    group_kind = (manifest["apiVersion"].rpartition("/")[0], manifest["kind"])
    _keep_workload_fields(manifest, live, group_kind, rules)
    if keep_fields := _FIELD_KEEPERS.get(group_kind):
        keep_fields(manifest, live)
    manifest["metadata"] = _merged_metadata(manifest["metadata"], live["metadata"], group_kind, rules)
    manifest.pop("status", None)
    if "status" in live:
        manifest["status"] = live["status"]
    _stamp(manifest, rules.origin)
    return manifest


def _without_description(obj: Json) -> Json:
    metadata = dict(obj["metadata"])
    annotations = {key: value for key, value in map_at(metadata, "annotations").items() if key != markers.DESCRIPTION}
    set_or_remove(metadata, "annotations", annotations)
    return {**obj, "metadata": metadata}


def _is_ignored(manifest: Json) -> bool:
    return markers.is_truthy(map_at(manifest, "metadata", "annotations"), markers.IGNORE)


def _stamp(body: Json, origin: str) -> None:
    annotations = editable_map(body, "metadata", "annotations")
    annotations.update({markers.ORIGIN: origin, markers.DESCRIPTION: markers.DESCRIPTION_TEXT})


def _inject_labels(manifest: Json, labels: Mapping[str, str]) -> None:
    if not labels:
        return
    editable_map(manifest, "metadata", "labels").update(labels)
    if value_at(manifest, "spec", "template") is not None:
        editable_map(manifest, "spec", "template", "metadata", "labels").update(labels)
    claims = value_at(manifest, "spec", "volumeClaimTemplates")
    if claims is None:
        return
    if not isinstance(claims, list) or not all(isinstance(claim, dict) for claim in claims):
        raise ShapeError("cannot inject labels into spec.volumeClaimTemplates: each must be a map")
    for claim in claims:
        editable_map(claim, "metadata", "labels").update(labels)


def _merged_metadata(wanted: Json, live: Json, group_kind: GroupKind, rules: MergeRules) -> Json:
    labels, annotations = map_at(wanted, "labels"), map_at(wanted, "annotations")
    live_annotations = map_at(live, "annotations")
    if not rules.overwrite_labels:
        labels = _foreign(map_at(live, "labels"), rules.applied_labels) | labels
    if not rules.overwrite_annotations:
        foreign = _foreign(live_annotations, rules.applied_annotations)
        annotations = {k: v for k, v in foreign.items() if not k.startswith(_REFERENCE_PREFIX)} | annotations
    if group_kind == _SERVICE:
        annotations = {k: v for k, v in live_annotations.items() if k.startswith(_OPENSTACK_PREFIX)} | annotations
    merged = dict(live)
    set_or_remove(merged, "labels", labels)
    set_or_remove(merged, "annotations", annotations)
    set_or_remove(merged, "ownerReferences", wanted.get("ownerReferences"))
    return merged


def _foreign(live: Mapping[str, str], applied: Mapping[str, str]) -> dict[str, str]:
    """The keys that somebody else set, or changed after we had set them."""
    return {key: value for key, value in live.items() if applied.get(key) != value}


def _keep_workload_fields(manifest: Json, live: Json, group_kind: GroupKind, rules: MergeRules) -> None:
    path = _POD_TEMPLATE_PATHS.get(group_kind)
    if path is None:
        return
    annotations = map_at(manifest, "metadata", "annotations")
    keep_replicas = Scaling.HORIZONTAL in rules.scaling or annotations.get(markers.PRESERVE_REPLICAS) == "true"
    if group_kind in _REPLICATED and (keep_replicas or value_at(manifest, "spec", "replicas") is None):
        _keep_in_spec(manifest, live, "replicas")
    restarted_at = value_at(live, *path, "metadata", "annotations", _RESTARTED_AT)
    if restarted_at is not None:
        editable_map(manifest, *path, "metadata", "annotations")[_RESTARTED_AT] = restarted_at
    if Scaling.VERTICAL in rules.scaling or annotations.get(markers.PRESERVE_RESOURCES) == "true":
        for container in maps_at(manifest, *path, "spec", "containers"):
            for live_container in maps_at(live, *path, "spec", "containers"):
                if container.get("name") == live_container.get("name"):
                    _keep_cpu_and_memory(container, live_container)


def _keep_cpu_and_memory(container: Json, live: Json) -> None:
    for bound in ("requests", "limits"):
        for resource, quantity in map_at(live, "resources", bound).items():
            if resource in ("cpu", "memory"):
                editable_map(container, "resources", bound)[resource] = quantity


def _keep_in_spec(manifest: Json, live: Json, key: str) -> None:
    set_or_remove(editable_map(manifest, "spec"), key, value_at(live, "spec", key))


def _keep_claim_templates(manifest: Json, live: Json) -> None:
    _keep_in_spec(manifest, live, "volumeClaimTemplates")


def _keep_job_fields(manifest: Json, live: Json) -> None:
    _keep_in_spec(manifest, live, "selector")
    labels = editable_map(manifest, "spec", "template", "metadata", "labels")
    for key, value in map_at(live, "spec", "template", "metadata", "labels").items():
        labels.setdefault(key, value)


def _keep_secret_lists(manifest: Json, live: Json) -> None:
    for key in ("secrets", "imagePullSecrets"):
        set_or_remove(manifest, key, live.get(key))


def _keep_allocations(manifest: Json, live: Json) -> None:
    spec, live_spec = editable_map(manifest, "spec"), map_at(live, "spec")
    if spec.get("clusterIP") != "None" and "ExternalName" not in (spec.get("type"), live_spec.get("type")):
        _keep_in_spec(manifest, live, "clusterIP")
    if spec.get("type") in ("NodePort", "LoadBalancer"):
        _keep_node_ports(maps_at(spec, "ports"), maps_at(live_spec, "ports"))
        if not spec.get("loadBalancerIP"):
            _keep_in_spec(manifest, live, "loadBalancerIP")
    if _has_health_check_port(spec) and _has_health_check_port(live_spec) and not spec.get("healthCheckNodePort"):
        _keep_in_spec(manifest, live, "healthCheckNodePort")


def _has_health_check_port(spec: Json) -> bool:
    return spec.get("type") == "LoadBalancer" and spec.get("externalTrafficPolicy") == "Local"


def _protocol(port: Json) -> object:
    return port.get("protocol") or "TCP"


_PORT_LIKENESSES: tuple[Callable[[Json], object], ...] = (
    lambda port: port.get("name") or "",
    lambda port: (port.get("port"), _protocol(port)),
    lambda port: port.get("port"),
)


def _keep_node_ports(ports: list[Json], live_ports: list[Json]) -> None:
    """Give each live node port to its best match, and to no second port: the server refuses duplicates."""
    pinned = [(port.get("nodePort"), _protocol(port)) for port in ports]
    free = [port for port in live_ports if port.get("nodePort") and (port["nodePort"], _protocol(port)) not in pinned]
    for likeness in _PORT_LIKENESSES:
        for port in ports:
            match = next((live for live in free if likeness(live) == likeness(port)), None)
            if match and not port.get("nodePort"):
                port["nodePort"] = match["nodePort"]
                free.remove(match)


_FIELD_KEEPERS: dict[GroupKind, Callable[[Json, Json], None]] = {
    ("apps", "StatefulSet"): _keep_claim_templates,
    ("extensions", "StatefulSet"): _keep_claim_templates,
    ("batch", "Job"): _keep_job_fields,
    ("", "ServiceAccount"): _keep_secret_lists,
    _SERVICE: _keep_allocations,
}
