"""Subresources other than status, such as scale, eviction, token and binding."""

from typing import Any

import msgspec

from ctrlrt._client.live import parts_in
from ctrlrt._client.paths import path_to
from ctrlrt._client.sending import JSON, JSON_PATCH, MERGE_PATCH, Reply, Sender, WriteOptions
from ctrlrt._client.writing import Patch
from ctrlrt._objects import Json
from ctrlrt._objects.edits import Edits
from ctrlrt._objects.resource import R, Resource, decode


async def get(sender: Sender, obj: Resource, subresource: str, model: type[R]) -> R:
    target = await sender.live.parent(obj, subresource)
    with sender.live.served(target.resource):
        reply = await sender.live.rest.request("GET", path_to(*target, subresource))
    parts_in(reply.body)
    return decode(model, reply.body)


async def create(sender: Sender, obj: Resource, subresource: str, body: R, options: WriteOptions) -> R:
    reply = await _write_subresource(sender, "POST", obj, subresource, _named(body.to_dict(), obj), JSON, options)
    return body if msgspec.json.decode(reply.parts["kind"]) == "Status" else decode(type(body), reply.raw)


async def update(sender: Sender, obj: Resource, subresource: str, body: R, options: WriteOptions) -> R:
    document = _named(Edits(body).to_update("all"), obj)
    reply = await _write_subresource(sender, "PUT", obj, subresource, document, JSON, options)
    return decode(type(body), reply.raw)


async def patch(
    sender: Sender, obj: Resource, subresource: str, model: type[R], patch: Patch, options: WriteOptions
) -> R:
    content_type = JSON_PATCH if isinstance(patch, list) else MERGE_PATCH
    reply = await _write_subresource(sender, "PATCH", obj, subresource, patch, content_type, options)
    return decode(model, reply.raw)


async def _write_subresource(
    sender: Sender, method: str, obj: Resource, subresource: str, body: Any, content_type: str, options: WriteOptions
) -> Reply:
    target = await sender.live.parent(obj, subresource)
    path = path_to(*target, subresource, sender.query(options))
    reply = await sender.send(method, target, path, body, content_type)
    if not sender.dry(options):
        sender.listener.doubt(target)
    return reply


def _named(document: Json, parent: Resource) -> Json:
    document["metadata"] = {"name": parent.metadata.name, **document.get("metadata", {})}
    return document
