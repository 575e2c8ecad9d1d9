"""The names by which Karmada's other components, and its Go distributor, know a parent's attached bindings."""

from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt_karmada.api.work import BINDING_ID_LABEL

COMPONENT = "dependencies-distributor"
PARENT_FINALIZER = "karmada.io/binding-dependencies-distributor"
ATTACHED_FINALIZER = "karmada.io/binding-controller"
DEPENDENCIES_ANNOTATION = "resourcebinding.karmada.io/dependencies"
DEPENDED_BY_PREFIX = "resourcebinding.karmada.io/depended-by-"

_FNV_OFFSET, _FNV_PRIME = 0x811C9DC5, 0x01000193
# What Kubernetes' SafeEncodeString makes of digits.
_SAFE_DIGITS = str.maketrans("0123456789", "456789bcdf")


def binding_name(kind: str, name: str) -> str:
    return f"{name}-{kind}".replace(":", ".").lower()


def depended_by_label(parent: ObjectMeta) -> tuple[str, str]:
    """The key and the value of the label that a parent puts on its attached bindings."""
    digest = _FNV_OFFSET
    for byte in f"{parent.namespace}/{parent.name}".encode():
        digest = (digest ^ byte) * _FNV_PRIME & 0xFFFFFFFF
    return DEPENDED_BY_PREFIX + str(digest).translate(_SAFE_DIGITS), parent.labels.get(BINDING_ID_LABEL, "")
