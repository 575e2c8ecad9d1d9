"""Requests about a CRD and its objects, as plain JSON: no model may stand between a migration and the data."""

import base64
import hashlib
import json
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ctrlrt._client.discovery import APIResource
from ctrlrt._client.listing import Collection
from ctrlrt._client.paths import path_to
from ctrlrt._crds.compatibility import field_losses, schemas_of, served_versions, storage_version, stricter
from ctrlrt._crds.updating import FIELD_MANAGER
from ctrlrt._http.rest import Rest
from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt.errors import NotFound

T = TypeVar("T")

CRDS = APIResource(
    GroupVersionKind("apiextensions.k8s.io", "v1", "CustomResourceDefinition"), "customresourcedefinitions", False
)
PATIENCE = 30


async def read(rest: Rest, path: str) -> Json:
    found: Json = json.loads((await rest.request("GET", path)).body)
    return found


async def write(rest: Rest, method: str, path: str, body: Json, *, dry_run: bool = False) -> Json:
    """PATCH is a merge patch."""
    path += f"?fieldManager={FIELD_MANAGER}{'&dryRun=All' if dry_run else ''}"
    content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    saved: Json = json.loads(
        (await rest.request(method, path, json.dumps(body).encode(), content_type=content_type)).body
    )
    return saved


def crd_path(name: str, subresource: str = "") -> str:
    return path_to(CRDS, "", name, subresource)


async def find_crd(rest: Rest, name: str) -> Json | None:
    try:
        return await read(rest, crd_path(name))
    except NotFound:
        return None


def resource_of(crd: Json, version: str = "") -> APIResource:
    """How the CRD's objects are served in `version`, or else in the stored version."""
    spec = crd["spec"]
    gvk = GroupVersionKind(spec["group"], version or storage_version(crd), spec["names"]["kind"])
    return APIResource(gvk, spec["names"]["plural"], spec["scope"] == "Namespaced")


async def list_metadata(rest: Rest, resource: APIResource, keep: Callable[[Json], T]) -> list[T]:
    """What `keep` makes of each object's metadata, from a paged list over all namespaces."""
    kept, _ = await Collection(rest, resource, metadata_only=True).fetch(
        lambda parts: keep(json.loads(bytes(parts["metadata"])))
    )
    return kept


def managed_versions(metadata: Json) -> set[str]:
    """The versions that an object's `managedFields` name."""
    return {entry["apiVersion"].rpartition("/")[2] for entry in metadata.get("managedFields") or ()}


async def becomes_true(rest: Rest, condition: Callable[[], Awaitable[bool]]) -> bool:
    """Whether the condition comes to hold within `PATIENCE`."""
    with rest.clock.move_on_after(PATIENCE):
        while not await condition():
            await rest.clock.sleep(0.05)
        return True
    return False


async def stores_as_declared(rest: Rest, crd: Json) -> bool:
    """Whether the server has taken up the CRD's stored version. Discovery gives that as a hash."""
    gvk, plural = resource_of(crd).gvk, crd["spec"]["names"]["plural"]
    expected = base64.b64encode(hashlib.sha256("/".join(gvk).encode()).digest()[:8]).decode()
    try:
        listed = (await read(rest, f"/apis/{gvk.api_version}"))["resources"]
    except NotFound:
        return False
    return any(each["name"] == plural and each.get("storageVersionHash") == expected for each in listed)


async def publishes_schemas(rest: Rest, crd: Json) -> bool:
    """Whether the server's OpenAPI has the CRD's fields and constraints.

    No condition of a CRD says that a change is in force. But the event that makes the server take up a new schema also
    makes it publish that schema, which takes longer.
    """
    for version in served_versions(crd):
        gvk, wanted = resource_of(crd, version).gvk, schemas_of(crd)[version]
        try:
            document = await read(rest, f"/openapi/v3/apis/{gvk.api_version}")
        except NotFound:
            return False
        name = ".".join([*reversed(gvk.group.split(".")), version, gvk.kind])
        published = document["components"]["schemas"].get(name, {}).get("properties", {})
        for field, schema in wanted.get("properties", {}).items():
            # The server publishes its own schemas for these.
            if field in ("apiVersion", "kind", "metadata"):
                continue
            if field not in published or any(field_losses(schema, published[field], field)):
                return False
            if any(stricter(published[field], schema, field)):
                return False
            if not _embeds(schema) and any(stricter(schema, published[field], field)):
                return False
    return True


def _embeds(schema: Json) -> bool:
    """The server adds requirements of its own to an embedded resource."""
    return "x-kubernetes-embedded-resource" in json.dumps(schema)
