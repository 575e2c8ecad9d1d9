import pytest

import ctrlrt


def thing(name, namespace="a", api_version="example.com/v1", uid=None):
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}" if uid is None else uid}
    return ctrlrt.Unstructured(api_version=api_version, kind="Thing", metadata=metadata)


def uids(obj):
    return [reference.uid for reference in obj.metadata.owner_references]


def test_a_controller_reference_blocks_deletion_and_excludes_another():
    child, owner = thing("child"), thing("owner")
    ctrlrt.set_controller_reference(child, owner)
    for other in (thing("other"), thing("owner", api_version="other.example.com/v1")):
        with pytest.raises(ctrlrt.AlreadyOwned, match="Thing a/child is already controlled by Thing owner"):
            ctrlrt.set_controller_reference(child, other)
    assert child.to_dict()["metadata"]["ownerReferences"] == [
        {"apiVersion": "example.com/v1", "kind": "Thing", "name": "owner", "uid": "uid-owner"}
        | {"controller": True, "blockOwnerDeletion": True}
    ]
    assert ctrlrt.is_controlled_by(child, owner)
    assert not ctrlrt.is_controlled_by(child, thing("owner", uid="re-created"))


def test_a_reference_is_replaced_in_place_whatever_its_version_or_uid():
    child = thing("child")
    for name in "xyz":
        ctrlrt.set_owner_reference(child, thing(name))
    assert ctrlrt.controller_of(child) is None
    ctrlrt.set_controller_reference(child, thing("y", api_version="example.com/v2", uid="new"))
    assert uids(child) == ["uid-x", "new", "uid-z"]
    assert ctrlrt.remove_owner_reference(child, thing("y"))
    assert not ctrlrt.remove_owner_reference(child, thing("y"))
    assert uids(child) == ["uid-x", "uid-z"]


def test_a_cluster_scoped_owner_can_own_anything():
    for child in (thing("child"), thing("child", namespace="")):
        ctrlrt.set_controller_reference(child, thing("owner", namespace=""))
        assert uids(child) == ["uid-owner"]


@pytest.mark.parametrize("link", [ctrlrt.set_controller_reference, ctrlrt.set_owner_reference])
@pytest.mark.parametrize(
    ("namespace", "uid", "cause"), [("b", "u", "its namespace"), ("", "u", "its namespace"), ("a", "", "no uid")]
)
def test_a_reference_that_the_garbage_collector_could_not_follow_is_refused(link, namespace, uid, cause):
    child = thing("child", namespace)
    with pytest.raises(ValueError, match=cause):
        link(child, thing("owner", uid=uid))
    assert uids(child) == []
