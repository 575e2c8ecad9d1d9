"""The objects that no policy may claim, and whose marks are never touched."""

import re
from collections.abc import Iterable

from ctrlrt import APIResource, GroupVersionKind
from ctrlrt_karmada.api.work import EXECUTION_NAMESPACE_PREFIX

_KARMADA_GROUPS = ("cluster", "policy", "work", "config", "networking", "autoscaling", "remedy", "apps")
_GROUPS = frozenset({"events.k8s.io", *(f"{group}.karmada.io" for group in _KARMADA_GROUPS)})
_NAMESPACES = frozenset({"karmada-system", "karmada-cluster"})
_EVENT = GroupVersionKind("", "v1", "Event")
_API_SERVER_OWNED = ("", "ConfigMap", "kube-system", "extension-apiserver-authentication")


def is_skipped_kind(gvk: GroupVersionKind) -> bool:
    return gvk.group in _GROUPS or gvk == _EVENT or gvk.api_version == "coordination.k8s.io/v1"


def is_template_kind(resource: APIResource) -> bool:
    return {"list", "watch", "delete"} <= resource.verbs and not is_skipped_kind(resource.gvk)


def is_skipped_object(gvk: GroupVersionKind, namespace: str, name: str, patterns: Iterable[re.Pattern[str]]) -> bool:
    """`patterns` are the further namespaces to skip."""
    return bool(namespace) and (
        namespace in _NAMESPACES
        or namespace.startswith(EXECUTION_NAMESPACE_PREFIX)
        or any(pattern.fullmatch(namespace) for pattern in patterns)
        or (gvk.group, gvk.kind, namespace, name) == _API_SERVER_OWNED
    )
