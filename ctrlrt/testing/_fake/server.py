"""A transport that answers the client's requests from memory, so that all of the client above it is the real one."""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote

import anyio.lowlevel
import msgspec

from ctrlrt._client.sending import APPLY_PATCH, JSON_PATCH, MERGE_PATCH
from ctrlrt._http.transport import Request, Response, Stream
from ctrlrt._objects import Json
from ctrlrt._objects.patches import apply_json_patch, apply_merge_patch
from ctrlrt._objects.resource import Resource
from ctrlrt._objects.selectors import FieldSelector, Selector
from ctrlrt.errors import ApiError, BadRequest, Error, Invalid, NoKindMatch
from ctrlrt.testing._fake.kinds import Kinds
from ctrlrt.testing._fake.managed_fields import FieldManager
from ctrlrt.testing._fake.refusals import NotImitated, refusal
from ctrlrt.testing._fake.store import Key, Store, Write
from ctrlrt.testing._traffic import ProxiedRequest

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)"
    r"(?:(?:/namespaces/(?P<namespace>[^/]+)(?!/status$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?)?"
)


@dataclass
class Failure:
    error: type[Error]
    method: str | None
    path: str
    times: int | None
    landed: bool

    def raised(self) -> Error:
        message = "FakeClient was told to fail this request"
        return refusal(self.error, message) if issubclass(self.error, ApiError) else self.error(message)


class FakeServer:
    def __init__(self, models: Iterable[type[Resource]]) -> None:
        self.requests: list[ProxiedRequest] = []
        self.failures: list[Failure] = []
        self._kinds, self._store = Kinds(models), Store()

    def seed(self, obj: Resource) -> None:
        group, version, name = obj.gvk
        plural = next((kind.plural for kind in self._kinds.served(group, version) if kind.gvk == obj.gvk), None)
        if plural is None:
            raise NoKindMatch(f"FakeClient does not know the kind {name}: pass its model in kinds=[...]")
        kind = self._kinds.use(group, version, plural)
        if kind.namespaced and not obj.metadata.namespace:
            raise ValueError(f"{name} is namespaced, and {obj.metadata.name!r} has no namespace")
        namespace = obj.metadata.namespace if kind.namespaced else ""
        self._store.seed(Key(kind, namespace, obj.metadata.name), {"metadata": {}} | obj.to_dict())

    async def request(self, request: Request) -> Response:
        await anyio.lowlevel.checkpoint()  # Other tasks run during a real request.
        path, _, query = request.path.partition("?")
        parts = _parts_of(path)
        if not parts["plural"]:
            return _reply(self._discovery(parts["group"], parts["version"]))
        key = self._key(parts)
        headers = dict(request.headers)
        content_type, body = headers.get("Content-Type", ""), request.body or b""
        seen = ProxiedRequest(request.method, unquote(path), dict(parse_qsl(query)), content_type, headers, body)
        self.requests.append(seen)
        try:
            failure = self._failure_for(seen)
            answer = None if failure and not failure.landed else self._answer(seen, key, parts["subresource"])
            if failure:
                raise failure.raised()
        except ApiError as error:
            seen.status = error.code
            raise
        seen.status = 201 if seen.method == "POST" else 200
        return _reply(answer, seen.status)

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[Stream]:
        await self.request(request)  # A watch is recorded, failed and refused as a list is.
        path, _, query = request.path.partition("?")
        yield Stream(200, {}, self._events(self._key(_parts_of(path)), dict(parse_qsl(query))))

    async def aclose(self) -> None:
        """There is nothing to close."""

    def _key(self, parts: dict[str, str]) -> Key:
        kind = self._kinds.use(parts["group"], parts["version"], parts["plural"])
        return Key(kind, parts["namespace"], parts["name"])

    async def _events(self, scope: Key, query: Mapping[str, str]) -> AsyncIterator[bytes]:
        selects = _selection(scope, query)
        async for version, key, old, new in self._store.changes(int(query["resourceVersion"])):
            before, after = (each if each and selects(key, each) else None for each in (old, new))
            if obj := after or before:
                obj = {**obj, "metadata": obj["metadata"] | {"resourceVersion": str(version)}}
                change = "MODIFIED" if before and after else "ADDED" if after else "DELETED"
                yield msgspec.json.encode({"type": change, "object": obj}) + b"\n"

    def _failure_for(self, request: ProxiedRequest) -> Failure | None:
        for failure in self.failures:
            if failure.times != 0 and request.matches(failure.method, failure.path, None):
                failure.times = None if failure.times is None else failure.times - 1
                return failure
        return None

    def _discovery(self, group: str, version: str) -> Json:
        return {
            "resources": [
                {"name": kind.plural + suffix, "kind": kind.gvk.kind, "namespaced": kind.namespaced}
                for kind in self._kinds.served(group, version)
                for suffix in (("", "/status") if kind.has_status else ("",))
            ]
        }

    def _answer(self, request: ProxiedRequest, key: Key, subresource: str) -> Json:
        store, query = self._store, request.query
        if request.method == "GET":
            if key.name:
                return store.get(key)
            items = [store.get(each) for each in self._select(key, request)]
            return {"metadata": {"resourceVersion": str(store.version)}, "items": items}
        body = request.json()
        if request.method == "DELETE":
            return self._delete(key, request)
        write = Write(
            FieldManager(query["fieldManager"], request.content_type == APPLY_PATCH, subresource),
            dry_run="dryRun" in query,
            strict=query.get("fieldValidation") == "Strict",
            is_patch=request.method == "PATCH",
        )
        if request.method == "POST":
            return store.create(key._replace(name=body.get("metadata", {}).get("name", "")), body, write)
        if write.by.applies:
            return store.apply(key, body, write, force="force" in query)
        return store.update(key, _patched(store.get(key), request) if write.is_patch else body, write)

    def _delete(self, key: Key, request: ProxiedRequest) -> Json:
        if key.name:
            uid = self._store.get(key)["metadata"]["uid"]
            return self._store.delete(key, request.json()) or {"kind": "Status", "details": {"uid": uid}}
        for each in self._select(key, request):
            if each in self._store.objects:  # It may have gone with its owner.
                self._store.delete(each, request.json())
        return {"kind": "Status"}

    def _select(self, scope: Key, request: ProxiedRequest) -> list[Key]:
        selects = _selection(scope, request.query)
        return [key for key, obj in self._store.objects.items() if selects(key, obj)]


def _parts_of(path: str) -> dict[str, str]:
    if (found := _PATH.fullmatch(path)) is None:
        raise NotImitated(f"a request for {path}")
    return {name: unquote(text) for name, text in found.groupdict("").items()}


def _selection(scope: Key, query: Mapping[str, str]) -> Callable[[Key, Json], bool]:
    labels, fields = Selector(query.get("labelSelector", "")), FieldSelector(query.get("fieldSelector", ""))
    for path, _, _ in fields.terms:
        if path not in ("metadata.name", "metadata.namespace", *scope.kind.selectable):
            if scope.kind.model:
                raise NotImitated(f"selecting a {scope.kind.gvk.kind} by {path}")
            raise refusal(BadRequest, f"field label not supported: {path}")
    return lambda key, obj: (
        key.kind is scope.kind
        and scope.namespace in ("", key.namespace)
        and labels.matches(obj["metadata"].get("labels", {}))
        and fields.matches(obj)
    )


def _patched(document: Json, request: ProxiedRequest) -> Any:
    if request.content_type == MERGE_PATCH:
        return apply_merge_patch(document, request.json())
    if request.content_type != JSON_PATCH:
        raise NotImitated("a strategic merge patch")
    try:
        return apply_json_patch(document, request.json())
    except ValueError as error:
        raise refusal(Invalid, str(error)) from None


def _reply(answer: Json | None, status: int = 200) -> Response:
    return Response(status, {}, msgspec.json.encode(answer))
