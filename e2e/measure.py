"""Measures a manager process from outside, for the scale benchmarks. Linux only."""

import compileall
import contextlib
import ctypes
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeVar

import psutil

import ctrlrt
from e2e.cluster import Cluster
from e2e.manager import ManagerProcess

T = TypeVar("T")
#: What was measured, its value, and its limit if it has one.
Figure = tuple[str, float, float | None]

_WRITE_VERBS = {"POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"}
# What the API server itself keeps writing.
_HOUSEKEEPING = {"leases"}
_IDLE_CPU_SECONDS = 0.05


def compile_library() -> None:
    """As pip does for every package that it installs. Without this, a checkout may be compiled anew at each start."""
    compileall.compile_dir(Path(ctrlrt.__file__).parent, quiet=1)


def in_parallel(action: Callable[[T], object], items: Iterable[T]) -> None:
    """For filling a cluster quickly."""
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(action, items))


def cpu_seconds(manager: ManagerProcess) -> float:
    """User and system time since it started, with that of its children, running or ended."""
    return _total(manager, lambda process: sum(process.cpu_times()[:4]))


def exact_cpu_seconds(pid: int) -> float:
    """Of one process, to the nanosecond. `cpu_seconds` moves in steps of 10 ms, too coarse for an idle one."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, f"the process {pid} has no CPU clock")
    return time.clock_gettime(clock.value)


def memory_mib(pid: int, field: Literal["VmRSS", "VmHWM"] = "VmRSS") -> float:
    """What one process has resident, now or at its peak. One that has just exited has nothing."""
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def report(figure: Figure) -> bool:
    """Print it. Returns whether it is over its limit."""
    title, value, limit = figure
    over = limit is not None and not value <= limit
    print(f"{title:84}{value:9.2f}" + ("" if limit is None else f"  (at most {limit:g}{': OVER' * over})"), flush=True)
    return over


def peak_rss_mib(manager: ManagerProcess) -> float:
    """The sum of the peaks of it and its running children."""
    return _total(manager, lambda process: memory_mib(process.pid, "VmHWM"))


def wait_until_idle(manager: ManagerProcess, quiet: float = 3, timeout: float = 1800) -> float:
    """Wait until it has used next to no CPU for `quiet` seconds. Returns the `time.monotonic()` of its last work."""
    began = busy_at = time.monotonic()
    used = cpu_seconds(manager)
    while time.monotonic() - busy_at < quiet:
        if busy_at - began > timeout:
            raise TimeoutError(f"the manager is still busy after {timeout:g} s")
        time.sleep(0.1)
        if (now := cpu_seconds(manager)) - used > _IDLE_CPU_SECONDS:
            busy_at, used = time.monotonic(), now
    return busy_at


def write_requests(cluster: Cluster, *resources: str) -> int:
    """Everybody's write requests so far, refused and no-op ones too, for these plural names or for all but Leases."""
    count = 0.0
    for text, value in re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", cluster.request("GET", "/metrics"), re.M):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
        wanted = labels["resource"] in resources if resources else labels["resource"] not in _HOUSEKEEPING
        if wanted and labels["verb"] in _WRITE_VERBS:
            count += float(value)
    return int(count)


def _total(manager: ManagerProcess, measure: Callable[[psutil.Process], float]) -> float:
    manager.check_running()
    total = 0.0
    for replica in (psutil.Process(process.pid) for process in manager.processes):
        for process in (replica, *replica.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                total += measure(process)
    return total
