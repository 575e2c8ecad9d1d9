"""Listens to the client's writes, so that reads from the cache show them before the watch does."""

from collections import defaultdict

import msgspec

from ctrlrt._cache.entry import Entry, Key, labels_of
from ctrlrt._cache.informers import Informers
from ctrlrt._cache.roster import Roster
from ctrlrt._cache.scope import Scope
from ctrlrt._client.live import Target
from ctrlrt._client.sending import Reply, WriteListener
from ctrlrt._objects.envelope import Parts, identity_in, identity_of, metadata_of
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.selectors import FieldSelector, Selector
from ctrlrt._telemetry.reconciliation import MAX_NOTED_WRITES, current_reconciliation, expect_echo

# The number of uncached writes kept for each kind.
# Nothing tells when these objects are deleted, so without a limit they would pile up.
_MAX_OBJECTS = 64


class OwnWrites(WriteListener):
    """Passes the outcome of each write to the partitions that hold the object."""

    def __init__(self, informers: Informers) -> None:
        self._informers = informers
        self.uncached = UncachedWrites()

    def wrote(self, target: Target, reply: Reply) -> None:
        self.relied_on(target, reply.raw)
        if not (partitions := self._informers.partitions_for(target)):
            return
        raw, parts = reply.raw, reply.parts
        identity = identity_of(parts)
        # A member's resourceVersions could be taken for the main cluster's.
        reconciliation = None if partitions[0].collection.rest.member else current_reconciliation.get()
        if reconciliation is not None and len(reconciliation.versions) < MAX_NOTED_WRITES:
            reconciliation.versions.append(identity.resource_version)
        gone = b'"deletionTimestamp"' in raw and _is_gone(target.resource.gvk, parts, raw)
        if expect := expect_echo.get():
            expect(partitions[0].collection.rest.member, identity.uid, None if gone else identity.resource_version)
        for partition in partitions:
            if gone:
                partition.deleted((identity.namespace, identity.name), identity.uid)
            else:
                partition.wrote(parts, identity, fits=partition.collection.resource.gvk == target.resource.gvk)

    def deleted(self, target: Target, uid: str) -> None:
        partitions = self._informers.partitions_for(target)
        if partitions and (expect := expect_echo.get()):
            expect(partitions[0].collection.rest.member, uid, None)
        for partition in partitions:
            partition.deleted((target.namespace, target.name), uid)

    def doubt(self, target: Target) -> None:
        for partition in self._informers.partitions_for(target):
            partition.doubt((target.namespace, target.name))

    def doubt_matching(self, target: Target, labels: Selector, fields: FieldSelector) -> None:
        """Put in doubt the cached objects of the target's namespace that match."""
        for partition in self._informers.partitions_for(target):
            for entry in partition.store.entries(target.namespace):
                if labels.matches(labels_of(entry.raw)) and (
                    fields.empty or fields.matches(msgspec.json.decode(entry.raw))
                ):
                    partition.doubt((entry.namespace, entry.name))

    def relied_on(self, target: Target, raw: bytes) -> None:
        informers, namespace = self._informers, target.namespace
        if not (
            _needs_no_note(informers.default, namespace)
            and all(_needs_no_note(each, namespace) for each in informers.scopes.values())
        ):
            self.uncached.note(target.resource.gvk, raw)


class UncachedWrites:
    """Our latest writes in namespaces that the cache does not hold, which a list of all namespaces would miss."""

    def __init__(self) -> None:
        self._by_kind: defaultdict[tuple[str, str], dict[Key, Entry]] = defaultdict(dict)

    def note(self, gvk: GroupVersionKind, raw: bytes) -> None:
        identity, entries = identity_in(raw), self._by_kind[gvk.group, gvk.kind]
        key = identity.namespace, identity.name
        entries.pop(key, None)
        entries[key] = Entry(*key, identity.uid, identity.resource_version, raw)
        if len(entries) > _MAX_OBJECTS:
            del entries[next(iter(entries))]

    def forget(self, gvk: GroupVersionKind, entry: Entry) -> None:
        """A later write of the same name stays."""
        entries, key = self._by_kind[gvk.group, gvk.kind], (entry.namespace, entry.name)
        if entries.get(key) is entry:
            del entries[key]

    def outside(self, gvk: GroupVersionKind, scope: Scope) -> list[Entry]:
        entries = self._by_kind.get((gvk.group, gvk.kind), {})
        return [entry for entry in entries.values() if not scope.covers(entry.namespace)]


def _needs_no_note(scope: Scope, namespace: str) -> bool:
    """Under a namespace selector a list is of the selected namespaces alone, and so misses nothing."""
    return scope.covers(namespace) or isinstance(scope.namespaces, Roster)


def _is_gone(gvk: GroupVersionKind, parts: Parts, raw: bytes) -> bool:
    """The reply to removing a last finalizer looks like any other, and even has the old resourceVersion."""
    metadata = metadata_of(raw)
    if metadata.deletion_timestamp is None or metadata.finalizers or metadata.deletion_grace_period_seconds:
        return False
    is_namespace = gvk.kind == "Namespace" and not gvk.group
    return not (is_namespace and msgspec.json.decode(parts.get("spec", b"{}")).get("finalizers"))
