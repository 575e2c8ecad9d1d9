"""What a binding's status says about its Works."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from ctrlrt import Error, find_condition, set_condition
from ctrlrt_karmada.api.work import EXECUTION_NAMESPACE_PREFIX, AggregatedStatusItem, BindingSpec, ObjectReference, Work
from ctrlrt_karmada.status.kinds import Binding
from ctrlrt_karmada.status.works import identity_of

_SUCCESS = "FullyAppliedSuccess", "All works have been successfully applied"
_FAILURE = "FullyAppliedFailed", "Failed to apply all works, see status.aggregatedStatus for details"


class StrayWork(Error):
    """A Work has the binding's label, but cannot be one of its Works."""

    def __init__(self, work: Work, problem: str) -> None:
        super().__init__(f"Work {work.metadata.namespace}/{work.metadata.name} {problem}")


def never_scheduled(binding: Binding) -> bool:
    """Whether the binding has no clusters, and no sign of having had any or of having been scheduled to none."""
    spec, status = binding.spec, binding.status
    if _clusters(spec) or spec.graceful_eviction_tasks or status.aggregated_status:
        return False
    if any(each.type in ("Scheduled", "FullyApplied") and each.status == "True" for each in status.conditions):
        return False
    # The scheduler never sees a dependency's binding, so the condition is the only trace of its earlier Works.
    # Once it is released, only the lack of a placement shows that it was one.
    if (spec.required_by or spec.placement is None) and find_condition(status.conditions, "FullyApplied"):
        return False
    return status.last_scheduled_time is None


def summarize(binding: Binding, works: Iterable[Work], now: datetime) -> None:
    """Set `aggregatedStatus` and the condition `FullyApplied`, in place."""
    items = [_item(work, binding.spec.resource) for work in works if work.metadata.deletion_timestamp is None]
    if items:
        binding.status.aggregated_status = sorted(items, key=lambda item: item.cluster_name)
    elif binding.status.aggregated_status:
        del binding.status.aggregated_status
    applied = _fully_applied(binding.spec, items)
    reason, message = _SUCCESS if applied else _FAILURE
    set_condition(binding.status.conditions, "FullyApplied", applied, reason, message, now=now)


def _item(work: Work, template: ObjectReference) -> AggregatedStatusItem:
    if not work.metadata.namespace.startswith(EXECUTION_NAMESPACE_PREFIX):
        raise StrayWork(work, f"is in a namespace that does not start with {EXECUTION_NAMESPACE_PREFIX}")
    ordinal = _ordinal(work, template)
    item = AggregatedStatusItem(cluster_name=work.metadata.namespace.removeprefix(EXECUTION_NAMESPACE_PREFIX))
    health = "Unknown"
    condition = find_condition(work.status.conditions, "Applied")
    if condition and condition.status == "True":
        item.applied = True
        wanted = (ordinal, *template.gvk, template.namespace, template.name)
        for report in work.status.manifest_statuses:
            about = report.identifier
            if (about.ordinal, about.group, about.version, about.kind, about.namespace, about.name) == wanted:
                item.status, health = report.status, report.health
                break
    elif condition and condition.message:
        item.applied_message = condition.message
    if health:
        item.health = health
    return item


def _ordinal(work: Work, template: ObjectReference) -> int:
    wanted = template.api_version, template.kind, template.namespace, template.name
    for ordinal, manifest in enumerate(work.spec.workload.manifests):
        if identity_of(manifest) == wanted:
            return ordinal
    raise StrayWork(work, f"has no manifest of {template.kind} {template.name}")


def _clusters(spec: BindingSpec) -> set[str]:
    wanted = {cluster.name for cluster in spec.clusters}
    wanted.update(cluster.name for other in spec.required_by for cluster in other.clusters)
    # A cluster that is evicted gracefully keeps its Work for a while.
    wanted.update(
        task.from_cluster for task in spec.graceful_eviction_tasks if task.purge_mode not in ("Immediately", "Directly")
    )
    return wanted


def _fully_applied(spec: BindingSpec, items: Sequence[AggregatedStatusItem]) -> bool:
    wanted = _clusters(spec)
    reported = sorted(item.cluster_name for item in items)
    return bool(wanted) and reported == sorted(wanted) and all(item.applied for item in items)
