"""The fake's objects, and the rules by which the API server lets them come, change and go."""

import asyncio
import secrets
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from ctrlrt._objects import Json
from ctrlrt._objects.patches import same
from ctrlrt.errors import AlreadyExists, BadRequest, Conflict, Invalid, NotFound, ServerError
from ctrlrt.testing._fake import ownership
from ctrlrt.testing._fake.kinds import ServedKind
from ctrlrt.testing._fake.managed_fields import FieldManager, Owners, owners_in, with_owners
from ctrlrt.testing._fake.refusals import NotImitated, invalid, refusal

_SET_BY_SERVER = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
)
_NEED_CONTROLLERS_TO_DELETE = ("namespaces", "customresourcedefinitions")


class Key(NamedTuple):
    kind: ServedKind
    namespace: str
    name: str


@dataclass(frozen=True)
class Write:
    """How a request asks to be handled."""

    by: FieldManager
    dry_run: bool = False
    strict: bool = False
    is_patch: bool = False


class Store:
    """A stored document is never changed, only replaced."""

    def __init__(self) -> None:
        self.objects: dict[Key, Json] = {}
        # Each change as its key, the object before and the object after. Its number here is its resourceVersion.
        self._history: list[tuple[Key, Json | None, Json | None]] = []
        self._changed = asyncio.Event()

    @property
    def version(self) -> int:
        return len(self._history)

    async def changes(self, since: int) -> AsyncIterator[tuple[int, Key, Json | None, Json | None]]:
        """Each change after the version `since`, with its own version, for ever."""
        while True:
            if since == self.version:
                await self._changed.wait()
            since += 1
            yield since, *self._history[since - 1]

    def get(self, key: Key) -> Json:
        if key not in self.objects:
            raise refusal(NotFound, f'{key.kind.plural} "{key.name}" not found')
        return self.objects[key]

    def seed(self, key: Key, document: Json) -> None:
        """Store it as it is, with its status and whatever it has of the metadata that only the server may set."""
        write = Write(FieldManager("", False, ""))
        document = self._admit(key, {**document, "metadata": _new_metadata(key) | document["metadata"]}, write)
        self._check_free(key)
        self._put(key, document)

    def create(self, key: Key, document: Json, write: Write, owners: Owners | None = None) -> Json:
        given = document.get("metadata", {})
        if write.strict:
            _refuse_unknown(key.kind.unknown_in(document), write)
        if not key.name and given.get("generateName"):
            key = key._replace(name=given["generateName"][:58] + secrets.token_hex(3)[:5])
        document = _part_written_by({**document, "metadata": _users_part(given) | _new_metadata(key)}, {}, key.kind, "")
        document = self._admit(key, {**document, "metadata": document["metadata"] | {"name": key.name}}, write)
        if given.get("resourceVersion"):
            raise refusal(ServerError, "resourceVersion should not be set on objects to be created")
        self._check_free(key)
        owners = owners or ownership.after_create(key.kind, write.by, given, document, _now())
        document = with_owners(document, owners)
        return document if write.dry_run else self._put(key, document)

    def update(self, key: Key, document: Json, write: Write, owners: Owners | None = None) -> Json:
        old, given = self.get(key), document.get("metadata", {})
        if write.strict:
            _refuse_unknown(key.kind.unknown_in(document), write)
        if given.get("name") != key.name:
            raise refusal(BadRequest, "the name of the object does not match the name on the URL")
        if not (given.get("resourceVersion") or key.kind.model or write.is_patch):
            raise invalid("metadata.resourceVersion", "must be specified for an update")
        _check_preconditions(key, old, given)
        servers_part = {name: value for name, value in old["metadata"].items() if name in _SET_BY_SERVER}
        document = {**document, "metadata": _users_part(given) | servers_part}
        new = self._admit(key, _part_written_by(document, old, key.kind, write.by.subresource), write)
        _check_change(key.kind, old, new)
        if key.kind.has_generation and not same(_counted(key.kind, old), _counted(key.kind, new)):
            new["metadata"]["generation"] += 1
        new = with_owners(new, owners or ownership.after_update(key.kind, write.by, given, old, new, _now()))
        if write.dry_run:
            return new
        if "deletionTimestamp" in new["metadata"] and not new["metadata"].get("finalizers"):
            self._drop(key)
            return new
        return old if same(_timeless(old), _timeless(new)) else self._put(key, new)

    def apply(self, key: Key, body: Json, write: Write, *, force: bool) -> Json:
        live = self.get(key) if write.by.subresource else self.objects.get(key, {})
        guards = {name: value for name, value in body["metadata"].items() if name in ("uid", "resourceVersion")}
        body = _part_written_by(body, {}, key.kind, write.by.subresource)
        merged, owners = ownership.apply(key.kind, write.by, live, body, _now(), force=force)
        if not live and guards.get("uid"):
            raise refusal(Conflict, f'{key.kind.plural} "{key.name}": uid mismatch: no existing object was found')
        if not live:
            return self.create(key, {**merged, "metadata": _users_part(merged["metadata"])}, write, owners)
        return self.update(key, {**merged, "metadata": merged["metadata"] | guards}, write, owners)

    def delete(self, key: Key, options: Json) -> Json | None:
        """Returns the object if finalizers keep it."""
        old, policy = self.get(key), options.get("propagationPolicy")
        metadata = old["metadata"]
        _check_preconditions(key, old, options.get("preconditions", {}))
        if policy == "Foreground":
            raise NotImitated("foreground deletion")
        if key.kind.model and key.kind.plural in _NEED_CONTROLLERS_TO_DELETE:
            raise NotImitated(f"the deletion of a {key.kind.gvk.kind}")
        if key.kind.gvk == ("", "v1", "Pod") and old.get("spec", {}).get("nodeName"):
            raise NotImitated("the graceful deletion of a Pod that is on a node")
        if options.get("dryRun"):
            return old
        if policy == "Orphan":
            for dependent in self._dependents(metadata["uid"]):
                self._disown(dependent, metadata["uid"])
        if not metadata.get("finalizers"):
            self._drop(key)
        elif "deletionTimestamp" not in metadata:
            marks: Json = {"deletionTimestamp": _now(), "deletionGracePeriodSeconds": 0}
            if "generation" in metadata:
                marks["generation"] = metadata["generation"] + 1
            self._put(key, {**old, "metadata": metadata | marks})
        return self.objects.get(key)

    def _admit(self, key: Key, document: Json, write: Write) -> Json:
        document, unknown = key.kind.admit(
            {**document, "metadata": document["metadata"] | {"namespace": key.namespace}}
        )
        _refuse_unknown(unknown, write)
        return document

    def _check_free(self, key: Key) -> None:
        if key in self.objects:
            raise refusal(AlreadyExists, f'{key.kind.plural} "{key.name}" already exists')

    def _put(self, key: Key, document: Json) -> Json:
        metadata = document["metadata"] | {"resourceVersion": str(self.version + 1)}
        stored = {**document, "metadata": metadata}
        self._record(key, stored)
        self.objects[key] = stored
        return stored

    def _record(self, key: Key, new: Json | None) -> None:
        self._history.append((key, self.objects.get(key), new))
        self._changed.set()
        self._changed = asyncio.Event()

    def _drop(self, key: Key) -> None:
        """Remove the object, and garbage-collect its dependents at once."""
        self._record(key, None)
        uid = self.objects.pop(key)["metadata"]["uid"]
        while dependents := [each for each in self._dependents(uid) if not self._terminating(each)]:
            alive = {obj["metadata"]["uid"] for obj in self.objects.values()}
            if alive & _owner_uids(self.objects[dependents[0]]):
                self._disown(dependents[0], uid)
            else:
                self.delete(dependents[0], {})

    def _terminating(self, key: Key) -> bool:
        return "deletionTimestamp" in self.objects[key]["metadata"]

    def _dependents(self, uid: str) -> list[Key]:
        return [key for key, obj in self.objects.items() if uid in _owner_uids(obj)]

    def _disown(self, key: Key, uid: str) -> None:
        obj = self.objects[key]
        kept = [owner for owner in obj["metadata"]["ownerReferences"] if owner["uid"] != uid]
        collector = Write(FieldManager("kube-controller-manager", False, ""))
        self.update(key, {**obj, "metadata": obj["metadata"] | {"ownerReferences": kept}}, collector)


def _refuse_unknown(paths: list[str], write: Write) -> None:
    if paths and write.by.applies:
        raise refusal(ServerError, f"failed to create typed patch object: .{paths[0]}: field not declared in schema")
    if paths and write.strict:
        named = ", ".join(f'unknown field "{path}"' for path in sorted(paths))
        raise refusal(Invalid if write.is_patch else BadRequest, f"strict decoding error: {named}")


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _new_metadata(key: Key) -> Json:
    generation = {"generation": 1} if key.kind.has_generation else {}
    return {"uid": str(uuid.uuid4()), "creationTimestamp": _now(), **generation}


def _users_part(metadata: Json) -> Json:
    return {name: value for name, value in metadata.items() if name not in _SET_BY_SERVER}


def _timeless(obj: Json) -> Json:
    """A write that would change only the times in managedFields changes nothing."""
    return with_owners(
        obj, {manager: claim._replace(time=None) for manager, claim in owners_in(obj["metadata"]).items()}
    )


def _owner_uids(obj: Json) -> set[str]:
    return {owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())}


def _part_written_by(new: Json, old: Json, kind: ServedKind, subresource: str) -> Json:
    """`old`, with the part of `new` that this endpoint writes."""
    if not kind.has_status:
        return new
    rest, status = (old, new) if subresource else (new, old)
    merged = {name: value for name, value in rest.items() if name != "status"}
    return merged | ({"status": status["status"]} if "status" in status else {})


def _counted(kind: ServedKind, obj: Json) -> Json:
    """The parts whose change makes a new generation."""
    ignored = ("metadata", "status") if kind.has_status else ("metadata",)
    counted = {name: value for name, value in obj.items() if name not in ignored}
    if kind.gvk == ("apps", "v1", "Deployment"):
        counted["annotations"] = obj["metadata"].get("annotations")
    return counted


def _check_preconditions(key: Key, old: Json, wanted: Json) -> None:
    for name in ("uid", "resourceVersion"):
        if wanted.get(name) and wanted[name] != old["metadata"][name]:
            raise refusal(Conflict, f'{key.kind.plural} "{key.name}" has been modified: it has another {name}')


def _check_change(kind: ServedKind, old: Json, new: Json) -> None:
    added = set(new["metadata"].get("finalizers", ())) - set(old["metadata"].get("finalizers", ()))
    if added and "deletionTimestamp" in old["metadata"]:
        raise invalid("metadata.finalizers", "no new finalizers can be added if the object is being deleted")
    if kind.model and old.get("immutable"):
        for name in ("data", "binaryData", "immutable"):
            if old.get(name) != new.get(name):
                raise invalid(name, "field is immutable when `immutable` is set")
