"""An object that does not fit its model can be deleted and mended, and holds up no other."""

import asyncio
from contextlib import suppress

import pytest

import ctrlrt
from ctrlrt import handlers, predicates
from ctrlrt.api.core.v1 import ConfigMap, Event
from ctrlrt.testing import eventually
from ctrlrt.webhook import Denied
from tests.kinds import Gadget, StrictGadget, config_map, gadget, names

OURS, THEIRS = "example.com/ours", "example.com/theirs"

pytestmark = pytest.mark.usefixtures("gadgets")


@pytest.fixture
async def unfit(client, namespace):
    return await client.create(gadget(namespace, finalizers=[OURS], size="hunter2", color="red"))


async def nothing(_):
    pass


async def is_gone(client, obj):
    return await client.find(Gadget, obj.metadata.name, namespace=obj.metadata.namespace) is None


def finalize(manager, cleanup):
    builder = manager.controller(StrictGadget, predicates=[predicates.generation_changed])
    builder.complete_with_object(nothing, finalizer=ctrlrt.Finalizer(OURS, cleanup))


async def test_the_cleanup_reads_and_writes_the_fields_that_fit(manager, client, unfit):
    seen = []

    async def cleanup(obj):
        obj.status.note = obj.spec.color
        await manager.client.patch_status(obj)
        obj.metadata.labels["a"] = "b"
        await manager.client.update(obj)
        seen.append(await client.get(Gadget, "g", namespace=obj.metadata.namespace))

    finalize(manager, cleanup)
    async with manager:
        await client.delete(unfit)
        await eventually(lambda: is_gone(client, unfit))
    assert [(obj.status.note, obj.metadata.labels, obj.spec.size) for obj in seen] == [("red", {"a": "b"}, "hunter2")]


@pytest.mark.parametrize("caught", [(), (Exception,)])
async def test_a_cleanup_that_needs_a_broken_field_waits_for_its_mending(manager, client, namespace, unfit, caught):
    sizes = []

    async def cleanup(obj):
        with suppress(*caught):
            sizes.append(obj.spec.size)

    finalize(manager, cleanup)
    async with manager:
        await client.delete(unfit)
        event, *_ = await eventually(lambda: client.list(Event, namespace=namespace, fields="reason=CleanupBlocked"))
        assert OURS in event.message and "correct spec.size: " in event.message and "hunter2" not in event.message
        assert not await is_gone(client, unfit)
        await client.patch(unfit, {"spec": {"size": 2}}, guarded=False)
        await eventually(lambda: is_gone(client, unfit))
    assert sizes == [2]


@pytest.mark.parametrize("index", [lambda obj: [obj.spec.color], lambda obj: [obj.spec.color, str(obj.spec.size)]])
async def test_only_a_handlers_list_goes_on_without_it(manager, client, namespace, unfit, index):
    woken, later, returned = [], [], asyncio.Event()

    def look_up(color):
        return manager.client.list(StrictGadget, namespace=namespace, index=("color", color))

    async def outlive():
        await returned.wait()
        await look_up("red")

    async def users(metadata):
        later.append(asyncio.create_task(outlive()))
        return [ctrlrt.Request(namespace=namespace, name=name) for name in names(await look_up(metadata.name))]

    async def reconcile(request):
        with pytest.raises(ctrlrt.DecodeError):
            await look_up("red")
        woken.append(request.name)

    await client.create(gadget(namespace, "good", color="red"))
    await client.create(config_map(namespace, "red"))
    manager.cache.add_index(StrictGadget, "color", index)
    manager.controller(None, name="c").watches(ConfigMap, handlers.map_metadata(users)).complete(reconcile)
    async with manager:
        await eventually(lambda: woken == ["good"])
        returned.set()
        for task in later:
            with pytest.raises(ctrlrt.DecodeError):
                await task


async def test_a_look_up_fails_only_if_the_object_may_belong_to_it(manager, unfit):
    manager.cache.add_index(StrictGadget, "color", lambda obj: [obj.spec.color])
    manager.cache.add_index(StrictGadget, "size", lambda obj: [str(obj.spec.size)])
    async with manager:
        assert await manager.client.list(StrictGadget, index=("color", "blue")) == []
        with pytest.raises(ctrlrt.DecodeError):
            await manager.client.list(StrictGadget, index=("size", "5"))


def hooks(validate, operations=("CREATE", "UPDATE")):
    async def default(admission):
        admission.object.metadata.labels["defaulted"] = "yes"

    def setup(manager):
        manager.webhooks.defaulting(StrictGadget, default)
        manager.webhooks.validating(StrictGadget, validate, operations=operations)

    return setup


async def no_change(admission):
    if admission.object.spec.size > 5 or (admission.old and admission.old.spec != admission.object.spec):
        raise Denied("the spec is small and fixed")


async def test_webhooks_let_a_finalizer_go_and_nothing_with_it(unfit, start, client):
    await start(hooks(no_change))
    await client.delete(unfit)
    for patch in (
        {"metadata": {"finalizers": [], "labels": {"a": "b"}}},
        {"metadata": {"finalizers": []}, "spec": {"color": "blue"}},
        {"metadata": {"finalizers": [THEIRS]}},
    ):
        with pytest.raises(ctrlrt.BadRequest, match=r"spec\.size"):
            await client.patch(unfit, patch, guarded=False)
    await client.remove_finalizer(unfit, OURS)
    assert await is_gone(client, unfit)


async def test_a_mending_edit_passes_webhooks_under_all_their_other_rules(unfit, start, client):
    await start(hooks(no_change))
    for spec in {"size": 2, "color": "blue"}, {"size": 6}:
        with pytest.raises(ctrlrt.Forbidden, match="small and fixed"):
            await client.patch(unfit, {"spec": spec})
    assert (await client.patch(unfit, {"spec": {"size": 2}})).spec.size == 2


async def test_a_handler_still_judges_deletion_and_release_by_the_fields_that_fit(unfit, start, client, namespace):
    async def keep_red(admission):
        if admission.object.spec.color == "red":
            raise Denied("red stays")

    blue = await client.create(gadget(namespace, "blue", finalizers=[OURS], size="x", color="blue"))
    await start(hooks(keep_red, ["UPDATE", "DELETE"]))
    with pytest.raises(ctrlrt.Forbidden, match="red stays"):
        await client.delete(unfit)
    with pytest.raises(ctrlrt.Forbidden, match="red stays"):
        await client.remove_finalizer(unfit, OURS)
    await client.remove_finalizer(blue, OURS)
    await client.delete(blue)
    assert await is_gone(client, blue)


async def test_a_guard_that_needs_a_broken_field_is_not_bypassed(unfit, start, client):
    await start(hooks(no_change, ["UPDATE", "DELETE"]))
    with pytest.raises(ctrlrt.BadRequest, match=r"spec\.size"):
        await client.delete(unfit)
