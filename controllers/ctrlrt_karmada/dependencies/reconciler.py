"""Syncs one parent: records its workload's dependencies, releases those it has dropped, and attaches the others."""

from collections.abc import Iterator
from contextlib import contextmanager

from ctrlrt import Conflict, Error, LeaseLost, Manager, NotFound, Request, Result, Unstructured, retry_on_conflict
from ctrlrt.workqueue import Pausable
from ctrlrt_karmada.api.work import ResourceBinding
from ctrlrt_karmada.dependencies.batching import Turns
from ctrlrt_karmada.dependencies.bindings import AttachedBindings
from ctrlrt_karmada.dependencies.names import COMPONENT, DEPENDENCIES_ANNOTATION, PARENT_FINALIZER
from ctrlrt_karmada.dependencies.objects import DependencyObjects
from ctrlrt_karmada.interpreter import Dependencies, InterpreterBusy, InterpreterError, interpreter_of

_WHILE_UNWATCHED = 5.0


class SyncFailed(Error):
    """One or more attached bindings could not be brought up to date."""


class Distributor:
    def __init__(
        self,
        manager: Manager,
        objects: DependencyObjects,
        attached: AttachedBindings,
        backoff: Pausable[Request],
        turns: Turns,
    ) -> None:
        self._client, self._live = manager.client, manager.api_reader
        self._interpreter, self._events = interpreter_of(manager), manager.recorder(COMPONENT)
        self._objects, self._attached, self._backoff, self._turns = objects, attached, backoff, turns

    async def reconcile(self, request: Request) -> Result | None:
        async with self._turns.taken():
            return await retry_on_conflict(lambda: self._settle(request))

    async def _settle(self, request: Request) -> Result | None:
        parent = await self._client.find(ResourceBinding, request)
        if parent is None:
            return None
        if parent.metadata.deletion_timestamp or not parent.spec.propagate_deps:
            await self._release(parent, await self._attached.of(parent))
            await self._release(parent, await self._attached.left_of(parent))
            await self._client.remove_finalizer(parent, PARENT_FINALIZER)
            return None

        # Live, since a cache could be older than the parent, and a change to the workload triggers nothing.
        reference = parent.spec.resource
        workload = await self._live.get(reference.gvk, reference.name, namespace=reference.namespace)
        try:
            dependencies = await self._interpret(workload)
        except InterpreterBusy as busy:
            self._backoff.pause(request)
            return Result(requeue_after=busy.retry_after)
        if dependencies is None:
            return None

        try:
            return await self._sync(parent, dependencies)
        except (Conflict, LeaseLost):
            raise
        except Error as error:
            self._events.warning(parent, "SyncScheduleResultToDependenciesFailed", str(error))
            raise

    async def _interpret(self, workload: Unstructured) -> Dependencies | None:
        try:
            dependencies = await self._interpreter.dependencies(workload.to_dict())
        except InterpreterError as error:
            self._events.warning(workload, "GetDependenciesFailed", str(error))
            raise
        if dependencies is not None:
            message = f"Get dependencies({dependencies.describe()}) succeed."
            self._events.normal(workload, "GetDependenciesSucceed", message)
        return dependencies

    async def _sync(self, parent: ResourceBinding, dependencies: Dependencies) -> Result | None:
        # Before anything is read or attached: the annotation lets a change find this parent from now on,
        # and the finalizer guarantees a release.
        if PARENT_FINALIZER not in parent.metadata.finalizers:
            parent.metadata.finalizers.append(PARENT_FINALIZER)
        parent.metadata.annotations[DEPENDENCIES_ANNOTATION] = dependencies.annotation()
        try:
            await self._client.patch(parent)
        except NotFound:
            return None

        look_again = self._objects.could_miss_changes(dependencies)
        attached = await self._attached.of(parent)
        dropped = [each for each in attached if not await self._objects.include(dependencies, each.spec.resource)]
        await self._release(parent, dropped)
        await self._attach(parent, dependencies)
        message = "Sync schedule results to dependencies succeed."
        self._events.normal(parent, "SyncScheduleResultToDependenciesSucceed", message)
        return Result(requeue_after=_WHILE_UNWATCHED) if look_again else None

    async def _release(self, parent: ResourceBinding, bindings: list[ResourceBinding]) -> None:
        failures = _Failures()
        for binding in bindings:
            with failures.noted():
                await self._attached.release(parent, binding.metadata.name)
        failures.raise_any()

    async def _attach(self, parent: ResourceBinding, dependencies: Dependencies) -> None:
        failures = _Failures()
        for dependency in dependencies:
            with failures.noted():
                for obj in await self._objects.of(dependency, parent.metadata.namespace):
                    with failures.noted():
                        await self._attached.attach(parent, obj)
        failures.raise_any()


class _Failures:
    """Lets the other bindings have their turn after one has failed."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except LeaseLost:
            raise
        except Error as error:
            self._messages[str(error)] = None

    def raise_any(self) -> None:
        if self._messages:
            text = ", ".join(self._messages)
            raise SyncFailed(text if len(self._messages) == 1 else f"[{text}]")
