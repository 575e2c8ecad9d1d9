import msgspec
import pytest

from ctrlrt._objects.edits import Edits
from ctrlrt._objects.envelope import parts_of
from ctrlrt._objects.resource import decode
from ctrlrt.api.core.v1 import Pod


def pod(phase, **metadata):
    document = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", **metadata}, "status": {"phase": phase}}
    return msgspec.json.encode(document)


@pytest.mark.parametrize("read", [{}, {"managedFields": [{"manager": "old"}]}], ids=["cached", "live"])
def test_a_status_write_keeps_an_unsaved_edit_of_the_managed_fields(read):
    obj = decode(Pod, pod("Pending", resourceVersion="1", **read))
    obj.status.phase, obj.metadata.managed_fields = "Running", [{"manager": "mine"}]
    edits, reply = Edits(obj), pod("Running", resourceVersion="2", managedFields=[{"manager": "new"}])
    assert not edits.absorb_version(reply, parts_of(reply))
    edits.absorb(reply, "status")
    assert obj.to_dict()["metadata"] == {"name": "p", "resourceVersion": "2", "managedFields": [{"manager": "mine"}]}
