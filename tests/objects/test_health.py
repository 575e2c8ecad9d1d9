"""`health`, with each case judged both as a model and as an Unstructured."""

import pytest

import ctrlrt
from ctrlrt import Health, Unstructured, health
from ctrlrt.api.apiextensions.v1 import CustomResourceDefinition
from ctrlrt.api.apiregistration.v1 import APIService
from ctrlrt.api.apps.v1 import DaemonSet, Deployment, ReplicaSet, StatefulSet
from ctrlrt.api.autoscaling.v2 import HorizontalPodAutoscaler
from ctrlrt.api.batch.v1 import CronJob, Job
from ctrlrt.api.core.v1 import Namespace, PersistentVolumeClaim, Pod, ReplicationController, Secret, Service
from ctrlrt.api.meta.v1 import Condition
from ctrlrt.api.policy.v1 import PodDisruptionBudget


class WidgetStatus(ctrlrt.Model):
    observed_generation: int = 0
    conditions: list[Condition] = []


class Widget(ctrlrt.Resource, api_version="example.com/v1"):
    status: WidgetStatus | None = None


def says(*conditions, **extra):
    """A status with conditions such as "Ready=False:Waiting", each with a message that must not be quoted."""
    parts = [each.replace(":", "=").split("=") for each in conditions]
    fields = ("type", "status", "reason")
    return {"conditions": [dict(zip(fields, each, strict=False), message="hunter2", **extra) for each in parts]}


def waiting(reason, field="containerStatuses"):
    return {field: [{"name": "app", "state": {"waiting": {"reason": reason, "message": "hunter2"}}}]}


def case(model, expected, status=None, spec=None, **metadata):
    document = {"apiVersion": model.gvk.api_version, "kind": model.gvk.kind, "metadata": {"generation": 2, **metadata}}
    parts = {name: part for name, part in {"spec": spec, "status": status}.items() if part is not None}
    return pytest.param(model, document | parts, expected, id=f"{model.__name__}-{expected}")


TWO = {"replicas": 2}
FULL = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2}
DAEMONS = {"observedGeneration": 2} | dict.fromkeys(
    ("desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberReady", "numberAvailable"), 2
)
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
PARTITION = {"updateStrategy": {"rollingUpdate": {"partition": 1}}}
PENDING, CLASS = {"phase": "Pending"}, {"storageClassName": "fast"}
BEHIND = "Progressing: its controller has not seen the latest spec"

CASES = [
    case(Deployment, "Ready", FULL | says("Available=True", "Progressing=True:NewReplicaSetAvailable"), TWO),
    case(Deployment, "Ready", FULL | says("Progressing=Unknown:DeploymentPaused"), TWO | {"paused": True}),
    case(Deployment, "Ready", {"observedGeneration": 2}, {"replicas": 0}),
    case(Deployment, "Progressing: 0 of 1 Pods created"),
    case(Deployment, "Progressing: 0 of 1 Pods created (FailedCreate)", says("ReplicaFailure=True:FailedCreate")),
    case(Deployment, "Progressing: 1 of 2 Pods updated", FULL | {"updatedReplicas": 1}, TWO),
    case(Deployment, "Progressing: paused with 0 of 1 Pods created", {}, {"paused": True}),
    case(Deployment, "Progressing: 1 of 2 Pods available", FULL | {"availableReplicas": 1}, TWO),
    case(Deployment, "Progressing: 2 of 3 Pods ready", FULL | {"replicas": 3}, TWO),
    case(Deployment, "Progressing: 1 of 3 Pods still to be removed", FULL | {"replicas": 3, "readyReplicas": 3}, TWO),
    case(Deployment, "Progressing: not available", FULL | says("Available=False"), TWO),
    case(Deployment, "Progressing: the rollout is not complete (New)", FULL | says("Progressing=True:New"), TWO),
    case(Deployment, BEHIND, says("Progressing=False:ProgressDeadlineExceeded") | {"observedGeneration": 1}),
    case(
        Deployment,
        "Failed: the rollout has stopped (ProgressDeadlineExceeded)",
        says("Progressing=False:ProgressDeadlineExceeded"),
    ),
    case(StatefulSet, "Ready", FULL | {"currentReplicas": 2}, TWO),
    case(StatefulSet, "Ready", FULL | {"updatedReplicas": 1}, TWO | PARTITION),
    case(StatefulSet, "Progressing: 0 of 1 Pods updated", FULL | {"updatedReplicas": 0}, TWO | PARTITION),
    case(StatefulSet, "Progressing: the rollout is not complete", FULL | {"updateRevision": "b"}, TWO),
    case(StatefulSet, "Ready", FULL | {"updatedReplicas": 0}, TWO | ON_DELETE),
    case(StatefulSet, "Progressing: 1 of 2 Pods ready", FULL | {"readyReplicas": 1}, TWO | ON_DELETE),
    case(DaemonSet, "Ready", DAEMONS),
    case(DaemonSet, "Ready", {"observedGeneration": 2, "desiredNumberScheduled": 0}),
    case(DaemonSet, "Progressing: its controller has not reported yet", {"desiredNumberScheduled": 0}),
    case(DaemonSet, "Progressing: its controller has not reported yet", {"observedGeneration": 2}),
    case(DaemonSet, "Progressing: 1 of 2 Pods updated", DAEMONS | {"updatedNumberScheduled": 1}),
    case(DaemonSet, "Ready", DAEMONS | {"updatedNumberScheduled": 1}, ON_DELETE),
    case(ReplicaSet, "Ready", FULL, TWO),
    case(ReplicaSet, "Progressing: a Pod cannot be created or deleted", FULL | says("ReplicaFailure=True"), TWO),
    case(ReplicationController, "Progressing: 0 of 1 Pods ready"),
    case(Job, "Progressing: not complete", {"active": 1, "failed": 3}),
    case(Job, "Progressing: suspended", says("Suspended=True"), {"suspend": True}),
    case(Job, "Ready", says("Complete=True")),
    case(Job, "Failed: failed (DeadlineExceeded)", says("Failed=True:DeadlineExceeded")),
    case(Pod, "Ready", {"phase": "Running"} | says("Ready=True")),
    case(Pod, "Ready", {"phase": "Succeeded", "observedGeneration": 1} | says("Ready=False")),
    case(Pod, "Failed: failed (Evicted)", {"phase": "Failed", "reason": "Evicted", "message": "hunter2"}),
    case(Pod, "Failed: container app keeps crashing (CrashLoopBackOff)", waiting("CrashLoopBackOff")),
    case(
        Pod,
        "Failed: container app keeps crashing (CrashLoopBackOff)",
        waiting("CrashLoopBackOff", "initContainerStatuses"),
    ),
    case(Pod, "Progressing: the image of container app cannot be pulled", waiting("ErrImagePull")),
    case(Pod, "Progressing: the image of container app cannot be pulled", waiting("ImagePullBackOff")),
    case(Pod, "Progressing: container app cannot be created (CreateContainerError)", waiting("CreateContainerError")),
    case(Pod, "Progressing: not scheduled (Unschedulable)", says("PodScheduled=False:Unschedulable")),
    case(Pod, "Progressing: running, but not ready", {"phase": "Running"}),
    case(PersistentVolumeClaim, "Ready", {"phase": "Bound"}),
    case(PersistentVolumeClaim, "Failed: its volume is lost", {"phase": "Lost"}),
    case(PersistentVolumeClaim, "Ready: not bound yet; it may be waiting for its first Pod", PENDING, CLASS),
    case(PersistentVolumeClaim, "Progressing: not bound", PENDING),
    case(PersistentVolumeClaim, "Progressing: not bound", PENDING, CLASS | {"volumeName": "a"}),
    *(
        case(PersistentVolumeClaim, "Progressing: not bound", PENDING, CLASS, annotations={key: "a"})
        for key in ("volume.kubernetes.io/selected-node", "volume.kubernetes.io/storage-provisioner")
    ),
    case(Service, "Ready"),
    case(Service, "Progressing: the load balancer has no address", {"loadBalancer": {}}, {"type": "LoadBalancer"}),
    case(Service, "Ready", {"loadBalancer": {"ingress": [{"hostname": "a"}]}}, {"type": "LoadBalancer"}),
    case(PodDisruptionBudget, "Ready", says("DisruptionAllowed=False:InsufficientPods")),
    case(
        PodDisruptionBudget,
        "Progressing: the allowed disruptions cannot be computed (SyncFailed)",
        says("DisruptionAllowed=False:SyncFailed"),
    ),
    case(CustomResourceDefinition, "Ready", says("Established=True")),
    case(CustomResourceDefinition, "Progressing: not established", says("Established=False:Installing")),
    case(CustomResourceDefinition, "Failed: not established (NotAccepted)", says("Established=False:NotAccepted")),
    case(
        CustomResourceDefinition, "Failed: its names are not accepted", says("Established=True", "NamesAccepted=False")
    ),
    case(APIService, "Progressing: not available"),
    case(APIService, "Ready", says("Available=True")),
    *(case(model, "Ready") for model in (CronJob, HorizontalPodAutoscaler, Namespace, Secret)),
    case(Namespace, "Terminating: being deleted", deletionTimestamp="2026-01-01T00:00:00Z"),
    case(Widget, "Ready", says("Ready=True", "Available=False", "Stalled=False")),
    case(Widget, BEHIND, {"observedGeneration": -1}),
    case(Widget, BEHIND, says("Ready=True", observedGeneration=1)),
    case(Widget, BEHIND, says("Stalled=True", observedGeneration=1)),
    case(Widget, "Progressing: not ready (Waiting)", says("Ready=Unknown:Waiting")),
    case(Widget, "Progressing: not ready", says("Available=False:try 7 with hunter2")),
    case(Widget, "Progressing: reconciling", says("Ready=True", "Reconciling=True")),
    case(Widget, "Failed: stalled (BadSpec)", says("Ready=False", "Stalled=True:BadSpec")),
    case(Widget, "Failed: failed", says("Failed=True")),
]


@pytest.mark.parametrize(("model", "document", "expected"), CASES)
def test_each_rule(model, document, expected):
    wanted = Health(*expected.split(": "))
    assert health(model.from_dict(document)) == wanted
    assert health(Unstructured.from_dict(document)) == wanted


@pytest.mark.parametrize("status", [None, {}])
def test_a_model_with_conditions_is_not_ready_before_any_status(status):
    assert health(Widget(status=status)) == Health("Progressing", "its controller has not reported yet")


@pytest.mark.parametrize(
    "status", ["fine", [1], {"conditions": {"Ready": 1}}, {"conditions": [None, "a"]}, {"observedGeneration": "7c9f"}]
)
def test_a_custom_kind_may_use_well_known_names_for_other_things(status):
    document = {"apiVersion": "example.com/v1", "kind": "Job", "metadata": {"generation": 2}, "status": status}
    assert health(Unstructured.from_dict(document)).ready


def test_fields_that_a_model_does_not_declare_are_read_too():
    class Slim(ctrlrt.Resource, api_version="apps/v1", kind="Deployment"):
        pass

    assert health(Slim.from_dict({"spec": {"replicas": 3}, "status": FULL})).message == "2 of 3 Pods created"


def test_a_models_own_rule():
    class Light(Widget):
        health: str = ""

        def __health__(self):
            return {"red": Health("Failed", "red"), "green": Health("Ready"), "odd": True}.get(self.health)

    assert health(Light(health="red", status=says("Ready=True"))) == Health("Failed", "red")
    assert health(Light(status=says("Ready=False"))).message == "not ready"
    assert not health(Light(health="green", metadata={"generation": 2}, status={"observed_generation": 1}))
    with pytest.raises(ctrlrt.WiringError, match=r"Light.__health__ must return"):
        health(Light(health="odd"))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="one of Ready, Progressing"):
        Health("Healthy")
    with pytest.raises(TypeError, match="not NoneType"):
        health(None)
    with pytest.raises(ctrlrt.WiringError, match="metadata_only"):
        health(ctrlrt.PartialObjectMetadata(api_version="apps/v1", kind="Deployment"))


async def test_what_the_server_itself_reports_is_understood(client, namespace, gadgets):
    assert health(await client.get(Namespace, namespace)).ready
    for obj in [await client.get(APIService, "v1.apps"), (await client.list(CustomResourceDefinition))[0]]:
        assert (await client.wait_until(obj)).metadata.uid == obj.metadata.uid
    spec = {"access_modes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, **CLASS}
    claim = await client.create(PersistentVolumeClaim(metadata={"name": "a", "namespace": namespace}, spec=spec))
    assert "first Pod" in health(claim).message
