"""Gives memory back to the system after most of a cache has been freed.

Freed memory can always be used again. But the survivors lie scattered over every page, and Python moves no object, so
the process stays as large as it was. Copying them one by one only fills the gaps between them. So all are packed into
a few large buffers and freed, and then made anew, side by side. That frees the pages of the C library's heap.
Python's own allocator returns only whole megabytes, and most of those hold some other object too.
"""

import gc
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ctrlrt._client.listing import BATCH


def compact(tables: Iterable[dict[str, Any]], is_movable: Callable[[Any], bool]) -> None:
    """Replace the tables' keys and values by equal ones. It never yields, so nobody sees a table that is not whole."""
    packed = [(table, _pack(table, is_movable)) for table in tables]
    # A full collection also empties the interpreter's free lists.
    gc.collect()
    for table, buffers in packed:
        buffers.reverse()
        while buffers:
            table.update(pickle.loads(buffers.pop()))
    _trim()


def _pack(table: dict[str, Any], is_movable: Callable[[Any], bool]) -> list[bytes]:
    buffers, names = [], [name for name, value in table.items() if is_movable(value)]
    names.reverse()
    while names:
        batch = [(name := names.pop(), table.pop(name)) for _ in range(min(BATCH, len(names)))]
        buffers.append(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
    # A dict keeps its size until it is cleared.
    staying = table.copy()
    table.clear()
    table.update(staying)
    return buffers


def _trim() -> None:
    """glibc keeps free pages in the middle of its heap until it is asked for them. Other C libraries lack the call."""
    with suppress(ImportError, OSError, AttributeError, TypeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
