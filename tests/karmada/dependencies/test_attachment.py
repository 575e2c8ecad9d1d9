import pytest

from ctrlrt import AlreadyOwned, PartialObjectMetadata
from ctrlrt_karmada.api.work import BINDING_ID_LABEL, ResourceBinding
from ctrlrt_karmada.dependencies.attachment import Demands, attach, new_binding, parents_of, release
from ctrlrt_karmada.dependencies.names import binding_name, depended_by_label

LABEL = "resourcebinding.karmada.io/depended-by-5bdc5c4dcf"
EAST = [{"name": "east", "replicas": 2, "newer": True}]
OURS = {"namespace": "default", "name": "nginx-deployment", "clusters": EAST}
THEIRS = {"namespace": "default", "name": "other", "clusters": [{"name": "west"}]}
RESOURCE = {
    "apiVersion": "v1",
    "kind": "Secret",
    "namespace": "default",
    "name": "a",
    "uid": "u",
    "resourceVersion": "7",
}


def binding(metadata=(), **spec):
    metadata = {"namespace": "default", "name": "a-secret", **dict(metadata)}
    return ResourceBinding.from_dict({"metadata": metadata, "spec": {"resource": RESOURCE, **spec}})


def parent(**spec):
    return binding({"name": "nginx-deployment", "labels": {BINDING_ID_LABEL: "id"}}, **{"clusters": EAST, **spec})


def secret(**metadata):
    metadata = {"namespace": "default", "name": "a", "uid": "u", "resourceVersion": "7", **metadata}
    return PartialObjectMetadata.from_dict({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})


def test_names():
    assert binding_name("ClusterRole", "a:Widget:reader") == "a.widget.reader-clusterrole"
    assert depended_by_label(parent().metadata) == (LABEL, "id")
    database = binding({"namespace": "shop", "name": "db-statefulset"})
    assert depended_by_label(database.metadata) == ("resourcebinding.karmada.io/depended-by-85cc4c445c", "")


def test_a_new_binding():
    made = new_binding([parent(propagateDeps=True, conflictResolution="Overwrite")], secret()).to_dict()
    owner = {"apiVersion": "v1", "kind": "Secret", "name": "a", "uid": "u"}
    assert made["metadata"] == {
        "namespace": "default",
        "name": "a-secret",
        "labels": {LABEL: "id"},
        "finalizers": ["karmada.io/binding-controller"],
        "ownerReferences": [{**owner, "controller": True, "blockOwnerDeletion": True}],
    }
    assert made["spec"] == {"resource": RESOURCE, "requiredBy": [OURS], "conflictResolution": "Overwrite"}


def test_a_cluster_scoped_object_is_bound_in_the_parents_namespace():
    made = new_binding([parent(clusters=[])], secret(namespace="")).to_dict()
    assert made["metadata"]["namespace"] == "default"
    assert "namespace" not in made["spec"]["resource"]
    assert made["spec"]["requiredBy"] == [{"namespace": "default", "name": "nginx-deployment"}]


@pytest.mark.parametrize(
    ("labels", "spec", "required_by", "changed"),
    [
        ({LABEL: "id"}, {"requiredBy": [OURS, THEIRS]}, [OURS, THEIRS], False),
        ({LABEL: "old"}, {"requiredBy": [OURS]}, [OURS], True),
        ({LABEL: "id"}, {"requiredBy": [THEIRS]}, [THEIRS, OURS], True),
        ({LABEL: "id"}, {"requiredBy": [{**OURS, "clusters": []}, THEIRS]}, [OURS, THEIRS], True),
        ({LABEL: "id"}, {"requiredBy": [{**OURS, "namespace": "x"}]}, [{**OURS, "namespace": "x"}, OURS], True),
        ({LABEL: "id"}, {"requiredBy": [OURS], "resource": {**RESOURCE, "uid": ""}}, [OURS], True),
    ],
)
def test_attaching_an_existing_binding(labels, spec, required_by, changed):
    existing = binding({"labels": {"app": "web", **labels}}, placement={}, **spec)
    assert attach(existing, [parent()], secret()) == changed
    expected = binding({"labels": {"app": "web", LABEL: "id"}}, placement={}, requiredBy=required_by)
    assert existing.to_dict() == expected.to_dict()


def test_only_a_controlling_owner_with_another_uid_is_in_the_way():
    owner = {"apiVersion": "v1", "kind": "Secret", "name": "a", "uid": "earlier"}
    assert attach(binding({"ownerReferences": [owner]}), [parent()], secret())
    with pytest.raises(AlreadyOwned, match="different owner reference UID"):
        attach(binding({"ownerReferences": [{**owner, "controller": True}]}), [parent()], secret())


@pytest.mark.parametrize(
    ("before", "after"), [([OURS, THEIRS, OURS], {"requiredBy": [THEIRS]}), ([OURS], {}), ([], {})]
)
def test_release(before, after):
    existing = binding({"labels": {"app": "web", LABEL: "id"}}, requiredBy=before)
    release(existing, [parent()])
    assert existing.to_dict() == binding({"labels": {"app": "web"}}, **after).to_dict()


@pytest.mark.parametrize(
    ("specs", "demands"),
    [
        ([], (False, False)),
        ([{}, {"preserveResourcesOnDeletion": False}], (False, False)),
        ([{"conflictResolution": "Overwrite"}, {}], (True, False)),
        ([{"conflictResolution": "Overwrite"}, {"preserveResourcesOnDeletion": True}], (True, True)),
    ],
)
def test_any_parent_can_demand_a_setting(specs, demands):
    assert Demands.of(parent(**spec) for spec in specs) == demands


def test_an_entry_from_another_namespace_is_no_parent():
    assert [key.name for key in parents_of(binding(requiredBy=[{**OURS, "namespace": "x"}, THEIRS]))] == ["other"]
