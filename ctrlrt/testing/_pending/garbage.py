"""What the garbage collector still has to do."""

from collections.abc import Container, Iterator

from ctrlrt._objects import Json
from ctrlrt.testing._pending.snapshot import Snapshot, describe, terminating
from ctrlrt.testing._served import ServedKind


def garbage(snapshot: Snapshot, cluster_scoped: Container[tuple[str, str]]) -> Iterator[str]:
    """Looks at every namespaced kind but Events, and at the `cluster_scoped` groups and kinds."""
    kinds = [
        kind
        for key, kind in snapshot.kinds.items()
        if key not in (("", "Event"), ("events.k8s.io", "Event")) and (kind.namespaced or key in cluster_scoped)
    ]
    objects = [(kind, obj) for kind in kinds for obj in snapshot.listed(kind) or []]
    owners = _Owners(snapshot)
    blocked = set()
    for kind, obj in objects:
        references = obj["metadata"].get("ownerReferences", [])
        blocked |= {reference["uid"] for reference in references if reference.get("blockOwnerDeletion")}
        if not terminating(obj):
            gone = [owners.is_gone(reference, kind) for reference in references]
            if any(gone) and None not in gone:
                yield f"the garbage collector has yet to deal with {describe(kind.kind, obj)}, whose owner is deleted"
    for kind, obj in objects:
        if _waits(obj, "orphan") or (_waits(obj, "foregroundDeletion") and obj["metadata"]["uid"] not in blocked):
            yield f"the garbage collector has yet to let {describe(kind.kind, obj)} go"


class _Owners:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._versions = {(kind.group, kind.version, kind.kind) for kind in snapshot.served}
        self._by_uid: dict[ServedKind, dict[str, Json]] = {}

    def is_gone(self, reference: Json, dependent_kind: ServedKind) -> bool | None:
        """None if the garbage collector cannot follow the reference, and so leaves the dependent alone."""
        group, _, version = reference["apiVersion"].rpartition("/")
        if (group, version, reference["kind"]) not in self._versions:
            return None
        kind = self._snapshot.kinds[group, reference["kind"]]
        if (kind.namespaced and not dependent_kind.namespaced) or (listed := self._snapshot.listed(kind)) is None:
            return None
        if kind not in self._by_uid:
            self._by_uid[kind] = {obj["metadata"]["uid"]: obj for obj in listed}
        owner = self._by_uid[kind].get(reference["uid"])
        return owner is None or _waits(owner, "foregroundDeletion")


def _waits(obj: Json, finalizer: str) -> bool:
    return terminating(obj) and finalizer in obj["metadata"].get("finalizers", [])
