import pydantic
import pytest

import ctrlrt
from tests.kinds import Gadget, StrictGadget, gadget

pytestmark = pytest.mark.usefixtures("gadgets")


async def test_what_a_write_returns_is_the_servers_object_and_shares_nothing_with_its_argument(client, namespace):
    obj = await client.create(gadget(namespace, color="red"))
    obj.status.note = "saved"
    written = await client.patch_status(obj)
    obj.spec.color, obj.status.note, obj.metadata.managed_fields[0].manager = "blue", "unsaved", "nobody"
    assert written == await client.get(Gadget, obj.metadata.name, namespace=namespace)


@pytest.mark.parametrize("guarded", [True, False])
async def test_a_reply_that_does_not_fit_fails_the_write_itself(client, namespace, guarded):
    class Spec(ctrlrt.Model):
        color: int = 0

    class Narrow(Gadget):
        spec: Spec = Spec()

    metadata = (await client.create(gadget(namespace, color="red"))).metadata
    with pytest.raises(ctrlrt.DecodeError):
        await client.patch(Narrow(metadata=metadata), {"metadata": {"labels": {"a": "b"}}}, guarded=guarded)


async def test_a_status_that_was_saved_but_does_not_fit_fails_the_write_itself(client, namespace):
    class Status(ctrlrt.Model):
        note: str = pydantic.Field("", max_length=3)

    class Narrow(Gadget):
        status: Status = Status()

    obj = await client.create(Narrow(metadata=gadget(namespace).metadata))
    obj.status.note = "too long"
    with pytest.raises(ctrlrt.DecodeError, match=r"status\.note"):
        await client.patch_status(obj)


async def test_an_unsaved_edit_does_not_hide_that_a_reply_does_not_fit(client, namespace):
    obj = await client.create(StrictGadget(metadata=gadget(namespace).metadata))
    obj.spec.size = 2
    with pytest.raises(ctrlrt.DecodeError, match=r"spec\.size"):
        await client.patch(obj, {"spec": {"size": "large"}})
