"""Adapts reconcilers that take an object rather than a key, and runs their finalizers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer
from ctrlrt._client.client import Client
from ctrlrt._controller.departures import Departures
from ctrlrt._controller.result import Result
from ctrlrt._controller.workers import Reconciler
from ctrlrt._objects.envelope import metadata_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.partial import noting_reads
from ctrlrt._objects.request import Request
from ctrlrt._objects.resource import PartialObjectMetadata
from ctrlrt._objects.selectors import is_label_key
from ctrlrt.errors import ApiError, Conflict, DecodeError, NoKindMatch, NotFound, WiringError

T = TypeVar("T", contravariant=True)

_CLAIM_ATTEMPTS = 6


@dataclass(frozen=True)
class Finalizer(Generic[T]):
    """Saved on the object before any work is done for it, and removed once `cleanup` has returned.

    `cleanup` may run more than once. To keep the finalizer for now, it raises or returns a `requeue_after`.
    An object that does not fit its model is cleaned up too, unless `cleanup` reads one of its broken fields.
    One that leaves the cache's selector keeps the finalizer, and is cleaned up when it is deleted.
    """

    name: str
    cleanup: Callable[[T], Awaitable[Result | None]]

    def __post_init__(self) -> None:
        if "/" not in self.name or not is_label_key(self.name):
            raise WiringError(f"a finalizer's name must look like example.com/cleanup, not {self.name!r}")


def with_object(
    cluster: Cluster,
    view: KindView,
    reconcile: Callable[[Any], Awaitable[Result | None]],
    finalizer: Finalizer[Any] | None,
    departures: Departures | None,
) -> Reconciler[Request]:
    client = cluster.client

    async def by_key(request: Request) -> Result | None:
        try:
            if departures is not None and departures.possible:
                found = await claimed(cluster, view, request, departures)
                if not isinstance(found, tuple):
                    return found
                informer, entry = found
            else:
                informer, entry = await cluster_internals(cluster).reads.entry(view, request.namespace, request.name)
        except NoKindMatch:
            return None
        if entry is None:
            return None
        try:
            obj = informer.decode(view.model, entry)
        except DecodeError as error:
            if metadata_of(entry.raw).deletion_timestamp is None:
                raise
            return (
                None if finalizer is None else await _finalize_unfit(cluster, informer, view, entry, error, finalizer)
            )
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


async def claimed(
    cluster: Cluster, view: KindView, request: Request, departures: Departures
) -> tuple[Informer, Entry | None] | Result | None:
    """The object to work on, once it carries our claim, or else the reconcile's result."""
    for _ in range(_CLAIM_ATTEMPTS):
        informer, entry = await cluster_internals(cluster).reads.entry(view, request.namespace, request.name)
        if entry is None:
            return await departures.find(request)
        if not await departures.needs_claim(entry):
            return informer, entry
        terminating = metadata_of(entry.raw).deletion_timestamp is not None
        if not terminating:
            # An object that does not fit its model raises here: it gets no work, and so no finalizer.
            informer.decode(view.model, entry)
        try:
            await departures.claim(entry)
        except ApiError as error:
            # Admission may allow a terminating object no edit but that of its finalizers. The clean-up is still due.
            if terminating and error.code in (400, 403, 422):
                return informer, entry
            raise
    raise Conflict(
        f"the finalizer of {view.gvk.kind} {request} could not be saved: the object keeps changing, "
        "or a webhook drops annotations under finalizer.ctrlrt.dev",
        code=409,
        reason="Conflict",
    )


async def _finalize(client: Client, obj: Any, finalizer: Finalizer[Any]) -> Result | None:
    if finalizer.name not in obj.metadata.finalizers:
        return None
    result = await finalizer.cleanup(obj)
    if _is_done(result):
        await client.remove_finalizer(obj, finalizer.name)
    return result


async def _finalize_unfit(
    cluster: Cluster, informer: Informer, view: KindView, entry: Entry, error: DecodeError, finalizer: Finalizer[Any]
) -> Result | None:
    """A clean-up that asked for a broken field has not done all its work, even if it caught the error."""
    bare = informer.decode(PartialObjectMetadata, entry)
    if finalizer.name not in bare.metadata.finalizers:
        return None
    obj = informer.decode_partly(view.model, entry)
    with noting_reads() as reads:
        try:
            result = await finalizer.cleanup(obj)
        except Exception:
            if not reads.broken:
                raise
    if reads.broken:
        message = (
            f"The finalizer {finalizer.name} stays, since its clean-up needs {', '.join(sorted(reads.broken))}. "
            f"To finish the deletion, correct {'; '.join(error.problems)}"
        )
        cluster_internals(cluster).informers.warn(view.gvk, entry, "CleanupBlocked", message)
        raise error
    if _is_done(result):
        await cluster.client.remove_finalizer(bare, finalizer.name)
    return result


def _is_done(result: object) -> bool:
    return result is None or (isinstance(result, Result) and result.requeue_after is None)
