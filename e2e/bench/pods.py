"""Pods of the size and shape that a Deployment's have."""

from typing import Any

Json = dict[str, Any]

_TIME = "2026-01-01T00:00:00Z"


def pod(number: int) -> Json:
    app, address = f"service-{number % 200}", f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-7d4b9c8f6d", "controller": True}
    metadata = {
        "name": f"{app}-7d4b9c8f6d-{number:05x}",
        "generateName": f"{app}-7d4b9c8f6d-",
        "labels": {
            "app.kubernetes.io/name": app,
            "app.kubernetes.io/version": "1.4.2",
            "pod-template-hash": "7d4b9c8f6d",
        },
        "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
        "ownerReferences": [
            {**owner, "uid": f"11111111-0000-4000-8000-{number % 200:012}", "blockOwnerDeletion": True}
        ],
    }
    containers = [_container(name, app) for name in ("app", "proxy")]
    tolerations = [
        {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for state in ("not-ready", "unreachable")
    ]
    token = {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}
    spec = {
        "containers": containers,
        "volumes": [{"name": "kube-api-access", "projected": {"defaultMode": 420, "sources": [token]}}],
        "nodeName": f"node-{number % 500}",
        "serviceAccountName": app,
        "restartPolicy": "Always",
        "dnsPolicy": "ClusterFirst",
        "tolerations": tolerations,
    }
    types = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status = {
        "phase": "Running",
        "podIP": address,
        "startTime": _TIME,
        "qosClass": "Burstable",
        "conditions": [{"type": each, "status": "True", "lastTransitionTime": _TIME} for each in types],
        "containerStatuses": [_container_status(container, number) for container in containers],
    }
    managed = [
        {"manager": name, "operation": "Update", "time": _TIME, "fieldsType": "FieldsV1", "fieldsV1": _fields(part)}
        for name, part in (
            ("kube-controller-manager", {"metadata": metadata, "spec": spec}),
            ("kubelet", {"status": status}),
        )
    ]
    whole = {"metadata": {**metadata, "managedFields": managed}, "spec": spec, "status": status}
    return {"apiVersion": "v1", "kind": "Pod", **whole}


def _container(name: str, app: str) -> Json:
    return {
        "name": name,
        "image": f"registry.example/{app}/{name}:1.4.2",
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{n}", "value": f"{app}-{n}"} for n in range(6)],
        "resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": "100m", "memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10},
        "volumeMounts": [{"name": "kube-api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
        "terminationMessagePath": "/dev/termination-log",
        "imagePullPolicy": "IfNotPresent",
    }


def _container_status(container: Json, number: int) -> Json:
    identifiers = {
        "imageID": f"{container['image']}@sha256:{number % 200:064x}",
        "containerID": f"containerd://{number:064x}",
    }
    state = {"ready": True, "restartCount": 0, "state": {"running": {"startedAt": _TIME}}}
    return {"name": container["name"], "image": container["image"], **identifiers, **state}


def _fields(value: Any) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(child) for key, child in value.items()}
    named = [item for item in value if isinstance(item, dict) and "name" in item] if isinstance(value, list) else []
    return {f'k:{{"name":"{item["name"]}"}}': _fields(item) for item in named}
