"""Works as this controller caches them."""

from typing import Any

from ctrlrt_karmada.api.work import Work


class SlimWork(Work):
    """A Work whose manifests hold only their names. The rest is large, and may be a Secret's data."""


def slim(work: dict[str, Any]) -> dict[str, Any]:
    manifests = ((work.get("spec") or {}).get("workload") or {}).get("manifests") or ()
    names = [
        {"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}}
        for api_version, kind, namespace, name in map(identity_of, manifests)
    ]
    return work | {"spec": {"workload": {"manifests": names}}}


def identity_of(manifest: object) -> tuple[object, object, object, object]:
    """Its apiVersion, kind, namespace and name. The API server does not check them, so each may be of any type."""
    fields = _members(manifest)
    metadata = _members(fields.get("metadata"))
    return fields.get("apiVersion"), fields.get("kind"), metadata.get("namespace") or "", metadata.get("name")


def _members(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
