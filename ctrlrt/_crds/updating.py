"""Whose a CRD in a cluster is, and what it becomes when it is brought up to date."""

import hashlib
import json
from itertools import takewhile
from typing import Any

from ctrlrt._crds.compatibility import restrictions
from ctrlrt._objects import Json

FIELD_MANAGER = "ctrlrt"
#: The digests of the specs that `--install-crds` has written, oldest first.
HISTORY = "crds.ctrlrt.dev/installed"

_HISTORY_LENGTH = 20
_OTHER_INSTALLERS = {"kubectl.kubernetes.io/last-applied-configuration": "kubectl", "meta.helm.sh/release-name": "helm"}
_DECLARED = ("group", "names", "scope", "versions")


def other_installer(live: Json) -> str:
    """Who manages the CRD, or nothing if `--install-crds` does.

    The server hands `spec.versions`, which holds the schemas, to whoever changes it. So a CRD stops being ours when
    somebody replaces or edits it, even if our annotation stays.
    """
    metadata = live["metadata"]
    annotations = metadata.get("annotations", {})
    owners = [
        entry
        for entry in metadata.get("managedFields", ())
        if "f:versions" in entry.get("fieldsV1", {}).get("f:spec", {})
    ]
    for entry in owners:
        # The first release left no annotation. It wrote no metadata at all, unlike most scripts that use our client.
        written = entry["fieldsV1"].get("f:metadata", {}).values()
        by_script = HISTORY not in annotations and any(keys.keys() - {"."} for keys in written)
        if (entry.get("manager"), entry["operation"]) != (FIELD_MANAGER, "Update") or by_script:
            return str(entry.get("manager") or "unknown")
    # These tools take no field from us while they apply the same values.
    return next((tool for key, tool in _OTHER_INSTALLERS.items() if key in annotations), "" if owners else "unknown")


def is_from_first_release(live: Json) -> bool:
    return not _history(live) and not other_installer(live)


def is_current(live: Json, wanted: Json) -> bool:
    return _digest(live) == _digest(wanted)


def step_back(live: Json, wanted: Json) -> list[str]:
    """If `live` has replaced `wanted` before, what putting that back would take from the newer release."""
    return list(restrictions(live, wanted)) if _digest(wanted) in _history(live) else []


def with_spec(live: Json, wanted: Json) -> Json:
    """`live` with what models declare. Its conversion, labels and annotations stay."""
    return live | {"spec": live["spec"] | {key: wanted["spec"][key] for key in _DECLARED}}


def marked(crd: Json, replaced: Json | None = None) -> Json:
    """The CRD with its digest at the end of its history, after that of the one that it replaces."""
    earlier = [*_history(replaced), _digest(replaced)] if replaced else []
    # A rollback forgets what came after it, so that the later release can be installed again.
    history = [*takewhile(_digest(crd).__ne__, dict.fromkeys(earlier)), _digest(crd)]
    annotations = crd["metadata"].get("annotations", {}) | {HISTORY: ",".join(history[-_HISTORY_LENGTH:])}
    return crd | {"metadata": crd["metadata"] | {"annotations": annotations}}


def _history(crd: Json) -> list[str]:
    return [digest for digest in crd["metadata"].get("annotations", {}).get(HISTORY, "").split(",") if digest]


def _digest(crd: Json) -> str:
    declared = json.dumps([_canonical(crd["spec"][key]) for key in _DECLARED], sort_keys=True)
    return hashlib.sha256(declared.encode()).hexdigest()[:16]


def _canonical(value: Any, *, literal: bool = False) -> Any:
    """The server leaves out empty keywords, and gives back 1.0 as 1. A default is a `literal`, which it keeps whole."""
    if isinstance(value, list):
        return [_canonical(item, literal=literal) for item in value]
    if isinstance(value, dict):
        return {
            key: _canonical(item, literal=literal or key == "default")
            for key, item in value.items()
            if literal or not _is_left_out(key, item)
        }
    return float(value) if type(value) is int else value


def _is_left_out(key: str, value: Any) -> bool:
    empty = value is False or value in ("", [], {}, None) or (key, value) == ("priority", 0)
    return empty and key not in ("default", "status")
