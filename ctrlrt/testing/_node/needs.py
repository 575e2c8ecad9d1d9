"""What a Pod needs before its containers can start. Objects are plain JSON, since `settled` asks the same questions."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

Json = dict[str, Any]
#: The objects that `references` names, by kind and name. Those that do not exist are left out.
Related = Mapping[tuple[str, str], Json]


class Need(NamedTuple):
    kind: str
    name: str
    keys: tuple[str, ...] = ()


def references(pod: Json) -> set[tuple[str, str]]:
    """The kind and name of each object that the Pod's status depends on."""
    spec, metadata = pod["spec"], pod["metadata"]
    containers = spec.get("initContainers", []) + spec["containers"]
    needs = [*of_volumes(pod), *(need for container in containers for need in of_environment(container))]
    jobs = {("Job", name)} if (name := job_of(pod)) else set()
    return {("Namespace", metadata["namespace"])} | jobs | {(need.kind, need.name) for need in needs}


def job_of(pod: Json) -> str:
    owners = pod["metadata"].get("ownerReferences", [])
    return next((owner["name"] for owner in owners if (owner["apiVersion"], owner["kind"]) == ("batch/v1", "Job")), "")


def of_volumes(pod: Json) -> Iterator[Need]:
    for volume in pod["spec"].get("volumes", []):
        if "persistentVolumeClaim" in volume:
            yield Need("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"])
        if "ephemeral" in volume:
            yield Need("PersistentVolumeClaim", f"{pod['metadata']['name']}-{volume['name']}")
        for source in [volume, *(volume.get("projected", {}).get("sources") or [])]:
            yield from _required(source.get("configMap"), source.get("secret"))


def of_environment(container: Json) -> Iterator[Need]:
    for source in container.get("envFrom", []):
        yield from _required(source.get("configMapRef"), source.get("secretRef"))
    for variable in container.get("env", []):
        source = variable.get("valueFrom", {})
        yield from _required(source.get("configMapKeyRef"), source.get("secretKeyRef"))


def lacking(needs: Iterable[Need], related: Related) -> str:
    """The first need that is not met, in words."""
    for kind, name, keys in needs:
        if (found := related.get((kind, name))) is None:
            return f'{kind.lower()} "{name}" not found'
        if kind == "PersistentVolumeClaim" and found.get("status", {}).get("phase") != "Bound":
            return f'{kind.lower()} "{name}" is not bound'
        for key in keys:
            if key not in found.get("data", {}) and key not in found.get("binaryData", {}):
                return f'{kind.lower()} "{name}" has no key {key}'
    return ""


def _required(config_map: Json | None, secret: Json | None) -> Iterator[Need]:
    for kind, source in (("ConfigMap", config_map), ("Secret", secret)):
        if source and not source.get("optional"):
            keys = tuple(item["key"] for item in [source, *source.get("items", [])] if "key" in item)
            yield Need(kind, source.get("name") or source.get("secretName", ""), keys)
