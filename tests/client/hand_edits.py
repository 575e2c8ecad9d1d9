"""Bodies of built-in and custom kinds, and the edits that somebody may make by hand to what they name."""

import copy
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

import ctrlrt
from ctrlrt.api.apps.v1 import Deployment, StatefulSet
from ctrlrt.api.autoscaling.v2 import HorizontalPodAutoscaler
from ctrlrt.api.batch.v1 import CronJob
from ctrlrt.api.core.v1 import ConfigMap, Secret, Service, ServiceAccount
from ctrlrt.api.networking.v1 import Ingress, NetworkPolicy
from ctrlrt.api.policy.v1 import PodDisruptionBudget
from ctrlrt.api.rbac.v1 import Role, RoleBinding

GONE = "<removed>"
MAPS = ("labels", "annotations", "data", "matchLabels", "selector", "nodeSelector", "whole", "merged", "free")
KEYS = ("name", "port", "containerPort", "mountPath")


@dataclass(frozen=True)
class Edit:
    """Sets the value at a path. A function gives the new value from the old one."""

    what: str
    path: tuple
    value: Any

    def made_to(self, document):
        parent = document = copy.deepcopy(document)
        *above, last = self.path
        for step in above:
            parent = parent[step]
        if self.value == GONE:
            del parent[last]
        else:
            parent[last] = self.value(parent[last]) if callable(self.value) else self.value
        return document

    def __str__(self):
        return f"{self.what} at {'.'.join(map(str, self.path))}"


def swap(path, **members):
    """One member of a one-of for another. None removes a member."""

    def swapped(old):
        return {key: value for key, value in (old | members).items() if value is not None}

    return Edit(f"swap {members}", tuple(int(step) if step.isdigit() else step for step in path.split(".")), swapped)


def other_than(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    alternatives = {
        "UDP": "TCP",
        "Prefix": "Exact",
        "In": "NotIn",
        "Ingress": "Egress",
        "0.5": "2",
        "500m": "2",
        "0 * * * *": "@daily",
    }
    return alternatives.get(value, f"{value}edit")  # Four letters keep base64 valid.


def edits_of(value, path=()):
    """Every simple edit of what `value` names. The server refuses some."""
    if path and path != ("metadata",):
        yield Edit("remove", path, GONE)
    if isinstance(value, dict):
        if path[-1:] and path[-1] in MAPS:
            yield Edit("add a key", (*path, "added"), "edit")
        if not value and path[-1].endswith("Selector"):
            yield Edit("add a key", (*path, "matchLabels"), {"added": "edit"})
        for key, member in value.items():
            yield from edits_of(member, (*path, key))
    elif isinstance(value, list):
        if len(value) > 1:
            yield Edit("reorder", path, lambda items: items[::-1])
        first = value[0]
        if isinstance(first, dict):
            added = first | {key: other_than(first[key]) for key in KEYS if key in first}
        else:
            added = other_than(first)
        yield Edit("add an item first", path, lambda items: [added, *items])
        yield Edit("add an item last", path, lambda items: [*items, added])
        for index, item in enumerate(value):
            yield from edits_of(item, (*path, index))
    else:
        yield Edit("change", path, other_than(value))


@dataclass(frozen=True)
class Case:
    kind: type[ctrlrt.Resource]
    body: dict
    swaps: tuple[Edit, ...] = ()
    others: dict = field(default_factory=dict)
    """What a bystander applies to the same object."""


class Source(ctrlrt.Model):
    git: str | None = None
    image: str | None = None
    note: str | None = None


OneSource = Annotated[Source, ctrlrt.CelRule("has(self.git) != has(self.image)", message="give git or image")]


class Stage(ctrlrt.Model):
    name: str
    size: int = 1
    source: OneSource | None = None


class PipelineSpec(ctrlrt.Model):
    whole: Annotated[dict[str, str], Field(json_schema_extra={"x-kubernetes-map-type": "atomic"})] = {}
    merged: dict[str, str] = {}
    selector: dict[str, str] = {}  # Granular, whatever its name suggests.
    free: dict[str, Any] = {}
    stages: Annotated[list[Stage], ctrlrt.ListType("map", "name")] = []
    containers: list[Stage] = []  # Atomic, whatever its name suggests.
    tags: Annotated[list[str], ctrlrt.ListType("set")] = []
    source: OneSource | None = None


class Pipeline(ctrlrt.Resource, api_version="edits.example.com/v1"):
    spec: PipelineSpec


APP = {"app": "web"}
POD = "spec.template.spec"
WEB = f"{POD}.containers.0"
SECRET_KEY = {"secretKeyRef": {"name": "s", "key": "k"}}
CONTAINER = {
    "name": "web",
    "image": "web",
    "args": ["a", "b"],
    "env": [{"name": "A", "value": "a"}, {"name": "B", "valueFrom": SECRET_KEY}],
    "ports": [{"name": "http", "containerPort": 80}],
    "resources": {"limits": {"cpu": "500m"}},
    "volumeMounts": [{"name": "files", "mountPath": "/files"}],
    "livenessProbe": {"httpGet": {"path": "/", "port": 80}},
}
VOLUMES = [{"name": "files", "configMap": {"name": "files"}}, {"name": "scratch", "emptyDir": {}}]
SIDECAR = {"containers": [{"name": "web", "env": [{"name": "THEIRS", "value": "t"}]}, {"name": "side", "image": "s"}]}
PLAIN_POD = {"containers": [{"name": "web", "image": "web"}]}
PORTS = [{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP", "targetPort": 5353}]
NO_ADDRESS = dict.fromkeys(("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"))
BACKEND = {"service": {"name": "web", "port": {"number": 80}}}


def workload(pod, **spec):
    return {"spec": {"selector": {"matchLabels": APP}, "template": {"metadata": {"labels": APP}, "spec": pod}, **spec}}


CASES = {
    "deployment": Case(
        Deployment,
        workload({"containers": [CONTAINER], "volumes": VOLUMES, "nodeSelector": {"disk": "ssd"}}),
        (
            swap(f"{WEB}.env.0", value=None, valueFrom=SECRET_KEY),
            swap(f"{WEB}.env.1", value="b", valueFrom=None),
            swap(f"{WEB}.env.1.valueFrom", secretKeyRef=None, configMapKeyRef={"name": "c", "key": "k"}),
            swap(f"{WEB}.livenessProbe", httpGet=None, tcpSocket={"port": 80}),
            swap(f"{WEB}.ports.0", containerPort=81),
            swap(f"{POD}.volumes.0", configMap=None, secret={"secretName": "files"}),
            swap(f"{POD}.volumes.1", emptyDir=None, hostPath={"path": "/scratch"}),
        ),
        {"spec": {"replicas": 9, "template": {"spec": SIDECAR}}},
    ),
    "normalized-quantity": Case(
        Deployment,
        workload({"containers": [{"name": "web", "image": "web", "resources": {"limits": {"cpu": "0.5"}}}]}),
        (swap("spec.template.spec.containers.0.resources.limits", cpu="2"),),
    ),
    "recreated": Case(
        Deployment,
        workload(PLAIN_POD, replicas=2, strategy={"type": "Recreate"}),
        (swap("spec.strategy", type="RollingUpdate"), swap("spec.strategy", type=None, rollingUpdate={"maxSurge": 2})),
        {"spec": {"minReadySeconds": 5}},
    ),
    "rolled": Case(
        Deployment,
        workload(PLAIN_POD, strategy={"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2}}),
        (swap("spec.strategy", type="Recreate", rollingUpdate=None),),
    ),
    "stateful-set": Case(
        StatefulSet,
        workload(PLAIN_POD, updateStrategy={"type": "OnDelete"}),
        (swap("spec.updateStrategy", type="RollingUpdate", rollingUpdate={"partition": 1}),),
        {"spec": {"replicas": 9}},
    ),
    "cron-job": Case(
        CronJob,
        {
            "spec": {
                "schedule": "0 * * * *",
                "suspend": False,
                "jobTemplate": {"spec": {"template": {"spec": PLAIN_POD | {"restartPolicy": "Never"}}}},
            }
        },
        others={"spec": {"startingDeadlineSeconds": 60}},
    ),
    "service": Case(
        Service,
        {"spec": {"type": "ClusterIP", "selector": APP, "ports": PORTS}},
        (
            swap("spec", type="NodePort"),
            swap("spec", type="LoadBalancer", loadBalancerSourceRanges=["10.0.0.0/8"]),
            swap("spec", type="ExternalName", externalName="example.com", **NO_ADDRESS),
            swap("spec.ports.0", port=81),
            swap("spec.ports.1", protocol="TCP"),
        ),
        {"spec": {"ports": [{"name": "theirs", "port": 9090}]}},
    ),
    "node-port": Case(
        Service,
        {"spec": {"type": "NodePort", "selector": APP, "ports": [{"port": 80}]}},
        (swap("spec", type="ClusterIP"), swap("spec.ports.0", port=81)),
        {"spec": {"publishNotReadyAddresses": True}},
    ),
    "external-name": Case(
        Service,
        {"spec": {"type": "ExternalName", "externalName": "example.com"}},
        (swap("spec", type="ClusterIP", externalName=None, ports=[{"port": 80}]),),
    ),
    "deny-all": Case(NetworkPolicy, {"spec": {"podSelector": {}, "policyTypes": ["Ingress"]}}),
    "network-policy": Case(
        NetworkPolicy,
        {
            "spec": {
                "podSelector": {"matchLabels": APP},
                "ingress": [{"from": [{"namespaceSelector": {}}], "ports": [{"port": 80}]}],
            }
        },
        (swap("spec.ingress.0.from.0", namespaceSelector=None, ipBlock={"cidr": "0.0.0.0/0"}),),
    ),
    "ingress": Case(
        Ingress,
        {
            "spec": {
                "defaultBackend": BACKEND,
                "rules": [{"http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": BACKEND}]}}],
            }
        },
        (
            swap("spec.defaultBackend", service=None, resource={"kind": "Bucket", "name": "b"}),
            swap("spec.defaultBackend.service.port", number=None, name="http"),
        ),
        {"spec": {"ingressClassName": "theirs"}},
    ),
    "disruption-budget": Case(
        PodDisruptionBudget,
        {
            "spec": {
                "minAvailable": 1,
                "selector": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]},
            }
        },
        (swap("spec", minAvailable=None, maxUnavailable=1), swap("spec.selector", matchLabels=APP)),
        {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}},
    ),
    "autoscaler": Case(
        HorizontalPodAutoscaler,
        {"spec": {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}},
        others={"spec": {"minReplicas": 2}},
    ),
    "config-map": Case(
        ConfigMap,
        {"metadata": {"labels": APP, "annotations": {"note": "n"}}, "data": {"a": "1", "b": ""}},
        others={"data": {"theirs": "t"}},
    ),
    "secret": Case(Secret, {"data": {"a": "YWFh", "b": "YmJi"}}, others={"data": {"theirs": "dHR0"}}),
    "service-account": Case(
        ServiceAccount,
        {"secrets": [{"name": "a"}, {"name": "b"}], "imagePullSecrets": [{"name": "a"}]},
        others={"secrets": [{"name": "theirs"}]},
    ),
    "role": Case(Role, {"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]}),
    "role-binding": Case(
        RoleBinding,
        {
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "r"},
            "subjects": [{"kind": "User", "name": "a"}, {"kind": "Group", "name": "b"}],
        },
    ),
    "custom-maps": Case(
        Pipeline,
        {"spec": {"whole": {"a": "1"}, "merged": {"a": "1"}, "selector": APP, "free": {"a": {"b": 1}, "c": ["d"]}}},
        others={"spec": {"merged": {"theirs": "t"}, "free": {"a": {"theirs": "t"}}}},
    ),
    "custom-lists": Case(
        Pipeline,
        {
            "spec": {
                "stages": [{"name": "a", "size": 2}, {"name": "b"}],
                "containers": [{"name": "a"}],
                "tags": ["x", "y"],
            }
        },
        others={"spec": {"stages": [{"name": "theirs"}], "tags": ["theirs"]}},
    ),
    "custom-one-ofs": Case(
        Pipeline,
        {"spec": {"source": {"git": "g"}, "stages": [{"name": "a", "source": {"image": "i"}}]}},
        (swap("spec.source", git=None, image="i"), swap("spec.stages.0.source", image=None, git="g")),
        {"spec": {"source": {"note": "theirs"}, "stages": [{"name": "theirs"}]}},
    ),
}
