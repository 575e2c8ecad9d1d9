"""The objects that a pod spec refers to."""

from collections.abc import Iterable, Mapping

from ctrlrt_karmada.interpreter.fields import Field
from ctrlrt_karmada.interpreter.references import Dependency

_SECRET_REF_DRIVERS = ("cephfs", "cinder", "flexVolume", "rbd", "scaleIO", "iscsi", "storageos")


def _in_containers(*paths: str) -> list[str]:
    return [f"{group}[].{path}" for group in ("initContainers", "containers", "ephemeralContainers") for path in paths]


CONFIG_MAP_VOLUMES = ["volumes[].configMap.name", "volumes[].projected.sources[].configMap.name"]
CLAIM_VOLUMES = ["volumes[].persistentVolumeClaim.claimName"]
INDIRECT_SECRETS = [
    "imagePullSecrets[].name",
    "volumes[].projected.sources[].secret.name",
    "volumes[].azureFile.secretName",
    "volumes[].csi.nodePublishSecretRef.name",
    *(f"volumes[].{driver}.secretRef.name" for driver in _SECRET_REF_DRIVERS),
]
_POD_PATHS = {
    "ConfigMap": [
        *_in_containers("envFrom[].configMapRef.name", "env[].valueFrom.configMapKeyRef.name"),
        *CONFIG_MAP_VOLUMES,
    ],
    "Secret": [
        *_in_containers("envFrom[].secretRef.name", "env[].valueFrom.secretKeyRef.name"),
        "volumes[].secret.secretName",
        *INDIRECT_SECRETS,
    ],
    "ServiceAccount": ["serviceAccountName"],
    "PersistentVolumeClaim": CLAIM_VOLUMES,
}


def named_at(spec: Field, namespace: str, paths: Mapping[str, Iterable[str]]) -> list[Dependency]:
    """The core/v1 objects whose names are at each kind's paths, sorted by name within a kind."""
    return [
        Dependency("v1", kind, namespace, name)
        for kind, kind_paths in paths.items()
        for name in sorted({field.text() for path in kind_paths for field in spec.find(path)} - {""})
    ]


def without_default_account(dependencies: Iterable[Dependency]) -> list[Dependency]:
    """Every namespace of every member has a default ServiceAccount of its own."""
    return [each for each in dependencies if (each.kind, each.name) != ("ServiceAccount", "default")]


def pod_dependencies(spec: Field, namespace: str) -> list[Dependency]:
    return without_default_account(named_at(spec, namespace, _POD_PATHS))
