from ctrlrt_karmada.api.work import BINDING_ID_LABEL, ResourceBinding, Work


def reference(kind="apps/v1 Deployment", namespace="n", name="web"):
    api_version, kind = kind.split()
    return {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name}


def binding(resource, clusters=(), status=None, **spec):
    namespace, name = resource["namespace"], resource["name"]
    metadata = {"namespace": namespace, "name": name, "labels": {BINDING_ID_LABEL: f"{namespace}-{name}"}}
    spec = {"resource": resource, "clusters": [{"name": cluster} for cluster in clusters], **spec}
    return ResourceBinding.from_dict({"metadata": metadata, "spec": spec} | ({"status": status} if status else {}))


def work(resource, cluster, status=None, before=(), **metadata):
    namespace, name = resource["namespace"], resource["name"]
    metadata = {
        "namespace": f"karmada-es-{cluster}",
        "name": f"{namespace}-{name}",
        "labels": {BINDING_ID_LABEL: f"{namespace}-{name}"},
        "annotations": {"resourcebinding.karmada.io/namespace": namespace, "resourcebinding.karmada.io/name": name},
        **metadata,
    }
    spec = {"workload": {"manifests": [*before, manifest(resource)]}}
    return Work.from_dict({"metadata": metadata, "spec": spec} | ({"status": status} if status else {}))


def manifest(resource, **fields):
    metadata = {"namespace": resource["namespace"], "name": resource["name"]}
    return {"apiVersion": resource["apiVersion"], "kind": resource["kind"], "metadata": metadata, **fields}


def applied(*reports, status="True", message="ok"):
    condition = {"type": "Applied", "status": status, "reason": "Done", "message": message}
    return {
        "conditions": [condition | {"lastTransitionTime": "2025-01-01T00:00:00Z"}],
        "manifestStatuses": list(reports),
    }


def report(resource, status, health="Healthy", **identifier):
    group, _, version = resource["apiVersion"].rpartition("/")
    names = {key: resource[key] for key in ("kind", "namespace", "name")}
    identifier = {"ordinal": 0, "group": group, "version": version, "resource": "things", **names, **identifier}
    return {"identifier": identifier, "health": health, "status": status}
