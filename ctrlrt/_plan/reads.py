"""Gets, lists and watches, as the server would answer them if it had stored the plan's writes."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.selectors import FieldSelector, Selector
from ctrlrt._plan.overlay import Listed, Overlay, Record, Shelf, with_metadata
from ctrlrt._plan.upstream import Address, Refused, Upstream, refusal


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None


class _Item(msgspec.Struct):
    metadata: _Metadata


class _Page(msgspec.Struct):
    metadata: dict[str, Any]
    items: list[msgspec.Raw] | None


def not_found(address: Address) -> Refused:
    return refusal(404, "NotFound", f'{address.plural} "{address.name}" not found')


def selection(address: Address, query: Mapping[str, str]) -> Callable[[Json | None], bool]:
    labels, fields = Selector(query.get("labelSelector", "")), FieldSelector(query.get("fieldSelector", ""))
    return lambda document: (
        document is not None
        and address.namespace in ("", document["metadata"].get("namespace"))
        and labels.matches(document["metadata"].get("labels") or {})
        and fields.matches(document)
    )


async def fetch(upstream: Upstream, address: Address) -> Json | None:
    try:
        document: Json = msgspec.json.decode(await upstream.read(address))
    except Refused as error:
        if error.is_missing and address.name in error.message:
            return None
        raise
    return document


async def get(overlay: Overlay, upstream: Upstream | None, address: Address) -> Json:
    """The server is asked even for a planned object, so that a read which the role forbids fails as it would."""
    live = await fetch(upstream, address) if upstream else None
    record = overlay.find(address)
    if record is None and address.subresource != "scale" and overlay.is_news(address, live):
        record = overlay.pin(address, live)
    if record is None:
        document = live
    elif record.current is None:
        document = None
    elif address.subresource == "scale":
        document = scale_of(record.current, live)
    elif record.current["apiVersion"] != address.api_version:
        _note_other_version(overlay, address, record.current)
        document = live and {**live, "metadata": record.current["metadata"]}
    else:
        document = record.current
    if document is None:
        raise not_found(address)
    return document


def scale_of(parent: Json, live: Json | None) -> Json:
    scale = live or {"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {}, "status": {"replicas": 0}}
    identity = {name: parent["metadata"].get(name) for name in ("name", "namespace", "uid", "resourceVersion")}
    spec = parent.get("spec", {})
    return with_metadata(scale, **identity) | ({"spec": {"replicas": spec["replicas"]}} if "replicas" in spec else {})


async def list_objects(
    overlay: Overlay, upstream: Upstream | None, address: Address, query: dict[str, str], accept: str
) -> Json:
    """All pages are joined, so that the overlay is read at one moment. A list of one item only asks for a version."""
    query = {name: value for name, value in query.items() if not name.startswith("resourceVersion")}
    shelf, token, live = overlay.shelf(address), "", list[msgspec.Raw]()
    while upstream:
        try:
            page = msgspec.json.decode(await upstream.read(address, query, accept), type=_Page)
        except ValueError:
            raise refusal(502, "", f"the answer to a list of {address.plural} is not a list") from None
        live += page.items or ()
        query["continue"] = token = page.metadata.get("continue", "")
        if not token or query.get("limit") == "1":
            break
    items: list[object] = []
    for raw in live:
        metadata = msgspec.json.decode(raw, type=_Item).metadata
        key = metadata.namespace, metadata.name
        shelf.listed.setdefault(key, Listed(metadata.uid, metadata.resource_version, metadata.labels))
        if (record := shelf.records.get(key)) is None:
            items.append(raw)
        elif record.current and not _is_readable(record.current, address, accept):
            _note_other_version(overlay, address, record.current)
            items.append(msgspec.json.decode(raw) | {"metadata": record.current["metadata"]})
    if not token:
        selects, planned = selection(address, query), (record.current for record in _candidates(shelf, address, query))
        items += (each for each in planned if each and selects(each) and _is_readable(each, address, accept))
    return {"metadata": {"resourceVersion": str(shelf.version), "continue": token}, "items": items}


async def watch(overlay: Overlay, address: Address, query: Mapping[str, str], accept: str) -> AsyncGenerator[bytes]:
    """Each batch ends with a bookmark, which tells the cache that no list can be newer than it is."""
    shelf, selects = overlay.shelf(address), selection(address, query)
    told = bisect_right(shelf.history, int(query.get("resourceVersion", 0)), key=lambda each: each.version)
    ends_at = asyncio.get_running_loop().time() + int(query.get("timeoutSeconds", 3600))
    while asyncio.get_running_loop().time() < ends_at:
        events: list[Json] = []
        for _, old, new in shelf.history[told:]:
            if new and not _is_readable(new, address, accept):
                _note_other_version(overlay, address, new)
            elif selects(new):
                events.append({"type": "MODIFIED" if selects(old) else "ADDED", "object": new})
            elif old and selects(old):
                version = (new or old)["metadata"].get("resourceVersion")
                events.append({"type": "DELETED", "object": with_metadata(old, resourceVersion=version)})
        told = len(shelf.history)
        events.append({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(shelf.version)}}})
        yield msgspec.json.Encoder().encode_lines(events)
        if told == len(shelf.history):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(ends_at):
                    await shelf.grown.wait()


def _candidates(shelf: Shelf, address: Address, query: Mapping[str, str]) -> Iterable[Record]:
    """The cache reads single objects by a list, which must not cost a pass over all records."""
    for path, equal, name in FieldSelector(query.get("fieldSelector", "")).terms:
        if path == "metadata.name" and equal and address.namespace:
            return filter(None, [shelf.records.get((address.namespace, name))])
    return shelf.records.values()


def _is_readable(document: Json, address: Address, accept: str) -> bool:
    """Only the server can convert an object, but its metadata is the same in all versions."""
    return document["apiVersion"] == address.api_version or "as=PartialObjectMetadata" in accept


def _note_other_version(overlay: Overlay, address: Address, document: Json) -> None:
    note = (
        f"Reads of {address.plural} as {address.api_version} did not see what was planned as {document['apiVersion']}."
    )
    overlay.activity.notes[note] = None
