"""Subresources other than status, such as scale, eviction, token and binding."""

from typing import Any, Unpack

import msgspec

from ctrlrt._client.paths import path_to
from ctrlrt._client.reader import parts_in
from ctrlrt._client.sending import JSON, JSON_PATCH, MERGE_PATCH, Reply, Sender, Target, WriteOptions
from ctrlrt._client.writer import Patch
from ctrlrt._objects.edits import Edits, Json
from ctrlrt._objects.resource import R, Resource, decode
from ctrlrt.errors import WiringError


class Subresources(Sender):
    """Each method takes the parent object, the subresource's name, and its body or model."""

    async def get_subresource(self, obj: Resource, subresource: str, model: type[R]) -> R:
        target = await self._parent(obj, subresource)
        with self._served(target.resource):
            reply = await self._rest.request("GET", path_to(*target, subresource))
        parts_in(reply.body)
        return decode(model, reply.body)

    async def create_subresource(self, obj: Resource, subresource: str, body: R, **options: Unpack[WriteOptions]) -> R:
        """Returns the server's answer, or `body` where that is a bare Status, as for an eviction."""
        reply = await self._write_subresource("POST", obj, subresource, _named(body.to_dict(), obj), JSON, options)
        return body if msgspec.json.decode(reply.parts["kind"]) == "Status" else decode(type(body), reply.raw)

    async def update_subresource(self, obj: Resource, subresource: str, body: R, **options: Unpack[WriteOptions]) -> R:
        document = _named(Edits(body).to_update("all"), obj)
        reply = await self._write_subresource("PUT", obj, subresource, document, JSON, options)
        return decode(type(body), reply.raw)

    async def patch_subresource(
        self, obj: Resource, subresource: str, model: type[R], patch: Patch, **options: Unpack[WriteOptions]
    ) -> R:
        """A list is a JSON patch, and a dict a merge patch."""
        content_type = JSON_PATCH if isinstance(patch, list) else MERGE_PATCH
        reply = await self._write_subresource("PATCH", obj, subresource, patch, content_type, options)
        return decode(model, reply.raw)

    async def _parent(self, obj: Resource, subresource: str) -> Target:
        target = await self._target(obj)
        if subresource not in (known := target.resource.subresources):
            has = ", ".join(sorted(known)) or "none"
            raise WiringError(f"{obj.gvk} has no subresource {subresource!r}; it has {has}")
        return target

    async def _write_subresource(
        self, method: str, obj: Resource, subresource: str, body: Any, content_type: str, options: WriteOptions
    ) -> Reply:
        target = await self._parent(obj, subresource)
        path = path_to(*target, subresource, self._query(options))
        reply = await self._send(method, target, path, body, content_type)
        if not self._dry(options):
            self._doubt(target)
        return reply


def _named(document: Json, parent: Resource) -> Json:
    document["metadata"] = {"name": parent.metadata.name, **document.get("metadata", {})}
    return document
