"""Keeps runs apart on one control plane: each has a namespace, sees nothing of the others', and cleans up."""

import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec

from ctrlrt._client.sending import JSON, MERGE_PATCH
from ctrlrt._http.rest import Rest
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import Identity
from ctrlrt._plan.upstream import Address
from ctrlrt.errors import Conflict, NotFound
from ctrlrt.testing._explore.journal import Change
from ctrlrt.testing._throwaway import is_throwaway

# The names of runs' namespaces, and of those that the `namespace` fixture makes.
_SCRATCH = re.compile(r"explore-[0-9a-f]{8}|test-[a-z0-9]{5}")
_ATTEMPTS = 10


class Admin:
    """An administrator's requests, which no run records or disturbs."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self.runs_real_pods = is_throwaway(rest.config)

    async def send(self, method: str, path: str, body: Any) -> Json:
        content_type = MERGE_PATCH if method == "PATCH" else JSON
        response = await self._rest.request(method, path, msgspec.json.encode(body), content_type=content_type)
        return msgspec.json.decode(response.body, type=dict[str, Any])

    async def read(self, path: str) -> Json | None:
        try:
            return msgspec.json.decode((await self._rest.request("GET", path)).body, type=dict[str, Any])
        except NotFound:
            return None

    async def test_namespaces(self) -> set[str]:
        """Those that the `namespace` fixture has made so far."""
        listed = await self.read("/api/v1/namespaces") or {}
        return {each["metadata"]["name"] for each in listed["items"] if each["metadata"].get("generateName") == "test-"}


class Territory:
    """One run's part of the cluster: its namespace, and whatever has that namespace in its name."""

    def __init__(self, admin: Admin, other_tests: Collection[str]) -> None:
        self.namespace = f"explore-{secrets.token_hex(4)}"
        #: Whether the run has watched all namespaces, so that what it leaves would slow down later ones.
        self.wide = False
        self._admin, self._other_tests = admin, other_tests
        # Each object that was written, and for one outside the territory what it was before.
        self._originals: dict[Address, Json | None] = {}
        self._changed: set[Address] = set()
        self._created_uids: set[str] = set()

    @property
    def exclusive(self) -> bool:
        """Whether the run has written outside its territory, so that no other can go beside it."""
        return not all(map(self._owns, self._originals))

    def hides(self, identity: Identity) -> bool:
        """Whether the object belongs to another run or another test."""
        found = _SCRATCH.findall(f"{identity.namespace}/{identity.name}")
        return self.namespace not in found and any(n.startswith("explore") or n in self._other_tests for n in found)

    async def open(self) -> None:
        await self._admin.send("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})

    async def will_write(self, address: Address) -> None:
        address = address._replace(subresource="")
        if address.name and address not in self._originals and not self._owns(address):
            self._originals.setdefault(address, await self._admin.read(address.path))

    def wrote(self, change: Change) -> None:
        if change.address.name:
            self._originals.setdefault(change.address, None)
            self._changed.add(change.address)
        if change.created and (uid := change.reply.get("metadata", {}).get("uid")):
            self._created_uids.add(uid)

    async def clean_up(self) -> None:
        """Undo the changes outside the namespace. Deleting that takes seconds, so it stays unless its Pods are real."""
        for address, original in reversed(self._originals.items()):
            if address not in self._changed:
                continue
            if original is not None:
                await self._restore(address, original)
            elif (address.namespace != self.namespace or self.wide) and await self._is_ours(address):
                with suppress(NotFound):
                    await self._remove(address)
        if self._admin.runs_real_pods:
            made = [each.name for each in self._changed if each.plural == "namespaces" and self._owns(each)]
            for name in {self.namespace, *made}:
                with suppress(NotFound, Conflict):
                    await self._admin.send("DELETE", f"/api/v1/namespaces/{name}", {})

    async def _is_ours(self, address: Address) -> bool:
        """Outside the territory, somebody else may have made an object under a name that the run wrote to."""
        if self._owns(address):
            return True
        live = await self._admin.read(address.path)
        return live is not None and live["metadata"]["uid"] in self._created_uids

    def _owns(self, address: Address) -> bool:
        return self.namespace in address.namespace or self.namespace in address.name

    async def _remove(self, address: Address) -> None:
        if address.plural == "namespaces" and self._owns(address):
            return
        left = await self._admin.send("DELETE", address.path, {"propagationPolicy": "Background"})
        if left.get("metadata", {}).get("finalizers"):
            await self._admin.send("PATCH", address.path, {"metadata": {"finalizers": None}})
        if address.plural == "namespaces":
            # The next run needs the name at once, and what this one put there has been removed.
            emptied = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": address.name}, "spec": {}}
            await self._admin.send("PUT", f"{address.path}/finalize", emptied)

    async def _restore(self, address: Address, original: Json) -> None:
        metadata = {key: value for key, value in original["metadata"].items() if key not in ("uid", "resourceVersion")}
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                await self._put_back(address, {**original, "metadata": metadata})
                return
            except (Conflict, NotFound):
                if attempt == _ATTEMPTS:
                    raise

    async def _put_back(self, address: Address, original: Json) -> None:
        def over(live: Json) -> Json:
            version = live["metadata"]["resourceVersion"]
            return {**original, "metadata": {**original["metadata"], "resourceVersion": version}}

        live = await self._admin.read(address.path)
        if live is not None and "deletionTimestamp" in live["metadata"]:
            await self._remove(address)
            live = None
        if live is None:
            live = await self._admin.send("POST", address._replace(name="").path, original)
        else:
            live = await self._admin.send("PUT", address.path, over(live))
        if live.get("status") != original.get("status"):
            with suppress(NotFound):
                await self._admin.send("PUT", f"{address.path}/status", over(live))
