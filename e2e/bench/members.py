"""What member clusters cost, and what silent ones do to the rest: `python -m e2e.bench.members`.

Each member is a namespace of one real API server, behind a loopback proxy of its own, and joins through a Secret. The
operators that are compared run at the same time. The exit status is 1 if a limit is missed.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import math
import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from yarl import URL

from ctrlrt.testing import ControlPlane, FaultProxy, eventually
from ctrlrt.testing._exchange import Exchange
from e2e.bench.member_operator import POLL_SECONDS, POLLED
from e2e.bench.mirror import Api
from e2e.manager import ManagerProcess
from e2e.measure import Figure, compile_library, exact_cpu_seconds, in_parallel, memory_mib, report

MAX_GROWTH, MAX_SLOWDOWN = 11, 2

_OBJECTS = [f"item-{number}" for number in range(10)]
_EDITS_A_SECOND = 10
# Finding out that a member is silent must fit in this time, so it is judged apart from what follows.
_ONSET_SECONDS = 10
_PATIENCE = 300


class Member(FaultProxy):
    """Its namespace is all that it has, so that no member pays for the objects of another."""

    def __init__(self, plane: ControlPlane, namespace: str) -> None:
        super().__init__(plane)
        self.namespace, self.config_maps = namespace, f"/api/v1/namespaces/{namespace}/configmaps"

    async def _relay(self, exchange: Exchange, url: URL) -> None:
        everywhere = url.path == "/api/v1/configmaps"
        await super()._relay(exchange, url.with_path(self.config_maps).with_query(url.query) if everywhere else url)


class Edit(NamedTuple):
    namespace: str
    name: str
    number: int
    at: float


class Operator:
    def __init__(self, api: Api, manager: ManagerProcess, members: Sequence[Member]) -> None:
        self._api, self._manager, self.members, self.pid = api, manager, members, manager.processes[0].pid

    def reconciles(self) -> dict[tuple[str, str], list[Edit]]:
        """For each object, which edit each of its reconciles saw, and when."""
        self._manager.check_running()
        found = defaultdict(list)
        for text in self._manager.log.read_text().split("\n")[:-1]:
            if '"reconciled"' in text:
                line = json.loads(text)
                seen = Edit(line["namespace"], line["name"], line["edit"], line["at"])
                found[seen.namespace, seen.name].append(seen)
        return found

    def edit(self, member: Member, name: str, number: int) -> Edit:
        edit = Edit(member.namespace, name, number, time.monotonic())
        self._api.call("PATCH", f"{member.config_maps}/{name}", {"data": {"edit": str(number)}})
        return edit

    def delays(self, edits: Iterable[Edit]) -> list[float]:
        """The milliseconds from sending each edit until a reconcile saw it or a later one. Infinite if none has."""
        reconciles = self.reconciles()

        def seen_at(edit: Edit) -> float:
            moments = (each.at for each in reconciles[edit.namespace, edit.name] if each.number >= edit.number)
            return min(moments, default=math.inf)

        return [(seen_at(edit) - edit.at) * 1000 for edit in edits]


@contextlib.asynccontextmanager
async def operator(plane: ControlPlane, fleet: str, members: Sequence[Member]) -> AsyncIterator[Operator]:
    """Runs once it has reconciled every object of its members."""
    api = Api(plane)

    def register(member: Member) -> None:
        metadata = {"name": f"{fleet}-{member.namespace}", "labels": {"fleet": fleet}}
        secret = {"metadata": metadata, "stringData": {"kubeconfig": member.kubeconfig.read_text()}}
        api.call("POST", "/api/v1/namespaces/default/secrets", secret)

    await asyncio.to_thread(in_parallel, register, members)
    command = (sys.executable, "-m", "e2e.bench.member_operator")
    manager = ManagerProcess(plane.kubeconfig, f"--fleet={fleet}", "--log-format=json", command=command)
    with contextlib.ExitStack() as stack:
        running = Operator(api, await asyncio.to_thread(stack.enter_context, manager), members)
        await eventually(lambda: len(running.reconciles()) == len(members) * len(_OBJECTS), timeout=_PATIENCE)
        yield running


async def growth(plane: ControlPlane, members: Sequence[Member], seconds: float) -> list[Figure]:
    counts = 0, len(members) // 10, len(members)
    async with contextlib.AsyncExitStack() as stack:
        pids = [(await stack.enter_async_context(operator(plane, f"of-{n}", members[:n]))).pid for n in counts]
        await asyncio.sleep(3)
        before = list(map(exact_cpu_seconds, pids))
        await asyncio.sleep(seconds)
        idle = [(exact_cpu_seconds(pid) - cpu) / seconds * 60_000 for pid, cpu in zip(pids, before, strict=True)]
        sizes = list(map(memory_mib, pids))
    figures: list[Figure] = []
    for title, (empty, small, large) in (("MiB", sizes), ("Idle milliseconds of CPU a minute", idle)):
        figures += [
            (f"{title}, without members", empty, None),
            (f"  above that, with {counts[1]}", small - empty, None),
            (f"  above that, with {counts[2]}", large - empty, None),
            ("  for each further member", (large - small) / (counts[2] - counts[1]), None),
            # Where noise hides what the few cost, nothing has been shown.
            ("  their ratio", (large - empty) / (small - empty) if small > empty else math.inf, MAX_GROWTH),
        ]
    return figures


async def silence(plane: ControlPlane, members: Sequence[Member], seconds: float) -> list[Figure]:
    """Two operators have half of the members each, and are sent edits in turns, at a rate that no delay lowers."""
    api, half = Api(plane), len(members) // 2
    async with operator(plane, "well", members[:half]) as well, operator(plane, "ill", members[half:]) as ill:
        for member in members:
            await asyncio.to_thread(api.call, "POST", member.config_maps, {"metadata": {"name": POLLED}})
            await asyncio.sleep(POLL_SECONDS / len(members))
        await asyncio.sleep(POLL_SECONDS)
        for member in ill.members[::3]:
            member.when().silence()
        edits: dict[Operator, list[Edit]] = {well: [], ill: []}
        targets = itertools.cycle(itertools.product(_OBJECTS, [n for n in range(half) if n % 3]))
        due = time.monotonic()
        for number, (name, position) in enumerate(itertools.islice(targets, round(seconds * _EDITS_A_SECOND)), 1):
            for each, sent in edits.items():
                await asyncio.sleep((due := due + 0.5 / _EDITS_A_SECOND) - time.monotonic())
                sent.append(await asyncio.to_thread(each.edit, each.members[position], name, number))
        await eventually(lambda: all(math.inf not in each.delays(edits[each]) for each in edits), timeout=_PATIENCE)
        delays = well.delays(edits[well]), ill.delays(edits[ill])
        if unasked := [each.namespace for each in ill.members[::3] if not _was_asked_in_vain(each)]:
            sys.exit(f"the operator never waited for these silent members: {unasked}")
    onset = _ONSET_SECONDS * _EDITS_A_SECOND
    return [
        *_compare(f"The first {_ONSET_SECONDS} s", delays[0][:onset], delays[1][:onset]),
        *_compare("After that", delays[0][onset:], delays[1][onset:]),
    ]


def _was_asked_in_vain(member: Member) -> bool:
    return any(request.status is None for request in member.requests if not request.watch)


def _compare(period: str, well: list[float], ill: list[float]) -> Iterable[Figure]:
    def ninetieth(delays: list[float]) -> float:
        return statistics.quantiles(delays, n=10)[8]

    yield f"{period}: median ms from an edit to its reconcile, with none silent", statistics.median(well), None
    yield "  with a third silent, as a ratio", statistics.median(ill) / statistics.median(well), MAX_SLOWDOWN
    yield "  the same ratio at the 90th percentile", ninetieth(ill) / ninetieth(well), MAX_SLOWDOWN
    yield "  the longest ms, with none silent", max(well), None
    yield "  the longest ms, with a third silent", max(ill), None


async def run(plane: ControlPlane, count: int, idle: float, among: int, editing: float) -> bool:
    """Returns whether a limit was missed."""
    api = Api(plane)

    def fill(member: Member) -> None:
        api.call("POST", "/api/v1/namespaces", {"metadata": {"name": member.namespace}})
        for name in _OBJECTS:
            api.call("POST", member.config_maps, {"metadata": {"name": name}, "data": {"edit": "0"}})

    async with contextlib.AsyncExitStack() as stack:
        names = (f"member-{number}" for number in range(max(count, 2 * among)))
        members = [await stack.enter_async_context(Member(plane, name)) for name in names]
        await asyncio.to_thread(in_parallel, fill, members)
        missed = list(map(report, await growth(plane, members[:count], idle)))
        missed += map(report, await silence(plane, members[: 2 * among], editing))
    return any(missed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=200, help="they are compared with a tenth as many")
    parser.add_argument("--idle-seconds", type=float, default=120, help="for how long idle CPU is measured")
    parser.add_argument("--among", type=int, default=60, help="the members of which a third fall silent")
    parser.add_argument("--editing-seconds", type=float, default=30, help="for how long edits are sent")
    options = parser.parse_args()
    if options.members < 10 or options.members % 10 or options.among < 3 or options.among % 3:
        parser.error("--members must be a positive multiple of 10, and --among of 3")
    if not (options.idle_seconds > 0 and options.editing_seconds > _ONSET_SECONDS + 1):
        parser.error(f"--idle-seconds must be above 0, and --editing-seconds above {_ONSET_SECONDS + 1}")
    # The proxies need several sockets each.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    compile_library()
    with ControlPlane() as plane:
        sizes = options.members, options.idle_seconds, options.among, options.editing_seconds
        return int(asyncio.run(run(plane, *sizes)))


if __name__ == "__main__":
    sys.exit(main())
