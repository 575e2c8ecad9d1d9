"""Folds members' reports into the status of Kubernetes' own kinds.

Each result is spelt as the API server would return it, so a settled status compares equal and is not written.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from importlib import import_module
from typing import NamedTuple, TypeAlias

import msgspec
from pydantic import ValidationError

from ctrlrt_karmada.interpreter.fields import Field, Json, timestamp, without_empty, without_nulls
from ctrlrt_karmada.interpreter.native.addresses import load_balancer
from ctrlrt_karmada.interpreter.native.jobs import job_status
from ctrlrt_karmada.interpreter.reports import Report, job_outcome, joined, reports_of, sums, times

_REFERENCE_FIELDS = ("apiVersion", "kind", "namespace", "name", "uid", "resourceVersion", "fieldPath")


class _Input(NamedTuple):
    template: Json
    items: Sequence[Json]
    now: datetime

    @property
    def status(self) -> Json:
        return self.template.get("status") or {}

    def reports(self) -> list[Report]:
        """Raises if any field of the kind's status type, used here or not, is reported with the wrong type."""
        group, _, version = self.template["apiVersion"].rpartition("/")
        module = import_module(f"ctrlrt.api.{group.partition('.')[0] or 'core'}.{version}")
        model = getattr(module, f"{self.template['kind']}Status")
        reports = reports_of(self.items)
        for report in reports:
            text = msgspec.json.encode(without_nulls(report.status.value or {}))
            try:
                model.model_validate_json(text, strict=True, by_name=False)
            except ValidationError as error:
                _refuse_wrong_types(report.status, error)
        return reports


_Rule: TypeAlias = Callable[[_Input], Json]


def _refuse_wrong_types(status: Field, error: ValidationError) -> None:
    # Members report only part of a status, so nothing is required.
    for problem in error.errors(include_input=False):
        if problem["type"] != "missing":
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
            raise Field(None, status.path + path).error(f"is malformed: {problem['msg']}") from None


def _keeping(status: Json, changes: Json) -> Json:
    """`status` with the changes made; one to a zero value removes the field."""
    return {key: value for key, value in status.items() if key not in changes} | without_empty(changes)


def _workload(required: Sequence[str], optional: Sequence[str]) -> _Rule:
    def rule(given: _Input) -> Json:
        reports = given.reports()
        changes = sums(reports, optional)
        generation = given.template["metadata"].get("generation", 0)
        if all([_is_current(report, generation) for report in reports]):  # noqa: C419 (a list checks every report)
            changes["observedGeneration"] = generation
        return _keeping(given.status, changes) | sums(reports, required)

    return rule


def _is_current(report: Report, template_generation: int) -> bool:
    observed, own, applied = (
        report.status.get(name).number() for name in ("observedGeneration", "generation", "resourceTemplateGeneration")
    )
    return not report.silent and observed >= own and applied >= template_generation


def _service(given: _Input) -> Json:
    if given.template.get("spec", {}).get("type") != "LoadBalancer":
        return given.status
    merged = load_balancer(joined(given.reports(), "loadBalancer.ingress[]"), with_ip_mode=True)
    for entry in merged.get("ingress", ()):
        if "ip" in entry:
            entry.setdefault("ipMode", "VIP")  # The API server's default.
    return {"loadBalancer": merged}


def _ingress(given: _Input) -> Json:
    return {"loadBalancer": load_balancer(joined(given.reports(), "loadBalancer.ingress[]"), with_ip_mode=False)}


def _job(given: _Input) -> Json:
    if job_outcome(Field(given.status)):
        return given.status
    return job_status(given.status, given.reports(), timestamp(given.now))


def _cron_job(given: _Input) -> Json:
    reports = given.reports()
    active = [_texts(reference, _REFERENCE_FIELDS) for reference in joined(reports, "active[]")]
    latest = {name: max(times(reports, name), default=None) for name in ("lastScheduleTime", "lastSuccessfulTime")}
    return _keeping(given.status, {"active": active, **latest})


def _texts(parent: Field, names: Iterable[str]) -> Json:
    return without_empty({name: parent.get(name).text() for name in names})


def _phases(reports: Sequence[Report]) -> list[str]:
    return ["Pending" if report.silent else report.status.get("phase").text() for report in reports]


def _first_phase(reports: Sequence[Report], *order: str) -> str:
    present = _phases(reports)
    return next((phase for phase in order if phase in present), "")


def _pod(given: _Input) -> Json:
    if not (reports := given.reports()):
        return given.status
    containers = {
        name: [_container(status) for status in joined(reports, f"{name}[]")]
        for name in ("containerStatuses", "initContainerStatuses")
    }
    phase = _first_phase(reports, "Failed", "Pending", "Running", "Succeeded")
    # The API server restores a qosClass that is left out.
    return without_empty({"phase": phase, "qosClass": given.status.get("qosClass"), **containers})


def _container(status: Field) -> Json:
    blank = {"name": "", "image": "", "imageID": "", "restartCount": 0, "lastState": {}}
    return {**blank, "ready": status.get("ready").flag(), "state": _container_state(status.get("state").members())}


def _container_state(reported: dict[str, Field]) -> Json:
    state = {}
    if waiting := reported.get("waiting"):
        state["waiting"] = _texts(waiting, ("reason", "message"))
    if running := reported.get("running"):
        state["running"] = {"startedAt": running.get("startedAt").time()}
    if terminated := reported.get("terminated"):
        state["terminated"] = {
            "exitCode": terminated.get("exitCode").number(),
            **without_empty({"signal": terminated.get("signal").number()}),
            **_texts(terminated, ("reason", "message", "containerID")),
            **{name: terminated.get(name).time() for name in ("startedAt", "finishedAt")},
        }
    return state


def _volume(given: _Input) -> Json:
    # The API server takes no phase for Pending, and keeps the time for as long as the phase stays.
    phase = _first_phase(given.reports(), "Failed", "Pending", "Available", "Bound", "Released") or "Pending"
    since = given.status.get("lastPhaseTransitionTime") if phase == given.status.get("phase") else None
    return without_empty({"phase": phase, "lastPhaseTransitionTime": since})


def _claim(given: _Input) -> Json:
    if not (phases := _phases(given.reports())):
        return given.status
    unbound = [phase for phase in phases if phase != "Bound"]
    return {"phase": "Lost" if "Lost" in phases else (unbound[-1] or "Pending") if unbound else "Bound"}


def _budget(given: _Input) -> Json:
    reports = given.reports()
    disrupted = {
        f"{report.cluster}/{pod}": evicted.time()
        for report in reports
        for pod, evicted in report.status.get("disruptedPods").members().items()
    }
    counts = sums(reports, ("currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"))
    return counts | without_empty({"disruptedPods": disrupted})


def _autoscaler(given: _Input) -> Json:
    reports = given.reports()
    current = without_empty(sums(reports, ["currentReplicas"]))
    return {**current, **sums(reports, ["desiredReplicas"]), "currentMetrics": None}


RULES: dict[tuple[str, str], _Rule] = {
    ("apps/v1", "Deployment"): _workload(
        required=(),
        optional=("replicas", "readyReplicas", "updatedReplicas", "availableReplicas", "unavailableReplicas"),
    ),
    ("apps/v1", "ReplicaSet"): _workload(required=("replicas",), optional=("readyReplicas", "availableReplicas")),
    ("apps/v1", "StatefulSet"): _workload(
        required=("replicas", "availableReplicas"), optional=("readyReplicas", "updatedReplicas", "currentReplicas")
    ),
    ("apps/v1", "DaemonSet"): _workload(
        required=("currentNumberScheduled", "desiredNumberScheduled", "numberReady", "numberMisscheduled"),
        optional=("updatedNumberScheduled", "numberAvailable", "numberUnavailable"),
    ),
    ("v1", "Service"): _service,
    ("networking.k8s.io/v1", "Ingress"): _ingress,
    ("batch/v1", "Job"): _job,
    ("batch/v1", "CronJob"): _cron_job,
    ("v1", "Pod"): _pod,
    ("v1", "PersistentVolume"): _volume,
    ("v1", "PersistentVolumeClaim"): _claim,
    ("policy/v1", "PodDisruptionBudget"): _budget,
    ("autoscaling/v2", "HorizontalPodAutoscaler"): _autoscaler,
}


def aggregate(template: Json, items: Sequence[Json] | None, now: datetime) -> Json:
    """The template's new status."""
    return RULES[template["apiVersion"], template["kind"]](_Input(template, items or (), now))
