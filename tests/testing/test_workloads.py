"""Workloads run on the simulated node, and `settled` returns neither before they are at rest nor never."""

import asyncio
import subprocess
import sys

import pytest

import ctrlrt
from ctrlrt import Unstructured
from ctrlrt.api.apps.v1 import DaemonSet, Deployment, StatefulSet
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.core.v1 import ConfigMap, PersistentVolume, PersistentVolumeClaim, Pod, Secret, Service
from ctrlrt.api.discovery.v1 import EndpointSlice
from ctrlrt.api.policy.v1 import PodDisruptionBudget
from ctrlrt.api.storage.v1 import StorageClass
from ctrlrt.testing import ControlPlane, eventually, settled, simulate_image
from tests import test_docs

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane(workloads=True) as plane:
        yield plane


class Scene:
    """Each method that changes something then settles."""

    def __init__(self, client, namespace, manager):
        self.client, self.namespace, self.manager = client, namespace, manager

    async def settle(self):
        await settled(self.manager, timeout=60)

    async def add(self, kind, name="it", **fields):
        document = {"apiVersion": kind.gvk.api_version, "kind": kind.gvk.kind} | fields
        document["metadata"] = fields.get("metadata", {}) | {"name": name, "namespace": self.namespace}
        await self.client.create(Unstructured.from_dict(document))
        await self.settle()

    async def get(self, kind, name="it"):
        return await self.client.get(kind, name, namespace=self.namespace)

    async def all(self, kind):
        return await self.client.list(kind, namespace=self.namespace)

    async def patch(self, kind, **spec):
        await self.client.patch(await self.get(kind), {"spec": spec}, guarded=False)
        await self.settle()

    async def delete(self, kind, name="it", **options):
        await self.client.delete(kind, name, namespace=self.namespace, **options)
        await self.settle()

    async def image(self, image, behavior):
        await simulate_image(self.client, self.namespace, image, behavior)
        await self.settle()

    async def pods(self):
        return sorted((pod.spec.containers[0].image, state(pod)) for pod in await self.all(Pod))


@pytest.fixture
async def scene(client, namespace, start):
    return Scene(client, namespace, await start(lambda manager: None))


@pytest.fixture
def new_scene(client, start, control_plane):
    async def new_scene():
        made = control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"generateName": "test-"}})
        name = made["metadata"]["name"]
        return Scene(client, name, await start(lambda manager: None, namespaces=[name]))

    return new_scene


def holds(obj, condition):
    return any((each.type, each.status) == (condition, "True") for each in obj.status.conditions)


def state(pod):
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    reasons = [
        each["state"]["waiting"]["reason"] for each in (s.to_dict() for s in statuses) if "waiting" in each["state"]
    ]
    return "Ready" if holds(pod, "Ready") else reasons[0] if reasons else pod.status.phase


def pod_spec(image="web:1", container=None, **spec):
    return {"containers": [{"name": "main", "image": image} | (container or {})]} | spec


def template(image="web:1", **spec):
    return {"metadata": {"labels": {"app": "it"}}, "spec": pod_spec(image, **spec)}


def workload(**spec):
    return {"selector": {"matchLabels": {"app": "it"}}, "template": template()} | spec


async def endpoints(scene):
    return [endpoint for each in await scene.all(EndpointSlice) for endpoint in each.endpoints or []]


@pytest.mark.parametrize(
    ("behavior", "stuck"), [("crash", "CrashLoopBackOff"), ("hang", "Running"), ("never-pull", "ImagePullBackOff")]
)
async def test_a_deployment_goes_through_a_failed_rollout_to_a_good_one(scene, behavior, stuck):
    await scene.add(Service, spec={"selector": {"app": "it"}, "ports": [{"port": 80}]})
    await scene.add(PodDisruptionBudget, spec={"selector": {"matchLabels": {"app": "it"}}, "maxUnavailable": 1})
    await scene.add(Deployment, spec=workload(replicas=4))
    assert (await scene.get(Deployment)).status.available_replicas == 4
    assert (await scene.get(PodDisruptionBudget)).status.disruptions_allowed == 1
    assert len({each.addresses[0] for each in await endpoints(scene) if each.conditions.ready}) == 4
    await scene.image("web:2", behavior)
    await scene.patch(Deployment, template=template("web:2"))
    assert await scene.pods() == [("web:1", "Ready")] * 3 + [("web:2", stuck)] * 2
    assert sum(each.conditions.ready for each in await endpoints(scene)) == 3
    await scene.image("web:2", "run")
    assert await scene.pods() == [("web:2", "Ready")] * 4
    await scene.delete(Deployment)
    assert await scene.pods() == await endpoints(scene) == []
    await scene.delete(Service)
    assert await scene.all(EndpointSlice) == []


async def test_a_deployment_that_recreates_its_pods_and_is_deleted_in_the_foreground(scene):
    await scene.add(Deployment, spec=workload(replicas=2, strategy={"type": "Recreate"}, revisionHistoryLimit=0))
    await scene.patch(Deployment, template=template("web:2"))
    assert await scene.pods() == [("web:2", "Ready")] * 2
    await scene.image("web:2", "crash")
    assert not holds(await scene.get(Deployment), "Available")
    await scene.delete(Deployment, propagation="Foreground")
    assert await scene.all(Deployment) == await scene.pods() == []


async def test_a_stateful_set_gets_volumes_which_go_with_their_claims(scene):
    retention = {"whenDeleted": "Delete", "whenScaled": "Delete"}
    claims = [{"metadata": {"name": "data"}, "spec": CLAIM}]
    spec = workload(replicas=2, volumeClaimTemplates=claims, persistentVolumeClaimRetentionPolicy=retention)
    await scene.add(StatefulSet, spec=spec)
    assert await scene.pods() == [("web:1", "Ready")] * 2
    volumes = {claim.spec.volume_name for claim in await scene.all(PersistentVolumeClaim)}
    assert len(volumes & {each.metadata.name for each in await scene.client.list(PersistentVolume)}) == 2
    await scene.image("web:2", "crash")
    await scene.patch(StatefulSet, template=template("web:2"))
    assert await scene.pods() == [("web:1", "Ready"), ("web:2", "CrashLoopBackOff")]
    await scene.image("web:2", "run")
    assert await scene.pods() == [("web:2", "Ready")] * 2
    await scene.patch(StatefulSet, replicas=1)
    assert len(await scene.all(PersistentVolumeClaim)) == 1
    await scene.delete(StatefulSet)
    assert not volumes & {each.metadata.name for each in await scene.client.list(PersistentVolume)}


OLD, NEW, BAD = ("web:1", "Ready"), ("web:2", "Ready"), ("bad", "CrashLoopBackOff")
TO_NEW, TO_BAD = {"template": template("web:2")}, {"template": template("bad")}
ONCE = {"template": template(restartPolicy="Never")}
SCRATCH = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM | {"storageClassName": "late"}}}}]
# A kind, its spec, a change to that, and the Pods in the end.
VARIANTS = [
    (Deployment, workload(replicas=0), TO_NEW, []),
    (Deployment, workload(), TO_NEW | {"paused": True}, [OLD]),
    (Deployment, workload(minReadySeconds=1), TO_NEW, [NEW]),
    (
        Deployment,
        workload(replicas=3, strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}),
        TO_BAD,
        [BAD, OLD, OLD],
    ),
    (Deployment, workload(template=template("bad")), TO_NEW | {"replicas": 2}, [NEW, NEW]),
    (Deployment, workload(template=template(volumes=SCRATCH)), {"replicas": 2}, [OLD, OLD]),
    (StatefulSet, workload(replicas=3, updateStrategy={"rollingUpdate": {"partition": 2}}), TO_NEW, [OLD, OLD, NEW]),
    (StatefulSet, workload(updateStrategy={"type": "OnDelete"}), TO_NEW | {"replicas": 2}, [OLD, NEW]),
    (StatefulSet, workload(replicas=3, podManagementPolicy="Parallel"), TO_BAD | {"replicas": 2}, [BAD, OLD]),
    (StatefulSet, workload(replicas=3, template=template("bad")), TO_NEW, [BAD]),
    (StatefulSet, workload(replicas=2), {"replicas": 0}, []),
    (DaemonSet, workload(updateStrategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}), TO_BAD, [BAD, OLD]),
    (DaemonSet, workload(), {"template": template(nodeSelector={"no": "node"})}, []),
    (Job, ONCE | {"suspend": True}, {"suspend": False}, [("web:1", "Succeeded")]),
    (
        Job,
        ONCE | {"completionMode": "Indexed", "completions": 2, "parallelism": 0},
        {"parallelism": 2},
        [("web:1", "Succeeded")] * 2,
    ),
    (Pod, pod_spec(schedulingGates=[{"name": "a.io/gate"}]), {"schedulingGates": []}, [OLD]),
]


async def test_each_strategy_comes_to_rest_where_kubernetes_leaves_it(new_scene, client):
    async def play(kind, spec, change, _):
        scene = await new_scene()
        await scene.image("bad", "crash")
        await scene.add(Service, spec={"selector": {"app": "it"}, "clusterIP": "None"})
        await scene.add(kind, spec=spec)
        await scene.patch(kind, **change)
        pods = await scene.pods()
        await scene.delete(kind)
        assert await scene.pods() == await scene.all(PersistentVolumeClaim) == []
        return pods

    late = {"metadata": {"name": "late"}, "provisioner": "ebs.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    await client.create(StorageClass.model_validate(late))
    assert await asyncio.gather(*(play(*each) for each in VARIANTS)) == [pods for *_, pods in VARIANTS]


async def test_a_daemon_set_rolls_out(scene):
    await scene.add(DaemonSet, spec=workload())
    await scene.image("web:2", "never-pull")
    await scene.patch(DaemonSet, template=template("web:2"))
    assert await scene.pods() == [("web:2", "ImagePullBackOff")]
    await scene.image("web:2", "run")
    assert (await scene.get(DaemonSet)).status.number_available == 1


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
async def test_a_job_fails_or_hangs_or_completes(scene, policy):
    spec = {"template": template(restartPolicy=policy), "backoffLimit": 2}
    await scene.image("web:1", "crash")
    await scene.add(Job, "failing", spec=spec)
    assert holds(await scene.get(Job, "failing"), "Failed")
    await scene.image("web:1", "hang")
    await scene.add(Job, spec=spec | {"completions": 2})
    assert (await scene.get(Job)).status.active == 1
    await scene.image("web:1", "run")
    job = await scene.get(Job)
    assert (holds(job, "Complete"), job.status.succeeded) == (True, 2)


async def test_a_job_whose_init_container_crashes_fails_without_backing_off(scene):
    inits = [{"name": "sidecar", "image": "proxy", "restartPolicy": "Always"}, {"name": "init", "image": "init"}]
    await scene.image("init", "crash")
    await scene.add(Job, spec={"template": template(restartPolicy="Never", initContainers=inits), "backoffLimit": 3})
    assert (await scene.get(Job)).status.failed == 4


async def test_a_pod_waits_for_each_thing_that_it_needs(scene):
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "it"}},
        {"name": "settings", "configMap": {"name": "it"}},
        {"name": "extra", "secret": {"secretName": "absent", "optional": True}},
    ]
    spec = pod_spec(
        container={"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "it", "key": "a"}}}]},
        volumes=volumes,
        initContainers=[
            {"name": "s", "image": "proxy", "restartPolicy": "Always"},
            {"name": "i", "image": "init"},
        ],
        readinessGates=[{"conditionType": "example.com/open"}],
    )
    await scene.image("init", "crash")
    await scene.add(Pod, spec=spec)
    assert not (await scene.get(Pod)).spec.node_name
    await scene.add(PersistentVolumeClaim, spec=CLAIM)
    assert state(await scene.get(Pod)) == "PodInitializing"
    await scene.add(ConfigMap)
    assert state(await scene.get(Pod)) == "CrashLoopBackOff"
    await scene.image("init", "run")
    await scene.add(Secret, stringData={"b": "1"})
    assert state(await scene.get(Pod)) == "CreateContainerConfigError"
    await scene.delete(Secret)
    await scene.add(Secret, stringData={"a": "1"})
    pod = await scene.get(Pod)
    assert state(pod) == "Running"
    gate = {"status": {"conditions": [{"type": "example.com/open", "status": "True"}]}}
    await scene.client.patch_status(pod, gate, strategic=True)
    await scene.delete(Secret)
    await scene.delete(ConfigMap)
    assert state(await scene.get(Pod)) == "Ready"
    await scene.patch(PersistentVolumeClaim, resources={"requests": {"storage": "2Gi"}})
    assert (await scene.get(PersistentVolumeClaim)).status.capacity["storage"] == ctrlrt.Quantity("2Gi")


async def test_what_can_never_start_does_not_keep_it_from_settling(scene):
    await scene.add(Pod, spec=pod_spec(nodeSelector={"no": "node"}))
    await scene.add(PersistentVolumeClaim, spec=CLAIM | {"storageClassName": "absent"})
    await scene.add(Deployment, spec=workload(template=template(priorityClassName="absent")))
    assert await scene.pods() == [("web:1", "Pending")]
    assert holds(await scene.get(Deployment), "ReplicaFailure")


async def test_the_node_has_no_limits(scene):
    greedy = {"resources": {"limits": {"cpu": "5000", "a.io/gpu": "8"}}, "ports": [{"containerPort": 1, "hostPort": 1}]}
    term = {"labelSelector": {"matchLabels": {"app": "it"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    await scene.add(Deployment, spec=workload(replicas=115, template=template(container=greedy, affinity=apart)))
    assert (await scene.get(Deployment)).status.ready_replicas == 115
    await scene.delete(Deployment)


async def test_an_image_misbehaves_in_one_namespace_only(scene, new_scene, control_plane):
    other = await new_scene()
    annotations = {"node.ctrlrt.dev/crash": "db:1, web:1"}
    control_plane.request("PATCH", f"/api/v1/namespaces/{other.namespace}", {"metadata": {"annotations": annotations}})
    await asyncio.gather(scene.add(Pod, spec=pod_spec()), other.add(Pod, spec=pod_spec()))
    assert await scene.pods() + await other.pods() == [("web:1", "Ready"), ("web:1", "CrashLoopBackOff")]


@pytest.mark.parametrize(("image", "behavior"), [("web", "explode"), ("a,b", "crash"), ("", "crash")])
async def test_a_wrong_argument_is_refused(client, namespace, image, behavior):
    with pytest.raises(ValueError, match=r"unknown behavior|not one image"):
        await simulate_image(client, namespace, image, behavior)


async def test_nothing_changes_after_settled_while_other_namespaces_are_busy(new_scene):
    async def contents(scene):
        kinds = (Deployment, StatefulSet, Job, Pod, PersistentVolumeClaim, EndpointSlice)
        return {
            (kind, each.metadata.name): each.to_dict().get("status") for kind in kinds for each in await scene.all(kind)
        }

    async def play():
        scene = await new_scene()
        claims = [{"metadata": {"name": "data"}, "spec": CLAIM}]
        await scene.add(Service, spec={"selector": {"app": "it"}, "ports": [{"port": 80}]})
        await scene.add(StatefulSet, spec=workload(replicas=2, volumeClaimTemplates=claims))
        await scene.add(Deployment, spec=workload(replicas=3))
        await scene.patch(Deployment, template=template("web:2"))
        return scene, await contents(scene)

    for scene, before in await asyncio.gather(*(play() for _ in range(6))):
        assert await scene.pods() == [("web:1", "Ready")] * 2 + [("web:2", "Ready")] * 3
        assert await contents(scene) == before


async def test_the_example_in_the_docs_passes(start, client, namespace):
    page = test_docs.load(test_docs.WORKLOADS, None)
    await page.test_a_failed_rollout(start, client, namespace)


async def test_workloads_go_on_after_a_restore(control_plane, client, namespace, start):
    await client.create(Pod.model_validate({"metadata": {"name": "old", "namespace": namespace}, "spec": pod_spec()}))
    await eventually(
        lambda: control_plane.request("GET", f"/api/v1/namespaces/{namespace}/pods/old")["status"].get("podIP")
    )
    await asyncio.to_thread(control_plane.restore, control_plane.snapshot())
    scene = Scene(client, namespace, await start(lambda manager: None))
    await scene.add(Deployment, spec=workload())
    assert await scene.pods() == [("web:1", "Ready")] * 2
    addresses = [pod.status.pod_ip for pod in await client.list(Pod) if pod.status.pod_ip]
    assert len(addresses) == len(set(addresses))


@pytest.mark.control_plane
@pytest.mark.parametrize("arguments", [["--workloads"], ["-o", "workloads=true"]])
def test_pytest_turns_them_on(tmp_path, arguments):
    (tmp_path / "test_it.py").write_text(
        "def test_it(control_plane):\n    assert control_plane.request('GET', '/api/v1/nodes')['items']\n"
    )
    ended = subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
