"""All that differs between the two kinds of binding."""

from typing import NamedTuple, TypeAlias

from ctrlrt_karmada.api.work import BINDING_ID_LABEL, CLUSTER_BINDING_ID_LABEL, ClusterResourceBinding, ResourceBinding

Binding: TypeAlias = ResourceBinding | ClusterResourceBinding


class BindingKind(NamedTuple):
    model: type[Binding]
    component: str
    id_label: str
    """A binding and its Works share its value."""
    name_annotation: str
    namespace_annotation: str | None
    """With `name_annotation`, how a Work names its binding."""


NAMESPACED = BindingKind(
    ResourceBinding,
    component="resource-binding-status-controller",
    id_label=BINDING_ID_LABEL,
    name_annotation="resourcebinding.karmada.io/name",
    namespace_annotation="resourcebinding.karmada.io/namespace",
)
CLUSTER_SCOPED = BindingKind(
    ClusterResourceBinding,
    component="cluster-resource-binding-status-controller",
    id_label=CLUSTER_BINDING_ID_LABEL,
    name_annotation="clusterresourcebinding.karmada.io/name",
    namespace_annotation=None,
)
