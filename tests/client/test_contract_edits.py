"""What a write sends and what it does to its argument, with the real API server and with the fake client."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from tests.client.contract import *  # noqa: F403 (the fixtures)
from tests.client.contract import Gadget, meddle, read

FREE_FORM = {"null": None, "map": {}, "list": [], "text": "", "zero": 0, "no": False, "deep": [{"null": None}]}


class ColorOnly(ctrlrt.Model):
    color: str | None = None


class PartialGadget(ctrlrt.Resource, api_version="contract.example.com/v1", kind="Gadget"):
    spec: ColorOnly = ColorOnly()


async def test_untouched_defaults_are_never_sent(client, wire, new, namespace):
    await client.create(new(Gadget, spec={"color": "red"}))
    assert wire.writes()[0].json() == {
        "apiVersion": "contract.example.com/v1",
        "kind": "Gadget",
        "metadata": {"name": "a", "namespace": namespace},
        "spec": {"color": "red"},
    }


@pytest.mark.parametrize("verb", ["update", "patch"])
async def test_unknown_fields_nulls_and_empty_values_survive_a_write(client, new, verb):
    whole = await client.create(new(Gadget, spec={"color": "red", "tags": ["x"], "values": FREE_FORM}))
    partial = await read(client, new(PartialGadget))
    partial.spec.color = "blue"
    await getattr(client, verb)(partial)
    spec = (await read(client, whole)).spec
    assert (spec.color, spec.tags, spec.values) == ("blue", ["x"], FREE_FORM)


async def test_a_patch_is_the_difference_or_nothing(client, wire, new):
    obj = await client.create(new(Gadget, spec={"color": "red", "tags": ["x"]}))
    wire.requests.clear()
    obj.spec.color = "red"
    assert await client.patch(obj) == await client.patch_status(obj) == obj
    assert wire.requests == []
    version = obj.metadata.resource_version
    obj.spec.color = None
    obj.metadata.labels["edited"] = "in-place"
    await client.patch(obj)
    await client.patch(obj)
    [sent] = wire.requests
    assert sent.content_type == "application/merge-patch+json"
    assert sent.json() == {
        "metadata": {"labels": {"edited": "in-place"}, "resourceVersion": version},
        "spec": {"color": None},
    }
    assert "color" not in (await read(client, obj)).to_dict()["spec"]


async def test_a_null_is_set_by_a_guarded_json_patch(client, wire, new):
    obj = await client.create(new(Gadget, spec={"values": {"a/b~": 1}}))
    stale = obj.model_copy(deep=True)
    for each in (obj, stale):
        each.spec.values |= {"a/b~": None, **FREE_FORM}
    assert (await client.patch(obj)).spec.values == {"a/b~": None, **FREE_FORM}
    assert wire.writes()[-1].content_type == "application/json-patch+json"
    with pytest.raises(ctrlrt.Conflict):
        await client.patch(stale)


async def test_an_object_that_was_never_read_patches_only_what_it_names(client, new):
    stored = await client.create(new(Gadget, metadata={"labels": {"keep": "me"}}, spec={"tags": ["x"]}))
    patched = await client.patch(new(Gadget, spec={"color": "red"}))
    assert (patched.metadata.labels, patched.spec.tags, patched.spec.color) == ({"keep": "me"}, ["x"], "red")
    # A JSON patch from nothing would replace all of `spec` and `metadata`.
    with pytest.raises(ValueError, match="null"):
        await client.patch(new(Gadget, spec={"values": {"k": None}}))
    assert await read(client, stored) == patched


@pytest.mark.parametrize("verb", ["update", "patch"])
@pytest.mark.parametrize("order", [("", "_status"), ("_status", "")])
async def test_a_guarded_write_updates_its_argument_and_keeps_the_other_half(client, new, verb, order):
    obj = await client.create(new(Gadget, spec={"color": "red"}))
    spec, status = obj.spec, obj.status
    spec.color, status.phase = "blue", "Ready"
    for suffix in order:
        saved = await getattr(client, verb + suffix)(obj)
        assert obj.metadata.resource_version == saved.metadata.resource_version
        assert (obj.spec.color, obj.status.phase) == ("blue", "Ready")
    assert obj == saved == await read(client, obj)
    assert obj.spec is spec and obj.status is status


async def test_create_updates_its_argument_and_keeps_the_status_for_later(client, new):
    obj = new(Gadget, status={"phase": "Ready"})
    created = await client.create(obj)
    assert (obj.metadata.uid, obj.status.phase, created.status.phase) == (created.metadata.uid, "Ready", None)
    assert (await client.patch_status(obj)).status.phase == "Ready"


async def test_an_explicit_patch_keeps_unsaved_edits(client, new):
    obj = await client.create(new(Gadget, spec={"color": "red"}))
    obj.spec.color = "blue"
    await client.add_finalizer(obj, "example.com/ours")
    assert (await read(client, obj)).spec.color == "red"
    saved = await client.patch(obj)
    assert (saved.spec.color, saved.metadata.finalizers) == ("blue", ["example.com/ours"])


async def test_an_unguarded_patch_merges_and_lends_no_resource_version(client, new):
    stale = await client.create(new(data={"a": "1"}))
    await meddle(client, stale, {"data": {"theirs": "2"}})
    stale.data["a"] = "3"
    unsent = stale.model_copy(deep=True)
    assert (await client.patch(stale, guarded=False)).data == {"a": "3", "theirs": "2"}
    assert stale == unsent
    with pytest.raises(ctrlrt.Conflict):
        await client.update(stale)


@pytest.mark.parametrize("verb", ["apply", "ensure"])
async def test_apply_and_ensure_leave_their_argument_alone(client, new, verb):
    obj = new(data={"k": "v"})
    assert (await getattr(client, verb)(obj)).metadata.uid
    assert obj.to_dict() == new(data={"k": "v"}).to_dict()


async def test_bare_metadata_can_be_patched_and_deleted_but_not_updated(client, new, namespace):
    whole = await client.create(new(data={"k": "v"}))
    bare = await client.get(ConfigMap, "a", namespace=namespace, metadata_only=True)
    bare.metadata.labels["l"] = "1"
    with pytest.raises(ctrlrt.WiringError, match="would erase"):
        await client.update(bare)
    assert "data" not in (await client.patch(bare)).to_dict() | bare.to_dict()
    stored = await read(client, whole)
    assert (stored.data, stored.metadata.labels) == ({"k": "v"}, {"l": "1"})
    await client.delete(bare, guarded=True)
    assert await client.list(ConfigMap, namespace=namespace) == []


async def test_create_or_update(client, wire, new):
    async def converge(color, phase):
        async def mutate(gadget):
            gadget.spec.color, gadget.status.phase = color, phase

        wire.requests.clear()
        saved, outcome = await client.create_or_update(new(Gadget), mutate)
        assert (saved.spec.color, saved.status.phase) == (color, phase)
        assert saved == await read(client, saved)
        return outcome, len(wire.writes())

    assert await converge("red", "New") == ("created", 2)
    await meddle(client, new(Gadget), {"spec": {"tags": ["theirs"]}})
    assert await converge("red", "New") == ("unchanged", 0)
    assert await converge("blue", "New") == ("updated", 1)
    assert await converge("blue", "Ready") == ("updated", 1)
    assert (await read(client, new(Gadget))).spec.tags == ["theirs"]
    with pytest.raises(ValueError, match="must not change"):
        await client.create_or_update(new(Gadget), lambda gadget: setattr(gadget.metadata, "name", "b"))
