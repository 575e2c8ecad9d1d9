"""Removes what tests created in a cluster that outlives them, and nothing that was there or that others made."""

import json
from contextlib import suppress
from urllib.parse import quote

import anyio

from ctrlrt._client.discovery import Discovery
from ctrlrt._http.rest import Rest
from ctrlrt._http.transport import Request, Response
from ctrlrt._objects import Json
from ctrlrt.errors import ApiError, Conflict, Error, NotFound

_PATIENCE = 120.0
# The time that controllers which still run get to finish with their finalizers.
_GRACE = 10.0
_NAMESPACES = "/api/v1/namespaces/"


class Leftovers:
    """Objects are known by UID, so one that somebody else made under the same name stays."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._uids: dict[str, set[str]] = {}

    def note(self, request: Request, response: Response) -> None:
        """Remember what a 201 reports. Dry runs and other servers' objects do no harm, as their UIDs match nothing."""
        with suppress(ValueError, LookupError, TypeError):  # A review or an eviction is no object.
            metadata, path = json.loads(response.body)["metadata"], request.path.partition("?")[0]
            if request.method == "POST":
                path += f"/{quote(metadata['name'])}"
            uid = metadata["uid"]
            self._uids.setdefault(path, set()).add(uid)

    async def remove(self) -> None:
        """Delete them and wait until they are gone. Raises `Error`, naming those that stay."""
        began = anyio.current_time()
        # What is in one of our namespaces goes with it.
        namespaces = {path for path in list(self._uids) if _is_namespace(path) and await self._metadata_if_ours(path)}
        remaining = [path for path in self._uids if _is_namespace(path) or _namespace_of(path) not in namespaces]
        problems: dict[str, str] = {}
        while True:
            elapsed = anyio.current_time() - began
            for path in remaining[::-1]:
                try:
                    if await self._step(path, force=elapsed > _GRACE):
                        remaining.remove(path)
                except ApiError as error:
                    problems[path] = str(error)
            if not remaining:
                return
            if elapsed > _PATIENCE:
                listed = "".join(f"\n  {path}: {problems.get(path, 'still being deleted')}" for path in remaining)
                raise Error(f"the tests left these in {self._rest.config.server}:{listed}")
            await anyio.sleep(0.5)

    async def _step(self, path: str, *, force: bool) -> bool:
        """Take the next step in deleting an object, and tell whether it had already gone."""
        if not (metadata := await self._metadata_if_ours(path)):
            return True
        with suppress(NotFound):
            if "deletionTimestamp" not in metadata:
                options = {"preconditions": {"uid": metadata["uid"]}, "propagationPolicy": "Background"}
                await self._rest.request("DELETE", path, json.dumps(options).encode())
            elif force:
                await self._release(path, metadata)
                if _is_namespace(path):
                    await self._release_contents(metadata["name"])
        return False

    async def _metadata_if_ours(self, path: str) -> Json | None:
        try:
            metadata: Json = (await self._get(path)).get("metadata", {})
        except NotFound:
            return None
        return metadata if metadata.get("uid") in self._uids[path] else None

    async def _release_contents(self, namespace: str) -> None:
        conditions = (await self._get(_NAMESPACES + namespace))["status"].get("conditions", ())
        if ("NamespaceFinalizersRemaining", "True") not in ((each["type"], each["status"]) for each in conditions):
            return
        for resource in await Discovery(self._rest).resources(on_failure=lambda *_: None):
            # A CRD that is being deleted no longer lists the verb patch, though the server still accepts it.
            if resource.namespaced and "list" in resource.verbs:
                root = "apis" if resource.gvk.group else "api"
                path = f"/{root}/{resource.gvk.api_version}/namespaces/{namespace}/{resource.plural}"
                with suppress(NotFound):  # Its CRD has just gone.
                    for item in (await self._get(path))["items"]:
                        await self._release(f"{path}/{quote(item['metadata']['name'])}", item["metadata"])

    async def _release(self, path: str, metadata: Json) -> None:
        """The operator under test has stopped, so its finalizers would stay for ever. Kubernetes removes its own."""
        finalizers = metadata.get("finalizers", [])
        kept = [name for name in finalizers if _is_kubernetes(name)]
        if kept != finalizers:
            patch = {"metadata": {"finalizers": kept, "resourceVersion": metadata["resourceVersion"]}}
            with suppress(NotFound, Conflict):
                body = json.dumps(patch).encode()
                await self._rest.request("PATCH", path, body, content_type="application/merge-patch+json")

    async def _get(self, path: str) -> Json:
        found: Json = json.loads((await self._rest.request("GET", path)).body)
        return found


def _is_kubernetes(finalizer: str) -> bool:
    domain = finalizer.partition("/")[0]
    return finalizer in ("orphan", "foregroundDeletion") or f".{domain}".endswith((".kubernetes.io", ".k8s.io"))


def _is_namespace(path: str) -> bool:
    return path == _namespace_of(path)


def _namespace_of(path: str) -> str:
    """The path of the Namespace that an object is in, or that it is."""
    return _NAMESPACES + path.partition("/namespaces/")[2].partition("/")[0]
