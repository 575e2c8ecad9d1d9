"""Stops the manager on the CRDs of a Fleet later than 0.9, whose Bundles this controller would deploy wrongly."""

from collections.abc import Awaitable, Callable, Iterator
from functools import cache
from typing import Any

import anyio
import structlog
from pydantic import BaseModel

import ctrlrt
from ctrlrt_fleet.api import API_VERSION, Bundle, BundleDeployment, Content
from ctrlrt_fleet.bundle.objectset import Json

CRD = ctrlrt.GroupVersionKind("apiextensions.k8s.io", "v1", "CustomResourceDefinition")

_GROUP = API_VERSION.partition("/")[0]
# Every CRD has it from 0.10.0 on, and none does in 0.9. It also marks those whose schema has not changed.
_GENERATOR_ANNOTATION = "controller-gen.kubebuilder.io/version"
# The models of these kinds have all of 0.9's fields, apart from the status.
_WHOLE_KINDS = {"Bundle": Bundle, "BundleDeployment": BundleDeployment, "Content": Content}
_NOT_COMPARED = ("apiVersion", "kind", "metadata", "status")
_RETRY_SECONDS = 1.0

Reconcile = Callable[[ctrlrt.Request], Awaitable[ctrlrt.Result | None]]

log = structlog.get_logger()


def sign_of_later_fleet(crd: Json) -> str:
    """What shows that one of Fleet's CRDs is from a release after 0.9, or an empty string."""
    if kind := _WHOLE_KINDS.get(crd["spec"]["names"]["kind"]):
        for version in crd["spec"]["versions"]:
            fields = version["schema"]["openAPIV3Schema"].get("properties", {})
            compared = {name: schema for name, schema in fields.items() if name not in _NOT_COMPARED}
            if field := next(_added_fields({"properties": compared}, _own_schema(kind)), ""):
                return f"the field {field}"
    if _GENERATOR_ANNOTATION in crd["metadata"].get("annotations", {}):
        return f"the annotation {_GENERATOR_ANNOTATION}"
    return ""


class VersionGuard:
    """Checks the CRDs on every replica, at the start and whenever one changes."""

    def __init__(self, manager: ctrlrt.Manager) -> None:
        self._server, self._clock = manager.api_reader, manager.clock
        self._passed: dict[str, str] = {}
        self._refusal = ""
        self._refused = anyio.Event()
        self._running: set[anyio.CancelScope] = set()
        manager.on_start(self._check_at_start, plannable=True)
        manager.add(self._fail_when_refused, needs_lease=False, plannable=True)

    async def on_crd_event(self, event: ctrlrt.Event[Any]) -> list[ctrlrt.Request]:
        """A handler for the metadata of CRDs. It enqueues nothing."""
        if event.type != "delete":
            await self._check(event.metadata.name, event.metadata.resource_version)
        return []

    async def check_bundle(self, bundle: Bundle) -> None:
        """A Bundle with a later Fleet's fields can arrive before the watch of CRDs tells of the upgrade."""
        if _has_unknown_fields(bundle.spec):
            await self._check_all()
            await anyio.lowlevel.checkpoint()  # If the check found a later Fleet, this reconcile has been cancelled.

    def guarded(self, reconcile: Reconcile) -> Reconcile:
        """Cancel the reconcile once a later Fleet is found. A stopping manager would let it finish."""

        async def run(key: ctrlrt.Request) -> ctrlrt.Result | None:
            if not self._refusal:
                with anyio.CancelScope() as scope:
                    self._running.add(scope)
                    try:
                        return await reconcile(key)
                    finally:
                        self._running.remove(scope)
            return None

        return run

    async def _check_at_start(self) -> None:
        while True:
            try:
                await self._check_all()
                break
            except (ctrlrt.TransportError, ctrlrt.ApiError) as error:
                if isinstance(error, ctrlrt.Forbidden | ctrlrt.Unauthorized):
                    raise
                log.warning("Could not read Fleet's CRDs, and will try again", error=str(error))
                await self._clock.sleep(_RETRY_SECONDS)
        if self._refusal:
            raise ctrlrt.Error(self._refusal)

    async def _fail_when_refused(self) -> None:
        await self._refused.wait()
        raise ctrlrt.Error(self._refusal)

    async def _check_all(self) -> None:
        for listed in await self._server.list(CRD, metadata_only=True):
            await self._check(listed.metadata.name, listed.metadata.resource_version)

    async def _check(self, name: str, version: str) -> None:
        """Only Fleet's CRDs are read whole, since all of a cluster's can take many megabytes."""
        if self._refusal or name.partition(".")[2] != _GROUP or self._passed.get(name) == version:
            return
        if (crd := await self._server.find(CRD, name)) is None:
            return
        if not (sign := sign_of_later_fleet(crd.to_dict())):
            self._passed[name] = crd.metadata.resource_version
            return
        self._refusal = (
            f"the bundle controller supports Fleet 0.9 only, and the CRD {name} is from a later Fleet: it has {sign}. "
            "Use Fleet's own controller, and leave bundle out of --controllers"
        )
        self._refused.set()
        for scope in self._running:
            scope.cancel()


@cache
def _own_schema(kind: type[ctrlrt.Resource]) -> Json:
    schema: Json = ctrlrt.crd_for(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema


def _added_fields(theirs: Json, ours: Json, path: str = "") -> Iterator[str]:
    theirs, ours = theirs.get("items", theirs), ours.get("items", ours)
    if known := ours.get("properties"):
        for name, schema in theirs.get("properties", {}).items():
            if name in known:
                yield from _added_fields(schema, known[name], f"{path}{name}.")
            else:
                yield path + name


def _has_unknown_fields(node: object) -> bool:
    if isinstance(node, BaseModel):
        return bool(node.model_extra) or any(_has_unknown_fields(value) for _, value in node)
    return isinstance(node, list) and any(map(_has_unknown_fields, node))
