"""Rewrites a kind's objects in its stored version, so that older versions can leave its CRD."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio

from ctrlrt._client.paths import path_to
from ctrlrt._crds import compatibility
from ctrlrt._crds.keywords import Schema
from ctrlrt._http.rest import Rest
from ctrlrt._manager import crd_api
from ctrlrt._objects import Json
from ctrlrt._objects.patches import same
from ctrlrt.errors import ApiError, Conflict, Error, NotFound
from ctrlrt.webhook._schemas import member_schema

#: Seconds for a cluster's other API servers to learn of a CRD's change. Kubernetes allows a new CRD as long.
SETTLE = 5.0

_WORKERS = 8
_ATTEMPTS = 10


@dataclass
class Outcome:
    """How far a migration has come."""

    total: int = 0
    done: int = 0
    #: Why each object that could not be rewritten was not, by its key.
    failed: dict[str, str] = field(default_factory=dict)
    #: The versions that were taken out of `status.storedVersions`.
    trimmed: list[str] = field(default_factory=list)


class Migration:
    """One run over one CRD. It keeps no state in the cluster, so it can be interrupted and run again."""

    def __init__(self, rest: Rest, crd: Json, progress: Callable[[Outcome], None]) -> None:
        self._rest, self._crd, self._progress = rest, crd, progress
        self._name, self._resource = crd["metadata"]["name"], crd_api.resource_of(crd)
        self._storage, self._served = compatibility.storage_version(crd), set(compatibility.served_versions(crd))
        self._old = [version for version in compatibility.stored_versions(crd) if version != self._storage]
        self._schema = compatibility.schemas_of(crd)[self._storage]
        self._outcome = Outcome()

    async def run(self) -> Outcome:
        """Trims `status.storedVersions` unless an object failed. Raises `Error` if that would not be safe."""
        self._check()
        if self._old:
            await self._wait_until_stored_anew()
        listed = await crd_api.list_metadata(self._rest, self._resource, self._key_if_due)
        keys = [key for key in listed if key]
        self._outcome.total = len(keys)
        self._progress(self._outcome)
        remaining, errors = iter(keys), list[Error]()
        async with anyio.create_task_group() as tasks:
            for _ in range(_WORKERS):
                tasks.start_soon(self._work, remaining, errors)
        if errors:
            raise errors[0]
        if not self._outcome.failed:
            await self._trim()
        return self._outcome

    def _check(self) -> None:
        if self._storage not in self._served:
            raise Error(f"the stored version {self._storage} of {self._name} is not served: serve it, or store another")
        if not compatibility.has_conversion_webhook(self._crd) and (
            found := list(compatibility.conversion_losses(self._crd, self._old))
        ):
            raise Error(f"nothing was rewritten, since stored data could be lost: {'; '.join(found)}")

    async def _wait_until_stored_anew(self) -> None:
        if not await crd_api.becomes_true(self._rest, lambda: crd_api.stores_as_declared(self._rest, self._crd)):
            raise Error(f"the server does not yet store {self._name} as {self._storage}: see the CRD's conditions")
        await self._rest.clock.sleep(SETTLE)

    def _key_if_due(self, metadata: Json) -> tuple[str, str] | None:
        """The server does not say in which version an object is stored, so all are due while any may be."""
        due = self._old or crd_api.managed_versions(metadata) - self._served
        return (metadata.get("namespace", ""), metadata["name"]) if due else None

    async def _work(self, keys: Iterator[tuple[str, str]], errors: list[Error]) -> None:
        for namespace, name in keys:
            if errors:
                return
            try:
                problem = await self._migrate(path_to(self._resource, namespace, name))
            except ApiError as error:
                problem = str(error)
            except Error as error:  # The server is out of reach, for the other objects too.
                errors.append(error)
                return
            if problem:
                self._outcome.failed[f"{namespace}/{name}".lstrip("/")] = problem
            self._outcome.done += 1
            self._progress(self._outcome)

    async def _migrate(self, path: str) -> str:
        """Why the object could not be rewritten, or nothing."""
        for _ in range(_ATTEMPTS):
            try:
                return await self._rewrite(path)
            except Conflict:
                continue
            except NotFound as error:
                # A webhook can refuse with a 404 too, so only a read shows that the object is gone.
                try:
                    await crd_api.read(self._rest, path)
                except NotFound:
                    return ""
                return str(error)
        return f"it changed during each of {_ATTEMPTS} attempts"

    async def _rewrite(self, path: str) -> str:
        """A patch that changes nothing still makes the server store the object, if its encoding would differ."""
        before = await crd_api.read(self._rest, path)
        metadata = before["metadata"]
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}}
        owners = self._relabelled(metadata.get("managedFields", []))
        if relabel := crd_api.managed_versions(metadata) - self._served:
            patch["metadata"]["managedFields"] = owners
        try:
            tried = await crd_api.write(self._rest, "PATCH", path, patch, dry_run=True)
            if changed := _changed_fields(_defaulted(before, self._schema), _defaulted(tried, self._schema)):
                return f"a mutating webhook or policy would change its {' and '.join(changed)}"
            saved = await crd_api.write(self._rest, "PATCH", path, patch)
            if _changed_fields(before, tried):
                # The server has made us the owner of the defaults that it filled in, and an apply would conflict.
                disowning = {"resourceVersion": saved["metadata"]["resourceVersion"], "managedFields": owners}
                with suppress(Conflict):
                    await crd_api.write(self._rest, "PATCH", path, {"metadata": disowning})
        except Conflict:
            # Whoever has written it since has stored it in the new version.
            now = await crd_api.read(self._rest, path)
            if relabel or now["metadata"]["resourceVersion"] == metadata["resourceVersion"]:
                raise
        return ""

    def _relabelled(self, entries: list[Json]) -> list[Json]:
        """The same owners, with the stored version in place of those that are not served.

        The server refuses every apply to an object that has an entry for a version that its CRD lacks.
        """
        merged: dict[tuple[str, ...], Json] = {}
        for entry in entries:
            if entry["apiVersion"].rpartition("/")[2] not in self._served:
                entry = entry | {"apiVersion": self._resource.gvk.api_version}
            # A manager that updated through both versions has two entries, and the server would keep only one.
            key = tuple(entry.get(part, "") for part in ("manager", "operation", "subresource", "apiVersion"))
            fields = _union(merged.get(key, {}).get("fieldsV1"), entry.get("fieldsV1", {}))
            merged[key] = entry | {"fieldsV1": fields}
        return list(merged.values())

    async def _trim(self) -> None:
        for _ in range(_ATTEMPTS):
            now = (await crd_api.read(self._rest, crd_api.crd_path(self._name)))["metadata"]
            if any(now[key] != self._crd["metadata"][key] for key in ("uid", "generation")):
                raise Error(f"the CRD {self._name} changed meanwhile, so status.storedVersions stays: run this again")
            if not self._old:
                return
            patch = {
                "metadata": {"resourceVersion": now["resourceVersion"]},
                "status": {"storedVersions": [self._storage]},
            }
            try:
                await crd_api.write(self._rest, "PATCH", crd_api.crd_path(self._name, "status"), patch)
            except Conflict:
                continue
            self._outcome.trimmed = self._old
            return
        raise Error(f"the CRD {self._name} keeps changing, so status.storedVersions stays: run this again")


def _defaulted(value: Any, schema: Schema) -> Any:
    """A read fills in only the defaults of the version that the object is stored in. A write adds those of its own."""
    if isinstance(value, list):
        return [_defaulted(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    defaults = {key: member["default"] for key, member in schema.get("properties", {}).items() if "default" in member}
    return {key: _defaulted(item, member_schema(schema, key)) for key, item in (defaults | value).items()}


def _changed_fields(before: Json, after: Json) -> list[str]:
    def content(obj: Json) -> Json:
        return obj | {"metadata": obj["metadata"] | {"managedFields": None, "generation": None}}

    old, new = content(before), content(after)
    return sorted(key for key in old.keys() | new.keys() if not same(old.get(key), new.get(key)))


def _union(first: Json | None, second: Json | None) -> Json:
    """Of two sets of fields. An empty node stands for the field itself, as does `.` beside its children."""
    if not first or not second:
        members = first or second or {}
        return members | {".": {}} if members and {} in (first, second) else members
    return {key: _union(first.get(key), second.get(key)) for key in first | second}
