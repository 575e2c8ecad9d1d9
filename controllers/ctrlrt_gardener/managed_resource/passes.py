"""One pass over a ManagedResource: decode, prune, release, apply, and record the outcome."""

import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import anyio
import anyio.to_thread
import msgspec
import structlog

import ctrlrt
from ctrlrt.api.core.v1 import Secret
from ctrlrt_gardener.api import Entry, ManagedResource
from ctrlrt_gardener.managed_resource import conditions, markers, messages, target
from ctrlrt_gardener.managed_resource.applying import Applier
from ctrlrt_gardener.managed_resource.autoscalers import Autoscalers, Scaled, scaling_by_key
from ctrlrt_gardener.managed_resource.conditions import State
from ctrlrt_gardener.managed_resource.decoding.manifests import Manifest, decode_secrets
from ctrlrt_gardener.managed_resource.deleting import Deleter
from ctrlrt_gardener.managed_resource.identity import Ref
from ctrlrt_gardener.managed_resource.merge import MergeRules, Scaling
from ctrlrt_gardener.managed_resource.plan import Plan, Wanted, ref_of
from ctrlrt_gardener.managed_resource.settings import Settings
from ctrlrt_gardener.managed_resource.trees import Json

TIME_LIMIT = 60.0
DELETION_POLL = 5.0

_TIME_TO_REPORT = 5.0

log = structlog.get_logger()


class PassFailed(ctrlrt.Error):
    """A pass has failed, and the condition already says so. Raising this makes the queue back off."""


class Snapshot(NamedTuple):
    """All that a completed pass depended on, mostly as resourceVersions."""

    resource_version: str
    secrets: dict[str, str]
    objects: dict[Ref, str]
    autoscalers: list[Scaled]


@dataclass(slots=True)
class Memory:
    """What earlier passes left. It only saves requests: losing it costs at most one update for each object."""

    written: dict[str, bytes] = field(default_factory=dict)
    attempted: bytes | None = None
    snapshot: Snapshot | None = None


@dataclass(frozen=True, slots=True)
class Context:
    """What all passes share."""

    manager: ctrlrt.Manager
    cluster: ctrlrt.Cluster
    settings: Settings
    autoscalers: Autoscalers
    deleter: Deleter
    decoders: anyio.CapacityLimiter

    async def save(self, resource: ManagedResource, *states: State) -> None:
        """Write these conditions, with any other edits of the status, unless nothing would change.

        Raises `Conflict` if the rest of the ManagedResource has changed, so that nothing is applied or deleted by an
        outdated spec.
        """
        conditions.set_states(resource, states, self.manager.clock.now())
        saved = await self.manager.client.patch_status(resource, field_validation="Warn")
        if saved.metadata.resource_version != resource.metadata.resource_version:
            raise ctrlrt.Conflict(f"ManagedResource {resource.metadata.name!r} changed during the pass", code=409)


class Pass:
    def __init__(self, context: Context, resource: ManagedResource, origin: str, memory: Memory) -> None:
        self._context, self._resource, self._origin, self._memory = context, resource, origin, memory
        self._deadline = context.manager.clock.monotonic() + TIME_LIMIT - _TIME_TO_REPORT
        self._secrets: dict[str, str] = {}
        self._applied: dict[Ref, str] = {}
        self._autoscalers: list[Scaled] = []
        self._listed: list[Wanted] = []
        self._failures: list[str] = []

    async def run(self) -> ctrlrt.Result:
        context, resource = self._context, self._resource
        plan = await self._plan()
        await self._announce(plan)
        if plan.pruned:
            await self._confirm_inputs()
            with_claims = resource.spec.delete_persistent_volume_claims
            to_keep = f"restore its manifest with the annotation {markers.MODE}: Ignore to keep it"
            if lingering := await context.deleter.delete(plan.pruned, with_claims=with_claims, to_keep=to_keep):
                await context.save(resource, conditions.deletion_pending(lingering))
                return ctrlrt.Result(requeue_after=DELETION_POLL)
        if plan.released and (failures := await context.deleter.release(plan.released, self._origin)):
            await self._fail(conditions.release_failed(failures))
        clock = context.manager.clock
        with clock.move_on_after(self._deadline - clock.monotonic()) as limit:
            await self._apply(plan)
        if limit.cancelled_caught:
            self._failures.append("the pass ran out of time, and will be continued")
        await self._record(plan)
        return ctrlrt.Result(requeue_after=context.settings.sync_period)

    async def _read_secrets(self) -> list[tuple[str, dict[str, bytes]]]:
        namespace, names = self._resource.metadata.namespace, [ref.name for ref in self._resource.spec.secret_refs]
        data, failures = {}, []
        for name in dict.fromkeys(names):
            try:
                secret = await self._context.manager.api_reader.get(Secret, name, namespace=namespace)
                data[name], self._secrets[name] = secret.data, secret.metadata.resource_version
            except target.FAILURES as error:
                cause = f'secrets "{name}" not found' if isinstance(error, ctrlrt.NotFound) else error
                failures.append(f'error reading "v1/Secret/{namespace}/{name}": {messages.one_line(cause)}')
        if failures:
            self._memory.attempted = b""  # The next pass does not count as a retry.
            await self._fail(conditions.cannot_read_secret(failures))
        return [(f"{namespace}/{name}", data[name]) for name in names]

    async def _plan(self) -> Plan:
        context, resource = self._context, self._resource
        decoded = await anyio.to_thread.run_sync(decode_secrets, await self._read_secrets(), limiter=context.decoders)
        refs = [*map(ref_of, resource.status.resources), *(item.ref for item in decoded if isinstance(item, Manifest))]
        namespaced = await target.scopes(context.cluster.client.discovery, refs)
        labels = dict(resource.spec.inject_labels)
        if value := context.settings.managed_by_label_value:
            labels[markers.MANAGED_BY] = value
        return await anyio.to_thread.run_sync(Plan, resource, decoded, namespaced, labels, limiter=context.decoders)

    async def _announce(self, plan: Plan) -> None:
        """Reset the conditions about the earlier set of objects. A retry keeps showing the last failure."""
        resource, memory = self._resource, self._memory
        entries = plan.entries(plan.wanted)
        attempt = hashlib.sha256(msgspec.json.encode([plan.checksum, [entry.to_dict() for entry in entries]])).digest()
        if entries != resource.status.resources or plan.checksum != resource.status.secrets_data_checksum:
            failed = conditions.state_of(resource, conditions.APPLIED).status == "False"
            applied = [] if failed and memory.attempted in (None, attempt) else [conditions.applying(resource)]
            await self._context.save(resource, *applied, *conditions.CHECKS_PENDING)
        memory.attempted = attempt

    async def _confirm_inputs(self) -> None:
        """The inputs were read one by one, so a manifest that was moving between Secrets could have been missed."""
        reader, metadata = self._context.manager.api_reader, self._resource.metadata
        inputs: list[tuple[type[ctrlrt.Resource], str, str]] = [
            (ManagedResource, metadata.name, metadata.resource_version),
            *((Secret, name, version) for name, version in self._secrets.items()),
        ]
        for kind, name, version in inputs:
            now = await reader.find(kind, name, namespace=metadata.namespace, metadata_only=True)
            if now is None or now.metadata.resource_version != version:
                raise ctrlrt.Conflict(f"{kind.gvk.kind} {name!r} changed during the pass", code=409)

    async def _apply(self, plan: Plan) -> None:
        context, memory = self._context, self._memory
        try:
            self._autoscalers = await context.autoscalers.cached([wanted.ref for wanted in plan.wanted])
        except target.FAILURES as error:
            self._failures.append(f"error listing the autoscalers: {messages.one_line(error)}")
            return
        scaling = scaling_by_key(self._autoscalers, plan.equivalences)
        memory.written = {item.key: memory.written[item.key] for item in plan.wanted if item.key in memory.written}
        always = context.settings.always_update
        applier = Applier(context.cluster, context.autoscalers, plan.equivalences, memory.written, always_update=always)

        live: dict[Ref, Json | None] = {}

        async def read(wanted: Wanted) -> None:
            try:
                live[wanted.ref] = await applier.read(wanted.ref)
            except target.FAILURES as error:
                self._note_failure(wanted.ref, error)

        await target.for_each(plan.wanted, read)
        readable = [wanted for wanted in plan.wanted if wanted.ref in live]
        if not await self._list_before_creating(plan, [wanted for wanted in readable if live[wanted.ref] is None]):
            return
        for wanted in readable:
            rules = self._rules(plan, wanted, scaling.get(wanted.key, Scaling.NONE))
            try:
                saved = await applier.apply(wanted, live.pop(wanted.ref), rules)
            except target.FAILURES as error:
                self._note_failure(wanted.ref, error)
            else:
                self._listed.append(wanted)
                self._applied[wanted.ref] = saved["metadata"].get("resourceVersion", "")

    async def _list_before_creating(self, plan: Plan, missing: list[Wanted]) -> bool:
        """After a crash, only what is listed can be found and deleted."""
        if not missing:
            return True
        before = self._resource.status.resources
        self._set_entries(plan.entries(missing))
        try:
            await self._context.save(self._resource)
        except (ctrlrt.Conflict, ctrlrt.NotFound):
            raise
        except ctrlrt.ApiError as error:  # The list may be too large to store.
            self._set_entries(before)
            self._failures.append(f"error listing the new objects in the status: {messages.one_line(error)}")
            return False
        self._listed += missing
        return True

    def _rules(self, plan: Plan, wanted: Wanted, scaling: Scaling) -> MergeRules:
        spec, stored = self._resource.spec, wanted.stored or Entry()
        return MergeRules(
            origin=self._origin,
            inject_labels=plan.inject_labels,
            overwrite_labels=spec.force_overwrite_labels,
            overwrite_annotations=spec.force_overwrite_annotations,
            applied_labels=stored.labels,
            applied_annotations=stored.annotations,
            scaling=scaling,
        )

    async def _record(self, plan: Plan) -> None:
        context, resource = self._context, self._resource
        self._set_entries(plan.entries(self._listed))
        if self._failures:
            await self._fail(conditions.apply_failed(sorted(self._failures)))
        resource.status.observed_generation = resource.metadata.generation
        resource.status.secrets_data_checksum = plan.checksum
        state = conditions.APPLY_SUCCEEDED
        if plan.problems:
            state = conditions.decoding_failed([str(problem) for problem in plan.problems])
            log.warning("Pruning nothing, as some manifests cannot be decoded", problems=state.message)
        await context.save(resource, state)
        if not context.settings.always_update:
            version = resource.metadata.resource_version
            self._memory.snapshot = Snapshot(version, self._secrets, self._applied, self._autoscalers)

    def _set_entries(self, entries: list[Entry]) -> None:
        if entries != self._resource.status.resources:  # Otherwise an absent list would be written as an empty one.
            self._resource.status.resources = entries

    def _note_failure(self, ref: Ref, error: Exception) -> None:
        self._failures.append(f'error during apply of object "{ref}": {messages.one_line(error)}')

    async def _fail(self, state: State) -> NoReturn:
        await self._context.save(self._resource, state)
        raise PassFailed(state.message)
