"""Merges the load balancer addresses of Services and Ingresses."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ctrlrt_karmada.interpreter.fields import Field, Json, without_empty, without_nulls


class _Address(NamedTuple):
    hostname: str
    ip: str
    mode: str


class _Port(NamedTuple):
    port: int
    protocol: str
    error: str | None


def load_balancer(entries: Iterable[Field], *, with_ip_mode: bool) -> Json:
    """One entry for each address, holding all of its ports, in a fixed order."""
    ports: defaultdict[_Address, set[_Port]] = defaultdict(set)
    for entry in entries:
        mode = entry.get("ipMode").text() if with_ip_mode else ""
        ports[_Address(entry.get("hostname").text(), entry.get("ip").text(), mode)].update(
            _Port(port.get("port").number(), port.get("protocol").text(), port.get("error").value)
            for port in entry.find("ports[]")
        )
    addresses = sorted(ports, key=lambda each: (not each.hostname, each.hostname, each.ip, not each.mode, each.mode))
    return without_empty({"ingress": [_entry(address, ports[address]) for address in addresses]})


def _entry(address: _Address, ports: set[_Port]) -> Json:
    ordered = sorted(ports, key=lambda each: (each.port, each.protocol, each.error is not None, each.error))
    documents = [without_nulls(port._asdict()) for port in ordered]
    return without_empty({"hostname": address.hostname, "ip": address.ip, "ipMode": address.mode, "ports": documents})
