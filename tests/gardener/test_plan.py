"""What a pass applies, releases, prunes and lists."""

import hashlib
import json

import pytest

from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import markers
from ctrlrt_gardener.managed_resource.decoding.manifests import decode_secrets
from ctrlrt_gardener.managed_resource.plan import Plan, ref_of

SCOPES = {("", "ConfigMap"): True, ("", "Namespace"): False, ("x.io", "Global"): False}
IGNORED = {markers.MODE: "Ignore"}


def entry(text, **more):
    api_version, kind, place = text.split()
    namespace, _, name = place.rpartition("/")
    return {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, **more}


def manifest(text, **more):
    metadata = entry(text, **more)
    head = {name: metadata.pop(name) for name in ("apiVersion", "kind")}
    return json.dumps(head | {"metadata": metadata}).encode()


def plan(*manifests, stored=(), scopes=SCOPES, labels=None, **spec):
    resource = ManagedResource.from_dict({"spec": {"secretRefs": [], **spec}, "status": {"resources": stored}})
    return Plan(resource, decode_secrets([("ns/s", {"k": b"".join(manifests)})]), scopes, labels or {})


def listed(plan, written=None):
    return [str(ref_of(entry)) for entry in plan.entries(plan.wanted if written is None else written)]


def test_namespaces_follow_the_scope_and_entries_are_sorted_by_identity():
    made = plan(*map(manifest, ["x.io/v1 Unknown u", "x.io/v1 Global n/g", "v1 Namespace n/n", "v1 ConfigMap c"]))
    assert [entry.namespace for entry in made.entries(made.wanted)] == ["default", "", "", "default"]
    assert listed(made) == [
        "v1/ConfigMap/default/c",
        "v1/Namespace//n",
        "x.io/v1/Global/default/g",
        "x.io/v1/Unknown/default/u",
    ]


def test_objects_are_applied_in_the_order_of_helm():
    texts = ["x.io/v1 Zebra a", "x.io/v1 Ant a", "apps/v1 Deployment a", "v1 ConfigMap a/z", "v1 ConfigMap z/b"]
    made = plan(*map(manifest, [*texts, "v1 Namespace n"]))
    order = [f"{wanted.ref.kind} {wanted.ref.name}" for wanted in made.wanted]
    assert order == ["Namespace n", "ConfigMap b", "ConfigMap z", "Deployment a", "Ant a", "Zebra a"]


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("x.io/v1 A n/a", "x.io/v2 A n/a", True),
        ("extensions/v1beta1 Ingress n/a", "networking.k8s.io/v1 Ingress n/a", True),
        ("x.io/v1 A n/a", "y.io/v1 B n/a", True),
        ("x.io/v1 Global n/a", "x.io/v1 Global m/a", True),
        ("x.io/v1 Undiscovered a", "x.io/v1 Undiscovered n/a", True),
        ("x.io/v1 A n/a", "y.io/v1 A n/a", False),
        ("x.io/v1 A n/a", "x.io/v1 A m/a", False),
    ],
)
def test_an_entry_is_pruned_only_if_no_manifest_means_its_object(old, new, same):
    equivalences = [[{"group": "x.io", "kind": "A"}, {"group": "y.io", "kind": "B"}]]
    made = plan(manifest(new), stored=[entry(old)], equivalences=equivalences)
    assert (len(made.pruned), len(listed(made))) == (0 if same else 1, 1)


def test_with_any_problem_nothing_is_pruned_or_forgotten():
    first, second = manifest("v1 ConfigMap a", labels={"n": "1"}), manifest("v1 ConfigMap default/a", labels={"n": "2"})
    made = plan(first, second, stored=[entry("v1 ConfigMap n/old")])
    assert [str(problem)[:14] for problem in made.problems] == ["index 1 in 'k'"]
    assert [wanted.entry.labels for wanted in made.wanted] == [{"n": "1"}]
    assert (made.pruned, listed(made)) == ([], ["v1/ConfigMap/default/a", "v1/ConfigMap/n/old"])


def test_mode_ignore_releases_what_was_listed_and_counts_for_nothing_else():
    manifests = [manifest(f"v1 ConfigMap n/{name}", annotations=IGNORED) for name in "ab"]
    made = plan(*manifests, stored=[entry("v1 ConfigMap n/a")])
    assert ([ref.name for ref in made.released], made.pruned, listed(made)) == (["a"], [], [])
    assert made.checksum == hashlib.sha256().hexdigest()


def test_an_object_that_was_not_written_keeps_its_old_entry_or_gets_none():
    manifests = [manifest(f"v1 ConfigMap n/{name}", labels={"v": "new"}) for name in "abc"]
    made = plan(*manifests, stored=[entry("v1 ConfigMap n/a", labels={"v": "old"})], labels={"team": "x"})
    entries = {entry.name: entry.labels for entry in made.entries(made.wanted[2:])}
    assert entries == {"a": {"v": "old"}, "c": {"v": "new", "team": "x"}}
    assert made.checksum == hashlib.sha256(b"".join(manifests) * 3).hexdigest()


def test_a_secret_entry_omits_the_annotation_that_repeats_its_data():
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "note": "hi"}
    made = plan(*(manifest(f"v1 {kind} a", annotations=annotations) for kind in ("ConfigMap", "Secret")))
    assert [entry.annotations for entry in made.entries(made.wanted)] == [annotations, {"note": "hi"}]
