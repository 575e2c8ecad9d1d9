"""examples/mirror.py beside its peers, measured from outside on a real API server: `python -m e2e.bench.mirror`.

Each run gets a new control plane and has three phases. `converge` starts with every Widget and no ConfigMap, `restart`
starts over settled state with ten Widgets edited, and `churn` edits a fifth of them while it runs.
The exit status is 1 if ctrlrt's medians are over their limits.
"""

import argparse
import contextlib
import http.client
import json
import re
import ssl
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

import ctrlrt
from ctrlrt.testing import ControlPlane
from ctrlrt.testing._processes import ProcessGroup, tail
from e2e.bench.chart import draw
from e2e.bench.widgets import Json, is_mirrored, widget
from e2e.measure import compile_library, in_parallel
from examples import mirror

WIDGETS = "/apis/bench.ctrlrt.dev/v1/namespaces/default/widgets"
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
PEERS = Path(__file__).parent / "peers"
COMMANDS = {
    "bare": [str(PEERS / "bare.py"), "{}"],
    "ctrlrt": [mirror.__file__, "--kubeconfig={}"],
    "ctrlrt-debug": [mirror.__file__, "--kubeconfig={}", "--debug-bind-address=127.0.0.1:0"],
    "kopf": [str(PEERS / "with_kopf.py"), "{}"],
}
_FIGURES = ("cpu_s", "peak_rss_mib", "wall_s", "requests")
#: For a controller and its yardstick, the highest ratio of each phase's figures. They guard against regression.
LIMITS = {
    ("ctrlrt", "bare"): {
        "converge": {"cpu_s": 1.65, "peak_rss_mib": 1.4, "wall_s": 1.4, "requests": 1.02},
        "restart": {"cpu_s": 2.3, "peak_rss_mib": 1.4, "requests": 1.5},
        "churn": {"cpu_s": 1.55, "peak_rss_mib": 1.4, "wall_s": 1.25, "requests": 1.02},
    },
    ("ctrlrt-debug", "ctrlrt"): {"converge": {"cpu_s": 1.15}},
}
_PATIENCE = 1800


class Api:
    """Keeps a connection for each thread, so that filling the cluster does not take longer than the benchmark."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane, self._local = plane, threading.local()
        self._tls = ssl.create_default_context(cafile=plane.ca_file)

    def call(self, method: str, path: str, body: Any = None) -> bytes:
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPSConnection(
                self._plane.server.partition("//")[2], context=self._tls
            )
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._plane.token}", "Content-Type": content_type}
        self._local.connection.request(method, path, json.dumps(body), headers)
        reply = self._local.connection.getresponse()
        content: bytes = reply.read()
        if reply.status >= 300:
            sys.exit(f"{method} {path}: {content[:500]!r}")
        return content

    def requests_served(self) -> int:
        rows = re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", self._plane.request("GET", "/metrics"), re.M)
        return int(sum(float(n) for labels, n in rows if re.search(r'resource="(widgets|configmaps)"', labels)))

    def converged(self) -> bool:
        mirrors = {each["metadata"]["name"]: each for each in self._plane.request("GET", CONFIG_MAPS)["items"]}
        items = self._plane.request("GET", WIDGETS)["items"]
        return all(is_mirrored(item, mirrors.get(item["metadata"]["name"])) for item in items)

    def edit(self, numbers: range, text: str) -> None:
        in_parallel(lambda n: self.call("PATCH", f"{WIDGETS}/w{n:06}", {"spec": {"message": text}}), numbers)


def _cpu(child: psutil.Process) -> float:
    return sum(child.cpu_times()[:4])


def _settle(api: Api, child: psutil.Process, log: Path, began: float, cpu: float, requests: int) -> Json:
    """Wait until it has used next to no CPU for three seconds, and all is right."""
    while True:
        busy_at, used = time.monotonic(), _cpu(child)
        while time.monotonic() - busy_at < 3:
            time.sleep(0.05)
            if child.status() == psutil.STATUS_ZOMBIE or time.monotonic() - began > _PATIENCE:
                sys.exit(f"the controller exited or never converged:\n{tail(log)}")
            if (now := _cpu(child)) - used > 0.05:
                busy_at, used = time.monotonic(), now
        requests += 2
        if api.converged():
            break
    peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())[0]
    return {
        "wall_s": round(busy_at - began, 2),
        "cpu_s": round(_cpu(child) - cpu, 2),
        "peak_rss_mib": round(int(peak) / 1024),
        "requests": api.requests_served() - requests,
    }


def measure(name: str, count: int) -> Iterator[Json]:
    with ControlPlane(garbage_collector=False) as plane:
        api = Api(plane)
        plane.install_crds([ctrlrt.crd_for(mirror.Widget)])
        in_parallel(lambda number: api.call("POST", WIDGETS, widget(number)), range(count))
        command = [sys.executable, *(word.replace("{}", str(plane.kubeconfig)) for word in COMMANDS[name])]

        @contextlib.contextmanager
        def started() -> Iterator[tuple[psutil.Process, Path, Json]]:
            with ProcessGroup() as group:
                requests, began, log = api.requests_served(), time.monotonic(), group.folder / "log"
                child = psutil.Process(group.start(command, log).pid)
                yield child, log, _settle(api, child, log, began, 0, requests)

        with started() as (_, _, figures):
            yield {"phase": "converge", **figures}
        api.edit(range(0, count, max(1, count // 10)), "changed while down")
        with started() as (child, log, figures):
            yield {"phase": "restart", **figures}
            edited = range(0, count, 5)
            before = time.monotonic(), _cpu(child), api.requests_served() + len(edited)
            api.edit(edited, "changed while up")
            yield {"phase": "churn", **_settle(api, child, log, *before)}


def medians(rows: list[Json]) -> dict[str, dict[str, Json]]:
    """By controller and phase."""
    found: dict[str, dict[str, Json]] = {}
    for row in rows:
        alike = [each for each in rows if (each["controller"], each["phase"]) == (row["controller"], row["phase"])]
        figures = {figure: statistics.median(each[figure] for each in alike) for figure in _FIGURES}
        found.setdefault(row["controller"], {})[row["phase"]] = figures
    return found


def report(figures: dict[str, dict[str, Json]]) -> bool:
    """Print the rows for docs/performance.md and the ratios. Returns whether all are within their limits."""
    for name, phases in figures.items():
        converge, restart, churn = phases["converge"], phases["restart"], phases["churn"]
        cells = [each["cpu_s"] for each in (converge, restart, churn)]
        cells += [converge[figure] for figure in ("peak_rss_mib", "requests", "wall_s")]
        print(f"| {name} |", *(f"{cell:,g} |" for cell in cells), file=sys.stderr)
    within = True
    for (name, yardstick), phases in LIMITS.items():
        for phase, limits in phases.items() if figures.keys() >= {name, yardstick} else ():
            for figure, limit in limits.items():
                ratio = figures[name][phase][figure] / figures[yardstick][phase][figure]
                within &= ratio <= limit
                print(f"{name} / {yardstick}  {phase:9}{figure:13}{ratio:5.2f}  (at most {limit})", file=sys.stderr)
    return within


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=COMMANDS, metavar="NAME", help=f"from {', '.join(COMMANDS)}")
    parser.add_argument("--runs", type=int, default=3, help="how often they take turns; kopf is slow and runs once")
    parser.add_argument("--count", type=int, default=10_000, help="the number of Widgets")
    parser.add_argument("--chart", type=Path, help="draw the medians into this SVG file")
    options = parser.parse_args()
    if unknown := set(options.names) - COMMANDS.keys():
        parser.error(f"no controller is named {unknown.pop()}")
    if options.runs < 1 or options.count < 1:
        parser.error("--runs and --count must be at least 1")
    turns = [name for run in range(options.runs) for name in options.names if run == 0 or name != "kopf"]
    compile_library()
    rows = []
    for name in turns:
        for row in measure(name, options.count):
            rows.append({"controller": name, "count": options.count, **row})
            print(json.dumps(rows[-1]), flush=True)
    if options.chart:
        options.chart.write_text(draw(medians(rows), options.count), encoding="utf-8")
    return 0 if report(medians(rows)) else 1


if __name__ == "__main__":
    sys.exit(main())
