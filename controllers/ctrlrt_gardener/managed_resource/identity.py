"""When two references mean the same object, and in which order objects are listed and applied."""

from collections.abc import Iterable
from typing import NamedTuple

GroupKind = tuple[str, str]

_MOVED_FROM_EXTENSIONS = {
    "apps": ("Deployment", "DaemonSet", "ReplicaSet", "StatefulSet"),
    "networking.k8s.io": ("Ingress", "NetworkPolicy"),
    "policy": ("PodSecurityPolicy",),
}

# The order in which Helm installs kinds: what others depend on comes first.
_INSTALL_ORDER = (
    *("PriorityClass", "Namespace", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodSecurityPolicy"),
    *("PodDisruptionBudget", "ServiceAccount", "Secret", "ConfigMap", "StorageClass", "PersistentVolume"),
    *("PersistentVolumeClaim", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
    *("Service", "DaemonSet", "Pod", "ReplicationController", "ReplicaSet", "Deployment", "HorizontalPodAutoscaler"),
    *("StatefulSet", "Job", "CronJob", "IngressClass", "Ingress", "APIService"),
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
)
_INSTALL_RANK = {kind: rank for rank, kind in enumerate(_INSTALL_ORDER)}


class Ref(NamedTuple):
    """An object in the target cluster. A cluster-scoped one has an empty namespace."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @property
    def group_kind(self) -> GroupKind:
        return self.api_version.rpartition("/")[0], self.kind

    @property
    def identity(self) -> str:
        """`GROUP/KIND/NAMESPACE/NAME`: the same for every version of the object."""
        return self.path(*self.group_kind)

    def path(self, prefix: str, kind: str) -> str:
        namespace = self.namespace or ("" if self.kind == "Namespace" else "default")
        return f"{prefix}/{kind}/{namespace}/{self.name}"

    def __str__(self) -> str:
        return self.path(self.api_version, self.kind)


def is_api_version(text: str) -> bool:
    parts = text.split("/")
    return len(parts) <= 2 and all(parts)


def install_order(ref: Ref) -> tuple[int, str, str, str]:
    return _INSTALL_RANK.get(ref.kind, len(_INSTALL_RANK)), ref.kind, ref.name, ref.identity


class Equivalences:
    """Kinds that are names for the same objects: those that left the group `extensions`, and the given lists."""

    def __init__(self, lists: Iterable[Iterable[GroupKind]] = ()) -> None:
        self._sets: dict[GroupKind, frozenset[GroupKind]] = {}
        for group, kinds in _MOVED_FROM_EXTENSIONS.items():
            for kind in kinds:
                self._join([("extensions", kind), (group, kind)])
        for members in lists:
            self._join(members)

    def _join(self, members: Iterable[GroupKind]) -> None:
        joined = frozenset(other for member in members for other in self._sets.get(member, (member,)))
        self._sets.update(dict.fromkeys(joined, joined))

    def key(self, ref: Ref) -> str:
        """Equal for two references exactly if they mean the same object."""
        return ref.path(*min(self._sets.get(ref.group_kind, (ref.group_kind,))))
