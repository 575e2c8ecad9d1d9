"""The recent past of each key, for `ctrlrt why`. It holds paths and never values, and has a fixed size."""

import sys
from collections import OrderedDict
from typing import Any, NamedTuple

import msgspec

from ctrlrt._controller.event import Event, summarize
from ctrlrt._controller.triggers import Trigger, trigger_of
from ctrlrt._objects import Json
from ctrlrt._objects.differences import patched_paths
from ctrlrt._objects.request import ClusterRequest, Request, located
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.reconciliation import Reconciliation, Write, current_reconciliation

MAX_RECORDS = 10
MAX_WRITES = 16
#: The limit on all records' JSON. Above it, the key that has been quiet for longest is forgotten.
MAX_BYTES = 16 * 2**20
# What a key costs besides its records, and a record besides its JSON.
_KEY_BYTES, _RECORD_BYTES = 400, sys.getsizeof(b"") + 8


class Outcome(NamedTuple):
    """`next_in` is the wait for the timer or the retry that it set."""

    result: str
    error: str = ""
    next_in: float | None = None


def subject_of(kind: str, key: object) -> str:
    return f"{kind}/{key}".lower()


class History:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._records: OrderedDict[str, list[bytes]] = OrderedDict()
        self._size = 0

    def about(self, subject: str) -> list[Json]:
        return [msgspec.json.decode(record) for record in self._records.get(subject, ())]

    def reconciled(self, reconciliation: Reconciliation, waited: float, ran: float, outcome: Outcome) -> None:
        record = {
            "controller": reconciliation.controller,
            "reconcileID": reconciliation.logged_id,
            "triggers": [_trigger(trigger_of(cause)) for cause in reconciliation.causes],
            "waited": round(waited, 4),
            "ran": round(ran, 4),
            "writes": [_write(write) for write in reconciliation.writes[:MAX_WRITES]],
            "moreWrites": max(len(reconciliation.writes) - MAX_WRITES, 0),
            "result": outcome.result,
            "error": outcome.error,
            "nextIn": outcome.next_in,
        }
        self._add(
            subject_of(reconciliation.labels.get("controllerKind", reconciliation.controller), reconciliation.key),
            record,
        )

    def dropped(self, controller: str, event: Event[Any], predicate: object) -> None:
        """Record an event that a predicate dropped, under the object and under its controlling owner."""
        name = getattr(predicate, "__qualname__", type(predicate).__name__)
        name = name.rpartition(".")[2] if "<lambda>" not in name else name.replace(".<locals>", "")
        record = {"controller": controller, "dropped": _trigger(trigger_of(summarize(event))), "predicate": name}
        self._add(subject_of(event.gvk.kind, located(event.request, event.cluster)), record)
        for owner in event.metadata.owner_references:
            if owner.controller:
                # A reference does not say whether the owner is cluster-scoped, but its own records do.
                bare = subject_of(owner.kind, located(Request(name=owner.name), event.cluster))
                namespace = "" if bare in self._records else event.metadata.namespace
                key = located(Request(namespace=namespace, name=owner.name), event.cluster)
                self._add(subject_of(owner.kind, key), record)

    def deleted(self, controller: str, parent: tuple[str, Request], child: tuple[str, Request], reason: str) -> None:
        """Record why a child was deleted, under it and under its parent. Each is given as a kind and a key."""
        if (reconciliation := current_reconciliation.get()) and isinstance(key := reconciliation.key, ClusterRequest):
            parent, child = (parent[0], located(parent[1], key.cluster)), (child[0], located(child[1], key.cluster))
        record = {
            "controller": controller,
            "deleted": {"object": "{} {}".format(*child), "parent": "{} {}".format(*parent), "reason": reason},
        }
        self._add(subject_of(*parent), record)
        self._add(subject_of(*child), record)

    def _add(self, subject: str, record: Json) -> None:
        encoded = bytes(memoryview(msgspec.json.encode({"time": self._clock.now(), **record})))
        if (records := self._records.get(subject)) is None:
            records = self._records[subject] = []
            self._size += _KEY_BYTES + len(subject)
        self._records.move_to_end(subject)
        records.append(encoded)
        self._size += _RECORD_BYTES + len(encoded)
        if len(records) > MAX_RECORDS:
            # Dropped events, deleted children and reconciles are limited separately, so that none crowds another out.
            alike = [each for each in records if _sort_of(each) == _sort_of(encoded)]
            if len(alike) > MAX_RECORDS:
                records.remove(alike[0])
                self._size -= _RECORD_BYTES + len(alike[0])
        while self._size > MAX_BYTES:
            forgotten, records = self._records.popitem(last=False)
            self._size -= _KEY_BYTES + len(forgotten) + sum(_RECORD_BYTES + len(each) for each in records)


def _sort_of(record: bytes) -> tuple[bool, bool]:
    return b'"dropped":{' in record, b'"deleted":{' in record


def _trigger(trigger: Trigger) -> Json:
    subject = (
        f"{trigger.gvk.kind} {located(trigger.request, trigger.cluster)}" if trigger.gvk and trigger.request else ""
    )
    return {"type": trigger.type, "object": subject, "paths": trigger.paths}


def _write(write: Write) -> Json:
    applied = write.content_type.startswith("application/apply-patch")
    verb = "apply" if applied else {"POST": "create", "PUT": "update"}.get(write.method, write.method.lower())
    return {
        "verb": verb,
        "object": f"{write.kind} {located(Request(namespace=write.namespace, name=write.name), write.cluster)}",
        "paths": patched_paths(write.body) if verb == "patch" else (),
        "error": write.error,
    }
