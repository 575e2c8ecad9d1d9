"""What Kubernetes' own kinds depend on."""

from collections.abc import Callable
from typing import TypeAlias

from ctrlrt_karmada.interpreter.fields import Field, Json
from ctrlrt_karmada.interpreter.pods import pod_dependencies
from ctrlrt_karmada.interpreter.references import Dependencies, Dependency

Rule: TypeAlias = Callable[[Field, str], list[Dependency]]
"""From a workload and its namespace to its dependencies."""


def pod_spec_at(path: str) -> Rule:
    return lambda workload, namespace: pod_dependencies(workload.get(path), namespace)


pod_template = pod_spec_at("spec.template.spec")


def _stateful_set(workload: Field, namespace: str) -> list[Dependency]:
    # Each member makes these claims for itself.
    templated = {
        Dependency("v1", "PersistentVolumeClaim", namespace, name.text())
        for name in workload.find("spec.volumeClaimTemplates[].metadata.name")
    }
    return [each for each in pod_template(workload, namespace) if each not in templated]


def _ingress(workload: Field, namespace: str) -> list[Dependency]:
    names = workload.find("spec.tls[].secretName")
    return [Dependency("v1", "Secret", namespace, name.text()) for name in names if name.text()]


def _service_import(workload: Field, namespace: str) -> list[Dependency]:
    service = f"derived-{workload.get('metadata.name').text()}"
    selector = {"matchLabels": {"kubernetes.io/service-name": service}}
    return [
        Dependency("v1", "Service", namespace, service),
        Dependency("discovery.k8s.io/v1", "EndpointSlice", namespace, label_selector=selector),
    ]


RULES: dict[tuple[str, str], Rule] = {
    ("v1", "Pod"): pod_spec_at("spec"),
    ("apps/v1", "Deployment"): pod_template,
    ("apps/v1", "ReplicaSet"): pod_template,
    ("apps/v1", "DaemonSet"): pod_template,
    ("apps/v1", "StatefulSet"): _stateful_set,
    ("batch/v1", "Job"): pod_template,
    ("batch/v1", "CronJob"): pod_spec_at("spec.jobTemplate.spec.template.spec"),
    ("networking.k8s.io/v1", "Ingress"): _ingress,
    ("multicluster.x-k8s.io/v1alpha1", "ServiceImport"): _service_import,
}


def dependencies(workload: Json) -> Dependencies:
    rule = RULES[workload["apiVersion"], workload["kind"]]
    return Dependencies(rule(Field(workload), workload["metadata"].get("namespace", "")), null_if_empty=True)
