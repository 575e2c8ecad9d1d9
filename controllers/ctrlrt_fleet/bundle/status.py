"""Writes a Bundle's status."""

from collections.abc import Sequence
from datetime import datetime

import ctrlrt
from ctrlrt_fleet.api import Bundle, BundleStatus, Condition
from ctrlrt_fleet.bundle.gojson import go_form
from ctrlrt_fleet.bundle.objectset import Json
from ctrlrt_fleet.bundle.summary import Found, display, ready_message, summarize

_MAX_MESSAGE = 4000


def after_pass(bundle: Bundle, status: BundleStatus, now: datetime) -> Json:
    """The patch that reports a good pass, or an empty one."""
    status = status.model_copy(update={"observed_generation": bundle.metadata.generation})
    return _patch(bundle, _with_ready(bundle, status, now), Condition(type="Processed", status="True"), now)


def after_error(bundle: Bundle, message: str, now: datetime, status: BundleStatus | None = None) -> Json:
    """The patch that reports an error, or an empty one. Without a new `status`, all else stays as it is."""
    processed = Condition(type="Processed", status="False", reason="Error", message=message[:_MAX_MESSAGE])
    return _patch(bundle, bundle.status if status is None else _with_ready(bundle, status, now), processed, now)


def with_reports(status: BundleStatus, clusters: Sequence[tuple[str, Found | None]]) -> BundleStatus:
    """The status with what the agents report now, for a pass that failed before it had a plan."""
    summary = summarize(clusters)
    down = sum(not found.available_as(found.deployment_id) for _, found in clusters if found)
    return status.model_copy(update={"summary": summary, "display": display(summary), "unavailable": down})


def _with_ready(bundle: Bundle, status: BundleStatus, now: datetime) -> BundleStatus:
    message = ready_message(status.summary)
    ready = Condition(type="Ready", status=str(not message), message=message)
    return status.model_copy(update={"conditions": _with(bundle.status.conditions, ready, now)})


def _patch(bundle: Bundle, status: BundleStatus, processed: Condition, now: datetime) -> Json:
    old = go_form(bundle.status)
    status = status.model_copy(update={"conditions": _with(status.conditions, processed, now)})
    if go_form(status) == old:
        return {}
    status.conditions = _with(status.conditions, processed, now, touch=True)
    new = go_form(status)
    known = {key: value for key, value in bundle.status.to_dict().items() if key in old or key in new}
    return {"status": ctrlrt.merge_patch(known, new)}


def _with(conditions: list[Condition], new: Condition, now: datetime, *, touch: bool = False) -> list[Condition]:
    old = next((condition for condition in conditions if condition.type == new.type), None)
    if old and not touch and (old.status, old.reason, old.message) == (new.status, new.reason, new.message):
        return conditions
    new = new.model_copy(update={"last_update_time": now.strftime("%Y-%m-%dT%H:%M:%SZ")})
    return [new if condition is old else condition for condition in conditions] if old else [*conditions, new]
