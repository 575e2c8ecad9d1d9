"""A scripted API server that answers at once, for sizes that a real one would take minutes to be filled to.

It ignores `limit`, as a real server's cache may, so every list comes as one page.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

Json = dict[str, Any]


def stamped(obj: Json, number: int, version: int = 1) -> Json:
    stamps = {"namespace": "default", "uid": f"00000000-0000-4000-8000-{number:012}", "generation": 1}
    stamps |= {"resourceVersion": str(10**6 + version), "creationTimestamp": "2026-01-01T00:00:00Z"}
    return {**obj, "metadata": {**obj["metadata"], **stamps}}


@asynccontextmanager
async def serve(make: Callable[[int], Json], count: int, *, edit_every: float = 0) -> AsyncIterator[str]:
    """Gives its URL. With `edit_every`, its watch sends edits whose annotation `sent` is `time.monotonic()`."""
    sample = make(0)
    root = f"/apis/{sample['apiVersion']}" if "/" in sample["apiVersion"] else "/api/v1"
    plural = f"{sample['kind'].lower()}s"

    def page(shape: Callable[[Json], Json]) -> bytes:
        items = [msgspec.Raw(msgspec.json.encode(shape(stamped(make(number), number)))) for number in range(count)]
        return msgspec.json.encode({"metadata": {"resourceVersion": str(10**6 + 1)}, "items": items})

    async def collection(request: web.Request) -> web.StreamResponse:
        if "sendInitialEvents" in request.query:
            return web.Response(status=422)
        if "watch" not in request.query:
            bare = "PartialObjectMetadata" in request.headers["Accept"]
            return web.Response(body=page(lambda obj: {"metadata": obj["metadata"]} if bare else obj))
        await (response := web.StreamResponse()).prepare(request)
        for version in range(2, count if edit_every else 0):
            await asyncio.sleep(edit_every)
            edited = stamped(make(number := version * 7919 % count), number, version)
            edited["metadata"]["annotations"] = {"sent": repr(time.monotonic())}
            await response.write(msgspec.json.encode({"type": "MODIFIED", "object": edited}) + b"\n")
        await asyncio.sleep(int(request.query["timeoutSeconds"]))
        return response

    async def about(request: web.Request) -> web.Response:
        resource = {"name": plural, "kind": sample["kind"], "namespaced": True}
        return web.json_response({"gitVersion": "v1.34.0", "resources": [resource]})

    app = web.Application()
    app.add_routes([web.get("/version", about), web.get(root, about), web.get(f"{root}/{plural}", collection)])
    async with TestServer(app) as server:
        yield str(server.make_url(""))
