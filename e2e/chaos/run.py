"""One suite's replicas, proxy and workloads, and the rounds that are played with them."""

import secrets
import signal
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from importlib.metadata import entry_points
from pathlib import Path
from random import Random
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from ctrlrt.errors import Error
from ctrlrt.testing import FaultProxy, eventually
from ctrlrt.testing._processes import ProcessGroup, tail
from e2e.chaos import workloads
from e2e.chaos.faults import NETWORK, SIGNALS
from e2e.chaos.replica import Replica
from e2e.chaos.upsets import RESTORE, UNSERVED, collection_path, inventory, is_custom, unserved
from e2e.chaos.workload import Unsettled, Workload
from e2e.cluster import Cluster, open_cluster
from e2e.manager import ManagerProcess

PATIENCE = 180
_LEASE = "chaos"
_HERE = Path(__file__).parent
MIRROR = f"{_HERE.parents[1] / 'examples/mirror.py'}:setup"


class Suite(NamedTuple):
    controllers: str
    workloads: Sequence[type[Workload]]


SUITES = {
    "mirror": Suite(f"{MIRROR},{_HERE / 'receipts.py'}:setup", [workloads.Mirror]),
    "all": Suite(
        "all",
        [workloads.ManagedResources, workloads.Dependencies, workloads.Statuses, workloads.Claims, workloads.Bundles],
    ),
}


def election_flags(name: str, namespace: str, *, lasting: bool) -> list[str]:
    """A lasting Lease is lost to no fault and no load. Any other has the default timings."""
    election = {"id": name, "namespace": namespace}
    if lasting:
        election |= {"lease-duration": "24h", "renew-deadline": "23h"}
    return [f"--leader-election-{flag}={value}" for flag, value in election.items()]


def _install_crds(cluster: Cluster) -> None:
    chosen = f"--controllers={','.join([MIRROR, *entry_points(group='ctrlrt.controllers').names])}"
    with cluster.installing_crds(), ManagerProcess(cluster.kubeconfig, chosen, "--install-crds"):
        pass


class Run:
    """The seed fixes the edits and the faults, though not how they interleave."""

    def __init__(self, suite: str, seed: int, cluster: Cluster, proxy: FaultProxy, group: ProcessGroup) -> None:
        self.suite, self.namespace = suite, f"chaos-{secrets.token_hex(3)}"
        #: Those that are running, as far as is known.
        self.replicas: list[Replica] = []
        self.counts = Counter[str]()
        self._proxy, self._group, self._everyone = proxy, group, list[Replica]()
        self._cluster, self._lasting = cluster, False
        self._edits, self._faults = Random(f"{seed} edits"), Random(f"{seed} faults")
        # Held for each edit, which may be several writes, and to keep edits off.
        self._editing = anyio.Lock()
        cluster.create_namespace(self.namespace)
        self._workloads = [make(cluster, self.namespace) for make in SUITES[suite].workloads]

    @asynccontextmanager
    async def running(self, count: int, *, lasting_lease: bool) -> AsyncIterator[None]:
        """Keep so many replicas running, as a Deployment would. Afterwards each must stop cleanly.

        A lasting Lease is freed by hand when its holder has been killed.
        """
        self._lasting = lasting_lease
        flags = [f"--controllers={SUITES[self.suite].controllers}", f"--namespace={self.namespace}", "--leader-elect"]
        flags += election_flags(_LEASE, self.namespace, lasting=lasting_lease)

        async def replace_the_dead() -> None:
            while True:
                self.replicas[:] = [replica for replica in self.replicas if replica.alive]
                while len(self.replicas) < count:
                    self.replicas.append(Replica(self._group, self._proxy.kubeconfig, flags))
                    self._everyone.append(self.replicas[-1])
                    self.counts["processes"] += 1
                await anyio.sleep(0.2)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(replace_the_dead)
            await eventually(lambda: any(replica.leads for replica in self.replicas), timeout=PATIENCE)
            yield
            await eventually(lambda: all(replica.started for replica in self.replicas), timeout=PATIENCE)
            tasks.cancel_scope.cancel()
        # A silent connection would hold the release of the Lease up.
        self._proxy.reset_connections()
        await stop(self.replicas)
        check_logs(self._everyone)

    async def round(self, faults: Sequence[str], calm: float = 0) -> None:
        """Edit for `calm` seconds, then while each fault strikes once, and wait until the cluster is as wanted."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_editing)
            await anyio.sleep(calm)
            for name in self._faults.sample(faults, len(faults)):
                if name in SIGNALS:
                    await self._strike_leader(SIGNALS[name])
                elif name == RESTORE:
                    await self._restore()
                elif name == UNSERVED:
                    await self._unserve()
                else:
                    async with NETWORK[name](self._proxy, self._faults):
                        await anyio.sleep(self._faults.uniform(0.2, 0.8))
                self.counts[name] += 1
                await anyio.sleep(self._faults.uniform(0, 0.4))
            tasks.cancel_scope.cancel()
        self.counts["facts"] += await self._settle()
        self.counts["rounds"] += 1
        self.counts["writes"] += sum("/leases" not in request.path for request in self._proxy.writes())
        self._proxy.requests.clear()

    async def clear(self) -> None:
        """Delete every input. Each finalizer must then let go, and all that was made must go."""
        for workload in self._workloads:
            await run_sync(workload.clear)
        if left := await self._settle():
            raise Error(f"{left} facts still hold after every input was deleted")

    async def _strike_leader(self, number: signal.Signals) -> None:
        """Returns once another replica leads, and the old one has ended."""
        leader = await eventually(lambda: next((each for each in self.replicas if each.leads), None), timeout=PATIENCE)
        await anyio.sleep(self._faults.uniform(0.5, 1.5))  # So that it is struck at work.
        leader.process.send_signal(number)
        if self._lasting and number == signal.SIGKILL:
            await run_sync(leader.process.wait)
            lease = self._cluster.path("coordination.k8s.io/v1", "Lease", self.namespace, _LEASE)
            await run_sync(self._cluster.request, "PATCH", lease, {"spec": {"holderIdentity": ""}})
        await eventually(lambda: any(each.leads for each in self.replicas if each is not leader), timeout=PATIENCE)
        leader.process.send_signal(signal.SIGCONT)
        await eventually(lambda: not leader.alive, timeout=PATIENCE)

    async def _restore(self) -> None:
        """Undo some seconds of edits and of the controllers' work, under the running replicas."""
        plane = self._cluster.plane
        assert plane is not None
        async with self._editing:
            snapshot = await run_sync(plane.snapshot)
        await anyio.sleep(self._faults.uniform(2, 4))
        async with self._editing:
            await run_sync(plane.restore, snapshot)
            snapshot.unlink()
            await self._settle()

    async def _unserve(self) -> None:
        """Nothing is edited meanwhile, so every object must survive: one that is deleted and made again is lost."""
        async with self._editing:
            await self._settle()
            before = await run_sync(inventory, self._cluster)
            in_use = sorted({kind for kind, _ in before.values() if is_custom(kind)})
            kind = self._faults.choice(in_use or [workloads.WIDGET])
            pattern, earlier = f"*/{collection_path(self._cluster, kind).rpartition('/')[2]}", len(self._proxy.requests)

            def noticed() -> bool:
                since = self._proxy.requests[earlier:]
                return any(each.status == 404 and each.matches("GET", pattern, None) for each in since)

            async with unserved(self._cluster, kind):
                await eventually(lambda: not in_use or noticed(), timeout=PATIENCE)
                await anyio.sleep(self._faults.uniform(1, 2))
            await self._settle()
            after = await run_sync(inventory, self._cluster)
            if lost := sorted(before[uid] for uid in before.keys() - after.keys()):
                raise Error(f"these were deleted because {kind} was not served: {lost}")

    async def _keep_editing(self) -> None:
        while True:
            async with self._editing:
                await run_sync(self._edits.choice(self._workloads).edit, self._edits)
            self.counts["edits"] += 1
            await anyio.sleep(0.04)

    async def _settle(self) -> int:
        return await settle(self.suite, lambda: sum(workload.check() for workload in self._workloads), self._everyone)


async def settle(subject: str, check: Callable[[], int], replicas: Sequence[Replica]) -> int:
    """Wait until `check`, which blocks, passes twice in a row, since its lists are not taken at one instant."""
    problem, passes = "", 0
    with anyio.move_on_after(PATIENCE):
        while True:
            try:
                facts = await run_sync(check)
                if (passes := passes + 1) == 2:
                    return facts
            except Unsettled as error:
                problem, passes = str(error), 0
            await anyio.sleep(0.3)
    check_logs(replicas)
    logs = "\n\n".join(
        tail(each.log, 30 if each.leads else 1) for each in replicas if each.alive or each in replicas[-5:]
    )
    raise Error(f"{subject} did not settle within {PATIENCE} s: {problem}\nThe replicas' logs:\n{logs}")


async def stop(replicas: Sequence[Replica]) -> None:
    """Send SIGTERM to each, after which it must exit with 0."""
    for replica in replicas:
        replica.process.terminate()
    for replica in replicas:
        if await run_sync(replica.process.wait, PATIENCE) != 0:
            raise Error(f"a replica exited with {replica.process.returncode} on SIGTERM:\n{tail(replica.log)}")


def check_logs(replicas: Sequence[Replica]) -> None:
    for replica in replicas:
        if tracebacks := replica.tracebacks():
            raise Error(f"a replica logged a traceback:\n{tracebacks[0]}")


@asynccontextmanager
async def open_run(suite: str, seed: int) -> AsyncIterator[Run]:
    """Each run has its own control plane, since a restore strikes all who share one."""
    with ExitStack() as stack:
        cluster = await run_sync(stack.enter_context, open_cluster())
        assert cluster.plane is not None
        await run_sync(_install_crds, cluster)
        async with FaultProxy(cluster.plane) as proxy:
            with ProcessGroup() as group:
                yield await run_sync(Run, suite, seed, cluster, proxy, group)
