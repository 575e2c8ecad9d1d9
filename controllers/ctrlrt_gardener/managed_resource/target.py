"""Reading the target cluster straight from its server. Whatever leads to a write there is read this way."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import anyio
import structlog

import ctrlrt
from ctrlrt.api.meta.v1 import LabelSelector
from ctrlrt_gardener.managed_resource import messages
from ctrlrt_gardener.managed_resource.identity import GroupKind, Ref, is_api_version
from ctrlrt_gardener.managed_resource.trees import Json, ShapeError, map_at

T = TypeVar("T")

EVENT = ctrlrt.GroupVersionKind("", "v1", "Event")


class OutsideNamespaces(ctrlrt.Error):
    """The object is in a namespace that `--target-namespace` leaves out."""


# These errors fail one object, and the pass goes on with the next. A lost Lease ends the pass.
FAILURES = (
    ctrlrt.ApiError,
    ctrlrt.ConfigError,
    ctrlrt.DecodeError,
    ctrlrt.NoKindMatch,
    ctrlrt.TransportError,
    OutsideNamespaces,
    ShapeError,
)

_REQUESTS_AT_ONCE = 8

log = structlog.get_logger()


def gvk_of(ref: Ref) -> ctrlrt.GroupVersionKind:
    if not (is_api_version(ref.api_version) and ref.kind):
        raise ctrlrt.NoKindMatch(f"{ref} names no kind")
    return ctrlrt.GroupVersionKind.parse(ref.api_version, ref.kind)


def selector_of(workload: Json) -> ctrlrt.Selector:
    try:
        return ctrlrt.Selector(LabelSelector.from_dict(map_at(workload, "spec", "selector")))
    except ValueError as error:
        raise ShapeError(f"spec.selector is invalid: {error}") from None


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[None]]) -> None:
    """Make the calls a few at a time. The first error cancels the rest, and is raised without a group."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await action(item)

    try:
        async with anyio.create_task_group() as tasks:
            for _ in range(_REQUESTS_AT_ONCE):
                tasks.start_soon(work)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def read(cluster: ctrlrt.Cluster, ref: Ref) -> ctrlrt.Unstructured | None:
    """Every write follows a read, so refusing one here keeps all writes inside the target's namespaces."""
    reader, kind, namespace = cluster.api_reader, gvk_of(ref), ref.namespace or "default"
    if (
        cluster.namespaces
        and namespace not in cluster.namespaces
        and (await reader.discovery.resource(kind)).namespaced
    ):
        raise OutsideNamespaces(f"--target-namespace does not include {namespace!r}")
    return await reader.find(kind, ref.name, namespace=namespace)


async def read_if_served(cluster: ctrlrt.Cluster, ref: Ref) -> ctrlrt.Unstructured | None:
    """An object counts as missing if its kind is not installed. If only its version is gone, another will do."""
    try:
        return await read(cluster, ref)
    except ctrlrt.NoKindMatch:
        if not (is_api_version(ref.api_version) and ref.kind):
            return None
    served = await served_version(cluster.api_reader.discovery, ref.group_kind)
    return None if served is None else await read(cluster, ref._replace(api_version=served.api_version))


async def served_version(discovery: ctrlrt.Discovery, group_kind: GroupKind) -> ctrlrt.GroupVersionKind | None:
    """None if the kind is not installed. Raises `NoKindMatch` if it is, but all its versions are switched off."""
    if not await discovery.is_installed(*group_kind):
        return None
    try:
        return (await discovery.preferred(*group_kind)).gvk
    except ctrlrt.NoKindMatch:
        group, kind = group_kind
        raise ctrlrt.NoKindMatch(f"{kind} of {group} is installed, but no version of it is served") from None


async def scopes(discovery: ctrlrt.Discovery, refs: Iterable[Ref]) -> dict[GroupKind, bool]:
    """Whether each kind is namespaced. Those that cannot be discovered now are left out."""
    namespaced: dict[GroupKind, bool] = {}
    for ref in {(ref.api_version, ref.kind): ref for ref in refs}.values():
        with suppress(*FAILURES):
            namespaced[ref.group_kind] = (await discovery.resource(gvk_of(ref))).namespaced
    return namespaced


async def warnings_about(reader: ctrlrt.Reader, ref: Ref, clock: ctrlrt.Clock) -> str:
    """A paragraph for a message. It only explains, so failing to read it fails nothing else."""
    about = {"apiVersion": ref.api_version, "kind": ref.kind, "namespace": ref.namespace, "name": ref.name}
    fields = {"type": "Warning"} | {f"involvedObject.{name}": value for name, value in about.items()}
    try:
        events = await reader.list(EVENT, namespace=ref.namespace, fields=fields)
    except FAILURES as error:
        log.warning("Cannot read the Events of an object", object=str(ref), error=str(error))
        return ""
    return messages.describe_events((event.to_dict() for event in events), clock.now())
