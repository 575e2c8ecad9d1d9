"""What one write of a plan does to the overlay, once the server has checked what it can."""

import secrets
import uuid

import msgspec

from ctrlrt._client.sending import STRATEGIC_PATCH
from ctrlrt._objects import Json
from ctrlrt._objects.edits import fold_string_data
from ctrlrt._objects.managed_fields import paths_of
from ctrlrt._objects.patches import apply_merge_patch, same
from ctrlrt._plan import combining, reads
from ctrlrt._plan.combining import SERVER_FIELDS, Writer
from ctrlrt._plan.overlay import Record, with_metadata
from ctrlrt._plan.trials import NOT_STORED, Trial, version_of
from ctrlrt._plan.upstream import Refused, refusal


class Write(Trial):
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
    def _writer(self) -> Writer:
        operation = "Apply" if self._applies else "Update"
        return Writer(self.query.get("fieldManager", ""), operation, self.address.subresource)

    def _commit(self, record: Record, new: Json | None) -> Json | None:
        """A dry run of the caller's own changes nothing in the overlay either."""
        options = self.body if self.method == "DELETE" else self.query
        if options.get("dryRun") or (self.address.subresource == "eviction" and self._delete_options.get("dryRun")):
            return new and with_metadata(new, resourceVersion=version_of(record.current))
        return self.overlay.commit(self.address, record, new, self.unverified)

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
            return with_metadata(new, resourceVersion=version_of(current))
        return self._commit(record, new) or new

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

    async def _set_field(self, record: Record, current: Json) -> Json:
        """A scale or a binding, each of which sets one field of the spec."""
        self._check_guards(current)
        subresource = self.address.subresource
        reply = await (self._try_as_given() if record.is_stored else self._check_allowed())
        if not record.is_stored:
            self.unverified, reply = NOT_STORED + subresource, None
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


def _tidied(document: Json) -> Json:
    """A copy without what the server never stores: empty metadata, and a Secret's `stringData`."""
    tidy: Json = apply_merge_patch(document, {})
    fold_string_data(tidy)
    tidy["metadata"] = {name: value for name, value in tidy.get("metadata", {}).items() if value not in (None, [], {})}
    return tidy


def _success(subject: Json) -> Json:
    return {"kind": "Status", "status": "Success", "details": {"uid": subject["metadata"].get("uid", "")}}
