"""Whether a Pod, its storage or its endpoints would still change. Each rule gives what is left to do, or nothing."""

from ctrlrt._objects import Json
from ctrlrt._objects.quantity import Quantity
from ctrlrt._objects.selectors import Selector
from ctrlrt.api.meta.v1 import LabelSelector
from ctrlrt.testing._node import needs, status, storage
from ctrlrt.testing._node.images import NODE
from ctrlrt.testing._pending.snapshot import Snapshot, condition, controller_of, holds, terminating


def pod(obj: Json, snapshot: Snapshot) -> str:
    spec, metadata = obj["spec"], obj["metadata"]
    related = {
        (kind, name): found
        for kind, name in needs.references(obj)
        if (found := snapshot.named(kind, name, "" if kind == "Namespace" else metadata["namespace"]))
    }
    if terminating(obj) and "batch.kubernetes.io/job-tracking" in metadata.get("finalizers", []):
        return "the Job controller has yet to let it go"
    if spec.get("nodeName") == NODE:
        if metadata.get("deletionGracePeriodSeconds"):
            return "the node has yet to remove it"
        return "the node has yet to report on it" if status.changes(obj, related) else ""
    if spec.get("nodeName") or spec["schedulerName"] != "default-scheduler":
        return ""
    if spec.get("schedulingGates") or terminating(obj) or status.finished(obj):
        return ""
    scheduled = condition(obj, "PodScheduled")
    if scheduled.get("reason") != "Unschedulable":
        return "it has yet to be scheduled"
    if "persistentvolumeclaim" in scheduled.get("message", "").lower():
        claims = [related.get(key) for key in needs.references(obj) if key[0] == "PersistentVolumeClaim"]
        usable = all(each and not terminating(each) and _binding_mode(each, snapshot) for each in claims)
        ephemeral = (f"{metadata['name']}-{each['name']}" for each in spec.get("volumes", []) if "ephemeral" in each)
        if usable or any(("PersistentVolumeClaim", name) not in related for name in ephemeral):
            return "it has yet to be scheduled, once its claims are bound"
    return ""


def claim(obj: Json, snapshot: Snapshot) -> str:
    metadata = obj["metadata"]
    if terminating(obj):
        users = (each for each in snapshot.beside(obj, "Pod") if each["spec"].get("nodeName"))
        used = any(("PersistentVolumeClaim", metadata["name"]) in needs.references(each) for each in users)
        protected = "kubernetes.io/pvc-protection" in metadata.get("finalizers", [])
        return "it has yet to go" if protected and not used else ""
    if obj["status"]["phase"] == "Pending":
        chosen = "volume.kubernetes.io/selected-node" in metadata.get("annotations", {})
        mode = _binding_mode(obj, snapshot)
        return "it has yet to be bound" if mode == "Immediate" or (mode and chosen) else ""
    return "it has yet to be expanded" if storage.needs_expansion(obj) else ""


def volume(obj: Json, snapshot: Snapshot) -> str:
    reference = obj["spec"].get("claimRef", {})
    if "uid" not in reference or not snapshot.covers(reference["namespace"]):
        return ""
    found = snapshot.named("PersistentVolumeClaim", reference["name"], reference["namespace"])
    if found and found["metadata"]["uid"] == reference["uid"]:
        return ""
    if terminating(obj):
        return "it has yet to go" if "kubernetes.io/pv-protection" in obj["metadata"].get("finalizers", []) else ""
    return (
        "it has yet to be reclaimed" if obj["status"]["phase"] == "Bound" or storage.is_deleted_on_release(obj) else ""
    )


def service(obj: Json, snapshot: Snapshot) -> str:
    spec = obj["spec"]
    if not spec.get("selector") or spec["type"] == "ExternalName":
        return ""
    pods = [
        each
        for each in snapshot.beside(obj, "Pod")
        if spec["selector"].items() <= each["metadata"].get("labels", {}).items()
        and "podIP" in each["status"]
        and not status.finished(each)
    ]
    always = spec.get("publishNotReadyAddresses", False)
    wanted = {(each["metadata"]["uid"], always or (holds(each, "Ready") and not terminating(each))) for each in pods}
    slices = [each for each in snapshot.beside(obj, "EndpointSlice") if controller_of(each) == obj["metadata"]["uid"]]
    endpoints = [endpoint for each in slices for endpoint in each.get("endpoints") or [] if "targetRef" in endpoint]
    if not slices or wanted != {(each["targetRef"]["uid"], each["conditions"].get("ready")) for each in endpoints}:
        return "its EndpointSlices are behind"
    numbered = {(port.get("name", ""), port["targetPort"]) for port in spec.get("ports", [])}
    numbered = {(name, number) for name, number in numbered if isinstance(number, int)}
    for each in slices:
        if each.get("endpoints") and not numbered <= {(port["name"], port.get("port")) for port in each["ports"] or []}:
            return "its EndpointSlices are behind"
    if (legacy := snapshot.named("Endpoints", obj["metadata"]["name"], obj["metadata"]["namespace"])) is None:
        return "it has no Endpoints yet"
    # A Pod that lacks a named port is left out of Endpoints, as is any beyond the thousandth.
    ready = {uid for uid, serves in wanted if serves}
    subsets = legacy.get("subsets", [])
    listed = {each.get("targetRef", {}).get("uid") for subset in subsets for each in subset.get("addresses", [])}
    complete = listed == ready if numbered and len(pods) <= 1000 else listed <= ready
    return "" if complete else "its Endpoints are behind"


def endpoints(obj: Json, snapshot: Snapshot) -> str:
    metadata = obj["metadata"]
    managed = metadata.get("labels", {}).get("endpoints.kubernetes.io/managed-by") == "endpoint-controller"
    orphaned = snapshot.named("Service", metadata["name"], metadata["namespace"]) is None
    return "it has yet to go with its Service" if managed and orphaned else ""


def _binding_mode(claim: Json, snapshot: Snapshot) -> str:
    """When the claim gets bound, as a StorageClass puts it. Nothing if it never does."""
    if claim["status"]["phase"] == "Bound":
        return "Immediate"
    spec = claim["spec"]
    storage_class = snapshot.named("StorageClass", spec.get("storageClassName", ""))
    mode = storage_class["volumeBindingMode"] if storage_class and "volumeName" not in spec else "Immediate"
    provisioned = storage_class and storage_class["provisioner"] != "kubernetes.io/no-provisioner"
    if provisioned and "volumeName" not in spec:
        return mode
    return mode if any(_fits(each, claim) for each in snapshot.all("PersistentVolume")) else ""


def _fits(volume: Json, claim: Json) -> bool:
    offer, wish, name = volume["spec"], claim["spec"], volume["metadata"]["name"]
    reserved = offer.get("claimRef", {})
    return (
        not terminating(volume)
        and wish.get("volumeName", name) == name
        and all(reserved[field] == claim["metadata"][field] for field in reserved.keys() & {"namespace", "name", "uid"})
        and offer.get("storageClassName", "") == wish.get("storageClassName", "")
        and offer["volumeMode"] == wish["volumeMode"]
        and set(wish["accessModes"]) <= set(offer["accessModes"])
        and Quantity(offer["capacity"]["storage"]) >= Quantity(wish["resources"]["requests"]["storage"])
        and _selects(wish.get("selector", {}), volume)
    )


def disruption_budget(obj: Json, snapshot: Snapshot) -> str:
    if obj["status"].get("observedGeneration", 0) < obj["metadata"]["generation"]:
        failed = condition(obj, "DisruptionAllowed").get("reason") == "SyncFailed"
        return "" if failed else "its controller has not seen the latest spec"
    if "selector" not in obj["spec"] or condition(obj, "DisruptionAllowed").get("reason") == "SyncFailed":
        return ""
    pods = (each for each in snapshot.beside(obj, "Pod") if _selects(obj["spec"]["selector"], each))
    healthy = sum(holds(each, "Ready") and not terminating(each) for each in pods)
    return "" if obj["status"]["currentHealthy"] == healthy else "its status is behind"


def _selects(selector: Json, obj: Json) -> bool:
    return Selector(LabelSelector.model_validate(selector)).matches(obj["metadata"].get("labels", {}))
