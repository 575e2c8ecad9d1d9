"""The marks and three-way updates of wrangler's object sets, so that Go and this controller can take turns."""

import base64
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import ctrlrt
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt_fleet.api import (
    API_VERSION,
    BUNDLE_NAME_LABEL,
    BUNDLE_NAMESPACE_LABEL,
    CLUSTER_LABEL,
    CLUSTER_NAMESPACE_LABEL,
)

Json = dict[str, Any]

SET_ID_ANNOTATION = "objectset.rio.cattle.io/id"
HASH_LABEL = "objectset.rio.cattle.io/hash"
PRUNE_LABEL = "objectset.rio.cattle.io/prune"
APPLIED_ANNOTATION = "objectset.rio.cattle.io/applied"

_MAX_STRING = 64
_MAX_RECORD = 8 * 1024 * 1024
# Keys by which a merge may identify a list's items. Their values are not truncated.
_LIST_KEYS = frozenset(
    {"apiVersion", "containerPort", "devicePath", "ip", "kind", "mountPath", "name", "port", "topologyKey", "type"}
)


class Membership(NamedTuple):
    """The owner of a BundleDeployment, according to its metadata."""

    bundle: ctrlrt.Request | None
    cluster: str
    set_hash: str
    pinned: bool
    terminating: bool

    @classmethod
    def of(cls, metadata: ObjectMeta) -> Self:
        labels = metadata.labels
        return cls(
            bundle_of(labels),
            f"{labels.get(CLUSTER_NAMESPACE_LABEL, '')}/{labels.get(CLUSTER_LABEL, '')}",
            labels.get(HASH_LABEL, ""),
            labels.get(PRUNE_LABEL) == "false",
            metadata.deletion_timestamp is not None,
        )

    def prunable_by(self, bundle: ctrlrt.Request) -> bool:
        # Name and namespace are hashed with nothing between them, so `ab` in `c` shares its hash with `a` in `bc`.
        shared = self.bundle is not None and self.bundle != bundle and set_hash(self.bundle) == self.set_hash
        return self.set_hash == set_hash(bundle) and not (self.pinned or self.terminating or shared)


def bundle_of(labels: Mapping[str, str]) -> ctrlrt.Request | None:
    namespace, name = labels.get(BUNDLE_NAMESPACE_LABEL), labels.get(BUNDLE_NAME_LABEL)
    return ctrlrt.Request(namespace=namespace, name=name) if namespace and name else None


def set_annotations(bundle: ctrlrt.Request) -> dict[str, str]:
    return {
        SET_ID_ANNOTATION: "bundle",
        "objectset.rio.cattle.io/owner-gvk": f"{API_VERSION}, Kind=Bundle",
        "objectset.rio.cattle.io/owner-name": bundle.name,
        "objectset.rio.cattle.io/owner-namespace": bundle.namespace,
    }


def set_hash(bundle: ctrlrt.Request) -> str:
    return hashlib.sha1("".join(set_annotations(bundle).values()).encode(), usedforsecurity=False).hexdigest()


def applied(live: Json, wanted: Json) -> Json:
    """`live` with what is wanted, and without what was written before and is no longer wanted. All else stays.

    The fields of the spec are replaced whole: options with one key more would not be those that their ID stands for.
    """
    before = _read_record(_part(live, "metadata", "annotations").get(APPLIED_ANNOTATION, ""))
    record = _cut(wanted)
    paths = [("metadata", "labels"), ("metadata", "annotations"), ("spec",)]
    labels, annotations, spec = (
        {key: value for key, value in _part(live, *path).items() if key not in _part(before, *path)}
        | _part(wanted, *path)
        for path in paths
    )
    if any(_part(before, *path) != _part(record, *path) for path in paths):
        annotations[APPLIED_ANNOTATION] = _write_record(record)
    metadata = wanted["metadata"] | _part(live, "metadata") | {"labels": labels, "annotations": annotations}
    return live | {"metadata": metadata, "spec": spec}


def _part(node: Any, *path: str) -> Json:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _cut(node: Any, *, in_list: bool = False) -> Any:
    if isinstance(node, list):
        return [_cut(item, in_list=True) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: _cut_string(value) if isinstance(value, str) and not (in_list and key in _LIST_KEYS) else _cut(value)
        for key, value in node.items()
    }


def _cut_string(text: str) -> str:
    """Go cuts bytes, and then writes each byte of a character that it has split as U+FFFD."""
    head = text.encode()[:_MAX_STRING]
    whole = head.decode(errors="ignore")
    return whole + "\ufffd" * (len(head) - len(whole.encode()))


def _write_record(record: Json) -> str:
    # With the empty fields of Go's struct, so that Go finds no difference if it is swapped back in.
    whole: Json = record | {"metadata": record["metadata"] | {"creationTimestamp": None}, "status": {"display": {}}}
    text = json.dumps(whole, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode().rstrip("=")


def _read_record(text: str) -> Any:
    """A record that cannot be read counts as none."""
    try:
        if text.startswith("{"):
            return json.loads(text)
        return json.loads(gzip.GzipFile(fileobj=io.BytesIO(base64.b64decode(text + "=="))).read(_MAX_RECORD))
    except (ValueError, EOFError, OSError, RecursionError, zlib.error):
        return None
