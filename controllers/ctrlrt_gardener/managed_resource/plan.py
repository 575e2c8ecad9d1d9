"""What one pass is to apply, release and prune, and what it then lists in `status.resources`."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ctrlrt_gardener.api import Entry, ManagedResource
from ctrlrt_gardener.managed_resource import markers
from ctrlrt_gardener.managed_resource.decoding.manifests import Manifest, Problem
from ctrlrt_gardener.managed_resource.identity import Equivalences, GroupKind, Ref, install_order

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True, slots=True)
class Wanted:
    """An object to apply."""

    ref: Ref
    key: str
    manifest: Manifest
    entry: Entry
    stored: Entry | None


class Plan:
    """`namespaced` tells the scope of each kind that the target cluster knows. Hashing can take seconds."""

    def __init__(
        self,
        resource: ManagedResource,
        decoded: Iterable[Manifest | Problem],
        namespaced: Mapping[GroupKind, bool],
        inject_labels: Mapping[str, str],
    ) -> None:
        self.equivalences = Equivalences([(k.group, k.kind) for k in kinds] for kinds in resource.spec.equivalences)
        self.inject_labels = inject_labels
        entries = resource.status.resources
        # While discovery fails, a cluster-scoped object must go on matching its entry, or it would be pruned.
        self._namespaced = {ref_of(entry).group_kind: False for entry in entries if not entry.namespace}
        self._namespaced.update(namespaced)
        stored = [(self.equivalences.key(self._placed(ref_of(entry))), entry) for entry in entries]
        self._stored = dict(stored)

        self.problems: list[Problem] = []
        self.wanted: list[Wanted] = []
        self.released: list[Ref] = []
        """Listed objects whose manifests now ask to be left alone."""
        self._manifests: dict[str, Manifest] = {}
        for item in decoded:
            if isinstance(item, Problem):
                self.problems.append(item)
            else:
                self._add(item)
        self.checksum = _checksum(self.wanted)
        self.wanted.sort(key=lambda wanted: install_order(wanted.ref))

        # Any unmatched entry may be that of a document that could not be decoded.
        unmatched = [entry for key, entry in stored if key not in self._manifests]
        self._spared = unmatched if self.problems else []
        self.pruned = [] if self.problems else refs_of(unmatched)

    def entries(self, written: Iterable[Wanted]) -> list[Entry]:
        """`status.resources`, once these objects are as wanted. The others keep their old entries, if they have any."""
        keys = {wanted.key for wanted in written}
        entries = [wanted.entry if wanted.key in keys else wanted.stored for wanted in self.wanted]
        return sorted(filter(None, [*entries, *self._spared]), key=lambda entry: ref_of(entry).identity)

    def _add(self, manifest: Manifest) -> None:
        ref = self._placed(manifest.ref)
        key = self.equivalences.key(ref)
        first = self._manifests.setdefault(key, manifest)
        if first is not manifest:
            self.problems.append(Problem(manifest.place, f"duplicate manifest for {ref}; only the first is applied"))
        elif manifest.annotations.get(markers.MODE) != "Ignore":
            entry = _entry(ref, {**manifest.labels, **self.inject_labels}, manifest.annotations)
            self.wanted.append(Wanted(ref, key, manifest, entry, self._stored.get(key)))
        elif key in self._stored:
            self.released.append(ref)

    def _placed(self, ref: Ref) -> Ref:
        namespaced = self._namespaced.get(ref.group_kind, ref.group_kind != ("", "Namespace"))
        return ref._replace(namespace=(ref.namespace or "default") if namespaced else "")


def ref_of(entry: Entry) -> Ref:
    return Ref(entry.api_version, entry.kind, entry.namespace, entry.name)


def refs_of(entries: Iterable[Entry]) -> list[Ref]:
    """The listed objects, in order and without repeats: Gardener lists an object twice if it has two manifests."""
    return list(dict.fromkeys(map(ref_of, entries)))


def _entry(ref: Ref, labels: dict[str, str], annotations: dict[str, str]) -> Entry:
    if ref.group_kind == ("", "Secret"):  # This annotation repeats the data.
        annotations = {key: value for key, value in annotations.items() if key != _LAST_APPLIED}
    fields = {"apiVersion": ref.api_version, "kind": ref.kind, "namespace": ref.namespace, "name": ref.name}
    everything = {**fields, "labels": labels, "annotations": annotations}
    return Entry.from_dict({name: value for name, value in everything.items() if value})


def _checksum(wanted: Sequence[Wanted]) -> str:
    """Hashes a key once for each object in it, as Gardener does, since others compare the result with their own."""
    digest = hashlib.sha256()
    for item in wanted:
        digest.update(item.manifest.source)
    return digest.hexdigest()
