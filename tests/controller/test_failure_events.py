"""What a failing reconcile shows on its object."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Event
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import eventually, settled
from tests.kinds import Gadget, gadget

PASSWORD = "hunter2"


@pytest.fixture
def events_of(manager, client, namespace, gadgets):
    async def run(fail, times=1):
        runs = []

        async def reconcile(obj):
            runs.append(obj)
            if len(runs) <= times:
                await fail(manager.client, obj)

        manager.controller(Gadget).complete_with_object(reconcile)
        async with manager:
            obj = await client.create(gadget(namespace))
            await settled(manager)
        events = await client.list(Event, namespace=namespace)
        assert all((each.type, each.involved_object.uid) == ("Warning", obj.metadata.uid) for each in events)
        return events

    return run


async def literal(client, obj):
    raise ctrlrt.TerminalError("the region does not exist")


async def formatted(client, obj):
    raise ctrlrt.TerminalError(f"{PASSWORD} is refused")


async def quoted_by_python(client, obj):
    int(PASSWORD)


async def quoted_by_the_server(client, obj):
    metadata = ObjectMeta(name="c", namespace=obj.metadata.namespace, labels={"a": f"{PASSWORD}!"})
    await client.create(ConfigMap(metadata=metadata))


async def missing(client, obj):
    await client.patch(ConfigMap(metadata=ObjectMeta(name="c", namespace=obj.metadata.namespace)), {}, guarded=False)


async def not_in_the_cache(client, obj):
    await client.get(ConfigMap, "c", namespace=obj.metadata.namespace)


async def outside_the_cache(client, obj):
    await client.get(ConfigMap, "c", namespace="elsewhere")


def with_unknown_field(obj):
    document = obj.to_dict() | {"status": {"extra": PASSWORD}}
    document["metadata"].pop("managedFields", None)
    return ctrlrt.Unstructured.from_dict(document)


async def unknown_in_a_patch(client, obj):
    await client.patch_status(obj, {"status": {"extra": PASSWORD}})


async def unknown_in_an_update(client, obj):
    await client.update_status(with_unknown_field(obj))


async def unknown_in_an_apply(client, obj):
    await client.apply_status(with_unknown_field(obj))


async def conflict(client, obj):
    raise ctrlrt.Conflict("stale")


@pytest.mark.parametrize(
    ("fail", "text"),
    [
        (literal, "TerminalError: the region does not exist. The controller gadget waits for a change"),
        (formatted, "TerminalError: {PASSWORD} is refused. The controller"),
        (quoted_by_python, "ValueError. The controller gadget will try again"),
        (quoted_by_the_server, "Invalid (metadata.labels)."),
        (missing, 'NotFound: configmaps "c" not found.'),
        (not_in_the_cache, "NotFound: ConfigMap 'c' not found in namespace '"),
        (outside_the_cache, "WiringError: the cache holds ConfigMap only in "),
        (unknown_in_a_patch, "Invalid (status.extra): the installed CRD lacks the field"),
        (unknown_in_an_update, "BadRequest (status.extra): the installed CRD lacks the field"),
        (unknown_in_an_apply, "ServerError (status.extra): the installed CRD lacks the field"),
    ],
)
async def test_an_event_says_what_failed_and_quotes_no_value(events_of, fail, text):
    (event,) = await events_of(fail)
    assert event.reason == "ReconcileFailed" and event.message.startswith(text) and PASSWORD not in event.message


@pytest.mark.parametrize(
    ("fail", "times", "counts"), [(quoted_by_python, 5, [5]), (conflict, 3, []), (conflict, 5, [2])]
)
async def test_repeats_are_counted_and_a_passing_conflict_is_not(events_of, fail, times, counts):
    assert [event.count for event in await events_of(fail, times)] == counts


async def test_a_failure_on_an_event_makes_no_event(manager, client, namespace, gadgets):
    seen = []

    async def reconcile(request):
        seen.append(request)
        raise ctrlrt.TerminalError

    manager.controller(Event).complete(reconcile)
    async with manager:
        manager.recorder("test").normal(await client.create(gadget(namespace)), "Made", "made")
        await eventually(lambda: seen)
    assert [event.reason for event in await client.list(Event, namespace=namespace)] == ["Made"]


@pytest.mark.parametrize(
    ("about", "handling", "reasons"),
    [("g", False, ["Own"]), ("other", True, ["Own"]), ("other", False, ["Own", "ReconcileFailed"])],
)
async def test_a_failure_that_the_reconciler_reports_is_not_doubled(
    manager, client, namespace, gadgets, about, handling, reasons
):
    recorder = manager.recorder("test")

    async def reconcile(obj):
        subject = obj if about == "g" else gadget(namespace, about)
        if not handling:
            recorder.warning(subject, "Own", "down")
        try:
            raise ctrlrt.TerminalError
        except ctrlrt.Error:
            if handling:
                recorder.warning(subject, "Own", "down")
            raise

    manager.controller(Gadget).complete_with_object(reconcile)
    async with manager:
        await client.create(gadget(namespace))
        await settled(manager)
    assert sorted(event.reason for event in await client.list(Event, namespace=namespace)) == reasons
