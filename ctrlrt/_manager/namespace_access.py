"""Finds out whether the role is bound in a namespace, by listing there what the cache will need."""

import re
from contextlib import suppress

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.roster import Roster
from ctrlrt._client.listing import Collection
from ctrlrt._controller.wiring import Runtime
from ctrlrt._http.status import missing_rule
from ctrlrt._objects.kind_view import view_of
from ctrlrt.errors import ApiError, Error, Forbidden, NoKindMatch

_PATIENCE_SECONDS = 10.0
_WHERE_DENIED = re.compile(r' in the namespace "([-a-z0-9]+)"')
_WHO_DENIED = re.compile(r'User "system:serviceaccount:([-a-z0-9]+):([-.a-z0-9]+)"')


def selected_role_name(namespace: str, account: str) -> str:
    """The ClusterRole that `ctrlrt manifests` makes for a ServiceAccount's work in the selected namespaces."""
    return f"ctrlrt:{namespace}:{account}:selected"


def unbound_role(refusal: ApiError) -> str:
    """For a message. The manager learns who it is only from the server's refusal."""
    found = _WHO_DENIED.search(refusal.message)
    name = f" (from `ctrlrt manifests`: {selected_role_name(*found.groups())})" if found else ""
    return f"the operator's ClusterRole for selected namespaces{name}"


class NamespaceAccess:
    """Only the kinds of the wiring count. One that users' data names later must not cost a namespace all service."""

    def __init__(self, runtime: Runtime, roster: Roster[str]) -> None:
        self._cluster, self._clock = cluster_internals(runtime.cluster), runtime.clock
        informers = self._cluster.informers
        views = {*informers.wired, *informers.indexes} | {
            view_of(each.kind, each.metadata_only)
            for each in runtime.permissions
            if each.cluster is runtime.cluster and "watch" in each.verbs and not isinstance(each.kind, str)
        }
        scopes = ((view.gvk, informers.scope_of(view)) for view in views)
        # The field selector is kept, as a role may allow only the list of one name.
        self._lists = sorted({(gvk, str(scope.fields)) for gvk, scope in scopes if scope.namespaces is roster})
        self._roster, self._denied = roster, set[str]()
        self._pass_on, self._cluster.rest.on_denial = self._cluster.rest.on_denial, self._note_denial

    def _note_denial(self, error: ApiError) -> None:
        """An open watch outlives its rights, so a refused write is often the first sign that they are gone."""
        if found := _WHERE_DENIED.search(error.message):
            self._denied.add(found[1])
            if found[1] in self._roster:
                error.args = (
                    f"{error.message}; either {unbound_role(error)} is no longer bound in that namespace, "
                    f"or it needs the rule of {missing_rule(error)}",
                )
        self._pass_on(error)

    async def refusal(self, namespace: str, earlier: Forbidden | None) -> Forbidden | None:
        """The first list that is refused, or None if none is. If the server does not say, `earlier` stands."""
        with self._clock.move_on_after(_PATIENCE_SECONDS):
            unsure = False
            for gvk, fields in self._lists:
                try:
                    with suppress(NoKindMatch):
                        resource = await self._cluster.client.discovery.resource(gvk)
                        if resource.namespaced:
                            await Collection(self._cluster.rest, resource, namespace, fields=fields).first()
                except Forbidden as error:
                    return error
                except Error:
                    unsure = True
            return earlier if unsure else None
        return earlier

    def suspects(self) -> set[str]:
        """The namespaces in which a watch of one of those kinds is refused, or any request was since the last call."""
        denied, self._denied = self._denied, set()
        kinds = {gvk for gvk, _ in self._lists}
        return denied | {
            namespace
            for informer in self._cluster.informers
            if informer.gvk in kinds
            for namespace, reflector in informer.reflectors.items()
            if namespace and isinstance(reflector.problem(), Forbidden)
        }
