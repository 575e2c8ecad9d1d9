"""A Job's status, which the API server lets move only forwards."""

from collections.abc import Sequence

from ctrlrt_karmada.interpreter.fields import Field, Json, without_empty
from ctrlrt_karmada.interpreter.reports import Report, job_outcome, sums, times, true_conditions


def job_status(old: Json, reports: Sequence[Report], now: str) -> Json:
    """The status of a Job that has not finished yet."""
    counts = sums(reports, ("active", "succeeded", "failed"))
    for name in ("succeeded", "failed"):
        counts[name] = max(counts[name], old.get(name, 0))

    failure = _failure(old, reports, counts["active"], now)
    conditions = failure or _success(reports, now)
    finished = bool(job_outcome(Field({"conditions": conditions})))

    starts, completions = times(reports, "startTime"), times(reports, "completionTime")
    start = old.get("startTime")
    if not start and (finished or (starts and len(starts) == len(reports))):
        start = min(starts or completions or [now])
    completion = None
    if completions and len(completions) == len(reports) and not failure:
        # The member that gave the start may be gone, and a Job cannot complete before it started.
        completion = max(*completions, start or "")
    return without_empty({**counts, "startTime": start, "completionTime": completion, "conditions": conditions})


def _failure(old: Json, reports: Sequence[Report], active: int, now: str) -> list[Json]:
    """Once doomed, a Job stays so, even if the member that failed is gone."""
    doomed = (each for each in old.get("conditions", ()) if (each["type"], each["status"]) == ("FailureTarget", "True"))
    target = next(doomed, None)
    if failed := [report.cluster for report in reports if job_outcome(report.status) == "Failed"]:
        message = f"Job executed failed in member clusters {','.join(failed)}"
        target = (target or _condition("FailureTarget", "JobFailed", message, now)) | {"message": message}
    if target is None:
        return []
    return [target] if active else [target, _condition("Failed", "JobFailed", target.get("message", ""), now)]


def _success(reports: Sequence[Report], now: str) -> list[Json]:
    if not reports or any(job_outcome(report.status) != "Complete" for report in reports):
        return []
    complete = _condition("Complete", "Completed", "Job completed", now)
    if any("SuccessCriteriaMet" not in true_conditions(report.status) for report in reports):
        return [complete]
    message = "All member clusters have met success criteria"
    return [_condition("SuccessCriteriaMet", "CompletionsReached", message, now), complete]


def _condition(name: str, reason: str, message: str, now: str) -> Json:
    stamps = {"lastProbeTime": now, "lastTransitionTime": now}
    return {"type": name, "status": "True", "reason": reason, "message": message, **stamps}
