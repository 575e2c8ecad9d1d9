"""The one way from a plan to the real server. Whatever is not a read leaves here as a dry run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode

import msgspec

from ctrlrt._client.sending import JSON, encode_body
from ctrlrt._http.diversion import check_only_reads
from ctrlrt._http.transport import Request, Response, Transport
from ctrlrt._objects import Json

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?"
)
#: Those that are known to heed `dryRun`. A write to any other is never sent.
DRY_SUBRESOURCES = (
    "",
    "status",
    "scale",
    "eviction",
    "binding",
    "approval",
    "finalize",
    "resize",
    "ephemeralcontainers",
)


class Address(NamedTuple):
    """What a request's path names. For a collection, `name` is empty."""

    group: str
    version: str
    namespace: str
    plural: str
    name: str
    subresource: str

    @classmethod
    def parse(cls, path: str) -> Self | None:
        found = _PATH.fullmatch(path.partition("?")[0])
        return cls(**{name: unquote(text) for name, text in found.groupdict("").items()}) if found else None

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def path(self) -> str:
        segments = ["apis", self.group] if self.group else ["api"]
        segments += [self.version, self.namespace and "namespaces", self.namespace, *self[3:]]
        return "".join(f"/{quote(segment, safe=':')}" for segment in segments if segment)


class Refused(Exception):
    """Ends a request with this answer, which the client turns into its usual error."""

    def __init__(self, response: Response) -> None:
        self.response, self.code = response, response.status
        try:
            status = msgspec.json.decode(response.body, type=_Status)
        except ValueError:
            status = _Status()
        self.reason, self.message = status.reason, status.message

    @property
    def is_missing(self) -> bool:
        """Whether it is the API server's own 404, and not a proxy's."""
        return self.code == 404 and self.reason == "NotFound"


class _Status(msgspec.Struct):
    reason: str = ""
    message: str = ""


def refusal(code: int, reason: str, message: str) -> Refused:
    status = {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}
    return Refused(answer(status, code))


def answer(document: Any, code: int = 200) -> Response:
    return Response(code, {}, msgspec.json.encode(document))


def query_of(request: Request) -> dict[str, str]:
    return dict(parse_qsl(request.path.partition("?")[2]))


@dataclass
class Upstream:
    """Sends requests with the credentials of the one that the client made."""

    inner: Transport
    original: Request

    async def read(self, address: Address, query: Mapping[str, str] | None = None, accept: str = JSON) -> bytes:
        check_only_reads("GET", address.path)
        return await self._send("GET", address, query or {}, None, {"Accept": accept})

    async def dry_run(
        self, method: str, address: Address, query: Mapping[str, str], body: Any, content_type: str = JSON
    ) -> Json:
        """Raises `Refused` for any error of the server's."""
        if address.subresource not in DRY_SUBRESOURCES or Address.parse(address.path) != address:
            check_only_reads(method, address.path)
        # A DELETE with a body takes its options from there alone, and so does an eviction.
        if method == "DELETE":
            body = {**body, "dryRun": ["All"]}
        elif address.subresource == "eviction":
            body = {**body, "deleteOptions": {**(body.get("deleteOptions") or {}), "dryRun": ["All"]}}
        headers = {"Accept": JSON, "Content-Type": content_type}
        raw = await self._send(method, address, {**query, "dryRun": "All"}, encode_body(body, content_type), headers)
        reply: Json = msgspec.json.decode(raw)
        return reply

    async def _send(
        self, method: str, address: Address, query: Mapping[str, str], body: bytes | None, own: dict[str, str]
    ) -> bytes:
        kept = (header for header in self.original.headers if header[0] not in ("Accept", "Content-Type"))
        path = f"{address.path}?{urlencode(query)}" if query else address.path
        request = replace(self.original, method=method, path=path, body=body, headers=(*kept, *own.items()))
        response = await self.inner.request(request)
        if response.status >= 300:
            raise Refused(response)
        return response.body
