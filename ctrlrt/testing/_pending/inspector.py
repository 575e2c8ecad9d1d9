"""Asks a control plane what its controllers still have to do."""

import base64
import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from ctrlrt._config.config import Config
from ctrlrt._objects import Json
from ctrlrt.errors import ApiError
from ctrlrt.testing._pending import pods, rollouts
from ctrlrt.testing._pending.garbage import garbage
from ctrlrt.testing._pending.snapshot import Snapshot, describe, terminating
from ctrlrt.testing._served import Served

_Rule = Callable[[Json, Snapshot], str]
# Causes come before their effects, so that the first finding is the one to report.
_RULES: dict[str, _Rule] = {
    "Pod": pods.pod,
    "PersistentVolumeClaim": pods.claim,
    "ReplicaSet": rollouts.replica_set,
    "ReplicationController": rollouts.replica_set,
    "Deployment": rollouts.deployment,
    "StatefulSet": rollouts.stateful_set,
    "DaemonSet": rollouts.daemon_set,
    "Job": rollouts.job,
    "Service": pods.service,
    "Endpoints": pods.endpoints,
    "PodDisruptionBudget": pods.disruption_budget,
    "PersistentVolume": pods.volume,
}
_ACTED_ON_WHILE_TERMINATING = ("Pod", "PersistentVolumeClaim", "PersistentVolume")
# The plurals of the kinds that etcd's keys call something else.
_PLURALS = {"specs": "services", "controllers": "replicationcontrollers", "ingress": "ingresses"}
_EVERY_KEY = {"key": "AA==", "range_end": "AA==", "keys_only": True}

#: By certificate authority, which a control plane shares with its proxies and with nothing else.
INSPECTORS: dict[bytes, "Inspector"] = {}


def inspector_for(config: Config) -> "Inspector | None":
    """That of the control plane which `config` leads to, if this process started it."""
    authority = config.ca_data or b""
    if config.ca_file and not authority:
        with contextlib.suppress(OSError):
            authority = Path(config.ca_file).read_bytes()
    return INSPECTORS.get(authority.encode() if isinstance(authority, str) else authority)


class Inspector:
    """It reads as an administrator and past any proxy, so a manager's role and faults do not get in its way."""

    def __init__(
        self,
        connect: Callable[[], HTTPConnection],
        token: str,
        call_etcd: Callable[[str, Any], Any],
        served: Served,
        workloads: bool,
    ) -> None:
        self._connect, self._token, self._call_etcd = connect, token, call_etcd
        self._served, self.workloads = served, workloads
        self._lock, self._revision = threading.Lock(), 0
        self._stored: dict[str, set[str]] = defaultdict(set)

    def pending(self, namespaces: Sequence[str], cluster_scoped: Container[tuple[str, str]]) -> str:
        """One thing that is left to do in these namespaces, or in all, or nothing. It blocks."""
        try:
            with contextlib.closing(self._connect()) as connection:
                version, served = self._note_stored_kinds(), self._served.kinds(connection)
                for namespace in namespaces or [""]:
                    snapshot = Snapshot(
                        connection,
                        self._token,
                        served,
                        version=version,
                        namespace=namespace,
                        stored=self._stored[namespace],
                        workloads=self.workloads,
                    )
                    if found := next(self._findings(snapshot, cluster_scoped), ""):
                        return found
        except (ApiError, OSError, HTTPException) as error:
            return f"the control plane did not answer: {error}"
        return ""

    def _findings(self, snapshot: Snapshot, cluster_scoped: Container[tuple[str, str]]) -> Iterator[str]:
        for kind, rule in _RULES.items() if self.workloads else ():
            for obj in snapshot.all(kind):
                if (kind in _ACTED_ON_WHILE_TERMINATING or not terminating(obj)) and (left := rule(obj, snapshot)):
                    namespace = snapshot.named("Namespace", obj["metadata"].get("namespace", ""))
                    if namespace is None or not terminating(namespace):
                        yield f"{describe(kind, obj)} is not at rest: {left}"
        yield from garbage(snapshot, cluster_scoped)

    def _note_stored_kinds(self) -> int:
        """Learn from etcd's keys which kinds each namespace has, and return the revision that this holds for.

        That takes one request, where listing every kind would take dozens.
        """
        with self._lock:
            reply = self._call_etcd("/v3/kv/range", _EVERY_KEY | {"min_create_revision": self._revision + 1})
            for entry in reply.get("kvs", []):
                # A namespaced object's key ends in PLURAL/NAMESPACE/NAME. Other keys add entries that nobody asks for.
                *_, plural, namespace, _ = f"//{base64.b64decode(entry['key']).decode()}".split("/")
                for scope in (namespace, ""):
                    self._stored[scope] |= {plural, _PLURALS.get(plural, plural)}
            self._revision = int(reply["header"]["revision"])
            return self._revision
