"""Fields that exclude each other, which an apply can bring together though neither writer did.

The server checks them in code or by CEL rules. The fake has neither, so it only tells where they may clash.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from ctrlrt._objects import Json
from ctrlrt.testing._fake.fields import Branch
from ctrlrt.testing._fake.schemas import member_schema

_FOR_BALANCERS = (
    "allocateLoadBalancerNodePorts",
    "healthCheckNodePort",
    "loadBalancerClass",
    "loadBalancerSourceRanges",
)
_NOT_FOR_SERVICE_TYPE = {
    "ClusterIP": (*_FOR_BALANCERS, "nodePort"),
    "NodePort": _FOR_BALANCERS,
    "ExternalName": (*_FOR_BALANCERS, "clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"),
}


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
    given = {name for part in (spec, *ports) for name, value in part.items() if value is not None}
    return not given.isdisjoint(_NOT_FOR_SERVICE_TYPE.get(spec.get("type") or "ClusterIP", ()))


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


def ruled_together(live: Any, merged: Any, body: Any, schema: Json, rules: tuple[str, ...] = ()) -> Iterator[str]:
    """The CEL rules that ask both for a field which the apply adds, and for one beside it which it leaves."""
    rules += tuple(each["rule"] for each in schema.get("x-kubernetes-validations", ()))
    if not (isinstance(live, Branch) and isinstance(merged, Branch) and isinstance(body, Branch)):
        return
    added, left = body.members.keys() - live.members.keys(), merged.members.keys() - body.members.keys()
    for rule in rules:
        asked = {f"f:{name}" for name in re.findall(r"has\([\w.]*\.(\w+)\)", rule)}
        if asked & added and asked & left:
            yield rule
    for step, node in body.members.items():
        below = schema.get("items") if body.is_list else member_schema(schema, step[2:])
        yield from ruled_together(live.members.get(step), merged.members.get(step), node, below or {}, rules)


def clashes(value: Any, rules: Json) -> Iterator[str]:
    """The names of the built-in types in `value` that hold fields which exclude each other."""
    if isinstance(value, dict):
        if rules.get("title") in _CLASHES and _CLASHES[rules["title"]](value):
            yield rules["title"]
        for key, member in value.items():
            yield from clashes(member, member_schema(rules, key) or {})
    elif isinstance(value, list):
        for item in value:
            yield from clashes(item, rules.get("items", {}))
