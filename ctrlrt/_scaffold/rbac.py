"""The least that a wired manager must be allowed in its own cluster, as Roles and their bindings."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.roster import Roster
from ctrlrt._controller.wiring import READ
from ctrlrt._crds.built_in import built_in_model
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._manager.namespace_access import selected_role_name
from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView, view_of
from ctrlrt._objects.resource import Resource, plural_of
from ctrlrt._server.scraping import REVIEWS
from ctrlrt.errors import WiringError

CLUSTER_WIDE = ""
SELECTED = "(selected)"
"""Stands for each namespace that `--namespace-selector` chooses. No namespace can have this name."""
# The resources that the library itself names by a string, and that are in no namespace.
_CLUSTER_SCOPED = ("namespaces", "customresourcedefinitions.apiextensions.k8s.io", *REVIEWS)
_RBAC = "rbac.authorization.k8s.io"
_RESOURCE = re.compile(r"(\*|[a-z][-a-z0-9]*)(?:\.(\*|[a-z0-9][-a-z0-9.]*))?")
_WORD = re.compile(r"\*|[a-z][-a-z0-9:]*")


class Grant(NamedTuple):
    """One verb on one resource, in a namespace, in the selected ones or cluster-wide."""

    namespace: str
    group: str
    resource: str
    verb: str
    name: str = ""
    """Empty for every object."""


class Account(NamedTuple):
    """A ServiceAccount."""

    namespace: str
    name: str


class _NamedKind(NamedTuple):
    view: KindView
    plural: str
    namespaced: bool | None
    """None if the kind has no model, so that its plural is a guess."""


class _Need(NamedTuple):
    kind: _NamedKind | str
    verbs: tuple[str, ...]
    subresource: str = ""
    names: tuple[str, ...] = ()
    namespaces: frozenset[str] | None = None
    """Where it is granted, and empty for cluster-wide. None until that is worked out from the kind's cache."""


def grants_of(manager: Manager, election: LeaderElection | None, home: str) -> set[Grant]:
    """What the manager must be allowed. `home` is the namespace that it runs in.

    A kind that is cached in only some namespaces is granted in those alone. A resource given by name never is.
    """
    grants, events = set(), set()
    for need in _placed_needs(manager):
        kind, verbs, subresource, names, namespaces = need
        group, plural = _resource_of(kind)
        if _is_recording(need):
            events.add(group)
            continue
        if bad := [word for word in (*verbs, *filter(None, [subresource])) if not _WORD.fullmatch(word)]:
            raise WiringError(f"permissions: {bad[0]!r} is neither a verb nor a subresource, which are in lower case")
        resource = f"{plural}/{subresource}" if subresource else plural
        grants |= {
            Grant(where, group, resource, verb, name)
            for where in namespaces or [CLUSTER_WIDE]
            for verb in verbs
            for name in names or [""]
        }
    places = {grant.namespace for grant in grants}
    if _selects(manager) and not beyond_selection(manager):
        # The Events of a cluster-scoped object, such as a Namespace, are stored in `default`.
        places = places - {CLUSTER_WIDE} | {SELECTED, "default"}
    grants |= _event_grants(places, events) | _certificate_grants(manager)
    return grants | _lease_grants(election, home) | _crd_grants(cluster_internals(manager.cluster).informers.optional)


def beyond_selection(manager: Manager) -> list[str]:
    """The resources that may be namespaced, and are granted cluster-wide in spite of a namespace selector."""
    found = {
        ".".join(filter(None, reversed(_resource_of(need.kind))))
        for need in _placed_needs(manager)
        if not (need.namespaces or _is_recording(need))
        if (need.kind not in _CLUSTER_SCOPED if isinstance(need.kind, str) else need.kind.namespaced is not False)
    }
    return sorted(found) if _selects(manager) else []


def guessed_resources(manager: Manager) -> list[str]:
    """The resources whose plural is a guess, because their kind has no model, and that no wildcard covers."""
    needs = _needs(manager)
    everywhere = {
        (verb, subresource)
        for kind, verbs, subresource, names, _ in needs
        if not names and kind == "*.*"
        for verb in verbs
    }
    guesses = {
        f"{kind.plural}.{kind.view.gvk.group}".rstrip(".")
        for kind, verbs, subresource, *_ in needs
        if not isinstance(kind, str) and kind.namespaced is None
        if not everywhere.issuperset((verb, subresource) for verb in verbs)
    }
    return sorted(guesses)


def role_documents(grants: set[Grant], account: Account) -> Iterator[Json]:
    """A role and its binding for each scope. Their name cannot be that of a built-in role, or of another operator's.

    The role for selected namespaces has no binding: whoever labels a namespace binds it there.
    """
    name = _role_name(account)
    for namespace in sorted({grant.namespace for grant in grants}):
        rules = _rules({grant for grant in grants if grant.namespace == namespace})
        if namespace == SELECTED:
            advice = f"Bind it in each selected namespace: {binding_command(account)}"
            about = {"name": selected_role_name(*account), "annotations": {"kubernetes.io/description": advice}}
            yield {"apiVersion": f"{_RBAC}/v1", "kind": "ClusterRole", "metadata": about, "rules": rules}
            continue
        kind = "ClusterRole" if namespace == CLUSTER_WIDE else "Role"
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        yield {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules}
        yield _binding(kind, name, namespace, account)


def selected_binding(account: Account, namespace: str) -> Json:
    """The RoleBinding that `binding_command` makes."""
    return _binding("ClusterRole", selected_role_name(*account), namespace, account)


def binding_command(account: Account) -> str:
    role = selected_role_name(*account)
    return (
        f"kubectl create rolebinding {role} --clusterrole={role} "
        f"--serviceaccount={account.namespace}:{account.name} --namespace=NAMESPACE"
    )


def _role_name(account: Account) -> str:
    return f"ctrlrt:{account.namespace}:{account.name}"


def _binding(role_kind: str, name: str, namespace: str, account: Account) -> Json:
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "roleRef": {"apiGroup": _RBAC, "kind": role_kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account.name, "namespace": account.namespace}],
    }


def _event_grants(namespaces: set[str], groups: set[str]) -> set[Grant]:
    """An Event goes where its object is. The cache records one itself for an object that it cannot decode."""
    return {
        Grant(namespace, group, "events", verb)
        for namespace in ([CLUSTER_WIDE] if CLUSTER_WIDE in namespaces or not namespaces else namespaces)
        for group in groups | {""}
        for verb in ("create", "patch")
    }


def _lease_grants(election: LeaderElection | None, home: str) -> set[Grant]:
    if election is None:
        return set()
    verbs = (*READ, "create", "update", *(["delete"] if election.shards else []))
    return {Grant(election.namespace or home, "coordination.k8s.io", "leases", verb) for verb in verbs}


def _certificate_grants(manager: Manager) -> set[Grant]:
    """Each is for one name. The server allows that for a list or watch by name, and for a create by an apply."""
    server = manager_internals(manager).webhook_server
    if server.service is None or not server.registry.wanted:
        return set()
    secret = server.service.secret
    return {Grant(secret.namespace, "", secret.plural, "create", secret.name)} | {
        Grant(place.namespace, place.gvk.group, place.plural, verb, place.name)
        for place in (secret, *server.bundle_holders)
        for verb in (*READ, "patch")
    }


def _crd_grants(optional: set[KindView]) -> set[Grant]:
    """Reading CRDs tells a kind with no served version from one that is not installed. It takes a ClusterRole."""
    if not any("." in view.gvk.group and built_in_model(view.gvk) is None for view in optional):
        return set()
    return {Grant(CLUSTER_WIDE, "apiextensions.k8s.io", "customresourcedefinitions", verb) for verb in ("get", "list")}


def _rules(grants: set[Grant]) -> list[Json]:
    """A group's resources share a rule only if they have the same verbs and names."""
    verbs, names, resources = defaultdict(list), defaultdict(list), defaultdict(list)
    for grant in sorted(grants):
        verbs[grant.group, grant.resource, grant.name].append(grant.verb)
    for (group, resource, name), allowed in verbs.items():
        names[group, resource, tuple(allowed), bool(name)].append(name)
    for (group, resource, its_verbs, named), objects in names.items():
        resources[group, its_verbs, tuple(objects) if named else ()].append(resource)
    return [
        {"apiGroups": [group], "resources": plurals, "verbs": list(its_verbs)}
        | ({"resourceNames": list(its_names)} if its_names else {})
        for (group, its_verbs, its_names), plurals in resources.items()
    ]


def _needs(manager: Manager) -> list[_Need]:
    informers = cluster_internals(manager.cluster).informers
    needs = [_Need(_named(view, view.model), READ) for view in informers.scopes.keys() | informers.indexes.keys()]
    for each in manager_internals(manager).runtime.permissions:
        if each.cluster is manager.cluster:
            kind = each.kind
            named = kind if isinstance(kind, str) else _named(view_of(kind, each.metadata_only), view_of(kind).model)
            places = None if each.namespaces is None else _places(each.namespaces)
            needs.append(_Need(named, each.verbs, each.subresource, each.names, places))
    return needs


def _placed_needs(manager: Manager) -> Iterator[_Need]:
    """A namespaced kind is needed where it is cached. If it is not cached, that is wherever the manager may work."""
    informers, needs = cluster_internals(manager.cluster).informers, _needs(manager)
    # Metadata has a cache of its own, whose namespaces may be others than those of the whole objects.
    cached: dict[tuple[str, str], list[frozenset[str]]] = defaultdict(list)
    for need in needs:
        if "watch" in need.verbs and need.namespaces is None and not isinstance(need.kind, str):
            cached[_group_kind(need.kind.view.gvk)].append(_places(informers.scope_of(need.kind.view).namespaces))
    uncached = [frozenset([SELECTED] if _selects(manager) else [])]
    for need in needs:
        if need.namespaces is None and not isinstance(need.kind, str) and need.kind.namespaced:
            scopes = cached.get(_group_kind(need.kind.view.gvk), uncached)
            yield need._replace(namespaces=frozenset[str]().union(*scopes) if all(scopes) else frozenset())
        else:
            yield need


def _places(namespaces: frozenset[str] | Roster[str]) -> frozenset[str]:
    """A roster's present content says nothing: it is empty until the manager runs, which would read as cluster-wide."""
    return frozenset([SELECTED]) if isinstance(namespaces, Roster) else namespaces


def _selects(manager: Manager) -> bool:
    return isinstance(cluster_internals(manager.cluster).informers.default.namespaces, Roster)


def _is_recording(need: _Need) -> bool:
    """Whether it is a recorder's need to write Events, which are granted wherever their objects may be."""
    return (
        not isinstance(need.kind, str)
        and _resource_of(need.kind) in (("", "events"), ("events.k8s.io", "events"))
        and set(need.verbs) <= {"create", "patch"}
    )


def _resource_of(kind: _NamedKind | str) -> tuple[str, str]:
    """Its group and plural."""
    return _parse(kind) if isinstance(kind, str) else (kind.view.gvk.group, kind.plural)


def _parse(resource: str) -> tuple[str, str]:
    if not (match := _RESOURCE.fullmatch(resource)):
        raise WiringError(
            f"permissions: {resource!r} is no resource; write its plural and group, as in deployments.apps, "
            "and give a subresource with subresource="
        )
    return match[2] or "", match[1]


def _named(view: KindView, given: type[Resource]) -> _NamedKind:
    """Any model of the kind can tell its names."""
    for model in (given, built_in_model(view.gvk), *_subclasses(Resource)):
        if model and (names := model.__names__) and _group_kind(names.gvk) == _group_kind(view.gvk):
            return _NamedKind(view, names.plural, names.namespaced)
    return _NamedKind(view, plural_of(view.gvk.kind), None)


def _group_kind(gvk: GroupVersionKind) -> tuple[str, str]:
    return gvk.group, gvk.kind


def _subclasses(model: type[Resource]) -> Iterator[type[Resource]]:
    for subclass in model.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
