"""A plug-in that answers SIGUSR1 with a note of what its process holds, even if the library has lost track of it."""

import asyncio
import ctypes
import gc
import signal
from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

import anyio

import ctrlrt
from ctrlrt._cache.entry import Entry
from ctrlrt._cache.informer import Informer
from ctrlrt._cache.partition import Partition
from ctrlrt._cache.reflector import Reflector
from ctrlrt._clusters.member import Member, MemberInternals
from e2e.chaos.churn.journal import Journal, Settings

_COUNTED = (Member, MemberInternals, Informer, Reflector, Partition)
_BATCH = 1000


class Census(TypedDict):
    #: How many there are of each name.
    tasks: dict[str, int]
    #: How many there are of each class.
    objects: dict[str, int]
    #: The `NAMESPACE/NAME` of each cached object.
    entries: list[str]


def take_census() -> Census:
    gc.collect()
    objects, entries = Counter[str](), set[str]()
    for each in _with_untracked(gc.get_objects()):
        if isinstance(each, Entry):
            entries.add(f"{each.namespace}/{each.name}")
        elif isinstance(each, _COUNTED):
            objects[type(each).__name__] += 1
    tasks = Counter(task.get_name().rstrip("0123456789") for task in asyncio.all_tasks())
    return Census(tasks=tasks, objects=objects, entries=sorted(entries))


def surplus(census: Census, earlier: Census) -> list[str]:
    """What there is now and was not then."""
    tasks = Counter(census["tasks"]) - Counter(earlier["tasks"])
    objects = Counter(census["objects"]) - Counter(earlier["objects"])
    return [
        *(f"{count} more tasks {name}" for name, count in tasks.items()),
        *(f"{count} more {name} objects" for name, count in objects.items()),
        *(f"an entry for {entry}" for entry in census["entries"] if entry not in earlier["entries"]),
    ]


def _with_untracked(objects: list[object]) -> Iterator[object]:
    """The collector lists neither an `Entry` nor a dict or tuple of them. Those may be given more than once."""
    # In batches, so that the census itself does not swell the process.
    for start in range(0, len(objects), _BATCH):
        yield from (batch := objects[start : start + _BATCH])
        untracked = (each for each in gc.get_referents(*batch) if not gc.is_tracked(each))
        yield from _with_untracked([each for each in untracked if isinstance(each, (Entry, dict, tuple))])


def _return_free_pages() -> None:
    """glibc keeps the freed buffers of closed connections resident, and the soak would take those for a leak."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    async def answer() -> None:
        with anyio.open_signal_receiver(signal.SIGUSR1) as signals:
            async for _ in signals:
                Journal(settings.journal).note("census", detail=take_census())
                _return_free_pages()

    manager.add(answer, needs_lease=False)
