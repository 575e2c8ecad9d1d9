"""One write of a plan: the server makes a dry run of it, and the result goes into the overlay.

The first write to an object is sent as it is. A later one builds on a state that the server never stored, so the
server is given the combined result to check and to fill in, by the verb of the write itself or by a create.
"""

import secrets
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from ctrlrt._client.sending import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH
from ctrlrt._objects import Json
from ctrlrt._objects.edits import fold_string_data
from ctrlrt._objects.managed_fields import paths_of
from ctrlrt._objects.patches import apply_merge_patch, same
from ctrlrt._plan import combining, reads
from ctrlrt._plan.combining import SERVER_FIELDS, Writer
from ctrlrt._plan.kinds import Kinds, PlannedKind
from ctrlrt._plan.overlay import Overlay, Record, with_metadata
from ctrlrt._plan.upstream import Address, Refused, Upstream, refusal

# A replacement needs the server's latest resourceVersion, and others may keep changing it.
_ATTEMPTS = 20
_NOT_STORED = "the object does not exist yet, so the server could not check its "


@dataclass
class Write:
    overlay: Overlay
    kinds: Kinds
    kind: PlannedKind
    upstream: Upstream
    method: str
    address: Address
    query: dict[str, str]
    content_type: str
    body: Any
    now: str
    #: Why the server could not check it.
    unverified: str = ""

    async def run(self) -> Json:
        """The answer for the client. Raises `Refused` as the server would have."""
        address = self.address
        if not address.name and self.method == "DELETE":
            return await self._delete_all()
        if not address.name:
            self.address = address = address._replace(name=self.body.get("metadata", {}).get("name", ""))
        if not address.name:
            return await self._create_with_generated_name()
        async with self.overlay.shelf(address).locks[address.namespace, address.name]:
            if self.method == "POST" and not address.subresource:
                return await self._create(self.overlay.find(address))
            record = self.overlay.find(address) or self.overlay.pin(address, await self._live())
            if record.current is None:
                if self._applies and not address.subresource:
                    return await self._create(record)
                await self._check_allowed()
                raise reads.not_found(address)
            if self.method == "DELETE" or address.subresource == "eviction":
                return await self._delete(record, record.current)
            if address.subresource in ("scale", "binding"):
                return await self._set_field(record, record.current)
            return await self._update(record, record.current)

    @property
    def _applies(self) -> bool:
        return self.content_type == APPLY_PATCH

    @property
    def _writer(self) -> Writer:
        operation = "Apply" if self._applies else "Update"
        return Writer(self.query.get("fieldManager", ""), operation, self.address.subresource)

    def _commit(self, record: Record, new: Json | None) -> Json | None:
        """A dry run of the caller's own changes nothing in the overlay either."""
        options = self.body if self.method == "DELETE" else self.query
        if options.get("dryRun") or (self.address.subresource == "eviction" and self._delete_options.get("dryRun")):
            return new and with_metadata(new, resourceVersion=_version(record.current))
        return self.overlay.commit(self.address, record, new, self.unverified)

    async def _try(self, method: str, address: Address, body: Any, content_type: str = JSON) -> Json | None:
        """The reply to a dry run, or None if the server cannot make one."""
        query = {name: value for name, value in self.query.items() if name != "force" or content_type == APPLY_PATCH}
        if not (reason := self.kind.unsendable):
            try:
                return await self.upstream.dry_run(method, address, query, body, content_type)
            except Refused as error:
                if not (reason := self.kinds.excuse(self.address, error)):
                    raise
        self.unverified = self.unverified or reason
        return None

    async def _try_as_given(self, address: Address | None = None) -> Json | None:
        """Without its guards, which may name what only the overlay has, and are checked against that."""
        body, address = self.body, address or self.address
        if self.method == "DELETE":
            body = {**body, "preconditions": None}
        elif address.subresource == "eviction":
            body = {**body, "deleteOptions": {**self._delete_options, "preconditions": None}}
        elif isinstance(body, list):
            body = [step for step in body if step.get("path") != "/metadata/resourceVersion"]
        elif self.method == "PUT" and address.subresource != "scale":
            record = self.overlay.find(address)
            body = with_metadata(body, resourceVersion=_version(record and record.base), uid=None)
        elif "metadata" in body:
            guards = ("resourceVersion", "uid")
            body = {**body, "metadata": {name: value for name, value in body["metadata"].items() if name not in guards}}
        return await self._try(self.method, address, body, self.content_type)

    async def _check_allowed(self) -> Json | None:
        """Send the write where the server's object is not the plan's, to learn only whether the role allows it."""
        unverified = self.unverified
        try:
            return await self._try_as_given()
        except Refused as error:
            if error.code in (401, 429) or (error.code == 403 and " cannot " in error.message):
                raise
            return None
        finally:
            self.unverified = unverified

    async def _live(self) -> Json | None:
        """The server's object, by whichever verb the role allows."""
        if not self.kind.served:
            return None
        address, gvk = self.address._replace(subresource=""), self.kind.resource.gvk
        head = {"apiVersion": gvk.api_version, "kind": gvk.kind}
        try:
            return await reads.fetch(self.upstream, address)
        except Refused as error:
            if error.code != 403:
                raise
        with suppress(Refused):
            by_name = {"fieldSelector": f"metadata.name={address.name}"}
            items = msgspec.json.decode(await self.upstream.read(address._replace(name=""), by_name))["items"]
            return head | items[0] if items else None
        if self.method == "PATCH" and self.address.subresource in ("", "status") and not self.kind.unsendable:
            try:
                return await self.upstream.dry_run("PATCH", self.address, {}, {}, MERGE_PATCH)
            except Refused as error:
                if error.is_missing:
                    return None
                raise
        self.unverified = "the role may not read it, so its present state is not known"
        given = self._guards
        return with_metadata(head, name=address.name, namespace=address.namespace or None, **given)

    @property
    def _delete_options(self) -> Json:
        options: Json = self.body if self.method == "DELETE" else self.body.get("deleteOptions") or {}
        return options

    @property
    def _guards(self) -> dict[str, str]:
        if isinstance(self.body, list):
            given = {step["path"].removeprefix("/metadata/"): step.get("value") for step in self.body if "path" in step}
        elif self.method == "DELETE" or self.address.subresource == "eviction":
            given = self._delete_options.get("preconditions") or {}
        else:
            given = self.body.get("metadata") or {}
        return {name: given[name] for name in ("uid", "resourceVersion") if given.get(name)}

    def _check_guards(self, current: Json) -> None:
        if any(current["metadata"].get(name) != value for name, value in self._guards.items()):
            subject = f'{self.address.plural} "{self.address.name}"'
            raise refusal(409, "Conflict", f"Operation cannot be fulfilled on {subject}: the object has been modified")

    async def _create_with_generated_name(self) -> Json:
        name = self.body.get("metadata", {}).get("generateName", "")[:58] + secrets.token_hex(3)[:5]
        new = await self._try_as_given() or self._unchecked(name)
        self.address = self.address._replace(name=new["metadata"]["name"])
        record = self.overlay.pin(self.address, None)
        record.generated_name = True
        return self._commit(record, new) or new

    async def _create(self, record: Record | None) -> Json:
        address = self.address
        if record and record.current:
            raise refusal(409, "AlreadyExists", f'{address.plural} "{address.name}" already exists')
        if self._applies and "uid" in self._guards:
            raise refusal(409, "Conflict", f'uid mismatch: {address.plural} "{address.name}" does not exist')
        if record and record.base:
            reply = await self._try_under_other_name(self.method, self.body, self.content_type)
        else:
            try:
                reply = await self._try_as_given(address if self._applies else address._replace(name=""))
            except Refused as error:
                if error.reason == "AlreadyExists" and record is None:
                    self.overlay.pin(address, await self._live())
                elif error.reason != "AlreadyExists":
                    raise
                if record is None:
                    raise
                reply = await self._try_under_other_name(self.method, self.body, self.content_type)
        if reply is None and record is None and (live := await self._live()) and "uid" in live["metadata"]:
            return await self._create(self.overlay.pin(address, live))
        new = reply or self._unchecked(address.name)
        return self._commit(record or self.overlay.pin(address, None), new) or new

    def _unchecked(self, name: str) -> Json:
        """A new object as it was given, with none of the server's defaults."""
        gvk = self.kind.resource.gvk
        new = {"apiVersion": gvk.api_version, "kind": gvk.kind} | _tidied(self.body)
        if self.kind.has_status:
            new.pop("status", None)
        owned = {"uid": str(uuid.uuid4()), "creationTimestamp": self.now, "generation": 1 if "spec" in new else None}
        new = with_metadata(new, **dict.fromkeys(SERVER_FIELDS) | owned, name=name)
        new = with_metadata(new, namespace=self.address.namespace or None)
        return combining.with_owners({}, new, self._writer, combining.named_fields(new), force=True)

    async def _try_under_other_name(self, method: str, body: Json, content_type: str) -> Json | None:
        """Try a create whose name is still taken on the server.

        The server validates and admits an object before it finds that out, but shows its defaults only for a free name.
        """
        name, body = self.address.name, with_metadata(body, **dict.fromkeys(SERVER_FIELDS))
        collection = self.address._replace(name="", subresource="")
        try:
            return await self._try("POST", collection, body)
        except Refused as error:
            # A Service's address and ports are still taken too.
            if error.reason != "AlreadyExists" and "already allocated" not in error.message:
                raise
        other = name[:40] + secrets.token_hex(5)
        address = collection if method == "POST" else collection._replace(name=other)
        try:
            reply = await self._try(method, address, with_metadata(body, name=other), content_type)
        except Refused:
            self.unverified = "the object that it replaces still exists"
            return None
        renamed: Json | None = msgspec.json.decode(msgspec.json.encode(reply).replace(other.encode(), name.encode()))
        return renamed

    async def _update(self, record: Record, current: Json) -> Json:
        if current["apiVersion"] != self.address.api_version:
            if record.first_change:
                raise refusal(
                    400,
                    "BadRequest",
                    f"a plan cannot write as {self.address.api_version} what it has written as {current['apiVersion']}",
                )
            live = await self._live()
            if live is None:
                raise reads.not_found(self.address)
            record.base = record.current = current = live
        self._check_guards(current)
        new = await self._try_first_write(record) or await self._combine(record, current)
        metadata = new["metadata"]
        held = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
        if "deletionTimestamp" in metadata and not (
            held or (new["kind"] == "Namespace" and new["spec"].get("finalizers"))
        ):
            self._commit(record, None)
            return with_metadata(new, resourceVersion=_version(current))
        return self._commit(record, new) or new

    async def _try_first_write(self, record: Record) -> Json | None:
        """None unless the server's object is just what the plan has, which makes the server's reply exact."""
        if record.current is not record.base:
            return None
        try:
            reply = await self._try_as_given()
        except Refused as error:
            if error.is_missing or (error.reason == "Conflict" and self.method == "PUT"):
                return None
            raise
        return reply if reply and _version(record.base) in (_version(reply), None) else None

    async def _combine(self, record: Record, current: Json) -> Json:
        writer = self._writer
        if self.content_type == STRATEGIC_PATCH and combining.has_directive(self.body):
            raise refusal(400, "BadRequest", "a plan cannot follow a strategic patch's $directives on a planned object")
        # The fields that an apply owns depend on its body alone, so the server can tell them.
        as_given = await self._check_allowed() if self._applies or not record.is_stored else None
        wanted = self.body if self.method == "PUT" else combining.patched(current, self.body, self.content_type, writer)
        wanted = self._saved_part(current, _tidied(wanted))
        reply = None
        if record.is_stored:
            reply = await self._try_on_stored(record, wanted)
        elif not same(wanted, current):
            reply = await self._try_as_new(current, wanted)
        if self.content_type == STRATEGIC_PATCH and combining.has_list(self.body):
            self.unverified = self.unverified or "a strategic patch of a list was merged without the server"
        new = self._saved_part(current, reply) if reply and self.address.subresource in ("", "status") else wanted
        new = with_metadata(new, managedFields=combining.entries_of(wanted))
        if "generation" in new["metadata"] and not same(self._generated(current), self._generated(new)):
            new = with_metadata(new, generation=new["metadata"]["generation"] + 1)
        if entry := writer.entry_in(as_given if self._applies else reply):
            claimed = paths_of(entry)
        else:
            claimed = combining.named_fields(self.body if self._applies else new, current)
        return combining.with_owners(current, new, writer, claimed, force="force" in self.query or not self._applies)

    def _saved_part(self, current: Json, wanted: Json) -> Json:
        """`current`, with the part of `wanted` that this endpoint saves."""
        if self.kind.has_status and self.address.subresource in ("", "status"):
            rest, source = (current, wanted) if self.address.subresource else (wanted, current)
            wanted = {name: value for name, value in rest.items() if name != "status"}
            wanted |= {"status": source["status"]} if "status" in source else {}
        return with_metadata(wanted, **{name: current["metadata"].get(name) for name in SERVER_FIELDS})

    def _generated(self, document: Json) -> Json:
        """The part whose changes `metadata.generation` counts."""
        counted = {**document, "metadata": None} | ({"status": None} if self.kind.has_status else {})
        if (self.address.group, self.address.plural) == ("apps", "deployments"):
            counted["metadata"] = document["metadata"].get("annotations")
        return counted

    async def _try_on_stored(self, record: Record, wanted: Json) -> Json | None:
        live = record.base
        try:
            for _ in range(_ATTEMPTS):
                if live is None:
                    break
                if self.method == "PATCH":
                    return await self._try("PATCH", self.address, combining.replacement(live, wanted), JSON_PATCH)
                body = with_metadata(
                    wanted, **{name: live["metadata"].get(name) for name in (*SERVER_FIELDS, "managedFields")}
                )
                try:
                    return await self._try("PUT", self.address, body)
                except Refused as error:
                    if error.reason != "Conflict":
                        raise
                live = await self._live()
        except Refused as error:
            if not error.is_missing:
                raise
        self.unverified = self.unverified or "somebody else changed or deleted it during the plan"
        return None

    async def _try_as_new(self, current: Json, wanted: Json) -> Json | None:
        if subresource := self.address.subresource:
            self.unverified = _NOT_STORED + subresource
            return None
        try:
            return await self._try_under_other_name("POST", with_metadata(wanted, managedFields=None), JSON)
        except Refused as error:
            # The server may not take back what it filled in itself, such as a Job's selector.
            try:
                await self._try_under_other_name("POST", with_metadata(current, managedFields=None), JSON)
            except Refused:
                self.unverified = _NOT_STORED + "second write"
                return None
            raise error

    async def _set_field(self, record: Record, current: Json) -> Json:
        """A scale or a binding, each of which sets one field of the spec."""
        self._check_guards(current)
        subresource = self.address.subresource
        reply = await (self._try_as_given() if record.is_stored else self._check_allowed())
        if not record.is_stored:
            self.unverified, reply = _NOT_STORED + subresource, None
        if subresource == "binding":
            change = {"nodeName": self.body["target"]["name"]}
        else:
            asked = self.body
            if self.method == "PATCH":
                asked = combining.patched(reads.scale_of(current, reply), asked, self.content_type, self._writer)
            change = {"replicas": asked.get("spec", {}).get("replicas", 0)}
            if self.address.group not in ("", "apps"):
                self.unverified = self.unverified or "its scale was taken to set spec.replicas"
        new = apply_merge_patch(current, {"spec": change})
        if not same(new, current) and "generation" in new["metadata"] and subresource == "scale":
            new["metadata"]["generation"] += 1
        writer = Writer(self._writer.manager, "Update", subresource)
        new = combining.with_owners(current, new, writer, combining.named_fields({"spec": change}), force=True)
        new = self._commit(record, new) or new
        return reads.scale_of(new, reply) if subresource == "scale" else _success(current)

    async def _delete(self, record: Record, current: Json) -> Json:
        self._check_guards(current)
        if not record.is_stored:
            await self._check_allowed()
        else:
            try:
                await self._try_as_given()
            except Refused as error:
                if not error.is_missing or not current["metadata"].get("uid"):
                    raise
        left = self._remove(record, current)
        return left if left and self.method == "DELETE" else _success(current)

    def _remove(self, record: Record, current: Json) -> Json | None:
        """Only finalizers hold an object. What the kubelet or the garbage collector would do first counts as done."""
        metadata = current["metadata"]
        if not metadata.get("finalizers"):
            return self._commit(record, None)
        if "deletionTimestamp" in metadata:
            return current
        generation = metadata["generation"] + 1 if "generation" in metadata else None
        marks = {"deletionTimestamp": self.now, "deletionGracePeriodSeconds": 0, "generation": generation}
        return self._commit(record, with_metadata(current, **marks))

    async def _delete_all(self) -> Json:
        collection, gvk = self.address, self.kind.resource.gvk
        reply = await self._try_as_given()
        if (reply is None or "items" not in reply) and self.kind.served:
            reply = msgspec.json.decode(await self.upstream.read(collection, self.query))
        for item in (reply or {}).get("items") or ():
            address = collection._replace(
                namespace=item["metadata"].get("namespace", ""), name=item["metadata"]["name"]
            )
            self.overlay.pin(address, {"apiVersion": gvk.api_version, "kind": gvk.kind} | item)
        selects, items = reads.selection(collection, self.query), []
        for record in self.overlay.shelf(collection).records.values():
            if record.current and selects(record.current):
                items.append(record.current)
                self._remove(record, record.current)
        return {"apiVersion": gvk.api_version, "kind": f"{gvk.kind}List", "metadata": {}, "items": items}


def _version(document: Json | None) -> str | None:
    return document["metadata"].get("resourceVersion") if document else None


def _tidied(document: Json) -> Json:
    """A copy without what the server never stores: empty metadata, and a Secret's `stringData`."""
    tidy: Json = apply_merge_patch(document, {})
    fold_string_data(tidy)
    tidy["metadata"] = {name: value for name, value in tidy.get("metadata", {}).items() if value not in (None, [], {})}
    return tidy


def _success(subject: Json) -> Json:
    return {"kind": "Status", "status": "Success", "details": {"uid": subject["metadata"].get("uid", "")}}
