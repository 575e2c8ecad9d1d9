"""Finds the objects that dependencies stand for, and watches each kind from its first appearance on."""

import structlog

from ctrlrt import APIResource, DynamicWatches, Error, GroupVersionKind, Manager, Resource
from ctrlrt_karmada.api.work import ObjectReference
from ctrlrt_karmada.dependencies.matching import Candidate, in_scope, selector_of
from ctrlrt_karmada.interpreter import Dependency

log = structlog.get_logger()


class BadDependency(Error):
    """The dependency cannot be attached as it is written."""


class DependencyObjects:
    """Never waits for a watch: until one has synced, its kind is read from the server."""

    def __init__(self, manager: Manager, watches: DynamicWatches) -> None:
        self._live, self._watches = manager.api_reader, watches

    async def of(self, dependency: Dependency, namespace: str) -> list[Resource]:
        """The existing objects of the dependency. Raises `BadDependency` if `namespace` cannot attach them."""
        resource = await self._watched(dependency)
        if resource.namespaced and not dependency.namespace and not dependency.name:
            raise BadDependency(f"the labelSelector for {resource.gvk} needs a namespace")
        if resource.namespaced != bool(dependency.namespace):
            log.warning(
                "No object can be this dependency: its kind has another scope", dependency=dependency.describe()
            )
            return []
        foreign = dependency.namespace not in ("", namespace)
        # With --namespace, the cache may not reach another namespace.
        found = await self._read(resource.gvk, dependency, live=foreign)
        if foreign and found:
            raise BadDependency(
                f"cannot attach {dependency.kind} {dependency.namespace}/{found[0].metadata.name} from another "
                f"namespace: the garbage collector would delete its binding in {namespace}. Give it a policy of its own"
            )
        return found

    async def include(self, dependencies: list[Dependency], reference: ObjectReference) -> bool:
        """Whether one of the dependencies stands for this object."""
        candidate = Candidate(reference.api_version, reference.kind, reference.namespace, reference.name, {})
        relevant = [each for each in dependencies if in_scope(each, candidate)]
        if any(each.name == reference.name for each in relevant):
            return True
        selectors = [selector_of(each) for each in relevant if not each.name]
        if not selectors:
            return False
        named = Dependency(reference.api_version, reference.kind, reference.namespace, reference.name)
        # A release takes the object out of member clusters, so the server must confirm that it does not match.
        for live in (False, True):
            for obj in await self._read(reference.gvk, named, live=live):
                if any(selector.matches(obj.metadata.labels) for selector in selectors):
                    return True
        return False

    def could_miss_changes(self, dependencies: list[Dependency]) -> bool:
        """Whether a selector's kind is yet to sync: its first list will not report an object that stopped matching."""
        kinds = {(each.api_version, each.kind) for each in dependencies if not each.name}
        synced = {(gvk.api_version, gvk.kind) for gvk in self._watches.kinds if self._watches.synced(gvk)}
        return not kinds <= synced

    async def _watched(self, dependency: Dependency) -> APIResource:
        try:
            gvk = GroupVersionKind.parse(dependency.api_version, dependency.kind)
        except ValueError as error:
            raise BadDependency(str(error)) from None
        await self._watches.need(gvk)
        return await self._live.discovery.resource(gvk)

    async def _read(self, gvk: GroupVersionKind, dependency: Dependency, *, live: bool) -> list[Resource]:
        # Whole objects, as they are watched: bare metadata may come from another controller's watch, which may lag.
        reader = self._live if live else self._watches.reader(gvk)
        if dependency.name:
            obj = await reader.find(gvk, dependency.name, namespace=dependency.namespace)
            return [obj] if obj else []
        return [*await reader.list(gvk, namespace=dependency.namespace, labels=selector_of(dependency))]
