"""The client that users hold. Its methods document the verbs, and the modules beside this one carry them out."""

import copy
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

import anyio

from ctrlrt._client import deleting, subresources, upserting, waiting, writing
from ctrlrt._client.deleting import DeleteOptions
from ctrlrt._client.discovery import Discovery
from ctrlrt._client.ensure.memory import Memory
from ctrlrt._client.listing import Collection
from ctrlrt._client.live import LiveReads, ReadSource
from ctrlrt._client.other_servers import naming_wrong_client
from ctrlrt._client.reader import Reader, query_of
from ctrlrt._client.sending import Sender, WriteListener, WriteOptions, checked
from ctrlrt._client.watching import Changes, follow
from ctrlrt._client.writing import Patch
from ctrlrt._config.config import Config, as_config
from ctrlrt._http.rest import Rest
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import R, Resource, Unstructured
from ctrlrt._objects.selectors import Fields, FieldSelector, Labels, Selector
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import NotFound

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager

    from kubernetes_asyncio.client import ApiClient, Configuration


@dataclass(frozen=True)
class ClientParts:
    """What a `Client` is composed of. The cache and the test tools replace some of these."""

    source: ReadSource
    sender: Sender
    ensured: Memory = field(default_factory=Memory)
    #: Whether leaving `async with` closes the connections. A manager closes its client's connections itself.
    owns_connections: bool = True


class Client(Reader):
    """Reads and writes objects.

    `manager.client` reads from the cache. One of your own, `async with Client() as client`, reads from the server.

    Writes return the server's object, and raise an `ApiError` if it refuses or `TransportError` if it does not answer.
    `create` and guarded writes also refresh their argument from the response and keep its unsaved edits, so a second
    write does not conflict. Other writes leave it alone: with a newer resourceVersion, a later write could erase a
    change that it never saw. For the same reason, a status write that finds the rest of the object changed refreshes
    only the status. A refresh replaces nested values instead of editing them, so objects that share one do not change.
    """

    def __init__(self, config: "Config | Configuration | None" = None, **defaults: Unpack[WriteOptions]) -> None:
        rest = Rest(Config.load() if config is None else as_config(config), clock=Clock())
        live = LiveReads(rest, Discovery(rest))
        self._assemble(ClientParts(live, Sender(live, WriteListener(), checked(defaults))))

    def _assemble(self, parts: ClientParts) -> None:
        super().__init__(parts.source)
        self._parts, self._sender = parts, parts.sender

    async def __aenter__(self) -> Self:
        """Leaving the block closes the connections, unless they are a manager's."""
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._parts.owns_connections:
            with anyio.CancelScope(shield=True):
                await self._sender.live.rest.aclose()

    def with_options(self, **defaults: Unpack[WriteOptions]) -> Self:
        """The same client, with other defaults for its writes. Raises `TypeError` for an unknown option."""
        sender = replace(self._sender, defaults={**self._sender.defaults, **checked(defaults)})
        return assemble(copy.copy(self), replace(self._parts, sender=sender))

    def api_client(self) -> "ApiClient":
        """A kubernetes-asyncio client with our credentials, for `async with`.

        Its writes raise `LeaseLost` as this client's do. The cache learns of them only from its watch.
        """
        from ctrlrt._client import bridge  # It imports all of kubernetes-asyncio.

        return bridge.api_client(self._sender.live.rest)

    async def create(self, obj: R, **options: Unpack[WriteOptions]) -> R:
        """Create the object, and refresh `obj` from the response. Raises `AlreadyExists` if the name is taken."""
        return await writing.create(self._sender, obj, options)

    async def update(self, obj: R, **options: Unpack[WriteOptions]) -> R:
        """Replace the object. Raises `Conflict` if it has changed since `obj` was read.

        Untouched values are sent as they were read. Raises `WiringError` if `obj` was read only in part.
        """
        with naming_wrong_client(self._sender.live, obj):
            return await writing.update(self._sender, obj, "", options)

    async def update_status(self, obj: R, **options: Unpack[WriteOptions]) -> R:
        """Replace the status. Raises `Conflict` if somebody else changed the status or replaced the object."""
        with naming_wrong_client(self._sender.live, obj):
            return await writing.update(self._sender, obj, "status", options)

    async def patch(
        self,
        obj: R,
        patch: Patch | None = None,
        *,
        strategic: bool = False,
        guarded: bool = True,
        **options: Unpack[WriteOptions],
    ) -> R:
        """Send what was changed since the object was read, or nothing.

        Or send `patch` instead: a list is a JSON patch, and a dict a merge patch (strategic if asked).
        Unless `guarded` is false, a change by anybody else since the object was read is a `Conflict`.
        """
        with naming_wrong_client(self._sender.live, obj):
            return await writing.patch(self._sender, obj, "", patch, strategic, guarded, options)

    async def patch_status(
        self,
        obj: R,
        patch: Patch | None = None,
        *,
        strategic: bool = False,
        guarded: bool = True,
        **options: Unpack[WriteOptions],
    ) -> R:
        """As `patch`, for the status. Only a change to the status, or a new object of this name, is a `Conflict`."""
        with naming_wrong_client(self._sender.live, obj):
            return await writing.patch(self._sender, obj, "status", patch, strategic, guarded, options)

    async def apply(self, obj: R, *, force: bool = False, **options: Unpack[WriteOptions]) -> R:
        """Server-side apply the fields that are set. Raises `Conflict` if another manager owns one, unless `force`."""
        return await writing.apply(self._sender, obj, "", force, options)

    async def apply_status(self, obj: R, *, force: bool = False, **options: Unpack[WriteOptions]) -> R:
        """As `apply`, for the status."""
        return await writing.apply(self._sender, obj, "status", force, options)

    async def ensure(
        self, obj: R, *, owner: Resource | None = None, replaces: Iterable[str] = (), **options: Unpack[WriteOptions]
    ) -> R:
        """Make the object hold exactly these fields of ours, by a forced apply that is sent only when needed.

        `owner` becomes its controller, and gives it its namespace. Raises `AlreadyOwned` if it has another.
        Raises `WiringError`, and writes nothing, if `owner` was read from another cluster.
        `replaces` names earlier field managers: all their fields become ours, so those that `obj` does not name go.
        Raises `ValueError` if this reconcile has ensured the object with another body, which this one would undo.
        Through `manager.client`, raises `WiringError` and writes nothing if the cache's selector would miss the object.
        """
        return await upserting.ensure(self._sender, self._source, self._parts.ensured, obj, owner, replaces, options)

    async def create_or_update(
        self, obj: R, mutate: Callable[[R], object], **options: Unpack[WriteOptions]
    ) -> tuple[R, Literal["created", "updated", "unchanged"]]:
        """Read the object that `obj` names (or start from `obj`), let `mutate` edit it, and save any difference.

        Raises `ValueError` if `obj` has no name, as with only `generate_name`.
        Through `manager.client`, raises `WiringError` and writes nothing if the cache's selector would miss the object.
        """
        return await upserting.create_or_update(self._sender, self._source, obj, mutate, options)

    @overload
    async def delete(
        self, obj: Resource, /, *, guarded: bool = False, missing_ok: bool = False, **options: Unpack[DeleteOptions]
    ) -> None: ...
    @overload
    async def delete(
        self,
        kind: Kind,
        name: str | Request,
        /,
        *,
        namespace: str = "",
        missing_ok: bool = False,
        **options: Unpack[DeleteOptions],
    ) -> None: ...
    async def delete(
        self,
        subject: Resource | Kind,
        name: str | Request = "",
        /,
        *,
        namespace: str = "",
        guarded: bool = False,
        missing_ok: bool = False,
        **options: Unpack[DeleteOptions],
    ) -> None:
        """Delete an object, or whichever has this name. Raises `NotFound` if there is none, unless `missing_ok`.

        An object that was read is deleted only if its UID still holds the name, and if `guarded`, only if it has
        not changed; otherwise it is a `Conflict`.
        """
        with naming_wrong_client(self._sender.live, subject):
            await deleting.delete(self._sender, subject, name, namespace, guarded, missing_ok, options)

    async def delete_all(
        self,
        kind: Kind,
        *,
        namespace: str = "",
        labels: Labels = "",
        fields: Fields = "",
        everything: bool = False,
        **options: Unpack[DeleteOptions],
    ) -> None:
        """Delete all objects that match. Raises `ValueError` if the selectors are empty, unless `everything`."""
        by_label, by_field = Selector(labels), FieldSelector(fields)
        if by_label.empty and by_field.empty and not everything:
            raise ValueError("delete_all needs a selector that is not empty, or everything=True")
        await deleting.delete_all(self._sender, kind, namespace, by_label, by_field, options)

    async def add_finalizer(self, obj: R, finalizer: str) -> R:
        """Add the finalizer, unless it is there, and touch no other. Raises `NotFound` if the object is gone."""
        return await deleting.edit_finalizers(
            self._sender, obj, lambda names: names if finalizer in names else [*names, finalizer]
        )

    async def remove_finalizer(self, obj: Resource, finalizer: str) -> None:
        """Remove the finalizer, if it and the object are still there, and touch no other."""
        try:
            await deleting.edit_finalizers(
                self._sender, obj, lambda names: [name for name in names if name != finalizer]
            )
        except NotFound:
            return

    async def get_subresource(self, obj: Resource, subresource: str, model: type[R]) -> R:
        """Read a subresource of `obj`, such as "scale", as `model`. Raises `WiringError` if the kind lacks it."""
        return await subresources.get(self._sender, obj, subresource, model)

    async def create_subresource(self, obj: Resource, subresource: str, body: R, **options: Unpack[WriteOptions]) -> R:
        """Post `body` to a subresource. Returns the response, or `body` if that is a Status, as for an eviction."""
        return await subresources.create(self._sender, obj, subresource, body, options)

    async def update_subresource(self, obj: Resource, subresource: str, body: R, **options: Unpack[WriteOptions]) -> R:
        """Replace a subresource of `obj` with `body`. Raises `Conflict` if the resourceVersion of `body` is stale."""
        return await subresources.update(self._sender, obj, subresource, body, options)

    async def patch_subresource(
        self, obj: Resource, subresource: str, model: type[R], patch: Patch, **options: Unpack[WriteOptions]
    ) -> R:
        """Patch a subresource of `obj`, and return it as `model`. A list is a JSON patch, and a dict a merge patch."""
        return await subresources.patch(self._sender, obj, subresource, model, patch, options)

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
        """Yield every object as "ADDED", then each change, from the server. A failed watch raises, with no retry."""
        live, view, query = self._sender.live, view_of(kind), query_of(labels=labels, fields=fields)
        resource = await live.resource(view.gvk)
        collection = Collection(live.rest, resource, namespace, str(query.labels), str(query.fields))
        async with follow(collection, view) as changes:
            yield changes

    async def wait_until(
        self, obj: R, condition: Callable[[R], object] | str | None = None, *, timeout: float = 60
    ) -> R:
        """Watch the object on the server until `ctrlrt.health` calls it ready, and return it as it then is.

        For scripts and tests: a reconciler returns instead, and is woken by its watch. `condition` is something else to
        wait for: a function of the object, or the type of a status condition that must be True for the current spec.
        An `obj` without a UID stands for whichever object has its name, and need not exist yet.

        Raises `WaitTimeout` after `timeout` seconds, and `NotFound` if the object is deleted or replaced.
        Without a `condition`, raises `Unhealthy` as soon as the object has failed or is being deleted.
        """
        return await waiting.wait_until(self._sender.live, obj, condition, timeout)


C = TypeVar("C", bound=Client)


# These two are functions, so that the library can use them without adding to the methods that users see.
def assemble(client: C, parts: ClientParts) -> C:
    """Give a blank or copied client its parts, and return it."""
    client._assemble(parts)  # noqa: SLF001 - the library's one way to set a Client's parts
    return client


def parts_of_client(client: Client) -> ClientParts:
    return client._parts  # noqa: SLF001 - the library's one way to read a Client's parts
