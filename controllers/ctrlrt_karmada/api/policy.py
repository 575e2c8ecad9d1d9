"""policy.karmada.io: the policies that say which objects go to member clusters."""

from ctrlrt import GroupVersionKind, Model, Resource, crd
from ctrlrt.api.meta.v1 import LabelSelector

OVERRIDE_POLICY = GroupVersionKind("policy.karmada.io", "v1alpha1", "OverridePolicy")
CLUSTER_OVERRIDE_POLICY = GroupVersionKind("policy.karmada.io", "v1alpha1", "ClusterOverridePolicy")


class ResourceSelector(Model):
    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""
    label_selector: LabelSelector | None = None


class PropagationSpec(Model):
    resource_selectors: list[ResourceSelector]
    dependent_overrides: list[str] = []
    preemption: str = "Never"
    priority: int = 0


@crd(partial=True)
class PropagationPolicy(Resource, api_version="policy.karmada.io/v1alpha1", plural="propagationpolicies"):
    spec: PropagationSpec


@crd(partial=True)
class ClusterPropagationPolicy(
    Resource, api_version="policy.karmada.io/v1alpha1", plural="clusterpropagationpolicies", namespaced=False
):
    spec: PropagationSpec
