"""The requests of one `ensure`. Each write leaves a state from which a new process can go on."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
import structlog

from ctrlrt._client.ensure.drift import fingerprint, names_any, plainly_holds
from ctrlrt._client.ensure.memory import Memory, Settled, note_apply
from ctrlrt._client.ensure.merging import Merge
from ctrlrt._client.ensure.ownership import handed_over, sharers
from ctrlrt._client.ensure.repair import find_repair, without_blank_items
from ctrlrt._client.ensure.wanted import Wanted
from ctrlrt._client.live import Stored
from ctrlrt._client.sending import APPLY_PATCH, JSON_PATCH, with_guard
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import identity_in
from ctrlrt._objects.managed_fields import applied_by
from ctrlrt._objects.patches import json_patch
from ctrlrt.errors import Conflict, Invalid, NotFound, ServerError

_ATTEMPTS = 8
# An apply ignores its resourceVersion when it creates. With one that no object has, it can only create.
_NO_OBJECT = {"resourceVersion": str(2**63 - 1)}

log = structlog.get_logger()


class Patcher(Protocol):
    def __call__(self, body: Any, content_type: str, field_manager: str, dry_run: bool, /) -> Awaitable[bytes]: ...


@dataclass(slots=True)
class Ensuring:
    wanted: Wanted
    replaces: tuple[str, ...]
    #: A default field manager that an earlier release gave this controller, and maybe an unrelated one too.
    former: str
    #: The key that is being reconciled.
    key: Hashable
    dry_run: bool
    memory: Memory
    fetch: Callable[[], Awaitable[Stored | None]]
    patch: Patcher
    #: Raises if an existing object must not be written. With it, each apply is guarded by the version that it passed.
    check: Callable[[Json], Awaitable[None]] | None = None

    async def run(self, stored: Stored | None) -> bytes:
        """The object once it is as wanted. `stored` is what is known of it, and `fetch` asks the server."""
        if stored is not None and self._is_known_to_be_settled(stored.raw):
            return stored.raw
        for _ in range(_ATTEMPTS - 1):
            try:
                return await self._converge(stored)
            except (Conflict, NotFound):
                if (stored := await self.fetch()) is None:
                    break
        return await self._converge(stored)

    def _is_known_to_be_settled(self, raw: bytes) -> bool:
        identity = identity_in(raw)
        known = self.memory.settled[self.wanted.field_manager].get(identity.uid)
        return (
            known is not None
            and (known.body, known.replaces) == (self.wanted.digest, self.replaces)
            and known.version == identity.resource_version != ""
        )

    async def _converge(self, stored: Stored | None) -> bytes:
        if stored is None:
            return await self._finish(await self._apply(None), None)
        live = stored.decode()
        await self._check(live)
        if (entries := self._handed_over(live)) is not None:
            if self.dry_run:
                return await self._preview(live, entries)
            stored = await self._set_managed_fields(live, entries)
            live = stored.decode()
        if self._holds(live):
            self._remember(live, None, applied=False)
            return stored.raw
        return await self._finish(await self._apply(live), live)

    async def _check(self, live: Json) -> None:
        if self.check is not None:
            await self.check(live)
        self.wanted.check_owner(live)

    def _body_over(self, live: Json | None) -> Json:
        body = self.wanted.body
        if self.check is None:
            return body
        guard = _NO_OBJECT if live is None else {key: live["metadata"][key] for key in ("uid", "resourceVersion")}
        return {**body, "metadata": body["metadata"] | guard}

    async def _apply(self, live: Json | None) -> bytes:
        wanted = self.wanted
        try:
            return await self.patch(self._body_over(live), APPLY_PATCH, wanted.field_manager, self.dry_run)
        except Invalid as error:
            if any("Only one reference can have Controller" in cause.message for cause in error.causes):
                raise wanted.already_owned("another object") from None
            if (repaired := await self._repair(error)) is None:
                raise
        except ServerError as error:
            if (repaired := await self._drop_blank_items(error)) is None:
                raise
        if self.dry_run:
            return repaired
        mended = msgspec.json.decode(repaired)
        if (entries := handed_over(mended, wanted, [self._repairer])) is not None:
            mended = (await self._set_managed_fields(mended, entries)).decode()
        return await self.patch(self._body_over(mended), APPLY_PATCH, wanted.field_manager, False)

    async def _repair(self, refusal: Invalid) -> bytes | None:
        if (stored := await self.fetch()) is None:
            return None
        live = stored.decode()
        await self._check(live)

        async def refuses(document: Json) -> Invalid | None:
            try:
                await self._replace(live, document, True)
            except Invalid as error:
                return error
            return None

        repair = await find_repair(live, self.wanted, refusal, refuses)
        if repair is None:
            return None
        raw = await self._replace(live, repair.document, self.dry_run)
        if repair.removed and not self.dry_run:
            log.info("Removed what stood in the way of ensure", object=str(self.wanted), paths=repair.removed)
        return raw

    async def _drop_blank_items(self, error: ServerError) -> bytes | None:
        if "smd typed" not in str(error) or (stored := await self.fetch()) is None:
            return None
        live = stored.decode()
        await self._check(live)
        if (document := without_blank_items(live, error)) is None:
            return None
        if self.dry_run:
            document = Merge(document, self.wanted.body, self.wanted.field_manager).result
        return await self._replace(live, document, self.dry_run)

    async def _finish(self, raw: bytes, before: Json | None) -> bytes:
        """Runs after an apply, because only its response shows the fields that we share with others."""
        if self.dry_run:
            return raw
        live = msgspec.json.decode(raw)
        accounted_for = (self.wanted.field_manager, self.former, self._repairer, *self.replaces)
        for manager, is_earlier_operator in sharers(live, self.wanted.field_manager):
            if is_earlier_operator and manager not in accounted_for:
                self.memory.suggest_replacing(self.wanted, manager)
        self._remember(live, before, applied=True)
        if (entries := self._handed_over(live)) is not None:
            # If the hand-over fails, the next call must not take this version for settled.
            self.memory.settled[self.wanted.field_manager][live["metadata"]["uid"]].version = ""
            owned, stored = self._owned(live), await self._set_managed_fields(live, entries)
            raw, live = stored.raw, stored.decode()
            if self._owned(live) != owned:
                raw = await self._apply(live)
                live = msgspec.json.decode(raw)
            self._remember(live, None, applied=True)
        return raw

    def _holds(self, live: Json) -> bool:
        owned, known = self._owned(live), self._known(live)
        if plainly_holds(live, self.wanted.body, owned):
            return True
        if known is None or known.body != self.wanted.digest:
            return False
        return bool(owned) and known.fingerprint == fingerprint(live, owned)

    def _handed_over(self, live: Json) -> list[Json] | None:
        former = self.former if self.former and self._former_was_us(live) else ""
        return handed_over(live, self.wanted, [*self.replaces, self._repairer], former)

    def _former_was_us(self, live: Json) -> bool:
        """It was if it ensured this very body, or if it ensured fields that we name before we ever wrote."""
        if (same_body := self.wanted.was_applied_by(self.former, live)) is None:
            return False
        former = applied_by(live["metadata"].get("managedFields", ()), self.former) or {}
        return same_body or (not self._owned(live) and names_any(self.wanted.body, former.get("fieldsV1", {})))

    def _remember(self, live: Json, before: Json | None, *, applied: bool) -> None:
        wanted, known, metadata = self.wanted, self._known(live), live["metadata"]
        fight = known.fight if known else None
        result = known.fingerprint if known and known.body == wanted.digest else None
        if applied:
            result = fingerprint(live, self._owned(live))
        if known is not None and before is not None:
            overwritten = known.body == wanted.digest and wanted.was_applied_by(wanted.field_manager, before) is False
            fight = note_apply(known, wanted, self.key, overwritten=overwritten)
        self.memory.settled[wanted.field_manager][metadata.get("uid", "")] = Settled(
            wanted.digest, self.replaces, metadata.get("resourceVersion", ""), result, self.key, fight
        )

    def _known(self, live: Json) -> Settled | None:
        return self.memory.settled[self.wanted.field_manager].get(live["metadata"].get("uid", ""))

    def _owned(self, live: Json) -> Json:
        ours = applied_by(live["metadata"].get("managedFields", ()), self.wanted.field_manager)
        return (ours or {}).get("fieldsV1") or {}

    @property
    def _repairer(self) -> str:
        """A repair has a field manager of its own, so that what it wrote can be told from what `create` did."""
        return f"{self.wanted.field_manager[:120]}/repair"

    async def _preview(self, live: Json, entries: list[Json]) -> bytes:
        """A dry run cannot store the hand-over, so it tries what an apply would then make of the object."""
        merge = Merge(_with_managed_fields(live, entries), self.wanted.body, self.wanted.field_manager)
        try:
            return await self._replace(live, merge.result, True)
        except Invalid:
            return await self._apply(live)

    async def _set_managed_fields(self, live: Json, entries: list[Json]) -> Stored:
        return Stored(await self._replace(live, _with_managed_fields(live, entries), False))

    async def _replace(self, live: Json, document: Json, dry_run: bool) -> bytes:
        guarded = with_guard(json_patch(live, document), live["metadata"]["resourceVersion"])
        return await self.patch(guarded, JSON_PATCH, self._repairer, dry_run)


def _with_managed_fields(live: Json, entries: list[Json]) -> Json:
    return {**live, "metadata": {**live["metadata"], "managedFields": entries}}
