"""What each piece of wiring is granted, and no more."""

import pytest

import ctrlrt
from ctrlrt import GroupVersionKind, Manager, WiringError
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt._scaffold.rbac import Account, beyond_selection, grants_of, role_documents
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import ConfigMap, Node, Secret

READ = "get list watch"
EVENTS = {"events": "create patch"}


class Mouse(ctrlrt.Resource, api_version="rbac.example.com/v1", plural="mice"):
    status: dict[str, str] = {}


class Stone(ctrlrt.Resource, api_version="rbac.example.com/v1"):
    pass


async def nothing(_):
    pass


def roles(manager, election=None):
    """The verbs of each resource, by the namespace of its role, or under `unbound`."""
    documents = [*role_documents(grants_of(manager, election, "home"), Account("home", "it"))]
    bound = {each["roleRef"]["name"] for each in documents if "roleRef" in each}
    return {
        role["metadata"].get("namespace", "" if role["metadata"]["name"] in bound else "unbound"): {
            f"{resource}.{group}".rstrip("."): " ".join(rule["verbs"])
            for rule in role["rules"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
        }
        for role in documents
        if "rules" in role
    }


def test_the_wiring_gives_the_role():
    manager = Manager()
    builder = manager.controller(Mouse).owns(Deployment).watches(Node)
    builder.complete_with_object(nothing, finalizer=ctrlrt.Finalizer("example.com/it", nothing))
    manager.cache.add_index(Secret, "type", lambda secret: [secret.type])
    manager.cache.configure(ConfigMap, labels="a=b")
    manager.recorder("it", api="events.k8s.io/v1")

    assert roles(manager) == {
        "": {
            "mice.rbac.example.com": "get list patch watch",
            "mice/status.rbac.example.com": "get patch update",
            "mice/finalizers.rbac.example.com": "update",
            "deployments.apps": "create delete get list patch update watch",
            "nodes": READ,
            "secrets": READ,
            "configmaps": READ,
            "events.events.k8s.io": "create patch",
            **EVENTS,
        }
    }


@pytest.mark.parametrize(
    ("kind", "subresource", "resource"),
    [
        (Deployment, "scale", "deployments/scale.apps"),
        ("pods", "log", "pods/log"),
        ("certificates.cert-manager.io", "", "certificates.cert-manager.io"),
        ("*.*", "status", "*/status.*"),
        (Mouse.gvk, "", "mice.rbac.example.com"),
        (GroupVersionKind("", "v1", "Endpoints"), "", "endpoints"),
        (GroupVersionKind("rbac.example.com", "v1", "Policy"), "", "policies.rbac.example.com"),
    ],
)
def test_a_declared_permission(kind, subresource, resource):
    manager = Manager()
    manager.permissions(kind, verbs=["get"], subresource=subresource)

    assert roles(manager) == {"": {resource: "get", **EVENTS}}


def test_a_metadata_only_watch_keeps_its_models_plural():
    manager = Manager()
    manager.controller(None, name="it").watches(Mouse, metadata_only=True).complete(nothing)

    assert roles(manager) == {"": {"mice.rbac.example.com": READ, **EVENTS}}


@pytest.mark.parametrize(
    ("kind", "resource"), [(Stone, "stones.rbac.example.com"), (Node, "nodes"), (Node.gvk, "nodes")], ids=str
)
def test_no_status_is_granted_where_there_is_none_or_it_is_kubernetes_own(kind, resource):
    manager = Manager()
    manager.controller(kind).complete(nothing)

    assert roles(manager) == {"": {resource: READ, **EVENTS}}


@pytest.mark.parametrize(("metadata_only", "where"), [(True, "a"), (False, "")])
def test_a_metadata_only_watch_is_granted_where_its_own_cache_is(metadata_only, where):
    manager = Manager()
    manager.cache.configure(Secret, namespaces=["a"], metadata_only=metadata_only)
    manager.controller(None, name="it").watches(Secret, metadata_only=True).complete(nothing)

    assert roles(manager) == {where: {"secrets": READ, **EVENTS}}


def test_a_manager_in_some_namespaces_gets_no_cluster_role():
    manager = Manager(namespaces=["a", "b"])
    manager.controller(None, name="it").watches(Secret).complete(nothing)
    manager.permissions(Secret, verbs=["patch"])
    manager.recorder("it")

    assert roles(manager) == {name: {"secrets": "get list patch watch", **EVENTS} for name in "ab"}


def test_what_is_not_limited_to_namespaces_stays_cluster_wide():
    manager = Manager(namespaces=["a"])
    manager.cache.configure(Deployment, all_namespaces=True)
    manager.cache.configure(Mouse, namespaces=["b"])
    manager.controller(None, name="it").watches(Secret).watches(Node).complete(nothing)
    manager.permissions("secrets", ConfigMap, verbs=["get"])

    assert roles(manager) == {
        "": {"deployments.apps": READ, "nodes": READ, "secrets": "get", "configmaps": "get", **EVENTS},
        "a": {"secrets": READ},
        "b": {"mice.rbac.example.com": READ},
    }


def test_another_clusters_needs_are_left_out():
    manager = Manager()
    other = manager.add_cluster(ctrlrt.Config.load)
    manager.controller(Secret, cluster=other).complete(nothing)

    assert roles(manager) == {"": EVENTS}


def test_leases_are_granted_only_where_they_are():
    leases = "leases.coordination.k8s.io"

    assert roles(Manager(), LeaderElection(id="it"))["home"] == {leases: "create get list update watch"}
    assert roles(Manager(), LeaderElection(id="it", namespace="there", shards=2)) == {
        "": EVENTS,
        "there": {leases: "create delete get list update watch"},
    }


@pytest.mark.parametrize(("kind", "verb"), [("Secret", "get"), ("pods/log", "get"), ("", "get"), ("pods", "get,list")])
def test_a_rule_that_could_never_match_is_refused(kind, verb):
    manager = Manager()
    manager.permissions(kind, verbs=[verb])

    with pytest.raises(WiringError, match=r"is no resource|is neither a verb"):
        roles(manager)


def test_an_optional_custom_kind_adds_only_the_reading_of_crds_to_namespaced_roles():
    manager = Manager(namespaces=["a"])
    manager.cache.configure(Deployment, optional=True)
    assert roles(manager).keys() == {"a"}

    manager.controller(Stone, optional=True).complete(nothing)
    assert roles(manager)[""] == {"customresourcedefinitions.apiextensions.k8s.io": "get list"}


def test_names_limit_a_rule_and_never_widen_or_narrow_another():
    manager = Manager()
    manager.permissions("clusterroles.rbac.authorization.k8s.io", verbs=["bind"], names=["view", "edit"])
    manager.permissions(Secret, verbs=["get"], names=["licence"])
    manager.permissions(ConfigMap, verbs=["get"])
    manager.permissions(ConfigMap, verbs=["patch"], names=["state"])

    role, _ = role_documents(grants_of(manager, None, "home"), Account("home", "it"))

    assert sorted((rule["resources"], rule["verbs"], rule.get("resourceNames")) for rule in role["rules"]) == [
        (["clusterroles"], ["bind"], ["edit", "view"]),
        (["configmaps"], ["get"], None),
        (["configmaps"], ["patch"], ["state"]),
        (["events"], ["create", "patch"], None),
        (["secrets"], ["get"], ["licence"]),
    ]


@pytest.mark.parametrize("names", [[], [""], "view"])
def test_names_that_would_mean_every_object_or_single_letters_are_refused(names):
    with pytest.raises(WiringError, match="list of names"):
        Manager().permissions(Secret, verbs=["get"], names=names)


def test_under_a_selector_only_cluster_scoped_kinds_are_granted_cluster_wide():
    manager = Manager(namespace_selector="team")
    manager.controller(Stone).watches(Node).watches(ConfigMap).complete(nothing)
    manager.cache.configure(ConfigMap, namespaces=["shared"])
    manager.permissions(Secret, verbs=["create"])

    assert roles(manager, LeaderElection(id="it")) == {
        "": {"nodes": READ, "namespaces": "list watch"},
        "unbound": {"stones.rbac.example.com": READ, "secrets": "create", **EVENTS},
        "shared": {"configmaps": READ, **EVENTS},
        "default": EVENTS,
        "home": {"leases.coordination.k8s.io": "create get list update watch"},
    }
    assert beyond_selection(manager) == []


def test_what_a_selector_cannot_limit_is_named():
    manager = Manager(namespace_selector="team")
    manager.cache.configure(ConfigMap, all_namespaces=True)
    manager.permissions("secrets", verbs=["get"])

    assert beyond_selection(manager) == ["configmaps", "secrets"]
    assert roles(manager) == {"": {"configmaps": READ, "secrets": "get", "namespaces": "list watch", **EVENTS}}
