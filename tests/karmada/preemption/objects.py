"""Short ways to write policies, templates and marks."""

from ctrlrt import PartialObjectMetadata
from ctrlrt_karmada.api.policy import ClusterPropagationPolicy, PropagationPolicy

PP = "propagationpolicy.karmada.io/"
CPP = "clusterpropagationpolicy.karmada.io/"
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def selector(**fields):
    return {"apiVersion": "v1", "kind": "ConfigMap", **fields}


def pp(name, *selectors, namespace="shop", metadata=(), **spec):
    """A PropagationPolicy whose id is `NAME-id`. By default it names the ConfigMap `a`."""
    metadata = {"namespace": namespace, "name": name, "labels": {PP + "permanent-id": _id(name)}, **dict(metadata)}
    spec["resourceSelectors"] = list(selectors) or [selector(namespace=namespace, name="a")]
    return PropagationPolicy.from_dict({"metadata": metadata, "spec": spec})


def cpp(name, *selectors, metadata=(), **spec):
    metadata = {"name": name, "labels": {CPP + "permanent-id": _id(name)}, **dict(metadata)}
    spec["resourceSelectors"] = list(selectors) or [selector(namespace="shop", name="a")]
    return ClusterPropagationPolicy.from_dict({"metadata": metadata, "spec": spec})


def by_pp(name, namespace="shop"):
    annotations = {PP + "namespace": namespace, PP + "name": name}
    return {"labels": {PP + "permanent-id": _id(name)}, "annotations": annotations}


def by_cpp(name):
    return {"labels": {CPP + "permanent-id": _id(name)}, "annotations": {CPP + "name": name}}


def labels_of_pp(name):
    return {"labels": {PP + "namespace": "shop", PP + "name": name}}


def labels_of_cpp(name):
    return {"labels": {CPP + "name": name}}


def merged(*parts):
    """Pieces of metadata, with their labels and annotations united."""
    metadata = {key: value for part in parts for key, value in part.items()}
    for field in ("labels", "annotations"):
        metadata[field] = {key: value for part in parts for key, value in part.get(field, {}).items()}
    return metadata


def template(*parts):
    metadata = merged({"namespace": "shop", "name": "a"}, *parts)
    return PartialObjectMetadata.from_dict({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})


def _id(name):
    return f"{name[:60]}-id"
