"""Fields of built-in types that exclude each other. No schema tells of them: the server checks them in code."""

from collections.abc import Callable, Iterator
from typing import Any

from ctrlrt.objects.edits import Json
from ctrlrt.testing.fake.schemas import member_schema


def _several(*names: str) -> Callable[[Json], bool]:
    return lambda value: sum(value.get(name) not in (None, "") for name in names) > 1


def _several_besides(*names: str) -> Callable[[Json], bool]:
    return lambda value: _several(*(value.keys() - names))(value)


def _only_for_type(wanted: str, name: str) -> Callable[[Json], bool]:
    return lambda value: value.get(name) is not None and value.get("type", wanted) != wanted


def _service_clashes(spec: Json) -> bool:
    ports = spec.get("ports") or ()
    names = {port.get("name") for port in ports} - {None, ""}
    if len(ports) > max(len(names), 1):
        return True
    return spec.get("type") in (None, "ClusterIP") and any(port.get("nodePort") for port in ports)


def _port_names_clash(container: Json) -> bool:
    names = [port["name"] for port in container.get("ports") or () if port.get("name")]
    return len(names) > len(set(names))


_CLASHES: dict[str, Callable[[Json], bool]] = {
    "AppArmorProfile": _only_for_type("Localhost", "localhostProfile"),
    "ConfigMap": lambda value: not set(value.get("data") or ()).isdisjoint(value.get("binaryData") or ()),
    "Container": _port_names_clash,
    "DeploymentStrategy": _only_for_type("RollingUpdate", "rollingUpdate"),
    "EnvVar": _several("value", "valueFrom"),
    "EnvVarSource": _several_besides(),
    "IngressBackend": _several_besides(),
    "LifecycleHandler": _several_besides(),
    "PodDisruptionBudgetSpec": _several("minAvailable", "maxUnavailable"),
    "PodResourceClaim": _several_besides("name"),
    "Probe": _several("exec", "grpc", "httpGet", "tcpSocket"),
    "SeccompProfile": _only_for_type("Localhost", "localhostProfile"),
    "ServiceSpec": _service_clashes,
    "StatefulSetUpdateStrategy": _only_for_type("RollingUpdate", "rollingUpdate"),
    "Volume": _several_besides("name"),
    "VolumeMount": _several("subPath", "subPathExpr"),
}


def clashes(value: Any, rules: Json) -> Iterator[str]:
    """The names of the types in `value` that hold fields which exclude each other."""
    if isinstance(value, dict):
        if rules.get("title") in _CLASHES and _CLASHES[rules["title"]](value):
            yield rules["title"]
        for key, member in value.items():
            yield from clashes(member, member_schema(rules, key) or {})
    elif isinstance(value, list):
        for item in value:
            yield from clashes(item, rules.get("items", {}))
