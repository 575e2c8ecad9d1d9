"""work.karmada.io: bindings, and the Works that carry them out in member clusters."""

from typing import Any

from ctrlrt import GroupVersionKind, Model, Resource, crd
from ctrlrt.api.meta.v1 import Condition, Time

BINDING_ID_LABEL = "resourcebinding.karmada.io/permanent-id"
CLUSTER_BINDING_ID_LABEL = "clusterresourcebinding.karmada.io/permanent-id"
EXECUTION_NAMESPACE_PREFIX = "karmada-es-"


class ObjectReference(Model):
    api_version: str
    kind: str
    namespace: str = ""
    name: str
    uid: str = ""
    resource_version: str = ""

    @property
    def gvk(self) -> GroupVersionKind:
        return GroupVersionKind.parse(self.api_version, self.kind)


class TargetCluster(Model):
    name: str
    replicas: int | None = None


class BindingSnapshot(Model):
    """Where another binding, which needs this one's object, is scheduled."""

    namespace: str = ""
    name: str
    clusters: list[TargetCluster] = []


class GracefulEvictionTask(Model):
    from_cluster: str
    purge_mode: str = ""


class BindingSpec(Model):
    resource: ObjectReference
    clusters: list[TargetCluster] = []
    conflict_resolution: str = "Abort"
    graceful_eviction_tasks: list[GracefulEvictionTask] = []
    placement: dict[str, Any] | None = None
    preserve_resources_on_deletion: bool | None = None
    propagate_deps: bool = False
    required_by: list[BindingSnapshot] = []


class AggregatedStatusItem(Model):
    cluster_name: str
    applied: bool = False
    applied_message: str = ""
    health: str = ""
    status: dict[str, Any] | None = None


class BindingStatus(Model):
    aggregated_status: list[AggregatedStatusItem] = []
    conditions: list[Condition] = []
    last_scheduled_time: Time | None = None


@crd(partial=True)
class ResourceBinding(Resource, api_version="work.karmada.io/v1alpha2"):
    spec: BindingSpec
    status: BindingStatus = BindingStatus()


@crd(partial=True)
class ClusterResourceBinding(Resource, api_version="work.karmada.io/v1alpha2", namespaced=False):
    spec: BindingSpec
    status: BindingStatus = BindingStatus()


class Workload(Model):
    manifests: list[dict[str, Any]] = []


class WorkSpec(Model):
    workload: Workload = Workload()


class ResourceIdentifier(Model):
    ordinal: int
    group: str = ""
    version: str
    kind: str
    resource: str = ""
    namespace: str = ""
    name: str


class ManifestStatus(Model):
    identifier: ResourceIdentifier
    health: str = ""
    status: dict[str, Any] | None = None


class WorkStatus(Model):
    conditions: list[Condition] = []
    manifest_statuses: list[ManifestStatus] = []


@crd(partial=True)
class Work(Resource, api_version="work.karmada.io/v1alpha1"):
    spec: WorkSpec
    status: WorkStatus = WorkStatus()
