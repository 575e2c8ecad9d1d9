"""Reviews that a real API server would not send, and handlers that go wrong."""

import base64
import json

import anyio.lowlevel
import pytest

import ctrlrt
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.webhook._reviews import Reviews
from examples import versions
from examples.versions import OldSchedule, Schedule

GOOD = {"apiVersion": "example.com/v2", "kind": "Schedule", "metadata": {"name": "s"}, "spec": {"hour": 1}}
BROKEN = {**GOOD, "spec": {"hour": "hunter2"}}


async def review(manager, path, request):
    reviews = Reviews(manager._webhook_server.registry, manager.metrics, anyio.lowlevel.checkpoint)
    _, body = await reviews.answer(path, "application/json", json.dumps({"request": {"uid": "u", **request}}).encode())
    assert b"hunter2" not in body
    response = json.loads(body)["response"]
    assert response["uid"] == "u"
    return response


async def admit(handler, role="defaulting", **request):
    manager = ctrlrt.Manager()
    getattr(manager.webhooks, role)(Schedule, handler, path="/hook")
    kind = {"group": "example.com", "version": "v2", "kind": "Schedule"}
    return await review(manager, "/hook", {"kind": kind, "operation": "CREATE", "object": GOOD, **request})


async def set_owner(admission):
    admission.object.spec.owner = "me"


async def test_defaulting_patches_only_what_the_handler_changed():
    obj = {**GOOD, "spec": {"hour": 1.0, "unknown": {"a": None}}, "status": None}
    patch = json.loads(base64.b64decode((await admit(set_owner, object=obj))["patch"]))
    assert patch == [{"op": "add", "path": "/spec/owner", "value": "me"}]


async def test_defaulting_skips_deletions_and_validation_never_patches():
    assert await admit(set_owner, operation="DELETE", object=None, oldObject=GOOD) == {"uid": "u", "allowed": True}
    assert await admit(set_owner, "validating") == {"uid": "u", "allowed": True}


async def test_a_broken_stored_object_can_be_mended():
    assert (await admit(set_owner, operation="UPDATE", oldObject=BROKEN))["allowed"]


async def crash(admission):
    raise KeyError("hunter2")


async def say_no(admission):
    return False


@pytest.mark.parametrize(
    ("handler", "request_", "code"),
    [
        (set_owner, {"object": BROKEN}, 400),
        (set_owner, {"object": None}, 400),
        (set_owner, {"kind": {"version": "v1", "kind": "Pod"}}, 400),
        (set_owner, {"operation": "CONNECT"}, 400),
        (versions.validate, {"object": {**GOOD, "spec": {"hour": 24}}}, 403),
        (crash, {}, 500),
        (say_no, {}, 500),
    ],
)
async def test_each_refusal_has_its_code(handler, request_, code):
    response = await admit(handler, "validating", **request_)
    assert (response["allowed"], response["status"]["code"]) == (False, code)


async def convert(obj, desired, downgrade=versions.downgrade):
    class Newest(Schedule, api_version="example.com/v3", kind="Schedule"):
        pass

    manager = ctrlrt.Manager()
    manager.webhooks.conversion(OldSchedule, Schedule, to_hub=versions.upgrade, from_hub=downgrade)
    manager.webhooks.conversion(
        Newest, Schedule, to_hub=lambda new: Schedule(spec=new.spec), from_hub=lambda hub: Newest(spec=hub.spec)
    )
    return await review(manager, "/convert", {"desiredAPIVersion": desired, "objects": [obj]})


async def test_two_spokes_convert_by_way_of_the_hub_and_keep_their_metadata():
    def downgrade(hub):
        old = versions.downgrade(hub)
        old.metadata.annotations["added"] = "yes"
        return old

    metadata = {"name": "s", "uid": "1", "annotations": {"kept": "yes"}, "fromTheFuture": 1}
    response = await convert(
        {**GOOD, "apiVersion": "example.com/v3", "metadata": metadata}, "example.com/v1", downgrade
    )
    (converted,) = response["convertedObjects"]
    assert converted["metadata"] == {**metadata, "annotations": {"kept": "yes", "added": "yes"}}
    assert (converted["apiVersion"], converted["spec"]["minuteOfDay"]) == ("example.com/v1", 60)


@pytest.mark.parametrize(("whole", "labels"), [(False, {"a": "1", "b": "2"}), (True, {"b": "2"})])
async def test_only_a_converter_that_passes_all_the_metadata_on_can_drop_a_label(whole, labels):
    def downgrade(hub):
        old = versions.downgrade(hub)
        old.metadata = hub.metadata.model_copy(deep=True) if whole else ObjectMeta(name=hub.metadata.name)
        old.metadata.labels.pop("a", None)
        return old

    metadata = {"name": "s", "uid": "1", "labels": {"a": "1", "b": "2"}}
    response = await convert({**GOOD, "metadata": metadata}, "example.com/v1", downgrade)
    assert response["convertedObjects"][0]["metadata"] == {**metadata, "labels": labels}


@pytest.mark.parametrize(
    ("obj", "version", "downgrade", "message"),
    [
        (BROKEN, "v1", versions.downgrade, "spec.hour"),
        (GOOD, "v9", versions.downgrade, "no conversion"),
        ({}, "v1", versions.downgrade, "no apiVersion"),
        (GOOD, "v1", lambda hub: hub, "TypeError"),
    ],
)
async def test_a_conversion_that_fails_converts_nothing(obj, version, downgrade, message):
    response = await convert(obj, f"example.com/{version}", downgrade)
    assert message in response["result"]["message"] and "convertedObjects" not in response


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda hooks: [hooks.validating(Schedule, crash) for _ in "ab"], "two webhooks have the path"),
        (lambda hooks: hooks.defaulting(Schedule, crash, operations=["DELETE"]), "operations is a list"),
        (lambda hooks: hooks.validating(Schedule, crash, object_selector={"a": "b"}), "LabelSelector"),
        (lambda hooks: hooks.validating(Schedule, crash, timeout=60), "1 to 30"),
        (lambda hooks: hooks.validating(Schedule, crash, path="/a?b"), "path is a slash"),
        (lambda hooks: hooks.validating(Schedule, versions.upgrade), "must be async"),
        (lambda hooks: hooks.conversion(Schedule, Schedule, to_hub=crash, from_hub=crash), "not two versions"),
    ],
)
def test_a_wiring_mistake_is_named(mistake, message):
    with pytest.raises(ctrlrt.WiringError, match=message):
        mistake(ctrlrt.Manager().webhooks)
