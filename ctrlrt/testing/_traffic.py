"""The record of requests that both the fault proxy and the fake client keep."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any


@dataclass
class ProxiedRequest:
    """A request that the fault proxy or the fake client saw."""

    method: str
    path: str
    query: Mapping[str, str]
    content_type: str
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    status: int | None = None
    """The status that the server or a fault gave, if any has yet."""

    @property
    def watch(self) -> bool:
        """Whether it asks for a watch."""
        return self.query.get("watch", "").lower() in ("1", "true")

    @property
    def write(self) -> bool:
        """Whether it asks for a change."""
        return self.method in ("POST", "PUT", "PATCH", "DELETE")

    def json(self) -> Any:
        """The decoded body. Raises `ValueError` if it is not JSON."""
        return json.loads(self.body)

    def matches(self, method: str | None, path: str, watch: bool | None) -> bool:
        """Whether it fits all three. `path` is a shell-style pattern, and None matches anything."""
        return (
            (method is None or method.upper() == self.method)
            and watch in (None, self.watch)
            and fnmatchcase(self.path, path)
        )


class Traffic:
    requests: list[ProxiedRequest]
    """Every request so far, in order of arrival. Clear it to count afresh."""

    def seen(self, method: str | None = None, path: str = "*", *, watch: bool | None = None) -> list[ProxiedRequest]:
        """The `requests` that match. `path` is a shell-style pattern for the whole path, without the query."""
        return [request for request in self.requests if request.matches(method, path, watch)]

    def writes(self, path: str = "*") -> list[ProxiedRequest]:
        """The `requests` that asked for a change."""
        return [request for request in self.seen(path=path) if request.write]
