"""`ctrlrt-manager --controllers all`: every bundled controller in one process, under one generated role."""

from importlib.metadata import entry_points
from random import Random

from ctrlrt.testing import eventually
from ctrlrt.testing._processes import ProcessGroup
from e2e.chaos.replica import Replica
from e2e.chaos.run import SUITES
from e2e.chaos.workload import Unsettled
from e2e.roles import generated_role


async def test_all_five_work_side_by_side_and_stop_cleanly(cluster):
    flags = ["--leader-elect", "--leader-election-id=together", "--namespace=together"]
    cluster.create_namespace("together")
    with ProcessGroup() as group, generated_role("all", flags, cluster) as role:
        if cluster.plane:
            cluster.plane.restart_garbage_collector()
        replica = Replica(group, role, ["--controllers=all", *flags])
        await eventually(lambda: replica.leads or not replica.alive, timeout=120)
        assert replica.alive, replica.log.read_text()
        assert replica.get("probes", "/readyz") == (200, "ok")

        workloads = [make(cluster, "together") for make in SUITES["all"].workloads]
        assert len(workloads) == len(entry_points(group="ctrlrt.controllers"))

        def facts():
            try:
                return [workload.check() for workload in workloads]
            except Unsettled as error:
                raise AssertionError(error) from None

        # Random edits may leave a controller with nothing to show, so they go on until each has had something.
        random, untried = Random(1), workloads
        while untried:
            for workload in untried * 20:
                workload.edit(random)
            shown = dict(zip(workloads, await eventually(facts, timeout=120), strict=True))
            untried = [workload for workload in untried if not shown[workload]]
        for workload in workloads:
            workload.clear()
        assert not any(await eventually(facts, timeout=120))

        assert replica.get("probes", "/readyz") == (200, "ok")
        assert replica.metrics()["controller_runtime_reconcile_panics_total"] == 0
        replica.process.terminate()
        assert replica.process.wait(60) == 0
        assert replica.tracebacks() == [] and not replica.said("manager.permissions(")
