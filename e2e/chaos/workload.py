"""What the chaos test needs to know of a controller: how to keep it busy, and what it should have made."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from random import Random
from typing import Any

from ctrlrt.errors import ApiError, NotFound
from e2e.cluster import Cluster, Json

Facts = dict[str, Any]


class Unsettled(Exception):
    """The cluster is not, or not yet, as it should be."""


class Workload(ABC):
    """Kinds are written `APIVERSION KIND`. Every name in the namespace that starts with `prefix` is this workload's."""

    prefix: str
    #: The kinds that `edit` makes. Once they are deleted, nothing that a controller made may be left.
    inputs: Sequence[str]

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self.cluster, self.namespace = cluster, namespace

    @abstractmethod
    def edit(self, random: Random) -> None:
        """Create, change or delete something."""

    @abstractmethod
    def wanted(self) -> Facts:
        """What follows from the inputs that the server holds now."""

    @abstractmethod
    def found(self) -> Facts:
        """What the controller has made."""

    def check(self) -> int:
        """Gives the number of facts that hold, or raises `Unsettled`."""
        wanted, found = self.wanted(), self.found()
        if wrong := sorted(key for key in wanted.keys() | found.keys() if wanted.get(key) != found.get(key)):
            raise Unsettled("; ".join(f"{key}: wanted {wanted.get(key)}, found {found.get(key)}" for key in wrong))
        return len(wanted)

    def clear(self) -> None:
        for kind in self.inputs:
            for name in self.listed(kind):
                self.delete(kind, name)

    def listed(self, kind: str, namespace: str = "") -> dict[str, Json]:
        items = self.cluster.request("GET", self._path(kind, "", namespace))["items"]
        return {name: item for item in items if (name := item["metadata"]["name"]).startswith(self.prefix)}

    def objects(self, kind: str, namespace: str = "") -> dict[str, Json]:
        """As `listed`, but one that is still held by a finalizer raises `Unsettled`."""
        ours = self.listed(kind, namespace)
        for name, item in ours.items():
            if "deletionTimestamp" in item["metadata"]:
                raise Unsettled(f"{kind} {name} is still held by {item['metadata'].get('finalizers')}")
        return ours

    def put(self, kind: str, name: str, namespace: str = "", *, create_with: Json | None = None, **fields: Any) -> str:
        """Merge `fields` into an object, or create it, with that metadata. Gives its resourceVersion."""
        try:
            obj = self.cluster.request("PATCH", self._path(kind, name, namespace), fields)
        except NotFound:
            api_version, bare_kind = kind.split()
            metadata = {"name": name, **fields.get("metadata", {}), **(create_with or {})}
            body = {"apiVersion": api_version, "kind": bare_kind, **fields, "metadata": metadata}
            try:
                obj = self.cluster.create(body, namespace or self.namespace)
            except ApiError as error:
                if error.code != 409:
                    raise
                return self.put(kind, name, namespace, create_with=create_with, **fields)
        return str(obj["metadata"]["resourceVersion"])

    def amend(self, kind: str, name: str, **fields: Any) -> None:
        """Merge `fields` into an object, if it exists."""
        with contextlib.suppress(NotFound):
            self.cluster.request("PATCH", self._path(kind, name, ""), fields)

    def put_status(self, kind: str, name: str, status: Json, namespace: str = "") -> None:
        self.cluster.request("PATCH", f"{self._path(kind, name, namespace)}/status", {"status": status})

    def delete(self, kind: str, name: str, namespace: str = "") -> None:
        """Guarded, or the API server may ignore a finalizer that is added meanwhile (kubernetes#77988)."""
        path = self._path(kind, name, namespace)
        try:
            version = self.cluster.request("GET", path)["metadata"]["resourceVersion"]
            self.cluster.request("DELETE", path, {"preconditions": {"resourceVersion": version}})
        except ApiError as error:
            if error.code == 409:
                self.delete(kind, name, namespace)
            elif error.code != 404:
                raise

    def pick(self, random: Random, among: int, role: str = "") -> str:
        return f"{self.prefix}{role}{random.randrange(among)}"

    def _path(self, kind: str, name: str, namespace: str) -> str:
        api_version, bare_kind = kind.split()
        return self.cluster.path(api_version, bare_kind, namespace or self.namespace, name)


def field(value: Any, path: str) -> Any:
    """None if any step of the dotted path is missing."""
    for key in path.split("."):
        value = (value or {}).get(key)
    return value
