"""A write sends only edits as changes, with the real API server and with the fake client."""

from datetime import UTC, datetime
from typing import Annotated

import pydantic
import pytest

import ctrlrt
from ctrlrt._objects.edits import Edits
from ctrlrt._objects.resource import decode
from ctrlrt.api.core.v1 import ConfigMap, ResourceQuota, ResourceQuotaSpec, Secret
from ctrlrt.api.meta.v1 import Condition, ObjectMeta
from ctrlrt.testing import FakeClient
from tests.client.contract import *  # noqa: F403 (the fixtures)
from tests.client.contract import read


class Step(ctrlrt.Model):
    name: str
    wait: ctrlrt.Duration | None = None
    weight: float = 0.5


class Limits(ctrlrt.Model):
    retries: int = 3


class DialSpec(ctrlrt.Model):
    weight: float = 0.5
    ttl: ctrlrt.Duration | None = None
    limits: Limits = Limits()
    steps: list[Step] = []
    by_name: Annotated[list[Step], pydantic.AfterValidator(lambda steps: sorted(steps, key=lambda s: s.name))] = []
    zones: set[str] = set()


class DialStatus(ctrlrt.Model):
    phase: str = "Pending"
    count: int = 0
    seen: ctrlrt.Time | None = None
    steps: list[Step] = []
    conditions: list[Condition] = []


class Dial(ctrlrt.Resource, api_version="untouched.example.com/v1"):
    spec: DialSpec = DialSpec()
    status: DialStatus = DialStatus()


@pytest.fixture(scope="module")
def crds(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Dial)])


@pytest.fixture(params=["real", "fake"])
def client(request):
    return FakeClient(kinds=[Dial]) if request.param == "fake" else request.getfixturevalue("real")


@pytest.fixture
def stored(client, namespace):
    """Stores a Dial as it is spelt here, and reads it through the model."""

    async def store(**spec):
        metadata = {"name": "a", "namespace": namespace}
        await client.create(
            ctrlrt.Unstructured(api_version=Dial.gvk.api_version, kind="Dial", metadata=metadata, spec=spec)
        )
        return await client.get(Dial, "a", namespace=namespace)

    return store


async def spec_of(client, dial):
    return (await client.get(Dial.gvk, "a", namespace=dial.metadata.namespace))["spec"]


async def test_an_update_of_a_label_leaves_the_spec_and_the_generation(client, wire, stored):
    dial = await stored(weight=2, ttl="1h", steps=[{"name": "a", "wait": "90s", "weight": 1}], zones=["b", "c", "a"])
    spec = await spec_of(client, dial)
    for value in "12":
        dial.metadata.labels["round"] = value
        assert (await client.update(dial)).metadata.generation == 1
        assert repr(wire.writes()[-1].json()["spec"]) == repr(spec)


@pytest.mark.parametrize("verb", ["update", "patch"])
async def test_an_edited_list_keeps_the_spelling_of_its_other_values(client, stored, verb):
    waits = {"gone": "3600s", "edited": "60m", "moved": "1h"}
    dial = await stored(ttl="1h", steps=[{"name": name, "wait": wait} for name, wait in waits.items()])
    _, edited, moved = dial.spec.steps
    edited.weight = 0.25
    dial.spec.steps = [Step(name="new", wait=ctrlrt.Duration(5)), moved, edited]
    await getattr(client, verb)(dial)
    spec = await spec_of(client, dial)
    assert spec["ttl"] == "1h"
    assert [tuple(step[key] for key in ("name", "wait", "weight")) for step in spec["steps"]] == [
        ("new", "5s", 0.5),
        ("moved", "1h", 0.5),
        ("edited", "60m", 0.25),
    ]


@pytest.mark.parametrize("verb", ["update", "patch"])
async def test_edits_hit_the_right_items_of_lists_that_the_model_reorders(client, stored, verb):
    dial = await stored(byName=[{"name": "b", "wait": "2h"}, {"name": "a", "wait": "1h"}], zones=["z", "y", "x"])
    dial.spec.by_name[0].weight = 0.25
    dial.spec.zones.remove("x")
    spec = (await getattr(client, verb)(dial)).spec
    assert [(step.name, step.wait, step.weight) for step in spec.by_name] == [("a", 3600, 0.25), ("b", 7200, 0.5)]
    assert spec.zones == {"y", "z"}


async def test_an_equal_new_spec_or_status_is_no_change(client, wire, new):
    def build(dial):
        dial.spec = DialSpec(weight=2, steps=[Step(name="a")])
        dial.status = DialStatus(count=1, steps=[Step(name="a")])

    assert (await client.create_or_update(new(Dial), build))[1] == "created"
    wire.requests.clear()
    assert (await client.create_or_update(new(Dial), build))[1] == "unchanged"
    build(dial := await read(client, new(Dial)))
    await client.patch(dial)
    await client.patch_status(dial)
    assert wire.writes() == []
    dial.status = DialStatus()
    assert (await client.patch_status(dial)).status == DialStatus()


async def test_equal_quantities_and_empty_maps_of_a_built_in_kind_are_no_change(client, wire, new):
    quota = await client.create(new(ResourceQuota, spec={"hard": {"cpu": "500m"}}))
    quota.spec = ResourceQuotaSpec(hard={"cpu": ctrlrt.Quantity("0.5")}, scopes=[])
    quota.metadata.labels = {}
    await client.patch(quota)
    assert len(wire.writes()) == 1


async def test_an_empty_list_can_be_set_and_removed(client, stored):
    dial = await stored()
    dial.spec.steps = []
    assert (await client.patch(dial)).to_dict()["spec"]["steps"] == []
    del dial.spec.steps
    assert "steps" not in (await client.patch(dial)).to_dict()["spec"]


async def test_a_held_status_outlives_the_crds_defaults(client, new):
    dial = new(Dial)
    spec, status, conditions = dial.spec, dial.status, dial.status.conditions
    await client.create(dial)
    for count, write in enumerate([client.patch_status, client.update_status, client.patch_status], 1):
        await client.add_finalizer(dial, f"example.com/number-{count}")
        spec.weight, status.count, status.seen = count, count, datetime.now(UTC)
        ctrlrt.set_condition(conditions, f"Step{count}", True, "Done")
        await client.patch(dial)
        saved = await write(dial)
        assert (saved.spec.weight, saved.status.count, len(saved.status.conditions)) == (count, count, count)


async def test_a_part_that_the_server_changed_is_replaced_and_its_unchanged_parts_stay(client, new):
    dial = await client.create(new(Dial, spec={"steps": [{"name": "a"}]}))
    spec, steps = dial.spec, dial.spec.steps
    await client.patch(dial, {"spec": {"weight": 2}})
    assert (spec.weight, dial.spec.weight) == (0.5, 2)
    assert dial.spec.steps is steps


async def test_apply_removes_a_key_of_string_data(client, new):
    await client.apply(new(Secret, string_data={"a": "1", "b": "2"}))
    assert (await client.apply(secret := new(Secret, string_data={"a": "1"}))).data == {"a": b"1"}
    assert secret == new(Secret, string_data={"a": "1"})


async def test_string_data_settles(client, wire, new):
    for text, expected in ("1", "created"), ("1", "unchanged"), ("2", "updated"), ("2", "unchanged"):
        secret, outcome = await client.create_or_update(new(Secret), lambda s, text=text: s.string_data.update(a=text))
        assert (outcome, secret.data, secret.string_data) == (expected, {"a": text.encode()}, {})
    secret.string_data["a"] = "2"
    await client.patch(secret)
    assert len(wire.writes()) == 2
    secret.data["a"] = b"3"
    assert (await client.patch(secret)).data == {"a": b"3"}


async def test_create_or_update_needs_a_name(client, wire, namespace):
    blank = ConfigMap(metadata=ObjectMeta(generate_name="x-", namespace=namespace))
    with pytest.raises(ValueError, match="generate_name"):
        await client.create_or_update(blank, lambda _: None)
    assert wire.writes() == []


@pytest.mark.parametrize("verb", ["update", "apply"])
async def test_an_equal_object_that_was_never_read_leaves_the_generation(client, new, verb):
    for _ in range(3):
        dial = new(Dial, spec={"weight": 2, "steps": [{"name": "a", "weight": 1}]})
        if (live := await client.find(Dial, "a", namespace=dial.metadata.namespace)) is None:
            await client.apply(dial)
            continue
        dial.metadata.resource_version = live.metadata.resource_version
        assert (await getattr(client, verb)(dial)).metadata.generation == 1


class Choice(ctrlrt.Model):
    name: str | None = None


class SignerSpec(ctrlrt.Model):
    self_signed: Choice = Choice()
    ca: Choice = Choice()


class Signer(ctrlrt.Resource, api_version="untouched.example.com/v1"):
    spec: SignerSpec = SignerSpec()


@ctrlrt.crd(partial=True)
class ForeignSigner(Signer):
    pass


@pytest.mark.parametrize(
    ("kind", "spec", "patch"),
    [
        (Signer, {}, {}),
        (ForeignSigner, {}, {"spec": {"selfSigned": None}}),
        (Signer, {"ca": {"name": "root"}}, {"spec": {"selfSigned": None, "ca": {"name": "root"}}}),
    ],
)
def test_an_empty_object_that_may_be_a_choice_is_removed(kind, spec, patch):
    signer = decode(kind, b'{"spec": {"selfSigned": {}}}')
    signer.spec = SignerSpec(**spec)
    assert ctrlrt.merge_patch(*Edits(signer).to_patch("all")) == patch
