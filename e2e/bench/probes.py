"""The operators that `e2e.bench.scaling` measures. Each runs as a program, prints its figures as JSON and stops."""

import asyncio
import json
import random
import re
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal

import psutil
from pydantic import BaseModel

import ctrlrt
from ctrlrt.api.core.v1 import Pod
from examples.mirror import Widget


class Settings(BaseModel):
    probe: Literal["growth", "pods", "pod-metadata", "latency"]
    count: int


def setup(manager: ctrlrt.Manager, settings: Settings) -> None:
    remaining, delays, done = settings.count, list[float](), asyncio.Event()
    stalls, worked = [0.0], set[str]()

    async def count(_: ctrlrt.Request) -> None:
        nonlocal remaining
        if (remaining := remaining - 1) == 0:
            done.set()

    async def work(widget: Widget) -> None:
        """A millisecond of CPU and one of waiting, so that 10,000 keys are a backlog of over ten seconds."""
        if sent := widget.metadata.annotations.get("sent"):
            delays.append(time.monotonic() - float(sent))
        busy_until = time.monotonic() + 0.001
        while time.monotonic() < busy_until:
            pass
        await asyncio.sleep(0.001)
        worked.add(widget.metadata.name)
        if len(worked) == settings.count:
            done.set()

    def tick(due: float) -> None:
        """The longest time between two ticks, which no stall can exceed."""
        stalls[0] = max(stalls[0], time.monotonic() - due + 0.02)
        asyncio.get_running_loop().call_later(0.02, tick, time.monotonic() + 0.02)

    async def report() -> None:
        await done.wait()
        process = psutil.Process()
        figures: dict[str, Any] = {"cpu_s": time.process_time(), "rss": process.memory_info().rss, "stall_s": stalls[0]}
        figures["peak"] = 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
        if settings.probe == "growth":
            figures |= await _look_ups(manager.client, settings.count)
        if settings.probe == "latency":
            figures |= {"edits": len(delays), "p99_s": statistics.quantiles(delays, n=100)[98]}
        print(json.dumps(figures))
        manager.stop()

    async def begin() -> None:
        """The list is asked for only now, so that the ticks see all of it."""
        tick(time.monotonic())
        if settings.probe == "latency":
            manager.controller(Widget, workers=16).complete_with_object(work)
        elif settings.probe == "pod-metadata":
            manager.controller(Pod, metadata_only=True).complete(count)
        else:
            manager.controller(Widget if settings.probe == "growth" else Pod).complete(count)

    manager.on_start(begin)
    manager.add(report)
    if settings.probe == "growth":
        manager.on_start(lambda: _add_index(manager))


async def _add_index(manager: ctrlrt.Manager) -> None:
    manager.cache.add_index(Widget, "message", lambda widget: [widget.spec.message])


async def _look_ups(client: ctrlrt.Client, count: int) -> dict[str, float]:
    numbers = random.Random(0).choices(range(count), k=5000)
    reads: dict[str, Callable[[int], Awaitable[object]]] = {
        "get_us": lambda number: client.get(Widget, f"w{number:06}", namespace="default"),
        "index_us": lambda number: client.list(Widget, index=("message", f"hello {number}")),
    }
    figures = {}
    for name, read in reads.items():
        rounds = []
        for _ in range(4):
            began = time.process_time()
            for number in numbers:
                assert await read(number)
            await asyncio.sleep(0)
            rounds.append((time.process_time() - began) / len(numbers) * 1e6)
        figures[name] = min(rounds)
    return figures


if __name__ == "__main__":
    ctrlrt.run(setup)
