"""The client that users hold."""

import copy
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

import anyio
import msgspec

from ctrlrt._client.deleting import Deleter
from ctrlrt._client.discovery import Discovery
from ctrlrt._client.ensure.memory import Memory, one_body
from ctrlrt._client.ensure.steps import Ensuring, Stored
from ctrlrt._client.ensure.wanted import Wanted
from ctrlrt._client.listing import Collection
from ctrlrt._client.paths import namespace_for
from ctrlrt._client.reader import query_of
from ctrlrt._client.sending import APPLY_PATCH, Target, WriteOptions, checked, reply_for
from ctrlrt._client.subresources import Subresources
from ctrlrt._client.watching import Changes, follow
from ctrlrt._config.config import Config, as_config
from ctrlrt._http.rest import Rest
from ctrlrt._objects.edits import Edits
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, KindView, view_of
from ctrlrt._objects.patches import same
from ctrlrt._objects.resource import R, Resource, Unstructured
from ctrlrt._objects.selectors import Fields, Labels
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.reconciliation import current_reconciliation, manager_names

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

    from kubernetes_asyncio.client import ApiClient, Configuration


class Client(Deleter, Subresources):
    """Reads and writes objects.

    `manager.client` reads from the cache. One of your own, `async with Client() as client`, reads from the server.
    """

    def __init__(self, config: "Config | Configuration | None" = None, **defaults: Unpack[WriteOptions]) -> None:
        rest = Rest(Config.load() if config is None else as_config(config), clock=Clock())
        self._attach(rest, Discovery(rest))
        self._defaults = checked(defaults)

    def _attach(self, rest: Rest, discovery: Discovery) -> None:
        super().__init__(rest, discovery)
        self._ensured = Memory()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._rest.aclose()

    def with_options(self, **defaults: Unpack[WriteOptions]) -> Self:
        """The same client, with other defaults for its writes."""
        twin = copy.copy(self)
        twin._defaults = {**self._defaults, **checked(defaults)}
        return twin

    def api_client(self) -> "ApiClient":
        """A kubernetes-asyncio client with our credentials, for `async with`.

        Its writes raise `LeaseLost` as this client's do. The cache learns of them only from its watch.
        """
        from ctrlrt._client import bridge  # It imports all of kubernetes-asyncio.

        return bridge.api_client(self._rest)

    async def ensure(
        self, obj: R, *, owner: Resource | None = None, replaces: Iterable[str] = (), **options: Unpack[WriteOptions]
    ) -> R:
        """Make the object hold exactly these fields of ours, by a forced apply that is sent only when needed.

        `owner` becomes its controller, and gives it its namespace. Raises `AlreadyOwned` if it has another.
        `replaces` names earlier field managers: all their fields become ours, so those that `obj` does not name go.
        Raises `ValueError` if this reconcile has ensured the object with another body, which this one would undo.
        Through `manager.client`, raises `WiringError` and writes nothing if the cache's selector would miss the object.
        """
        resource, reconciliation, dry_run = (
            await self._resource(obj.gvk),
            current_reconciliation.get(),
            self._dry(checked(options)),
        )
        wanted = Wanted(obj, owner, resource.namespaced, self._field_manager(options))
        target = Target(resource, namespace_for(resource, wanted.body["metadata"].get("namespace")), obj.metadata.name)
        view = KindView(obj.gvk, type(obj))

        async def fetch() -> Stored | None:
            return Stored(raw) if (raw := await self._fetch(view, target.namespace, target.name)) else None

        async def patch(body: Any, content_type: str, field_manager: str, dry_run: bool) -> bytes:
            chosen: WriteOptions = {**options, "field_manager": field_manager, "dry_run": dry_run}
            force = "true" if content_type == APPLY_PATCH else ""
            return (await self._save("PATCH", target, body, chosen, content_type, force=force)).raw

        replaces = manager_names(replaces) + (reconciliation.field_manager.replaces if reconciliation else ())
        former, key = self._former_field_manager(options), reconciliation.key if reconciliation else None
        steps = Ensuring(wanted, replaces, former, key, dry_run, self._ensured, fetch, patch)
        stored = await self._with_ownership(view, target)
        if not self._surely_selects(view, wanted.body, stored.raw if stored else None):
            self._check_selected(view, await replace(steps, dry_run=True).run(stored))
        subject = self._rest, obj.gvk.group, obj.kind, target.namespace, target.name, wanted.field_manager
        with one_body(
            None if dry_run or reconciliation is None else reconciliation.ensured,
            subject,
            wanted,
            exists=stored is not None,
        ):
            raw = await steps.run(stored)
        if not dry_run:
            self._rely_on(target, raw)
        return reply_for(obj, raw)

    async def create_or_update(
        self, obj: R, mutate: Callable[[R], object], **options: Unpack[WriteOptions]
    ) -> tuple[R, Literal["created", "updated", "unchanged"]]:
        """Read the object that `obj` names (or start from `obj`), let `mutate` edit it, and save any difference.

        Raises `ValueError` if `obj` has no name, as with only `generate_name`.
        Through `manager.client`, raises `WiringError` and writes nothing if the cache's selector would miss the object.
        """
        target = await self._target(obj)
        if not target.name:
            raise ValueError(
                f"create_or_update needs the {obj.kind}'s name to look it up; "
                "with only generate_name, each call would make another one, so use create for that"
            )
        view = KindView(obj.gvk, type(obj))
        raw = await self._current(view, target)
        current = obj.model_copy(deep=True) if raw is None else reply_for(obj, raw)
        if inspect.isawaitable(outcome := mutate(current)):
            await outcome
        if await self._target(current) != target:
            raise ValueError("mutate must not change the object's name or namespace")
        if raw is not None and same(*Edits(current).to_patch("all")):
            self._check_selected(view, raw)
            self._rely_on(target, raw)
            return reply_for(obj, raw), "unchanged"
        version = current.metadata.resource_version
        save = self.create if raw is None else self.patch
        if not self._surely_selects(view, current.to_dict(), None):
            trial: WriteOptions = {**options, "dry_run": True}
            preview = (await save(current, **trial)).to_dict()
            # The status is saved by a write of its own, below.
            if (status := current.to_dict().get("status")) is not None:
                preview["status"] = status
            self._check_selected(view, msgspec.json.encode(preview))
        saved = await save(current, **options)
        if "status" in target.resource.subresources and not self._dry(options):
            saved = await self.patch_status(current, **options)
        if raw is None:
            return saved, "created"
        # The server may find that nothing changes, once it has filled in its defaults.
        return saved, "updated" if self._dry(options) or saved.metadata.resource_version != version else "unchanged"

    @overload
    def watch(
        self, kind: type[R], *, namespace: str = "", labels: Labels = "", fields: Fields = ""
    ) -> "AbstractAsyncContextManager[Changes[R]]": ...
    @overload
    def watch(
        self, kind: GroupVersionKind, *, namespace: str = "", labels: Labels = "", fields: Fields = ""
    ) -> "AbstractAsyncContextManager[Changes[Unstructured]]": ...
    @asynccontextmanager
    async def watch(
        self, kind: Kind, *, namespace: str = "", labels: Labels = "", fields: Fields = ""
    ) -> AsyncIterator[Changes[Any]]:
        """Every object as "ADDED", then each change, straight from the server. Faults are raised, not repaired."""
        view, query = view_of(kind), query_of(labels=labels, fields=fields)
        resource = await self._resource(view.gvk)
        async with follow(
            Collection(self._rest, resource, namespace, str(query.labels), str(query.fields)), view
        ) as it:
            yield it

    async def _current(self, view: KindView, target: Target) -> bytes | None:
        """The whole object, for deciding whether to write it."""
        return await self._fetch(view, target.namespace, target.name)

    async def _with_ownership(self, view: KindView, target: Target) -> Stored | None:
        """The whole object and its `managedFields`."""
        raw = await self._fetch(view, target.namespace, target.name)
        return None if raw is None else Stored(raw)

    def _surely_selects(self, view: KindView, body: dict[str, Any], stored: bytes | None) -> bool:
        """Whether reads will find the object once `body` is merged into it. If not, only a dry run can tell."""
        return True

    def _check_selected(self, view: KindView, raw: bytes) -> None:
        """Raise if reads would not find this object."""

    def _rely_on(self, target: Target, raw: bytes) -> None:
        """The caller counts on this object being there, whether or not it had to be written."""
