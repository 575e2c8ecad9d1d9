"""Keeps the roster of the namespaces that `--namespace-selector` chooses."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informers import Informers
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope
from ctrlrt._controller.wiring import Permission, Runtime
from ctrlrt._manager.lifecycle import Lifecycle
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import view_of
from ctrlrt._objects.selectors import Labels, Selector
from ctrlrt.errors import Error, WiringError

_NAMESPACE = GroupVersionKind("", "v1", "Namespace")


class NamespaceSelection:
    def __init__(self, labels: Labels, namespaces: Iterable[str]) -> None:
        self._selector, self.roster = Selector(labels), Roster[str]()
        if self._selector.empty:
            raise WiringError("an empty namespace selector would choose every namespace: leave it out to mean that")
        if tuple(namespaces):
            raise WiringError("give either namespaces or a namespace selector, not both")

    def attach(self, runtime: Runtime, lifecycle: Lifecycle, sync_timeout: float) -> None:
        runtime.permissions.append(Permission("namespaces", ("list", "watch"), "", runtime.cluster))
        lifecycle.selection = partial(self._running, runtime, sync_timeout)

    @asynccontextmanager
    async def _running(self, runtime: Runtime, sync_timeout: float) -> AsyncIterator[None]:
        cluster = cluster_internals(runtime.cluster)
        scope = Scope(labels=self._selector, resync=0)
        informers = Informers(cluster.rest, cluster.client.discovery, cluster.events, scope)
        async with informers.running():
            informer = informers.get(view_of(_NAMESPACE, True))
            informer.subscribers.append(self._hear)
            with runtime.clock.move_on_after(sync_timeout):
                while not informer.synced:
                    await informer.changed()
            if not informer.synced:
                raise Error(f"the namespaces could not be listed within {sync_timeout:g} s: {informer.failure}")
            yield

    def _hear(self, old: Entry | None, new: Entry | None, listed: bool) -> None:
        if new is not None:
            self.roster.join(new.name)
        elif old is not None:
            self.roster.leave(old.name)
