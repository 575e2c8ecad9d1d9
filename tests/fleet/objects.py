"""Short ways to write Fleet's objects."""

from ctrlrt_fleet.api import Bundle, BundleDeployment, Cluster, ClusterGroup
from ctrlrt_fleet.bundle.summary import Found
from ctrlrt_fleet.bundle.targets import Candidate, Group


def bundle(name="app", namespace="fleet", /, labels=None, files=None, **spec):
    if files is not None:
        spec["resources"] = [{"name": path, "content": content} for path, content in files.items()]
    spec.setdefault("targets", [{"clusterSelector": {}}])
    return Bundle.from_dict({"metadata": {"name": name, "namespace": namespace, "labels": labels or {}}, "spec": spec})


def cluster(name="a", namespace="fleet", labels=None, annotations=None, home=None, **spec):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}, "annotations": annotations or {}}
    status = {"namespace": f"{namespace}-{name}" if home is None else home}
    return Cluster.from_dict({"metadata": metadata, "spec": spec, "status": status})


def candidate(*args, **fields):
    return Candidate.of(cluster(*args, **fields))


def group(name, selector, labels=None, namespace="fleet"):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return Group.of(ClusterGroup.from_dict({"metadata": metadata, "spec": {"selector": selector}}))


def found(released="1", staged=None, applied=None, ready=True, labels=None, namespace="fleet-a", **status):
    spec = {"deploymentID": released, "stagedDeploymentID": staged or released}
    status = {"appliedDeploymentID": released if applied is None else applied, "nonModified": True, **status}
    metadata = {"name": "app", "namespace": namespace, "labels": labels or {}}
    document = {"metadata": metadata, "spec": spec, "status": status | {"ready": ready}}
    return Found.of(BundleDeployment.from_dict(document))
