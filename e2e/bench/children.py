"""What examples/mirror_children.py costs, on a real API server: `python -m e2e.bench.children`.

Three operators run, each with a control plane of its own: the example with `--count` parents, the example with a tenth
of that, and examples/mirror.py with a tenth. They work in turns, so a change in the machine's speed reaches all alike.
The exit status is 1 if a limit is missed.
"""

import argparse
import contextlib
import json
import re
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from urllib.request import ProxyHandler, build_opener

import ctrlrt
from ctrlrt.testing import ControlPlane
from ctrlrt.testing._processes import tail
from e2e.bench.mirror import WIDGETS, Api
from e2e.bench.widgets import Json, widget
from e2e.manager import ManagerProcess
from e2e.measure import compile_library, cpu_seconds, in_parallel, wait_until_idle
from examples import mirror, mirror_children

ROUNDS = 3
#: The CPU of a pass among ten times as many parents, as a ratio.
MAX_GROWTH = 1.25

_USER = "operator"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    # That leaves one entry for each request, written as it arrives.
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "users": [_USER]}],
}
_READS = {"get", "list", "watch"}


@dataclass
class Cost:
    """Of one step."""

    parents: int
    cpu_s: float
    reconciles: int
    #: The operator's entries in the server's audit log.
    requests: list[Json]

    @property
    def writes(self) -> int:
        return sum(request["verb"] not in _READS for request in self.requests)

    @property
    def beyond_lists(self) -> int:
        """The number of requests other than discovery, watches, and the pages of one list of each resource."""
        requests = [each for each in self.requests if each["verb"] != "watch" and "continue=" not in each["requestURI"]]
        requests = [each for each in requests if "objectRef" in each]
        return len(requests) - len({each["objectRef"]["resource"] for each in requests if each["verb"] == "list"})

    def __str__(self) -> str:
        verbs = Counter(
            f"{each['verb']} {each['objectRef']['resource']}" if "objectRef" in each else "discovery"
            for each in self.requests
        )
        requests = ", ".join(f"{count} {verb}" for verb, count in sorted(verbs.items()))
        return f"{self.parents:6} parents {self.cpu_s:6.2f} s of CPU {self.reconciles:6} reconciles  {requests}"


class Operator:
    """A running example. Each step returns once the example is idle and every Widget is mirrored."""

    def __init__(self, name: str, count: int, api: Api, manager: ManagerProcess, audit: Iterator[str]) -> None:
        self._name, self._count, self._api, self._manager, self._audit = name, count, api, manager, audit

    def create(self, turn: int) -> Cost:
        numbers = range(turn, self._count, ROUNDS)
        return self._step("create", numbers, lambda number: self._api.call("POST", WIDGETS, widget(number)))

    def edit(self, turn: int, count: int) -> Cost:
        edit = {"spec": {"message": f"edit {turn}"}}
        return self._step("edit", range(count), lambda n: self._api.call("PATCH", f"{WIDGETS}/w{n:06}", edit))

    def restart(self) -> Cost:
        self._manager.stop()
        self._new_requests()
        self._manager.start()
        return self._settle("restart", self._count, 0, 0)

    def _step(self, step: str, numbers: range, write: Callable[[int], object]) -> Cost:
        reconciles = self._reconciles()
        cpu = cpu_seconds(self._manager)
        in_parallel(write, numbers)
        return self._settle(step, len(numbers), cpu, reconciles)

    def _settle(self, step: str, parents: int, cpu: float, reconciles: int) -> Cost:
        # Checking takes long in a large cluster, so it waits for silence. A stalled server can cause that early.
        for _ in range(30):
            wait_until_idle(self._manager, quiet=1)
            used = cpu_seconds(self._manager) - cpu
            if self._reconciles() - reconciles >= parents and self._api.converged():
                cost = Cost(parents, used, self._reconciles() - reconciles, self._new_requests())
                print(f"{self._name:27}{step:8}{cost}", flush=True)
                return cost
        sys.exit(f"{self._name} is idle, but some Widgets are not reconciled:\n{tail(self._manager.log)}")

    def _new_requests(self) -> list[Json]:
        return [json.loads(line) for line in self._audit]

    def _reconciles(self) -> int:
        address = re.findall(r'"address": "(127\.0\.0\.1:\d+)"', self._manager.log.read_text())[-1]
        with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as reply:
            totals = re.findall(r"^controller_runtime_reconcile_total\{.*\} (\S+)$", reply.read().decode(), re.M)
        return int(sum(map(float, totals)))


@contextlib.contextmanager
def running(example: ModuleType, count: int) -> Iterator[Operator]:
    with tempfile.TemporaryDirectory() as folder:
        policy, log = Path(folder, "policy.json"), Path(folder, "audit.log")
        policy.write_text(json.dumps(_AUDIT_POLICY))
        # The size is in MiB, and keeps the log from being rotated.
        flags = [f"--audit-policy-file={policy}", f"--audit-log-path={log}", "--audit-log-maxsize=100000"]
        with ControlPlane(api_server_flags=flags) as plane, log.open(encoding="utf-8") as audit:
            plane.install_crds([ctrlrt.crd_for(example.Widget)])
            kubeconfig = plane.kubeconfig_for(certificate=plane.client_certificate(_USER))
            command = (sys.executable, "-m", example.__name__)
            with ManagerProcess(kubeconfig, "--metrics-bind-address=127.0.0.1:0", command=command) as manager:
                yield Operator(
                    f"{example.__name__.removeprefix('examples.')} of {count:,}", count, Api(plane), manager, audit
                )


def cpu_ratio(rounds: list[dict[Operator, Cost]], operator: Operator, yardstick: Operator) -> float:
    """The median of the rounds' ratios. The kernel counts CPU time in steps of 10 ms, so a tiny run may show none."""
    return round(statistics.median(each[operator].cpu_s / max(each[yardstick].cpu_s, 0.01) for each in rounds), 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="the number of parents in the large cluster")
    count = parser.parse_args().count
    if count < 10 * ROUNDS:
        parser.error(f"--count must be at least {10 * ROUNDS}")
    compile_library()
    with (
        running(mirror_children, count) as large,
        running(mirror_children, count // 10) as small,
        running(mirror, count // 10) as plain,
    ):
        operators = large, small, plain
        creates = [{each: each.create(turn) for each in operators} for turn in range(ROUNDS)]
        edits = [{each: each.edit(turn, count // 20) for each in operators} for turn in range(ROUNDS)]
        restarts = [{each: each.restart() for each in operators}]

    new, restarted = ([turn[each] for turn in rounds for each in (large, small)] for rounds in (creates, restarts))
    parents = sum(cost.parents for cost in new)
    limits = {
        "Reconciles for each new parent": (sum(cost.reconciles for cost in new) / parents, 1),
        "Writes for each new parent": (sum(cost.writes for cost in new) / parents, 2),
        "Writes after a restart": (sum(cost.writes for cost in restarted), 0),
        "Requests beyond the lists after a restart": (sum(cost.beyond_lists for cost in restarted), 0),
        f"CPU of an edit, {count:,} parents over {count // 10:,}": (cpu_ratio(edits, large, small), MAX_GROWTH),
    }
    for what, (value, limit) in limits.items():
        print(f"{what:50}{value:8.5g}  (at most {limit}){'  MISSED' if value > limit else ''}")
    for step, rounds in {"create": creates, "edit": edits, "restart": restarts}.items():
        print(f"{f'CPU to {step}, over examples/mirror.py':50}{cpu_ratio(rounds, small, plain):8.5g}  (the aim is 1)")
    return 0 if all(value <= limit for value, limit in limits.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
