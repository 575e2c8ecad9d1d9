"""The CPU time of a typical Lua call, in the manager and its worker together: `python -m e2e.bench.lua`.

It needs no cluster. The exit status is 1 if a call costs more than the budget.
"""

import argparse
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
import psutil

from ctrlrt import Clock
from ctrlrt_karmada.interpreter import InterpreterBusy, scripts
from ctrlrt_karmada.interpreter.lanes import Lanes
from ctrlrt_karmada.interpreter.lua import Sandbox

BUDGET_MS = 2

SCRIPT = scripts.Customization(
    "widgets",
    """
    local kube = require("kube")

    function GetDependencies(widget)
      return kube.getPodDependencies(widget.spec.template, widget.metadata.namespace)
    end

    function AggregateStatus(widget, items)
      local status = {replicas = 0, readyReplicas = 0, conditions = {}}
      for _, item in ipairs(items) do
        status.replicas = status.replicas + item.status.replicas
        status.readyReplicas = status.readyReplicas + item.status.readyReplicas
        for _, condition in ipairs(item.status.conditions) do
          condition.message = item.clusterName .. "=" .. condition.message
          table.insert(status.conditions, condition)
        end
      end
      widget.status = status
      return widget
    end
    """,
)
LABELS = {"app.kubernetes.io/name": "shop", "app.kubernetes.io/component": "web", "team": "storefront"}
CONTAINER = {
    "image": "registry.example.com/shop/web:1.42.0",
    "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
    "env": [{"name": f"SETTING_{number}", "value": "on"} for number in range(5)],
    "envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "keys"}}],
    "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
}
POD = {"serviceAccountName": "web", "containers": [CONTAINER | {"name": name} for name in ("web", "proxy")]}
WIDGET = {
    "apiVersion": "example.com/v1",
    "kind": "Widget",
    "metadata": {"namespace": "shop", "name": "web", "generation": 3, "labels": LABELS},
    "spec": {"replicas": 15, "template": {"metadata": {"labels": LABELS}, "spec": POD}},
}
CONDITION = {"type": "Ready", "status": "True", "message": "all is well", "lastTransitionTime": "2025-01-01T00:00:00Z"}
REPORT = {"replicas": 3, "readyReplicas": 2, "conditions": [CONDITION]}
ITEMS = [{"clusterName": f"member{number}", "applied": True, "status": REPORT} for number in range(5)]


def cpu_seconds() -> float:
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


async def answer(ask: Callable[[], Awaitable[Any]]) -> Any:
    while True:
        try:
            return await ask()
        except InterpreterBusy as busy:
            await anyio.sleep(busy.retry_after)


async def measure(calls: int) -> dict[str, float]:
    """Milliseconds per call, by operation. The worker's start is not counted."""
    costs = {}
    lanes = Lanes(Clock(), width=1)
    async with Sandbox() as sandbox, anyio.create_task_group() as tasks:
        tasks.start_soon(lanes.run)
        dependencies = partial(lanes.ask, "Widget", partial(scripts.dependencies, sandbox), [SCRIPT], WIDGET)
        status = partial(lanes.ask, "Widget", partial(scripts.status, sandbox), SCRIPT, WIDGET, ITEMS)
        assert [each.name for each in await answer(dependencies)] == ["settings", "keys", "web"]
        assert (await answer(status))["readyReplicas"] == 10
        for name, ask in {"GetDependencies": dependencies, "AggregateStatus": status}.items():
            before = cpu_seconds()
            for _ in range(calls):
                await answer(ask)
            costs[name] = (cpu_seconds() - before) / calls * 1000
        tasks.cancel_scope.cancel()
    return costs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000, help="of each operation; CPU time is counted in 10 ms ticks")
    calls = parser.parse_args().calls
    if calls < 1:
        parser.error("--calls must be at least 1")
    costs = anyio.run(measure, calls)
    for name, cost in costs.items():
        print(f"{name}: {cost:.2f} ms of CPU per call, over {calls} calls (budget {BUDGET_MS} ms)")
    return int(max(costs.values()) > BUDGET_MS)


if __name__ == "__main__":
    sys.exit(main())
