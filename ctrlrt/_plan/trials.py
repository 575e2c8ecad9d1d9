"""The dry runs with which the server checks one write of a plan.

The first write to an object is sent as it is. A later one builds on a state that the server never stored, so the
server is given the combined result to check and to fill in, by the verb of the write itself or by a create.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from ctrlrt._client.sending import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH
from ctrlrt._objects import Json
from ctrlrt._plan import combining, reads
from ctrlrt._plan.combining import SERVER_FIELDS
from ctrlrt._plan.kinds import Kinds, PlannedKind
from ctrlrt._plan.overlay import Overlay, Record, with_metadata
from ctrlrt._plan.upstream import Address, Refused, Upstream

# A replacement needs the server's latest resourceVersion, and others may keep changing it.
_ATTEMPTS = 20
NOT_STORED = "the object does not exist yet, so the server could not check its "


@dataclass
class Trial:
    """A write as the client sent it. Each `_try` gives the server's reply, or None if it could not make a dry run."""

    overlay: Overlay
    kinds: Kinds
    kind: PlannedKind
    upstream: Upstream
    method: str
    address: Address
    query: dict[str, str]
    content_type: str
    body: Any
    now: str
    #: Why the server could not check it.
    unverified: str = ""

    @property
    def _applies(self) -> bool:
        return self.content_type == APPLY_PATCH

    @property
    def _delete_options(self) -> Json:
        options: Json = self.body if self.method == "DELETE" else self.body.get("deleteOptions") or {}
        return options

    @property
    def _guards(self) -> dict[str, str]:
        if isinstance(self.body, list):
            given = {step["path"].removeprefix("/metadata/"): step.get("value") for step in self.body if "path" in step}
        elif self.method == "DELETE" or self.address.subresource == "eviction":
            given = self._delete_options.get("preconditions") or {}
        else:
            given = self.body.get("metadata") or {}
        return {name: given[name] for name in ("uid", "resourceVersion") if given.get(name)}

    async def _try(self, method: str, address: Address, body: Any, content_type: str = JSON) -> Json | None:
        """The reply to a dry run, or None if the server cannot make one."""
        query = {name: value for name, value in self.query.items() if name != "force" or content_type == APPLY_PATCH}
        if not (reason := self.kind.unsendable):
            try:
                return await self.upstream.dry_run(method, address, query, body, content_type)
            except Refused as error:
                if not (reason := self.kinds.excuse(self.address, error)):
                    raise
        self.unverified = self.unverified or reason
        return None

    async def _try_as_given(self, address: Address | None = None) -> Json | None:
        """Without its guards, which may name what only the overlay has, and are checked against that."""
        body, address = self.body, address or self.address
        if self.method == "DELETE":
            body = {**body, "preconditions": None}
        elif address.subresource == "eviction":
            body = {**body, "deleteOptions": {**self._delete_options, "preconditions": None}}
        elif isinstance(body, list):
            body = [step for step in body if step.get("path") != "/metadata/resourceVersion"]
        elif self.method == "PUT" and address.subresource != "scale":
            record = self.overlay.find(address)
            body = with_metadata(body, resourceVersion=version_of(record.base if record else None), uid=None)
        elif "metadata" in body:
            guards = ("resourceVersion", "uid")
            body = {**body, "metadata": {name: value for name, value in body["metadata"].items() if name not in guards}}
        return await self._try(self.method, address, body, self.content_type)

    async def _check_allowed(self) -> Json | None:
        """Send the write where the server's object is not the plan's, to learn only whether the role allows it."""
        unverified = self.unverified
        try:
            return await self._try_as_given()
        except Refused as error:
            if error.code in (401, 429) or (error.code == 403 and " cannot " in error.message):
                raise
            return None
        finally:
            self.unverified = unverified

    async def _live(self) -> Json | None:
        """The server's object, by whichever verb the role allows."""
        if not self.kind.served:
            return None
        address, gvk = self.address._replace(subresource=""), self.kind.resource.gvk
        head = {"apiVersion": gvk.api_version, "kind": gvk.kind}
        try:
            return await reads.fetch(self.upstream, address)
        except Refused as error:
            if error.code != 403:
                raise
        with suppress(Refused):
            by_name = {"fieldSelector": f"metadata.name={address.name}"}
            items = msgspec.json.decode(await self.upstream.read(address._replace(name=""), by_name))["items"]
            return head | items[0] if items else None
        if self.method == "PATCH" and self.address.subresource in ("", "status") and not self.kind.unsendable:
            try:
                return await self.upstream.dry_run("PATCH", self.address, {}, {}, MERGE_PATCH)
            except Refused as error:
                if error.is_missing:
                    return None
                raise
        self.unverified = self.unverified or "the role may not read it, so its present state is not known"
        given = self._guards
        return with_metadata(head, name=address.name, namespace=address.namespace or None, **given)

    async def _try_under_other_name(self, method: str, body: Json, content_type: str) -> Json | None:
        """Try a create whose name is still taken on the server.

        The server validates and admits an object before it finds that out, but shows its defaults only for a free name.
        """
        name, body = self.address.name, with_metadata(body, **dict.fromkeys(SERVER_FIELDS))
        collection = self.address._replace(name="", subresource="")
        try:
            return await self._try("POST", collection, body)
        except Refused as error:
            # A Service's address and ports are still taken too.
            if error.reason != "AlreadyExists" and "already allocated" not in error.message:
                raise
        other = name[:40] + secrets.token_hex(5)
        address = collection if method == "POST" else collection._replace(name=other)
        try:
            reply = await self._try(method, address, with_metadata(body, name=other), content_type)
        except Refused:
            self.unverified = "the object that it replaces still exists"
            return None
        renamed: Json | None = msgspec.json.decode(msgspec.json.encode(reply).replace(other.encode(), name.encode()))
        return renamed

    async def _try_first_write(self, record: Record) -> Json | None:
        """None unless the server's object is just what the plan has, which makes the server's reply exact."""
        if record.current is not record.base:
            return None
        try:
            reply = await self._try_as_given()
        except Refused as error:
            if error.is_missing or (error.reason == "Conflict" and self.method == "PUT"):
                return None
            raise
        return reply if reply and version_of(record.base) in (version_of(reply), None) else None

    async def _try_on_stored(self, record: Record, wanted: Json) -> Json | None:
        live = record.base
        try:
            for _ in range(_ATTEMPTS):
                if live is None:
                    break
                if self.method == "PATCH":
                    return await self._try("PATCH", self.address, combining.replacement(live, wanted), JSON_PATCH)
                body = with_metadata(
                    wanted, **{name: live["metadata"].get(name) for name in (*SERVER_FIELDS, "managedFields")}
                )
                try:
                    return await self._try("PUT", self.address, body)
                except Refused as error:
                    if error.reason != "Conflict":
                        raise
                live = await self._live()
        except Refused as error:
            if not error.is_missing:
                raise
        self.unverified = self.unverified or "somebody else changed or deleted it during the plan"
        return None

    async def _try_as_new(self, current: Json, wanted: Json) -> Json | None:
        if subresource := self.address.subresource:
            self.unverified = NOT_STORED + subresource
            return None
        try:
            return await self._try_under_other_name("POST", with_metadata(wanted, managedFields=None), JSON)
        except Refused as error:
            # The server may not take back what it filled in itself, such as a Job's selector.
            try:
                await self._try_under_other_name("POST", with_metadata(current, managedFields=None), JSON)
            except Refused:
                self.unverified = NOT_STORED + "second write"
                return None
            raise error


def version_of(document: Json | None) -> str | None:
    return document["metadata"].get("resourceVersion") if document else None
