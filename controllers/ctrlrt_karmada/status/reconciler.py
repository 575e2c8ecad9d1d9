"""Writes the binding's status and then the template's.

Both follow from the Works alone, and each write is guarded by the resourceVersion that it was computed from. So a
crash between the two loses nothing: every binding is reconciled at start.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ctrlrt import (
    Conflict,
    Error,
    LeaseLost,
    Manager,
    NotFound,
    Request,
    Resource,
    Result,
    Unstructured,
    json_patch,
    retry_on_conflict,
)
from ctrlrt.workqueue import Pausable
from ctrlrt_karmada.api.work import ObjectReference
from ctrlrt_karmada.interpreter import InterpreterBusy, interpreter_of
from ctrlrt_karmada.status.kinds import Binding, BindingKind
from ctrlrt_karmada.status.summary import never_scheduled, summarize
from ctrlrt_karmada.status.works import SlimWork

_SUCCEEDED, _FAILED = "AggregateStatusSucceed", "AggregateStatusFailed"


@dataclass
class _Blame:
    """The object that a failure is reported on. A failure to read or gather its inputs has none."""

    obj: Resource | None = None


class Reconciler:
    def __init__(self, manager: Manager, kind: BindingKind, backoff: Pausable[Request]) -> None:
        self._client, self._api_reader, self._clock = manager.client, manager.api_reader, manager.clock
        self._kind, self._backoff = kind, backoff
        self._recorder = manager.recorder(kind.component)
        self._interpreter = interpreter_of(manager)
        # Bindings that were written by a reconcile which is still waiting for the interpreter.
        self._just_written: set[Request] = set()
        # Bindings that look unscheduled now that their last report is cleared, but whose template has yet to follow.
        self._emptied: set[Request] = set()
        manager.cache.add_index(SlimWork, kind.id_label, self._binding_id)

    async def reconcile(self, request: Request) -> Result | None:
        written = request in self._just_written
        self._just_written.discard(request)
        resumed = written or request in self._emptied
        with self._reporting() as blame:
            outcome = await retry_on_conflict(lambda: self._update_binding(request, blame, resumed=resumed))
        if outcome is None:
            self._emptied.discard(request)
            return None
        binding, written = outcome[0], outcome[1] or written
        if never_scheduled(binding):
            self._emptied.add(request)
        items = [item.to_dict() for item in binding.status.aggregated_status]
        try:
            # Karmada's scripts get nil for no items just after a write, and otherwise an empty table. Some rely on it.
            await self._fold(binding.spec.resource, None if written and not items else items)
        except InterpreterBusy as busy:
            if written:
                self._just_written.add(request)
            self._backoff.pause(request)
            return Result(requeue_after=busy.retry_after)
        self._emptied.discard(request)
        return None

    def _binding_id(self, work: SlimWork) -> list[str]:
        labels = work.metadata.labels
        return [labels[self._kind.id_label]] if self._kind.id_label in labels else []

    async def _update_binding(self, request: Request, blame: _Blame, *, resumed: bool) -> tuple[Binding, bool] | None:
        """The binding and whether it was written, or None if it is going, gone or yet to be scheduled.

        `resumed` says that the binding has been written, and its template must still follow.
        """
        blame.obj = None
        binding: Binding | None = await self._client.find(self._kind.model, request)
        if binding is None or binding.metadata.deletion_timestamp:
            return None
        label = self._kind.id_label
        identity = binding.metadata.labels.get(label, "")
        # The index finds them. The selector keeps a Work that cannot be decoded from failing other bindings.
        works = await self._client.list(SlimWork, index=(label, identity), labels={label: identity})
        if not works and not resumed and never_scheduled(binding):
            return None
        summarize(binding, works, self._clock.now())
        blame.obj, version = binding, binding.metadata.resource_version
        try:
            saved = await self._client.patch_status(binding, field_validation="Warn")
        except NotFound:
            return None
        if written := saved.metadata.resource_version != version:
            message = f"Update {binding.kind}({request}) with AggregatedStatus successfully."
            self._recorder.normal(binding, _SUCCEEDED, message)
        if saved.metadata.resource_version != binding.metadata.resource_version:
            # The binding was edited meanwhile, and not every edit that matters to its status wakes this controller.
            again = await self._update_binding(request, blame, resumed=True)
            return None if again is None else (again[0], True)
        return binding, written

    async def _fold(self, reference: ObjectReference, items: Sequence[dict[str, Any]] | None) -> None:
        await self._client.discovery.resource(reference.gvk)  # An unknown kind is an error: its CRD may yet come.
        if (aggregate := await self._interpreter.aggregator(reference.gvk)) is None:
            return

        async def attempt() -> None:
            # Nothing watches templates, so a cached one could stay stale with no event to follow.
            blame.obj = None
            blame.obj = template = await self._api_reader.find(
                reference.gvk, reference.name, namespace=reference.namespace
            )
            if template is not None:
                await self._update_template(template, await aggregate(template.to_dict(), items))

        with self._reporting() as blame:
            await retry_on_conflict(attempt)

    async def _update_template(self, template: Unstructured, status: object) -> None:
        if not json_patch(template.get("status"), status):
            return
        discovery = self._client.discovery
        if "status" not in (await discovery.resource(template.gvk)).subresources:
            discovery.forget(template.gvk)  # The retry looks again, in case the CRD has gained one.
            raise Error(f"cannot write the status: {template.gvk} has no status subresource")
        if status is None:
            del template["status"]
        else:
            template["status"] = status
        version = template.metadata.resource_version
        saved = await self._client.update_status(template, field_validation="Warn")
        # The server may prune or default the difference away.
        if saved.metadata.resource_version != version:
            self._recorder.normal(template, _SUCCEEDED, "Update Resource with AggregatedStatus successfully.")
        if saved.metadata.resource_version != template.metadata.resource_version:
            raise Conflict(f"{template.kind} {template.metadata.name!r} changed while its status was made", code=409)

    @contextmanager
    def _reporting(self) -> Iterator[_Blame]:
        blame = _Blame()
        try:
            yield blame
        except Error as error:
            if blame.obj is not None and not isinstance(error, InterpreterBusy | LeaseLost):
                self._recorder.warning(blame.obj, _FAILED, str(error))
            raise
