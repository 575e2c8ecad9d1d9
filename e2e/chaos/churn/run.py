"""The rounds of the suite: things come and go, all come back, and then all go."""

import itertools
import re
import signal
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from random import Random
from urllib.parse import urlsplit

import anyio
import psutil
from anyio import from_thread
from anyio.to_thread import run_sync

import ctrlrt
from ctrlrt._controller.shards import shard_of
from ctrlrt.errors import Error
from ctrlrt.testing import ControlPlane, FaultProxy
from ctrlrt.testing._processes import ProcessGroup, tail
from e2e.chaos.churn.audit import Audit
from e2e.chaos.churn.census import Census, surplus
from e2e.chaos.churn.controllers import Order
from e2e.chaos.churn.journal import Journal
from e2e.chaos.churn.replicas import SHARDS, Replicas
from e2e.chaos.churn.scopes import HOME, Faults, Member, Namespace, network_faults
from e2e.chaos.churn.workloads import ORDER, Orders, Probes, Retiring, Syncs
from e2e.chaos.run import PATIENCE, check_logs, settle, stop
from e2e.chaos.upsets import collection_path
from e2e.chaos.workload import Unsettled
from e2e.cluster import Cluster, open_cluster
from examples.fleet_sync import FleetSync

CHURN = "churn"
_MEMBERS, _NAMESPACES = ("east", "west"), ("red", "green", "blue")
_PASSING = "passing-"
_ORDER_OR_PART = re.compile(r".+/order-\d+(-\d+)?")


class Churn:
    """The seed fixes the edits, and the faults of each thing, though not how they interleave."""

    def __init__(
        self, seed: int, hub: Cluster, proxy: FaultProxy, members: Sequence[Member], group: ProcessGroup, lasting: bool
    ) -> None:
        self.counts = Counter[str]()
        self._seed, self._edits = seed, Random(f"{seed} edits")
        self._hub, self._proxy, self._members = hub, proxy, members
        self._namespaces = [Namespace(name, hub) for name in _NAMESPACES]
        self._scopes: list[Member | Namespace] = [*members, *self._namespaces]
        journal = Journal(group.folder / "journal")
        journal.file.touch()
        self._audit = Audit(journal, {"hub": proxy} | {each.name: each.proxy for each in members}, self.counts)
        self._workloads: list[Retiring] = []
        self._naming = itertools.count(), self._audit.retired
        clusters = {each.name: each.cluster for each in members}
        for name in _NAMESPACES:
            self._workloads += [Orders(hub, name, *self._naming), Syncs(hub, name, *self._naming, clusters)]
        for cluster in clusters.values():
            for name in _NAMESPACES:
                cluster.create_namespace(name)
            self._workloads.append(Probes(cluster, _NAMESPACES[0], *self._naming))
        self.replicas = Replicas(group, proxy.kubeconfig, journal, hub, lasting)
        self._at_first = Census(tasks={}, objects={}, entries=[])

    async def begin(self) -> None:
        """Note what the survivor holds while it is alone, and before it has seen anything that comes and goes."""
        await self.replicas.shared_out()
        while (census := await run_sync(self._census)) != self._at_first:
            self._at_first = census
        # Once it has worked, each of the three controllers in the members keeps a spare worker.
        self._at_first["tasks"]["ctrlrt._controller.pool.Pool._work"] += 3

    async def round(self, *, network: bool) -> None:
        """Edit while each thing suffers each of its faults, and its network's too if asked. Then check both ends.

        Network faults need Leases that expire, since they can defeat a release.
        """
        for workload in self._workloads * 4:
            await self._edit(workload)
        # The survivor sees everything before it gives shards away.
        await self._all_join()
        self.replicas.add()
        self.replicas.add()
        await self.replicas.shared_out()
        lanes = {each.name: each.faults for each in self._scopes} | {"replicas": self.replicas.faults}
        if network:
            lanes |= {f"{each.name}'s network": network_faults(each.proxy) for each in self._members}
            lanes["the hub's network"] = network_faults(self._proxy)
        unfinished = set(lanes)
        async with anyio.create_task_group() as editing:
            editing.start_soon(self._keep_editing)
            async with anyio.create_task_group() as striking:
                striking.start_soon(self._pass_through, f"{_PASSING}{self.counts['rounds']}")
                for lane, faults in lanes.items():
                    striking.start_soon(self._strike, lane, faults, unfinished)
            editing.cancel_scope.cancel()
        self.counts["facts"] += await self._settle(self._check_nothing_is_lost)
        await self._settle(self._check_other_shards_are_freed)
        await self._all_leave()
        self.counts["rounds"] += 1
        self.counts["processes"] = len(self.replicas.everyone)

    async def clear(self) -> None:
        """Delete every input while it is out of view. Back in view, all that was made must go."""
        for workload in self._workloads:
            await run_sync(workload.clear)
        await self._all_join()
        if left := await self._settle(self._check_nothing_is_lost):
            raise Error(f"{left} facts still hold after every input was deleted")
        await stop([self.replicas.survivor])
        self._audit.review()
        check_logs(self.replicas.everyone)

    async def _strike(self, lane: str, faults: Faults, unfinished: set[str]) -> None:
        """Go on until each lane has been through all its faults."""
        random = Random(f"{self._seed} {lane} {self.counts['rounds']}")
        while unfinished:
            for name in random.sample(list(faults), len(faults)):
                if not unfinished:
                    return
                await anyio.sleep(random.uniform(0, 3))
                # Some are over at once, so that a return meets the departure that is still under way.
                async with faults[name](random):
                    await anyio.sleep(max(0, random.uniform(-0.5, 1.5)))
                self.counts[name] += 1
            unfinished.discard(lane)

    async def _pass_through(self, name: str) -> None:
        """A namespace is made, filled and really deleted. It can go only once its objects have been cleaned up."""
        random = Random(f"{self._seed} {name}")
        namespace = await run_sync(Namespace, name, self._hub)
        await run_sync(namespace.join)
        orders = Orders(self._hub, name, *self._naming)
        for _ in range(5):
            await run_sync(orders.edit, random)
            await anyio.sleep(random.uniform(0, 1))
        self._audit.review()
        orders.retire_all()
        await run_sync(self._hub.request, "DELETE", f"/api/v1/namespaces/{name}")
        self.counts["namespace deleted"] += 1

    async def _keep_editing(self) -> None:
        while True:
            await self._edit(self._edits.choice(self._workloads))
            await anyio.sleep(0.05)

    async def _edit(self, workload: Retiring) -> None:
        self._audit.review()
        await run_sync(workload.edit, self._edits)
        self.counts["edits"] += 1

    async def _all_join(self) -> None:
        for scope in self._scopes:
            await run_sync(scope.join)

    async def _all_leave(self) -> None:
        """The objects stay where they are. The survivor gets all shards back, and must then be as it was at first."""
        for scope in self._scopes:
            await run_sync(scope.leave)
        await self.replicas.stop_others()
        await self._settle(self._check_nothing_is_left)
        check_logs(self.replicas.everyone)

    async def _settle(self, check: Callable[[], int]) -> int:
        return await settle(CHURN, check, self.replicas.everyone)

    def _check_nothing_is_lost(self) -> int:
        self._review()
        self.replicas.survivors_share()
        facts = sum(workload.check() for workload in self._workloads)
        for namespace in self._hub.request("GET", "/api/v1/namespaces")["items"]:
            if namespace["metadata"]["name"].startswith(_PASSING):
                raise Unsettled(f"a deleted namespace is still there: {namespace['status']}")
        wanted = {pair for workload in self._workloads for pair in workload.tasks().items()}
        running = {(name, began.detail) for name, began in self._audit.tasks.items()}
        if wanted != running:
            raise Unsettled(f"these tasks should run: {wanted - running}; these should not: {running - wanted}")
        return facts + len(wanted)

    def _check_other_shards_are_freed(self) -> int:
        share, wanted = self.replicas.survivors_share(), set[str]()
        for order in self._hub.request("GET", collection_path(self._hub, ORDER))["items"]:
            namespace, name = order["metadata"]["namespace"], order["metadata"]["name"]
            if shard_of(f"{namespace}/{name}", SHARDS) in share:
                wanted |= {f"{namespace}/{name}", f"{namespace}/{order['spec']['part']}"}
        held = set(filter(_ORDER_OR_PART.fullmatch, self._census()["entries"]))
        if held != wanted:
            raise Unsettled(
                f"beyond its shards the survivor holds {held - wanted}, and of them it lacks {wanted - held}"
            )
        return len(held)

    def _check_nothing_is_left(self) -> int:
        self.replicas.survivors_share()
        ports = {urlsplit(member.proxy.server).port: member.name for member in self._members}
        connections = psutil.Process(self.replicas.survivor.process.pid).net_connections("tcp")
        peers = [ports[each.raddr.port] for each in connections if each.raddr and each.raddr.port in ports]
        metrics = self.replicas.survivor.get("metrics", "/metrics")[1]
        left = [
            *surplus(self._census(), self._at_first),
            *(f"a socket to {name}" for name in peers),
            *(f"the task of {name}" for name in self._audit.tasks),
            *(f"metrics of {name}" for name in ports.values() if f"{HOME}/{name}" in metrics),
        ]
        if left:
            raise Unsettled(f"the survivor still has {', '.join(left)}")
        return 0

    def _census(self) -> Census:
        self._audit.census = None
        self.replicas.survivor.process.send_signal(signal.SIGUSR1)
        deadline = time.monotonic() + PATIENCE
        while self._audit.census is None:
            if time.monotonic() > deadline:
                raise Error(f"the survivor took no census:\n{tail(self.replicas.survivor.log)}")
            time.sleep(0.1)
            self._review()
        return self._audit.census

    def _review(self) -> None:
        """For the checks, which run in threads, whereas the proxies belong to the event loop."""
        from_thread.run_sync(self._audit.review)


@asynccontextmanager
async def open_churn(seed: int, *, lasting_lease: bool) -> AsyncIterator[Churn]:
    async with AsyncExitStack() as stack:
        blocking = stack.enter_context(ExitStack())
        planes = {name: ControlPlane(garbage_collector=name == "hub") for name in ("hub", *_MEMBERS)}
        clusters: dict[str, Cluster] = {}

        def start(name: str) -> None:
            blocking.enter_context(plane := planes[name])
            if name == "hub":
                plane.install_crds([ctrlrt.crd_for(Order), ctrlrt.crd_for(FleetSync)])
            clusters[name] = blocking.enter_context(open_cluster(plane.kubeconfig))

        async with anyio.create_task_group() as tasks:
            for name in planes:
                tasks.start_soon(run_sync, start, name)
        hub = clusters["hub"]
        proxies = {name: await stack.enter_async_context(FaultProxy(plane)) for name, plane in planes.items()}
        members = [await run_sync(Member, name, clusters[name], proxies[name], hub) for name in _MEMBERS]
        home = await run_sync(Namespace, HOME, hub)
        await run_sync(home.join)
        group = stack.enter_context(ProcessGroup())
        churn = await run_sync(Churn, seed, hub, proxies["hub"], members, group, lasting_lease)
        await churn.begin()
        yield churn
