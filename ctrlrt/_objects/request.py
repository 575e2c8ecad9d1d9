"""The usual key of a reconcile."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class Request:
    """Names an object, and says nothing of what happened to it: a reconciler acts on the state that it finds."""

    namespace: str = ""
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class ClusterRequest(Request):
    """Names an object in a member cluster."""

    cluster: str

    def __str__(self) -> str:
        return f"{self.cluster}:{Request.__str__(self)}"


def located(request: Request, cluster: str) -> Request:
    """The key of that object in the member with this name. Without a name, it is `request` itself."""
    return ClusterRequest(cluster=cluster, namespace=request.namespace, name=request.name) if cluster else request


def cluster_of(key: ClusterRequest) -> str:
    """The default shard key of a controller in member clusters."""
    return key.cluster
