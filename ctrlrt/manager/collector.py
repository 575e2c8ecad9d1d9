"""Python's garbage collector, set up for a process that is a manager and nothing else."""

import asyncio
import gc

#: Seconds between full collections, as in Go. Python counts only objects, and a few dead ones can hold much memory.
PERIOD = 120.0


def tune_collector(loop: asyncio.AbstractEventLoop) -> None:
    # What exists by now lasts as long as the process, so collections need not walk it again and again.
    gc.freeze()
    # Decoded objects die young and in no cycle. At the default of 700, each running reconcile's are walked in vain.
    gc.set_threshold(50_000)

    def collect() -> None:
        gc.collect()
        loop.call_later(PERIOD, collect)

    loop.call_later(PERIOD, collect)
