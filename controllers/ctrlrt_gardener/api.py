"""resources.gardener.cloud: the ManagedResource."""

from typing import Annotated

from ctrlrt import Model, PrinterColumn, Resource, Time, Wire, crd


class SecretRef(Model):
    name: str = ""


class GroupKind(Model):
    group: str
    kind: str


class ManagedResourceSpec(Model):
    class_: Annotated[str, Wire("class")] = ""
    secret_refs: list[SecretRef]
    inject_labels: dict[str, str] = {}
    force_overwrite_labels: bool = False
    force_overwrite_annotations: bool = False
    keep_objects: bool = False
    equivalences: list[list[GroupKind]] = []
    delete_persistent_volume_claims: bool = False


class Condition(Model):
    """Unlike that of meta/v1, it has a second timestamp, and its status may be `Progressing`."""

    type: str
    status: str
    reason: str
    message: str
    last_transition_time: Time
    last_update_time: Time


class Entry(Model):
    """An object in the target cluster, with the labels and annotations that were last applied to it."""

    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class ManagedResourceStatus(Model):
    conditions: list[Condition] = []
    observed_generation: int = 0
    resources: list[Entry] = []
    secrets_data_checksum: str | None = None


@crd(
    partial=True,
    short_names=["mr"],
    columns=[
        PrinterColumn("Class", ".spec.class"),
        *(
            PrinterColumn(name, f'.status.conditions[?(@.type=="Resources{name}")].status')
            for name in ("Applied", "Healthy", "Progressing")
        ),
        PrinterColumn("Age", ".metadata.creationTimestamp", type="date"),
    ],
)
class ManagedResource(Resource, api_version="resources.gardener.cloud/v1alpha1"):
    """Names the Secrets whose manifests are to be kept alive in the target cluster."""

    spec: ManagedResourceSpec = ManagedResourceSpec(secret_refs=[])
    status: ManagedResourceStatus = ManagedResourceStatus()
