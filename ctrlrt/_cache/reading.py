"""Reads an informer's entries, once its first list is in and the keys that are in doubt have been read again."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import NoReturn

import anyio.lowlevel

from ctrlrt._cache.entry import Entry
from ctrlrt._cache.index import Index, Indexer
from ctrlrt._cache.informer import Informer, obstacle, unserved
from ctrlrt._cache.partition import Partition
from ctrlrt._cache.reflector import Reflector
from ctrlrt._client.listing import BATCH
from ctrlrt._client.paths import namespace_for
from ctrlrt._telemetry.tasks import side_by_side
from ctrlrt.errors import DecodeError, NotFound


class Stopped(Exception):
    """The informer was removed while a reader waited for it."""


async def get(informer: Informer, namespace: str, name: str) -> Entry | None:
    """The entry of one object, or None if it does not exist."""
    if not _can_read(informer, namespace):
        await _until_readable(informer, namespace)
    assert informer.resource is not None
    namespace = namespace_for(informer.resource, namespace)
    partition = informer.partition(namespace) or _refuse(informer, namespace)
    if partition.doubts:
        await _settle(informer, partition, namespace, name)
        await _until_readable(informer, namespace)
    return partition.store.get(namespace, name)


async def select(
    informer: Informer, namespace: str, index: tuple[object, Indexer, str] | None
) -> tuple[list[Entry], list[tuple[Entry, DecodeError]]]:
    """The entries of a namespace or of all, narrowed by an index if given, and those that it could not place."""
    namespace, partitions = await partitions_for(informer, namespace)
    if doubted := [partial(_settle, informer, partition, namespace) for partition in partitions if partition.doubts]:
        await side_by_side(doubted)
    entries: list[Entry] = []
    unplaced: list[tuple[Entry, DecodeError]] = []
    for partition in partitions:
        store = partition.store
        if index is None:
            await _until_readable(informer, namespace)
            entries += store.entries(namespace)
            continue
        current = await _current_index(informer, partition, *index[:2])
        keys = (key for key in current.keys(index[2]) if namespace in ("", key[0]))
        entries += filter(None, (store.get(*key) for key in keys))
        for key, error in current.invalid.items():
            if namespace in ("", key[0]) and (entry := store.get(*key)):
                unplaced.append((entry, copy.copy(error)))
    return entries, unplaced


async def partitions_for(informer: Informer, namespace: str) -> tuple[str, list[Partition]]:
    """The namespace that a list is of, which is none for a cluster-scoped kind, and the partitions that cover it."""
    await _until_readable(informer, namespace)
    assert informer.resource is not None
    if not (namespace and informer.resource.namespaced):
        return "", informer.partitions
    return namespace, [informer.partition(namespace) or _refuse(informer, namespace)]


def _needed_for(informer: Informer, namespace: str) -> Iterable[Reflector]:
    """The reflectors that a read waits for. One across namespaces needs them all, so that it misses nothing."""
    if reflector := informer.reflectors.get(namespace):
        return (reflector,)
    # A namespace outside the cache needs none: it is refused.
    return () if namespace and "" not in informer.reflectors else informer.reflectors.values()


def _can_read(informer: Informer, namespace: str) -> bool:
    if not informer.following or informer.stopped:
        return False
    return all(reflector.readable for reflector in _needed_for(informer, namespace))


async def _until_readable(informer: Informer, namespace: str) -> None:
    """Before the first list, a failure is raised rather than waited out: a missing permission must not hang."""
    while not _can_read(informer, namespace):
        if informer.stopped:
            raise Stopped
        if failure := informer.missing or next(filter(None, map(obstacle, _needed_for(informer, namespace))), None):
            raise unserved(informer.gvk) if isinstance(failure, NotFound) else copy.copy(failure)
        await informer.changed()


async def _settle(informer: Informer, partition: Partition, namespace: str, name: str = "") -> None:
    try:
        await partition.settle(namespace, name)
    except NotFound:
        # The 404 is about the collection. The reader would take it for the object's.
        raise unserved(informer.gvk) from None


async def _current_index(informer: Informer, partition: Partition, name: object, indexer: Indexer) -> Index:
    while True:
        await _until_readable(informer, partition.collection.namespace)
        index = partition.store.index(name, indexer)
        index.work_in(BATCH)
        if not index.pending:
            return index
        await anyio.lowlevel.checkpoint()


def _refuse(informer: Informer, namespace: str) -> NoReturn:
    raise informer.scope.refusal(informer.gvk.kind, namespace)
