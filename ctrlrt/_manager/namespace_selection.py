"""Keeps the roster of the namespaces that `--namespace-selector` chooses.

A namespace is on it while its labels match and the role is bound in it. One without the binding is withheld, so that
it can neither fail the lists across namespaces that the others need, nor make the manager unready.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from functools import partial

import anyio
import anyio.lowlevel
import msgspec
import structlog

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer
from ctrlrt._cache.roster import Roster, Stays
from ctrlrt._cache.scope import Scope
from ctrlrt._client.client import Client
from ctrlrt._controller.wiring import Permission, Runtime
from ctrlrt._manager.lifecycle import Lifecycle
from ctrlrt._manager.namespace_access import NamespaceAccess, unbound_role
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import Unstructured
from ctrlrt._objects.selectors import Labels, Selector
from ctrlrt.errors import Error, Forbidden, WiringError

_NAMESPACE = GroupVersionKind("", "v1", "Namespace")
# Seconds between asking whether the role has been bound. Each time costs one refused request.
_FIRST_RETRY, _LAST_RETRY = 0.25, 5.0
# Seconds between looking for refusals. It must be less than a refused watch has left until it fails readiness.
_PATROL_SECONDS = 1.0
# The server forgets an Event after an hour.
_REMINDER_SECONDS = 1800.0
_BIND = "Bind {role} in it, or remove the label."
_BIND_ELSEWHERE = (
    "It is being deleted, and takes no new RoleBinding. If objects in it wait for the operator's finalizers, "
    "bind {role} cluster-wide until the namespace is gone."
)

log = structlog.get_logger()


class _SelectedNamespace(Unstructured):
    """A view of our own, so that controllers which watch Namespaces still see them all."""


class NamespaceSelection:
    def __init__(self, labels: Labels, namespaces: Iterable[str]) -> None:
        try:
            self.selector = Selector(labels)
        except (TypeError, ValueError) as error:
            raise WiringError(f"namespace_selector: {error}") from None
        if self.selector.empty:
            raise WiringError("an empty namespace selector would choose every namespace: leave it out to mean that")
        if tuple(namespaces):
            raise WiringError("give either namespaces or a namespace selector, not both")
        self.roster = Roster[str]()
        #: The namespaces whose rights are being checked for the first time, or after a refusal.
        self.undecided: set[str] = set()
        #: Awaited with the name of a matching namespace, before its rights are checked.
        self.before_check: Callable[[str], Awaitable[object]] = lambda namespace: anyio.lowlevel.checkpoint()
        self._matching: dict[str, Entry] = {}
        #: The matching namespaces in which the role is not bound.
        self.withheld: set[str] = set()
        self._admissions, self._all_decided = Stays[str](), asyncio.Event()

    def attach(self, runtime: Runtime, lifecycle: Lifecycle, sync_timeout: float) -> None:
        self._runtime, self._lifecycle, self._sync_timeout = runtime, lifecycle, sync_timeout
        self._informers = cluster_internals(runtime.cluster).informers
        runtime.permissions.append(Permission("namespaces", ("list", "watch"), "", runtime.cluster))
        lifecycle.selection = self
        gauge = runtime.metrics.gauge(
            "ctrlrt_selected_namespaces", "Namespaces that match the selector: joined, or forbidden.", ["state"]
        )
        gauge.labels("joined").set_function(lambda: len([*self.roster]))
        gauge.labels("forbidden").set_function(lambda: len(self.withheld))

    @asynccontextmanager
    async def __call__(self) -> AsyncIterator[None]:
        """Follow the namespaces until the block ends. Those that match now have joined, or are withheld, on entry."""
        self._access = NamespaceAccess(self._runtime, self.roster)
        view = KindView(_NAMESPACE, _SelectedNamespace)
        self._informers.scopes[view] = Scope(labels=self.selector, resync=0)
        informer = self._informers.get(view)
        async with self._admissions.running(), anyio.create_task_group() as tasks:
            informer.subscribers.append(self._hear)
            try:
                await self._first_list(informer)
                while self.undecided:
                    await self._all_decided.wait()
                if not self._matching:
                    log.info("No namespace matches the selector yet", selector=str(self.selector))
                tasks.start_soon(self._patrol)
                yield
            finally:
                informer.subscribers.remove(self._hear)
                tasks.cancel_scope.cancel()

    async def _first_list(self, informer: Informer) -> None:
        """A process that serves webhooks goes on waiting, since its exit would fail every request that needs them."""
        while not informer.synced:
            with self._runtime.clock.move_on_after(self._sync_timeout) as limit:
                while not informer.synced:
                    await informer.changed()
            if limit.cancelled_caught:
                error = _unlisted(informer.failure or f"no answer within {self._sync_timeout:g} s")
                if not self._lifecycle.has_webhooks():
                    raise error
                log.error("Still waiting for the cache, and serving webhooks meanwhile", error=str(error))

    def _hear(self, old: Entry | None, new: Entry | None, listed: bool) -> None:
        """A terminating namespace still matches, so it stays until its finalizers have run."""
        if new is not None:
            known, self._matching[new.name] = new.name in self._matching, new
            if not known:
                self._check(new.name)
        elif old is not None and self._matching.pop(old.name, None) is not None:
            self._admissions.end(old.name)
            self.withheld.discard(old.name)
            self._leave(old.name, "it is gone, or no longer matches")
            self._decided(old.name)

    async def _patrol(self) -> None:
        while True:
            await self._runtime.clock.sleep(_PATROL_SECONDS)
            for namespace in self._access.suspects() - self.undecided:
                if namespace in self.roster:
                    self._check(namespace)

    def _check(self, namespace: str) -> None:
        self.undecided.add(namespace)
        self._admissions.begin(namespace, partial(self._admit, namespace))

    async def _admit(self, namespace: str) -> None:
        clock, refusal, pause = self._runtime.clock, None, _FIRST_RETRY
        reported_at, reported = -math.inf, ""
        await self.before_check(namespace)
        while True:
            refusal = await self._access.refusal(namespace, refusal)
            # The namespace may have left in the very turn of the loop that brought the answer.
            await anyio.lowlevel.checkpoint_if_cancelled()
            if refusal is None:
                break
            self.withheld.add(namespace)
            self._leave(namespace, "it is forbidden")
            advice = _BIND_ELSEWHERE if _is_terminating(self._matching[namespace]) else _BIND
            if advice != reported or clock.monotonic() >= reported_at + _REMINDER_SECONDS:
                self._report(namespace, refusal, advice.format(role=unbound_role(refusal)))
                reported_at, reported = clock.monotonic(), advice
            self._decided(namespace)
            await clock.sleep(pause)
            pause = min(2 * pause, _LAST_RETRY)
        self.withheld.discard(namespace)
        if namespace not in self.roster:
            log.info("A namespace has joined", namespace=namespace)
            self.roster.join(namespace)
        self._decided(namespace)

    def _leave(self, namespace: str, reason: str) -> None:
        if namespace in self.roster:
            log.info("A namespace has left", namespace=namespace, reason=reason)
            self.roster.leave(namespace)
            for listener in cluster_internals(self._runtime.cluster).leave_listeners:
                try:
                    listener(namespace)
                except Exception:
                    log.exception("A function given to on_namespace_leave failed", namespace=namespace)

    def _decided(self, namespace: str) -> None:
        self.undecided.discard(namespace)
        if not self.undecided:
            self._all_decided.set()
            self._all_decided.clear()

    def _report(self, namespace: str, refusal: Forbidden, advice: str) -> None:
        log.warning("A selected namespace is forbidden", namespace=namespace, advice=advice, error=refusal.message)
        message = f"It matches {self.selector}, but the operator cannot work in it. {advice} {refusal.message}"
        self._informers.warn(_NAMESPACE, self._matching[namespace], "NamespaceForbidden", message)


def selection_of(lifecycle: Lifecycle) -> NamespaceSelection | None:
    """None unless the manager's namespaces are selected by label."""
    return lifecycle.selection if isinstance(lifecycle.selection, NamespaceSelection) else None


async def namespaces_now(cluster: Cluster, lifecycle: Lifecycle, client: Client) -> Collection[str] | None:
    """The namespaces that a manager would work in if it started now. None stands for all of them."""
    if (selection := selection_of(lifecycle)) is None:
        return cluster.namespaces or None
    try:
        return [each.metadata.name for each in await client.list(_NAMESPACE, labels=selection.selector)]
    except Forbidden as error:
        raise _unlisted(error) from None


def _unlisted(reason: Error | str) -> Error:
    if isinstance(reason, Forbidden):
        return Error(
            "--namespace-selector needs the right to list and watch Namespaces, which `ctrlrt manifests` gives if it "
            f"is passed that flag too: {reason.message}"
        )
    return Error(f"the namespaces for --namespace-selector could not be listed: {reason}")


def _is_terminating(namespace: Entry) -> bool:
    return bool(msgspec.json.decode(namespace.raw)["metadata"].get("deletionTimestamp"))
