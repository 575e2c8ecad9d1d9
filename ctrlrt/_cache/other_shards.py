"""The reads that a sharded informer passes on to the server, since what it lacks may be in another shard."""

from collections.abc import Callable
from dataclasses import replace

from ctrlrt._cache import reading
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.index import Indexer
from ctrlrt._cache.informer import Informer, unserved
from ctrlrt._cache.sharded_partition import ShardedPartition
from ctrlrt._client.listing import Collection
from ctrlrt._client.live import Query
from ctrlrt._client.paths import can_be_name, namespace_for
from ctrlrt._objects.selectors import only_terms
from ctrlrt.errors import DecodeError, NotFound


async def get(informer: Informer, namespace: str, name: str) -> Entry | None:
    """An object that `reading.get` has just failed to find."""
    if informer.resource is None or not can_be_name(name):
        return None
    namespace = namespace_for(informer.resource, namespace)
    partition = informer.partition(namespace)
    if not isinstance(partition, ShardedPartition) or partition.would_hold(namespace, name):
        return None
    if namespace and not can_be_name(namespace):
        return None
    # Unlike a get, a list by name applies the cache's selectors.
    found = await _fetch(informer, partition, partition.collection.only(namespace, name), lambda entry: True)
    return found[0] if found else None


async def select(
    informer: Informer, namespace: str, query: Query | None, index: tuple[object, Indexer, str] | None
) -> tuple[list[Entry], list[tuple[Entry, DecodeError]]]:
    """As `reading.select`. The server applies the query's labels, and those of its fields that every kind supports."""
    namespace, partitions = await reading.partitions_for(informer, namespace)
    entries: list[Entry] = []
    unplaced: list[tuple[Entry, DecodeError]] = []

    def wanted(entry: Entry) -> bool:
        try:
            return index is None or index[2] in index[1](entry)
        except DecodeError as error:
            unplaced.append((entry, error))
            return False

    for partition in partitions if not namespace or can_be_name(namespace) else ():
        assert isinstance(partition, ShardedPartition)
        entries += await _fetch(informer, partition, _narrowed(partition.collection.only(namespace, ""), query), wanted)
    return entries, unplaced


def holds_children(informer: Informer, parent_uid: str) -> bool:
    """Whether no child of this parent can be in a shard that the informer lacks."""
    if informer.division is None:
        return True
    shard = informer.division.shard_of_children(parent_uid)
    return shard is not None and shard in informer.division.lessee.leased and informer.has_loaded(shard)


def _narrowed(collection: Collection, query: Query | None) -> Collection:
    if query is None:
        return collection
    by_name = only_terms(query.fields, lambda path, equal, value: path == "metadata.name")
    return replace(
        collection,
        labels=",".join(filter(None, (collection.labels, str(query.labels)))),
        fields=",".join(filter(None, (collection.fields, str(by_name)))),
    )


async def _fetch(
    informer: Informer, partition: ShardedPartition, collection: Collection, wanted: Callable[[Entry], bool]
) -> list[Entry]:
    try:
        return await partition.fetch(collection, wanted)
    except NotFound:
        # The 404 is about the collection. The reader would take it for the object's.
        raise unserved(informer.gvk) from None
