"""The objects of a namespace, or of the cluster, at one resourceVersion."""

import json
from collections import defaultdict
from collections.abc import Container
from http.client import HTTPConnection

from ctrlrt._objects import Json
from ctrlrt.errors import ApiError
from ctrlrt.testing._served import ServedKind

_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_WORKLOAD_GROUPS = ("", "apps", "batch", "discovery.k8s.io", "policy", "storage.k8s.io")


class Snapshot:
    """Lists each kind when it is first asked for. Of namespaced kinds, only the `stored` plurals have objects."""

    def __init__(
        self,
        connection: HTTPConnection,
        token: str,
        served: list[ServedKind],
        *,
        version: int,
        namespace: str,
        stored: Container[str],
        workloads: bool,
    ) -> None:
        self._connection, self._token, self._version = connection, token, version
        self._namespace, self._stored, self._workloads = namespace, stored, workloads
        self.served = served
        #: The preferred version of each group and kind.
        self.kinds: dict[tuple[str, str], ServedKind] = {}
        self._built_in: dict[str, ServedKind] = {}
        for kind in served:
            self.kinds.setdefault((kind.group, kind.kind), kind)
            if kind.group in _WORKLOAD_GROUPS:
                self._built_in.setdefault(kind.kind, kind)
        self._lists: dict[ServedKind, list[Json] | None] = {}
        self._by_name: dict[str, dict[tuple[str, str], Json]] = {}
        self._by_namespace: dict[str, dict[str, list[Json]]] = {}

    def listed(self, kind: ServedKind) -> list[Json] | None:
        """Only metadata, unless workloads need more. None for a custom kind that the server cannot list."""
        if kind not in self._lists:
            self._lists[kind] = [] if kind.namespaced and kind.plural not in self._stored else self._list(kind)
        return self._lists[kind]

    def covers(self, namespace: str) -> bool:
        return self._namespace in ("", namespace)

    def all(self, kind: str) -> list[Json]:
        """The objects of a built-in kind."""
        return (kind in self._built_in and self.listed(self._built_in[kind])) or []

    def beside(self, obj: Json, kind: str) -> list[Json]:
        """The objects of a built-in kind in the namespace of `obj`."""
        if kind not in self._by_namespace:
            self._by_namespace[kind] = defaultdict(list)
            for each in self.all(kind):
                self._by_namespace[kind][each["metadata"]["namespace"]].append(each)
        return self._by_namespace[kind][obj["metadata"]["namespace"]]

    def named(self, kind: str, name: str, namespace: str = "") -> Json | None:
        if kind not in self._by_name:
            keys = ((each["metadata"].get("namespace", ""), each["metadata"]["name"]) for each in self.all(kind))
            self._by_name[kind] = dict(zip(keys, self.all(kind), strict=True))
        return self._by_name[kind].get((namespace, name))

    def controlled_by(self, owner: Json, kind: str) -> list[Json]:
        return [each for each in self.beside(owner, kind) if controller_of(each) == owner["metadata"]["uid"]]

    def _list(self, kind: ServedKind) -> list[Json] | None:
        path = f"{kind.path(self._namespace if kind.namespaced else '')}?resourceVersionMatch=Exact"
        # With a limit, the server asks etcd rather than answer 429 while its cache of the kind is not ready.
        path += f"&resourceVersion={self._version}&limit=1000000"
        whole = self._workloads and kind.group in _WORKLOAD_GROUPS and kind.kind != "Namespace"
        accept = "application/json" if whole else _METADATA
        self._connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}", "Accept": accept})
        reply = self._connection.getresponse()
        body = reply.read()
        if reply.status == 200:
            return json.loads(body).get("items") or []
        # It has just gone, or its conversion webhook is down. The garbage collector cannot list it either.
        if reply.status in (404, 500) and kind.group not in _WORKLOAD_GROUPS:
            return None
        raise ApiError(f"cannot list {kind.plural}: {reply.reason}", code=reply.status)


def controller_of(obj: Json) -> str:
    owners = obj["metadata"].get("ownerReferences", [])
    return next((owner["uid"] for owner in owners if owner.get("controller")), "")


def terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def condition(obj: Json, name: str) -> Json:
    return next((each for each in obj["status"].get("conditions") or [] if each["type"] == name), {})


def holds(obj: Json, name: str) -> bool:
    return condition(obj, name).get("status") == "True"


def describe(kind: str, obj: Json) -> str:
    return f"{kind} {'/'.join(filter(None, [obj['metadata'].get('namespace'), obj['metadata']['name']]))}"
