"""Letting go of objects: by deleting them, or by releasing them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import structlog

import ctrlrt
from ctrlrt_gardener.managed_resource import markers, messages, target
from ctrlrt_gardener.managed_resource.health import SERVICE
from ctrlrt_gardener.managed_resource.identity import Ref
from ctrlrt_gardener.managed_resource.trees import Json, ShapeError, value_at

_CLAIM = ctrlrt.GroupVersionKind("", "v1", "PersistentVolumeClaim")
# Gardener's garbage collector deletes no other kind, so any other that was left to it would leak.
_COLLECTED_KINDS = (("", "ConfigMap"), ("", "Secret"))
# Their objects count as gone only when their pods are. Other kinds can get stuck in a foreground deletion.
_FOREGROUND_GROUPS = ("apps", "extensions", "batch")

log = structlog.get_logger()


class Deleter:
    def __init__(self, manager: ctrlrt.Manager, cluster: ctrlrt.Cluster, *, keep_garbage_collectable: bool) -> None:
        self._cluster, self._clock, self._planning = cluster, manager.clock, manager.planning
        self._keep_garbage_collectable = keep_garbage_collectable

    async def delete(self, refs: Sequence[Ref], *, with_claims: bool, to_keep: str) -> list[str]:
        """Returns a message for each object that has not yet been seen to be gone.

        `to_keep` tells the user how to let go of one that is outside the target's namespaces.
        """
        lingering: list[str] = []

        async def delete(ref: Ref) -> None:
            message = f'deletion of old resource "{ref}" is still pending'
            try:
                if await ctrlrt.retry_on_conflict(partial(self._is_done_with, ref, with_claims)):
                    return
            except target.OutsideNamespaces as error:
                message += f": {error}; add that namespace, or {to_keep}"
            except target.FAILURES as error:
                message += f": {messages.one_line(error)}"
            if ref.group_kind == SERVICE:
                message += await target.warnings_about(self._cluster.api_reader, ref, self._clock)
            lingering.append(message)

        await target.for_each(refs, delete)
        return sorted(lingering)

    async def release(self, refs: Sequence[Ref], origin: str) -> list[str]:
        """Take our marks off those that still have our origin. Returns a message for each failure."""
        failures: list[str] = []

        async def release(ref: Ref) -> None:
            try:
                with suppress(target.OutsideNamespaces):  # Our annotations stay on it, which does no harm.
                    await ctrlrt.retry_on_conflict(partial(self._unmark, ref, origin))
            except target.FAILURES as error:
                failures.append(f'error releasing object "{ref}": {messages.one_line(error)}')

        await target.for_each(refs, release)
        return sorted(failures)

    async def _unmark(self, ref: Ref, origin: str) -> None:
        obj = await target.read_if_served(self._cluster, ref)
        if obj is not None and obj.metadata.annotations.get(markers.ORIGIN) == origin:
            marks = dict.fromkeys([markers.ORIGIN, markers.DESCRIPTION])
            with suppress(ctrlrt.NotFound):
                await self._cluster.client.patch(obj, {"metadata": {"annotations": marks}})
                log.info("Released an object", object=str(ref))

    async def _is_done_with(self, ref: Ref, with_claims: bool) -> bool:
        """Take the next step towards deleting the object, unless it is gone or to be kept."""
        obj = await target.read_if_served(self._cluster, ref)
        if obj is None or self._is_kept(obj):
            return True
        if with_claims and ref.group_kind in (("apps", "StatefulSet"), ("extensions", "StatefulSet")):
            await self._delete_claims(obj.to_dict())
        with suppress(ctrlrt.NotFound):
            if obj.metadata.deletion_timestamp is None:
                # Guarded, as somebody may be marking it as kept this very moment.
                foreground = obj.gvk.group in _FOREGROUND_GROUPS
                await self._cluster.client.delete(
                    obj, guarded=True, propagation="Foreground" if foreground else "Background"
                )
                log.info("Deleted an object", object=str(ref))
                # Nobody removes finalizers in a plan, so waiting would hide all that the pass applies afterwards.
                return self._planning
            if self._is_overdue(obj):
                await self._finalize(ref, obj)
            return False
        return True

    def _is_kept(self, obj: ctrlrt.Unstructured) -> bool:
        return markers.is_truthy(obj.metadata.annotations, markers.KEEP_OBJECT) or (
            self._keep_garbage_collectable
            and (obj.gvk.group, obj.kind) in _COLLECTED_KINDS
            and markers.is_truthy(obj.metadata.labels, markers.GARBAGE_COLLECTABLE)
        )

    async def _delete_claims(self, stateful_set: Json) -> None:
        namespace, selector = stateful_set["metadata"]["namespace"], target.selector_of(stateful_set)
        if selector.empty or not value_at(stateful_set, "spec", "volumeClaimTemplates"):
            return
        for claim in await self._cluster.api_reader.list(_CLAIM, namespace=namespace, labels=selector):
            if claim.metadata.deletion_timestamp is None:
                await self._cluster.client.delete(claim, missing_ok=True)
                log.info("Deleted a claim", object=f"v1/{_CLAIM.kind}/{namespace}/{claim.metadata.name}")

    def _is_overdue(self, obj: ctrlrt.Unstructured) -> bool:
        text, since = obj.metadata.annotations.get(markers.FINALIZE_DELETION_AFTER), obj.metadata.deletion_timestamp
        if text is None or since is None:
            return False
        try:
            grace = ctrlrt.parse_duration(text)
        except ValueError:
            raise ShapeError(f"{markers.FINALIZE_DELETION_AFTER} is not a duration such as 1h30m") from None
        # For Gardener, zero means never.
        return 0 < grace <= (self._clock.now() - since).total_seconds()

    async def _finalize(self, ref: Ref, obj: ctrlrt.Unstructured) -> None:
        client = self._cluster.client
        if ref.group_kind == ("", "Namespace") and value_at(obj.get("spec"), "finalizers"):
            obj["spec"]["finalizers"] = []
            obj = await client.update_subresource(obj, "finalize", obj)
            log.info("Removed the finalizers in the spec of an overdue Namespace", object=str(ref))
        if obj.metadata.finalizers:
            await client.patch(obj, {"metadata": {"finalizers": None}})
            log.info("Removed the finalizers of an overdue object", object=str(ref))
