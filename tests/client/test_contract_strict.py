"""A field that the server would drop fails the write."""

import pytest

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import Secret
from ctrlrt.testing import eventually
from tests.client.contract import *  # noqa: F403
from tests.client.contract import Gadget, GadgetSpec, GadgetStatus


class NewerSpec(GadgetSpec):
    shape: str = ""


class NewerStatus(GadgetStatus):
    job_id: str = ""


class Newer(Gadget):
    spec: NewerSpec = NewerSpec()
    status: NewerStatus = NewerStatus()


@pytest.mark.parametrize(
    ("verb", "error"),
    [
        ("patch", ctrlrt.Invalid),
        ("patch_status", ctrlrt.Invalid),
        ("update", ctrlrt.BadRequest),
        ("update_status", ctrlrt.BadRequest),
    ],
)
async def test_the_error_names_the_field_and_the_cure(client, new, verb, error):
    obj = await client.create(new(Newer, spec={"color": "private"}))
    if "status" in verb:
        obj.status.job_id, field = "1", "status.jobId"
    else:
        obj.spec.shape, field = "round", "spec.shape"
    with pytest.raises(error, match=f'"{field}".*CRD gadgets.contract.example.com is up to date') as raised:
        await getattr(client, verb)(obj)
    assert [cause.field for cause in raised.value.causes] == [field]
    assert "private" not in str(raised.value)
    saved = await getattr(client, verb)(obj, field_validation="Warn")
    assert (saved.spec.shape, saved.status.job_id) == ("", "")


@pytest.mark.parametrize("verb", ["create", "apply", "ensure"])
async def test_a_new_object_is_not_made_without_the_field(client, new, namespace, verb):
    with pytest.raises(ctrlrt.ApiError, match=r'"spec.shape".*is up to date'):
        await getattr(client, verb)(new(Newer, spec={"shape": "round"}))
    assert await client.find(Gadget, "a", namespace=namespace) is None


async def test_all_of_a_request_is_checked(client, new):
    with pytest.raises(ctrlrt.BadRequest, match=r"status\.jobId"):
        await client.create(new(Newer, status={"jobId": "1"}))
    with pytest.raises(ctrlrt.Invalid, match=r"metadata\.lables"):
        await client.patch(await client.create(new(Gadget)), {"metadata": {"lables": {"a": "b"}}})
    document = new(Deployment).to_dict() | {
        "spec": {"template": {"spec": {"containers": [{"name": "a", "imag": "b"}]}}}
    }
    with pytest.raises(ctrlrt.BadRequest, match=r"containers\[0\]\.imag.*version of Kubernetes"):
        await client.create(ctrlrt.Unstructured.from_dict(document))


@pytest.mark.parametrize("verb", ["create", "update", "patch", "apply"])
async def test_a_secrets_error_names_the_field_and_no_value(real, new, verb):
    document = new(Secret).to_dict() | {"stringData": {"key": "hunter2"}}
    if verb in ("update", "patch"):
        await real.create(ctrlrt.Unstructured.from_dict(document))
    secret = ctrlrt.Unstructured.from_dict(document | {"strngData": {"key": "hunter2"}})
    with pytest.raises(ctrlrt.ApiError, match=r'unknown field "strngData".*Check the spelling') as raised:
        await (
            real.patch(secret, {"strngData": {"key": "hunter2"}}) if verb == "patch" else getattr(real, verb)(secret)
        )
    shown = repr((raised.value, raised.value.causes, raised.value.__context__))
    assert "hunter2" not in shown and "aHVudGVyMg" not in shown


class Slot(ctrlrt.Model):
    name: str = ""


class WideSlot(Slot):
    width: int = 0


class Rack(ctrlrt.Resource, api_version="shrinking.example.com/v1"):
    slots: list[Slot] = []


class WideRack(ctrlrt.Resource, api_version="shrinking.example.com/v1", kind="Rack"):
    slots: list[WideSlot] = []


async def test_a_field_that_the_crd_has_lost_blocks_only_those_who_set_it(real, new, control_plane):
    control_plane.install_crds([ctrlrt.crd_for(WideRack)])
    racks = {name: await real.create(new(WideRack, name, slots=[{"name": "a", "width": 2}])) for name in "abcd"}
    await real.apply(ctrlrt.Unstructured.from_dict(ctrlrt.crd_for(Rack)), force=True)

    async def is_lost():
        probe = await real.create(new(WideRack, "probe", slots=[{"width": 1}]), dry_run=True, field_validation="Ignore")
        return not probe.slots[0].width

    await eventually(is_lost)
    for write, rack in (real.update, racks["a"]), (real.patch, racks["b"]):
        rack.slots.insert(0, WideSlot(name="new"))
        with pytest.raises(ctrlrt.ApiError, match="width"):
            await write(rack, field_validation="Strict")
        assert (await write(rack)).to_dict()["slots"] == [{"name": "new"}, {"name": "a"}]
    await real.add_finalizer(racks["c"], "example.com/keep")
    await real.remove_finalizer(racks["c"], "example.com/keep")
    racks["d"].slots[0].width = 3
    with pytest.raises(ctrlrt.Invalid, match="width"):
        await real.patch(racks["d"])
