"""Webhooks: a Schedule in two versions, with defaulting, validation and conversion."""

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.webhook import Admission, Denied


class ScheduleSpec(ctrlrt.Model):
    hour: int
    minute: int = 0
    time_zone: str | None = None  # v1 has no place for this. It survives a v1 client's write all the same.
    owner: str = ""


class Schedule(ctrlrt.Resource, api_version="example.com/v2"):
    spec: ScheduleSpec


class OldSpec(ctrlrt.Model):
    minute_of_day: int
    owner: str = ""


class OldSchedule(ctrlrt.Resource, api_version="example.com/v1", kind="Schedule"):
    spec: OldSpec


def upgrade(old: OldSchedule) -> Schedule:
    hour, minute = divmod(old.spec.minute_of_day, 60)
    return Schedule(spec=ScheduleSpec(hour=hour, minute=minute, owner=old.spec.owner))


def downgrade(new: Schedule) -> OldSchedule:
    return OldSchedule(spec=OldSpec(minute_of_day=new.spec.hour * 60 + new.spec.minute, owner=new.spec.owner))


async def default(admission: Admission[Schedule]) -> None:
    spec = admission.object.spec
    spec.owner = spec.owner or admission.user.username


async def validate(admission: Admission[Schedule]) -> None:
    spec = admission.object.spec
    if not (0 <= spec.hour < 24 and 0 <= spec.minute < 60):
        raise Denied("the time must be between 00:00 and 23:59")
    if admission.old is not None and admission.old.spec.owner != spec.owner:
        raise Denied("spec.owner cannot change")
    if spec.minute == 0:
        admission.warn("many jobs start on the hour; another minute would spread the load")


async def reconcile(schedule: Schedule, children: ctrlrt.Children) -> None:
    spec = schedule.spec
    data = {"cron": f"{spec.minute} {spec.hour} * * *", "timeZone": spec.time_zone or "UTC"}
    await children.ensure(ConfigMap(metadata=ObjectMeta(name=schedule.metadata.name), data=data))
    await children.prune()


def declare_api(manager: ctrlrt.Manager) -> None:
    manager.crds(Schedule, OldSchedule)  # The first is the one that is stored.
    manager.webhooks.conversion(OldSchedule, Schedule, to_hub=upgrade, from_hub=downgrade)
    # The API server converts a request in v1 before it asks these.
    manager.webhooks.defaulting(Schedule, default)
    manager.webhooks.validating(Schedule, validate)


def setup(manager: ctrlrt.Manager) -> None:
    declare_api(manager)
    manager.controller(Schedule, plannable=True).owns(ConfigMap).complete_with_children(reconcile)


if __name__ == "__main__":
    ctrlrt.run(setup)
