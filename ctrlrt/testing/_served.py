"""The kinds that a control plane serves, as its garbage collector discovers them."""

import json
from http.client import HTTPConnection
from typing import NamedTuple

from ctrlrt.errors import ApiError

_ACCEPT = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)


class ServedKind(NamedTuple):
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool

    def path(self, namespace: str) -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        return f"{root}/namespaces/{namespace}/{self.plural}" if namespace else f"{root}/{self.plural}"


class Served:
    """Asking again is cheap, since the server sends its list only if it has changed. Any thread may ask."""

    def __init__(self, token: str) -> None:
        self._headers = {"Authorization": f"Bearer {token}", "Accept": _ACCEPT}
        self._answers: dict[str, tuple[str, list[ServedKind]]] = {}

    def kinds(self, connection: HTTPConnection) -> list[ServedKind]:
        """Every version of the kinds that can be watched and deleted, with the preferred version first."""
        return self._under("/api", connection) + self._under("/apis", connection)

    def _under(self, root: str, connection: HTTPConnection) -> list[ServedKind]:
        tag, kinds = self._answers.get(root, ("", []))
        connection.request("GET", root, headers=self._headers | {"If-None-Match": tag})
        reply = connection.getresponse()
        body = reply.read()
        if reply.status >= 400:
            raise ApiError(f"discovery failed: {reply.reason}", code=reply.status)
        if reply.status == 200:
            kinds = [
                ServedKind(
                    group["metadata"].get("name", ""),
                    version["version"],
                    each["responseKind"]["kind"],
                    each["resource"],
                    each["scope"] == "Namespaced",
                )
                for group in json.loads(body).get("items") or []
                for version in group.get("versions", [])
                for each in version.get("resources", [])
                if {"delete", "list", "watch"} <= set(each.get("verbs") or ())
            ]
            self._answers[root] = reply.getheader("ETag", ""), kinds
        return kinds
