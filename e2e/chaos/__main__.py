"""The soak test: `make soak`, or `python -m e2e.chaos [--minutes 20] [--seed N] [SUITE ...]`.

The suites run side by side. For a third of the time, two replicas suffer every fault, signals and restores included.
For the rest, one process suffers the network's faults, and its memory, tasks and sockets must stay flat.
In the suite churn, member clusters, namespaces and sharded replicas come and go instead, around one measured process.
"""

import argparse
import secrets
import sys
import time
from collections import Counter
from collections.abc import Awaitable
from functools import partial
from statistics import median
from typing import NamedTuple

import anyio
import psutil
from anyio.to_thread import run_sync

from ctrlrt.errors import Error
from e2e.chaos.churn.run import CHURN, open_churn
from e2e.chaos.faults import NETWORK, SIGNALS
from e2e.chaos.replica import Replica
from e2e.chaos.run import SUITES, open_run
from e2e.chaos.upsets import UPSETS

# Long enough for watches to count as recovered, so that backoffs do not grow from round to round.
_CALM = 12
# Usage is measured at rest, once pooled connections have closed: under load and faults it swings too much.
_REST = 9
_ALL = [*SUITES, CHURN]


class Usage(NamedTuple):
    memory_mib: float
    tasks: float
    sockets: float


#: How much the median may grow from the second quarter of the measurement to the last. The first is for warming up.
ALLOWED = Usage(memory_mib=3, tasks=5, sockets=8)


def usage_of(replica: Replica) -> Usage:
    if not replica.alive:
        raise Error(f"the measured process exited: {replica.lines()[-1]}")
    process = psutil.Process(replica.process.pid)
    tasks = replica.metrics()["ctrlrt_event_loop_tasks"]
    return Usage(process.memory_info().rss / 2**20, tasks, len(process.net_connections("all")))


def judge(samples: list[Usage]) -> tuple[list[str], bool]:
    """A line for each measure, and whether all are flat."""
    size = len(samples) / 4
    quarters = [
        Usage(*map(median, zip(*samples[round(n * size) : round((n + 1) * size)], strict=True))) for n in range(4)
    ]
    lines, flat = [], True
    for name, allowed, medians in zip(Usage._fields, ALLOWED, zip(*quarters, strict=True), strict=True):
        growth = medians[3] - medians[1]
        flat &= growth <= allowed
        figures = " ".join(f"{each:7.1f}" for each in medians)
        lines.append(f"{name:<11}{figures}   {growth:+.1f} of {allowed:+g}: {'flat' if growth <= allowed else 'GROWS'}")
    return lines, flat


async def play_round(suite: str, playing: Awaitable[None], counts: Counter[str]) -> None:
    began = time.monotonic()
    await playing
    so_far = ", ".join(f"{counts[name]} {name}" for name in ("rounds", "edits", "writes", "processes"))
    print(f"{suite}: settled after {time.monotonic() - began:.0f} s; so far {so_far}", flush=True)


async def soak_faults(suite: str, seed: int, seconds: float) -> tuple[Counter[str], list[Usage]]:
    samples: list[Usage] = []
    began = time.monotonic()
    async with open_run(suite, seed) as run:
        async with run.running(2, lasting_lease=False):
            while not run.counts["rounds"] or time.monotonic() < began + seconds / 3:
                await play_round(suite, run.round([*NETWORK, *SIGNALS, *UPSETS], _CALM), run.counts)
        async with run.running(1, lasting_lease=True):
            (measured,) = run.replicas
            while len(samples) < 4 or time.monotonic() < began + seconds:
                await play_round(suite, run.round(list(NETWORK), _CALM), run.counts)
                await anyio.sleep(_REST)
                samples.append(await run_sync(usage_of, measured))
            await run.clear()
    return run.counts, samples


async def soak_churn(seed: int, seconds: float) -> tuple[Counter[str], list[Usage]]:
    samples: list[Usage] = []
    began = time.monotonic()
    async with open_churn(seed, lasting_lease=False) as churn:
        while len(samples) < 4 or time.monotonic() < began + seconds:
            await play_round(CHURN, churn.round(network=churn.counts["rounds"] % 2 == 1), churn.counts)
            await anyio.sleep(_REST)
            samples.append(await run_sync(usage_of, churn.replicas.survivor))
        await churn.clear()
    return churn.counts, samples


async def soak(suite: str, seed: int, seconds: float, failed: list[str]) -> None:
    counts, samples = await (soak_churn(seed, seconds) if suite == CHURN else soak_faults(suite, seed, seconds))
    lines, flat = judge(samples)
    print(f"{suite}: nothing is left. {dict(counts)}\nMedians by quarter:", *lines, sep="\n", flush=True)
    if not flat:
        failed.append(suite)


async def soak_all(suites: list[str], seed: int, seconds: float) -> list[str]:
    failed: list[str] = []
    async with anyio.create_task_group() as tasks:
        for suite in suites:
            tasks.start_soon(soak, suite, seed, seconds, failed)
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(_ALL)}; by default all of them")
    parser.add_argument("--minutes", type=float, default=20, help="it lasts four rounds at least")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    options = parser.parse_args()
    if unknown := set(options.suites) - set(_ALL):
        parser.error(f"no suite is named {unknown.pop()}")
    print(f"--seed={options.seed}", flush=True)
    suites = list(dict.fromkeys(options.suites or _ALL))
    return bool(anyio.run(partial(soak_all, suites, options.seed, options.minutes * 60)))


if __name__ == "__main__":
    sys.exit(main())
