"""Python's garbage collector and the allocator, set up for a process that is a manager and nothing else."""

import asyncio
import contextlib
import gc
import sys

#: Seconds between full collections. Python counts only objects, and a few dead ones can hold much memory.
PERIOD = 60.0


def tune_collector(loop: asyncio.AbstractEventLoop) -> None:
    # What exists by now lasts as long as the process, so collections need not walk it again and again.
    gc.freeze()
    # Decoded objects die young and in no cycle. At the default of 700, each running reconcile's are walked in vain.
    gc.set_threshold(50_000)

    def collect() -> None:
        gc.collect()
        _return_free_pages()
        loop.call_later(PERIOD, collect)

    loop.call_later(PERIOD, collect)


def _return_free_pages() -> None:
    """glibc keeps the pages of freed blocks, and each reconnection's TLS buffers touch some more of them."""
    if sys.platform == "linux":
        with contextlib.suppress(
            ImportError, OSError, AttributeError
        ):  # Other C libraries need no such call, and have none.
            import ctypes

            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
