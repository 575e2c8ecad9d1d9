"""Reports each pass on its parent's status."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

import anyio
import anyio.lowlevel
import msgspec
import structlog
from pydantic import BaseModel

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._client.client import parts_of_client
from ctrlrt._controller.children.echoes import Echoes
from ctrlrt._controller.children.messages import message_for
from ctrlrt._controller.children.outcome import PassOutcome
from ctrlrt._controller.children.saving import save_status, with_edits
from ctrlrt._controller.children.verdicts import SHARE, Verdict, listed, verdict_on, with_verdict
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.error_kinds import is_terminal
from ctrlrt._controller.result import Result, check_result
from ctrlrt._controller.user_errors import is_cancelled, stray_cancellation
from ctrlrt._controller.workers import Reconciler
from ctrlrt._crds.built_in import built_in_model
from ctrlrt._objects import Json
from ctrlrt._objects.edits import Edits
from ctrlrt._objects.envelope import metadata_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import Resource
from ctrlrt._telemetry.reconciliation import FieldManager, current_reconciliation, summary_of
from ctrlrt.errors import BadRequest, DecodeError, Invalid, LeaseLost, NoKindMatch, WiringError

# Seconds that the status may take once the pass has timed out. Nothing can cancel that write.
_GRACE = 5.0
# Writing one verdict this often in a row shows that a controller in another process reports on the parent too.
_REPEATS = 3
_MAX_REMEMBERED = 1024

log = structlog.get_logger()


@dataclass(slots=True)
class _Pass:
    """It stays empty if the reconcile ends before the parent is handed to the reconciler."""

    reporter: "Reporter"
    parent: Resource | None = None
    outcome: PassOutcome = field(default_factory=PassOutcome)
    generation: int = 0


_current: ContextVar[_Pass] = ContextVar("pass")


def note_pass(parent: Resource, outcome: PassOutcome) -> None:
    """The reconciler is about to be given this parent, and to fill in `outcome`."""
    current = _current.get()
    # The generation is noted now, since a write refreshes the parent in place.
    current.parent, current.outcome, current.generation = parent, outcome, parent.metadata.generation


def show_awaited(texts: Iterable[str]) -> bool:
    """Have the status tell what the parent's deletion waits for. Returns False if it has no conditions for that."""
    current = _current.get()
    current.outcome.waiting[:] = texts
    return current.reporter.sets_conditions


def was_reported_on(parent: Resource) -> bool:
    """Whether its status shows an earlier pass of this controller. Unlike metadata, that outlasts `kubectl replace`."""
    types = {each.get("type", "") for each in (parent.to_dict().get("status") or {}).get("conditions") or ()}
    reporter = _current.get().reporter
    shared = any(type.startswith(SHARE) for type in types)
    return reporter.sets_conditions and (reporter.share if shared else "Ready") in types


class Reporter:
    """Saves the status once after each of a controller's reconciles.

    Conditions are set only on a custom kind whose model has a status. A built-in kind's belong to Kubernetes, and
    nothing is known of the schema behind a `GroupVersionKind`. Of such parents only the reconciler's edits are saved.
    """

    def __init__(
        self, cluster: Cluster, view: KindView, field_manager: Callable[[], FieldManager], *, selective: bool
    ) -> None:
        self._cluster, self._view, self._field_manager, self.selective = cluster, view, field_manager, selective
        self._sender, self._echoes = parts_of_client(cluster.client).sender, Echoes()
        #: For the controller's scheduler.
        self.is_quiet = self._echoes.is_echo
        self._status_fields, self._condition_fields = _reported_fields(view)
        self._repeats: dict[tuple[Request, str], tuple[tuple[Verdict, int], int]] = {}

    def attach(self, controller: ControllerInternals[Any]) -> None:
        """Call it once the controller is built."""
        self._controller = controller
        gvk = self._view.gvk
        self._peers: list[Reporter] = controller.runtime.reporters.setdefault((self._cluster, gvk.group, gvk.kind), [])
        if self._condition_fields:
            self._peers.append(self)

    def forget(self, leaving: Callable[[Request], bool]) -> None:
        self._repeats = {who: said for who, said in self._repeats.items() if not leaving(who[0])}

    def around(self, reconcile: Reconciler[Request]) -> Reconciler[Request]:
        async def by_key(request: Request) -> Result | None:
            token = _current.set(current := _Pass(self))
            try:
                with self._echoes.of(request):
                    return await self._run(reconcile, request, current)
            finally:
                _current.reset(token)

        return by_key

    async def _run(self, reconcile: Reconciler[Request], request: Request, current: _Pass) -> Result | None:
        try:
            try:
                check_result(result := await reconcile(request))
                await self._report(request, current, None)
            except Exception as error:
                await self._report_failure(request, current, error)
                raise
        except asyncio.CancelledError:
            if (timeout := self._controller.workers.timeout_of(request)) is not None:
                with anyio.move_on_after(_GRACE, shield=True):
                    await self._report_failure(request, current, timeout)
            elif not is_cancelled():
                await self._report_failure(request, current, stray_cancellation("the reconciler"))
            raise
        return result

    async def _report_failure(self, request: Request, current: _Pass, error: Exception) -> None:
        """Raises nothing, so that the pass's own error is the one that counts."""
        if isinstance(error, LeaseLost):
            return
        try:
            try:
                await self._report(request, current, error)
            except (BadRequest, Invalid, DecodeError):
                # What the reconciler put into the status is refused. That must not keep the parent ready.
                await self._report(request, current, error, edits=False)
        except LeaseLost:
            return
        except Exception as failure:
            log.warning("The status could not be saved", error=summary_of(failure))
            if is_terminal(error):
                # No retry of the pass would save it.
                self._controller.scheduler.queue.add_rate_limited(request)

    async def _report(self, request: Request, current: _Pass, error: Exception | None, *, edits: bool = True) -> None:
        # A reconciler may have caught its cancellation.
        await anyio.lowlevel.checkpoint_if_cancelled()
        parent = current.parent
        if (live := await self._last_seen(request, parent, error)) is None:
            return
        before, after = Edits(parent).to_patch("status") if parent and edits else ({}, {})
        generation = live["metadata"].get("generation", 0) if parent is None else current.generation
        verdict = self._verdict(request, current, live, error) if self._condition_fields else None
        who, said = (request, live["metadata"]["uid"]), None if verdict is None else (verdict, generation)
        last, repeats = self._repeats.get(who, (None, 0))
        repeats, overwrote = repeats if last == said else 0, False

        def change(live: Json) -> Json:
            nonlocal overwrote
            status = live.get("status") or {}
            if before is not after:
                edited = before.get("status") or {}, after.get("status") or {}
                status = with_edits(status, *edited, reported=bool(self._condition_fields))
            # Another controller may have reported on a later spec already.
            if verdict is None or generation < _observed(status) <= live["metadata"].get("generation", 0):
                return status
            wanted = self._with_verdict(status, verdict, generation, contested=repeats >= _REPEATS)
            overwrote = wanted["conditions"] != status.get("conditions")
            return wanted

        if await save_status(self._sender, self._view, live, change) and overwrote and said is not None:
            self._repeats.pop(who, None)
            self._repeats[who] = said, repeats + 1
            if len(self._repeats) > _MAX_REMEMBERED:
                del self._repeats[next(iter(self._repeats))]

    async def _last_seen(self, request: Request, parent: Resource | None, error: Exception | None) -> Json | None:
        """The parent as the cache has it, with our own writes. None if there is nothing to report on."""
        try:
            _, entry = await cluster_internals(self._cluster).reads.entry(self._view, request.namespace, request.name)
        except NoKindMatch:
            return None
        if entry is None or (parent is not None and entry.uid != parent.metadata.uid):
            return None
        if parent is None and error is None and metadata_of(entry.raw).deletion_timestamp is None:
            return None
        live: Json = msgspec.json.decode(entry.raw)
        return live

    def _verdict(self, request: Request, current: _Pass, live: Json, error: Exception | None) -> Verdict | None:
        """None leaves the conditions as they are."""
        if error is None:
            if "deletionTimestamp" not in live["metadata"]:
                return verdict_on(current.outcome, request.namespace)
            finalizers = ", ".join(live["metadata"].get("finalizers", ()))
            return Verdict("Deleting", listed(current.outcome.waiting) or f"Waiting for the finalizers {finalizers}")
        if self._controller.workers.is_passing_race(request, error):
            return None
        reconciliation = current_reconciliation.get()
        message = message_for(error, live, reconciliation.writes if reconciliation else ())
        if isinstance(error, DecodeError) and (error.kind, error.name) == (self._view.gvk.kind, request.name):
            return Verdict("DecodeFailed", message)
        return Verdict("TerminalError" if is_terminal(error) else "ReconcileFailed", message)

    def _with_verdict(self, status: Json, verdict: Verdict, generation: int, *, contested: bool) -> Json:
        conditions = status.get("conditions") or []
        types = [condition["type"] for condition in conditions]
        shared = contested or len(self._peers) > 1 or any(type.startswith(SHARE) for type in types)
        # A controller with predicates may never look at this parent.
        awaited = [peer.share for peer in self._peers if not peer.selective] if shared else []
        conditions = with_verdict(
            conditions, verdict, generation, self._condition_fields, self.share if shared else "", awaited
        )
        observed = {"observedGeneration": generation} if "observedGeneration" in self._status_fields else {}
        return status | observed | {"conditions": conditions}

    @property
    def sets_conditions(self) -> bool:
        return bool(self._condition_fields)

    @cached_property
    def share(self) -> str:
        """The field manager tells programs apart, and the controller's name those that share a field manager."""
        words = re.findall("[A-Za-z0-9]+", f"{self._field_manager().name} {self._controller.name}")
        return SHARE + "-".join(dict.fromkeys(words))


def _observed(status: Json) -> int:
    return status.get("observedGeneration") or 0


def _reported_fields(view: KindView) -> tuple[frozenset[str], frozenset[str]]:
    """The wire names of the status's fields and of a condition's. Both are empty if no conditions are set."""
    model = view.model
    if "status" not in model.model_fields or built_in_model(view.gvk) is not None:
        return frozenset(), frozenset()
    status = _model_of(model, "status")
    condition = status and _model_of(status, "conditions")
    if status is None or condition is None or not {"type", "status"} <= _wire_names(condition):
        name = f"{model.__name__}Status" if status is None else status.__name__
        raise WiringError(
            f"{model.__name__}.status has no conditions, so it cannot tell whether the children are ready: "
            f"write `class {name}(ctrlrt.ReadyStatus)`, and `status: {name} = {name}()`"
        )
    return _wire_names(status), _wire_names(condition)


def _model_of(owner: type[BaseModel], name: str) -> type[BaseModel] | None:
    owner.model_rebuild()
    return next(_models_in(owner.model_fields[name].annotation), None) if name in owner.model_fields else None


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _wire_names(model: type[BaseModel]) -> frozenset[str]:
    model.model_rebuild()
    return frozenset(info.serialization_alias or name for name, info in model.model_fields.items())
