"""Lets a manual clock run against the real server: time moves only when no answer or watch event is on its way."""

import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from ctrlrt._http.pools import HttpTransport
from ctrlrt._http.transport import Stream


@dataclass(eq=False)
class OpenWatch:
    selector: str
    version: int
    text: bytes = b""
    deletions: list[str] = field(default_factory=list)

    def caught_up(self, written):
        shown = [self.version, *map(int, re.findall(rb'"resourceVersion":"(\d+)"', self.text))]
        deleted = b"".join(line for line in self.text.splitlines() if b'"DELETED"' in line[:20]).decode()
        return max(shown) >= written.get(self.selector, 0) and all(f'"{name}"' in deleted for name in self.deletions)


class Traffic:
    """What all the replicas of a test have under way."""

    def __init__(self):
        self.wires, self._written = [], {}

    def wrote(self, lease):
        metadata = lease["metadata"]
        for key, value in {"metadata.name": metadata["name"], **metadata.get("labels", {})}.items():
            selector = f"{key}={value}"
            self._written[selector] = max(self._written.get(selector, 0), int(metadata["resourceVersion"]))

    def deleted(self, name):
        for wire in self.wires:
            for watch in wire.watches:
                watch.deletions.append(name)

    def quiet(self):
        return all(
            not wire.waiting and (wire.deaf or all(watch.caught_up(self._written) for watch in wire.watches))
            for wire in self.wires
            if not wire.stalled
        )


class Wire(HttpTransport):
    def __init__(self, config, traffic):
        super().__init__(config)
        self.traffic, self.watches = traffic, set()
        self.waiting = self.most_waiting = 0
        self.stalled = self.deaf = False
        """Set by a test whose fault keeps back this replica's answers, or just its watch events."""
        traffic.wires.append(self)

    async def counted(self, awaitable):
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        try:
            return await awaitable
        finally:
            self.waiting -= 1

    async def request(self, request):
        response = await self.counted(super().request(request))
        if response.status < 300 and request.method == "DELETE":
            self.traffic.deleted(request.path.rpartition("/")[2])
        elif response.status < 300 and request.method != "GET" and b'"resourceVersion"' in response.body:
            self.traffic.wrote(json.loads(response.body))
        return response

    @asynccontextmanager
    async def stream(self, request):
        query = dict(parse_qsl(urlsplit(request.path).query))
        watch = OpenWatch(query.get("labelSelector") or query["fieldSelector"], int(query["resourceVersion"]))

        async def recorded(chunks):
            async for chunk in chunks:
                watch.text += chunk
                yield chunk

        self.watches.add(watch)
        try:
            async with super().stream(request) as stream:
                yield Stream(stream.status, stream.headers, recorded(stream.chunks))
        finally:
            self.watches.remove(watch)
