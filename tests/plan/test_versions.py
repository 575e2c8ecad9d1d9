"""The plan of the example with two versions is true."""

from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta
from examples import versions
from tests.plan.truth import control_plane, truth  # noqa: F401


async def test_an_old_clients_label_changes_no_child(truth, manager, client, namespace):  # noqa: F811
    versions.declare_api(manager)
    async with manager:
        spec = versions.ScheduleSpec(hour=2, minute=5, time_zone="Asia/Tokyo")
        await client.create(versions.Schedule(metadata=ObjectMeta(name="s", namespace=namespace), spec=spec))
        old = await client.get(versions.OldSchedule, "s", namespace=namespace)
        await client.patch(old, {"metadata": {"labels": {"a": "b"}}})
        plan = await truth.check("examples.versions:setup", f"--namespace={namespace}", "--webhook-bind-address=0")
    assert plan.actions == {("create", "ConfigMap", "s")}
    child = await client.get(ConfigMap, "s", namespace=namespace)
    assert child.data == {"cron": "5 2 * * *", "timeZone": "Asia/Tokyo"}
