"""Reconcilers that take the object rather than its key, and clean-up that always gets its turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ctrlrt.client.client import Client
from ctrlrt.controller.result import Result
from ctrlrt.controller.workers import Reconciler
from ctrlrt.errors import NoKindMatch, NotFound, WiringError
from ctrlrt.objects.form import Form
from ctrlrt.objects.request import Request
from ctrlrt.objects.selectors import is_label_key

T = TypeVar("T", contravariant=True)


@dataclass(frozen=True)
class Finalizer(Generic[T]):
    """Saved on the object before any work is done for it, and removed once `cleanup` has returned.

    `cleanup` may run more than once. To keep the finalizer for now, it raises or returns a `requeue_after`.
    """

    name: str
    cleanup: Callable[[T], Awaitable[Result | None]]

    def __post_init__(self) -> None:
        if "/" not in self.name or not is_label_key(self.name):
            raise WiringError(f"a finalizer's name looks like example.com/cleanup, not {self.name!r}")


def with_object(
    client: Client,
    form: Form,
    reconcile: Callable[[Any], Awaitable[Result | None]],
    finalizer: Finalizer[Any] | None,
) -> Reconciler[Request]:
    async def by_key(request: Request) -> Result | None:
        try:
            obj = await client._find(form, request.namespace, request.name)
        except NoKindMatch:
            return None
        if obj is None:
            return None
        if obj.metadata.deletion_timestamp is not None:
            return None if finalizer is None else await _finalize(client, obj, finalizer)
        if finalizer is not None and finalizer.name not in obj.metadata.finalizers:
            try:
                obj = await client.add_finalizer(obj, finalizer.name)
            except NotFound:
                return None
            if obj.metadata.deletion_timestamp is not None:
                return await _finalize(client, obj, finalizer)
        return await reconcile(obj)

    return by_key


async def _finalize(client: Client, obj: Any, finalizer: Finalizer[Any]) -> Result | None:
    if finalizer.name not in obj.metadata.finalizers:
        return None
    result = await finalizer.cleanup(obj)
    if result is None or (isinstance(result, Result) and result.requeue_after is None):
        await client.remove_finalizer(obj, finalizer.name)
    return result
