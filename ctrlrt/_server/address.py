"""Addresses to listen on, as Go writes them."""

import re
import socket
from typing import NamedTuple

from ctrlrt.errors import ConfigError

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|([A-Za-z0-9._-]*)):([0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    """An empty host is every interface, and port 0 is any free port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def listen(self) -> socket.socket:
        """One socket, so that there is one port. As in Go, a name's IPv4 address is preferred."""
        if self.host in ("", "::") and socket.has_dualstack_ipv6():
            return socket.create_server(("", self.port), family=socket.AF_INET6, dualstack_ipv6=True)
        found = socket.getaddrinfo(self.host or None, self.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family)


def parse_address(text: str, flag: str) -> Address | None:
    """None for `0` or nothing, which turn a server off."""
    if text in ("0", ""):
        return None
    if not (match := _ADDRESS.fullmatch(text)) or int(match[3]) > 65535:
        raise ConfigError(f"{flag} takes an address such as :8080, 127.0.0.1:8080 or [::1]:8080, or 0 for none")
    return Address(match[1] or match[2], int(match[3]))
