"""Provisions, expands and deletes volumes, for every StorageClass. Kubernetes' own controller binds them."""

import contextlib

import ctrlrt
from ctrlrt.api.core.v1 import PersistentVolume, PersistentVolumeClaim
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.storage.v1 import StorageClass
from ctrlrt.testing._node.needs import Json

_DRIVER = "node.ctrlrt.dev"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
# Kubernetes sets this on a claim once it is time to provision.
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"


def needs_expansion(claim: Json) -> bool:
    if claim["status"].get("phase") != "Bound":
        return False
    wanted, actual = claim["spec"]["resources"]["requests"], claim["status"].get("capacity", {})
    return ctrlrt.Quantity(wanted["storage"]) > ctrlrt.Quantity(actual.get("storage", 0))


def is_deleted_on_release(volume: Json) -> bool:
    ours = volume["metadata"].get("annotations", {}).get(_PROVISIONED_BY) == _DRIVER
    return bool(ours and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete")


def setup(manager: ctrlrt.Manager) -> None:
    client = manager.client

    async def add_default_class() -> None:
        metadata = ObjectMeta(name="standard", annotations={"storageclass.kubernetes.io/is-default-class": "true"})
        with contextlib.suppress(ctrlrt.AlreadyExists):
            await client.create(StorageClass(metadata=metadata, provisioner=_DRIVER, allow_volume_expansion=True))

    async def provide(claim: PersistentVolumeClaim) -> None:
        document = claim.to_dict()
        size = {"storage": document["spec"]["resources"]["requests"]["storage"]}
        if needs_expansion(document):
            volume = await client.get(PersistentVolume, document["spec"]["volumeName"])
            await client.patch(volume, {"spec": {"capacity": size}})
            await client.patch_status(claim, {"status": {"capacity": size}})
        elif not claim.spec.volume_name and _PROVISIONER in claim.metadata.annotations:
            storage_class = await manager.api_reader.get(StorageClass, document["spec"]["storageClassName"])
            with contextlib.suppress(ctrlrt.AlreadyExists):
                await client.create(_volume_for(document, size, storage_class))

    async def reclaim(volume: PersistentVolume) -> None:
        if volume.status.phase == "Released" and is_deleted_on_release(volume.to_dict()):
            await client.delete(volume, missing_ok=True)

    manager.on_start(add_default_class)
    manager.controller(PersistentVolumeClaim, workers=4).complete_with_object(provide)
    manager.controller(PersistentVolume).complete_with_object(reclaim)


def _volume_for(claim: Json, size: Json, storage_class: StorageClass) -> PersistentVolume:
    name = f"pvc-{claim['metadata']['uid']}"
    reference = {field: claim["metadata"][field] for field in ("namespace", "name", "uid")}
    spec = {
        "capacity": size,
        "accessModes": claim["spec"]["accessModes"],
        "volumeMode": claim["spec"]["volumeMode"],
        "storageClassName": storage_class.metadata.name,
        "persistentVolumeReclaimPolicy": storage_class.reclaim_policy,
        "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim"} | reference,
        "csi": {"driver": _DRIVER, "volumeHandle": name},
    }
    metadata = {"name": name, "annotations": {_PROVISIONED_BY: _DRIVER}}
    return PersistentVolume.model_validate({"metadata": metadata, "spec": spec})
