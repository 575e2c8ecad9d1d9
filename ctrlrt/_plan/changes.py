"""A plan's changes as they may be shown: without the server's bookkeeping or Secrets' values, and with their risks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ctrlrt._plan.output_secrets import SecretValues
from ctrlrt._plan.result import Change

Json = dict[str, Any]

_BOOKKEEPING = {"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"}
# Their controllers use a new template for later Pods, and leave those that run alone.
_NEVER_ROLLED = {
    ("v1", "PodTemplate"),
    ("v1", "ReplicationController"),
    ("apps/v1", "ReplicaSet"),
    ("batch/v1", "CronJob"),
    ("batch/v1", "Job"),
}


@dataclass(frozen=True)
class ShownChange:
    #: Its own `before` and `after` must not be printed.
    change: Change
    #: For the `create` of an object that is recreated, this is the object that was deleted.
    before: Json | None
    after: Json | None
    #: Whether it is the `delete` or the `create` of an object that gets both.
    recreate: bool
    changes_pod_template: bool
    restarts_pods: bool


def shown_changes(changes: Sequence[Change], secrets: SecretValues) -> list[ShownChange]:
    for change in changes:
        secrets.learn([change.before, change.after])
    deleted = {_identity(change): change.before for change in changes if change.action == "delete"}
    created = {_identity(change) for change in changes if change.action == "create"}
    shown = []
    for change in changes:
        recreate = _identity(change) in deleted and _identity(change) in created
        before, after = deleted[_identity(change)] if recreate else change.before, change.after
        template = change.action == "update" and _pod_templates(before) != _pod_templates(after)
        rolls = (change.api_version, change.kind) not in _NEVER_ROLLED
        restarts = (template and rolls) or (recreate and bool(_pod_templates(before)))
        shown.append(
            ShownChange(
                change, _safe(before, None, secrets), _safe(after, before, secrets), recreate, template, restarts
            )
        )
    return shown


def _identity(change: Change) -> tuple[str, ...]:
    return (change.cluster, change.api_version.rpartition("/")[0], change.kind, change.namespace, change.name)


def _safe(obj: Json | None, earlier: Json | None, secrets: SecretValues) -> Json | None:
    if obj is None:
        return None
    metadata = {field: value for field, value in obj["metadata"].items() if field not in _BOOKKEEPING}
    hidden: Json = secrets.hide(obj | {"metadata": metadata}, earlier)
    return hidden


def _pod_templates(obj: Json | None) -> list[Any]:
    """Templates are found by their shape, so that custom workloads count too. Of a Pod, only the images restart it."""
    if obj is None:
        return []
    spec = obj.get("spec", {})
    if (obj.get("apiVersion"), obj.get("kind")) == ("v1", "Pod"):
        return [each.get("image") for field in ("initContainers", "containers") for each in spec.get(field, [])]
    return list(_templates_in(spec))


def _templates_in(value: Any) -> Iterator[Json]:
    if isinstance(value, dict) and isinstance(spec := value.get("spec"), dict) and "containers" in spec:
        yield value
    elif isinstance(value, dict | list):
        for each in [value[key] for key in sorted(value)] if isinstance(value, dict) else value:
            yield from _templates_in(each)
