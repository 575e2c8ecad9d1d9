"""Replicas with pretended work, in one process, on one manual clock."""

import asyncio
from datetime import timedelta

import anyio

from ctrlrt import Config, LeaseLost, NotFound
from ctrlrt._http.rest import Rest
from ctrlrt._leaderelection import coordinator_for
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.testing import FaultProxy, ManualClock, eventually
from tests.leaderelection.wire import Traffic, Wire


class OwnClock(Clock):
    """One machine's clock. Adding to `missed` is a pause: time has passed, but no timer has fired."""

    def __init__(self, clock):
        self.clock, self.missed, self.skew, self.stuck_at = clock, 0, timedelta(), None

    def monotonic(self):
        return self.clock.monotonic() + self.missed

    def now(self):
        return self.stuck_at or self.clock.now() + self.skew

    def call_later(self, seconds, callback):
        return self.clock.call_later(seconds, callback)


class Replica:
    def __init__(self, group, proxy, options):
        self.group, self.proxy, self.clock, self.metrics = group, proxy, OwnClock(group.clock), Metrics()
        config = Config.load(proxy.kubeconfig)
        self.wire = Wire(config, group.traffic)
        self.rest = Rest(config, clock=self.clock, transport=self.wire)
        # Loading credentials takes a thread, and so real time.
        load = self.rest.credentials.load
        self.rest.credentials.load = lambda: self.wire.counted(load())
        self.coordinator = coordinator_for(options, self.rest, self.clock, self.metrics, self)
        self.guards, self.history = {}, []
        self.work_ends = anyio.Event()
        self.work_ends.set()

    def start(self):
        self.task = asyncio.create_task(self.coordinator.run())
        return self

    def gained(self, shard, guard):
        for other in self.group.replicas:
            assert not other.may_write(shard), f"two replicas hold shard {shard}"
        self.guards[shard] = guard
        self.history.append(("gained", shard))

    async def drain(self, shard):
        self.history.append(("draining", shard))
        await self.work_ends.wait()
        self.history.append(("drained", shard))

    def lost(self, shard):
        assert not self.may_write(shard)
        self.history.append(("lost", shard))

    def may_write(self, shard=0):
        try:
            return shard in self.guards and self.guards[shard]() is None
        except LeaseLost:
            return False

    @property
    def shards(self):
        return {shard for shard in self.guards if self.may_write(shard)}

    def had(self, what):
        return [shard for happened, shard in self.history if happened == what]

    def error(self):
        """What `run` raised, handed out once. The test fails on any that it does not ask for."""
        self.group.expected.add(self)
        return self.task.exception()

    def metric(self, name, lease):
        return self.metrics.get_sample_value(f"leader_election_{name}", {"name": lease})

    async def kill(self):
        self.task.cancel()
        await asyncio.wait([self.task])

    async def terminate(self):
        self.coordinator.stop_campaigning()
        await self.kill()
        await self.coordinator.release()


class Group:
    """Unless a test says otherwise, the election is called "demo" and has the default timings."""

    def __init__(self, plane, namespace, stack):
        self.plane, self.namespace, self._stack = plane, namespace, stack
        self.clock, self.traffic, self.replicas, self.expected = ManualClock(), Traffic(), [], set()
        self.path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"

    async def prepare(self, **options):
        proxy = await self._stack.enter_async_context(FaultProxy(self.plane))
        replica = Replica(self, proxy, LeaderElection(**{"id": "demo", "namespace": self.namespace, **options}))
        self._stack.push_async_callback(self._finish, replica)
        self.replicas.append(replica)
        return replica

    async def start(self, **options):
        replica = (await self.prepare(**options)).start()
        await self.settle()
        return replica

    async def _finish(self, replica):
        await replica.kill()
        await replica.rest.aclose()
        if not replica.task.cancelled() and replica not in self.expected:
            replica.task.result()

    async def settle(self):
        async def quiet():
            await self.clock.advance(0)
            return self.traffic.quiet() and not await self.clock.advance(0) and self.traffic.quiet()

        await eventually(quiet)

    async def time_until(self, condition, limit=60):
        """Run the clock from timer to timer until the condition holds, and give the seconds that took, or None."""
        began = self.clock.monotonic()
        await self.settle()
        while not condition():
            if (left := round(began + limit - self.clock.monotonic(), 6)) <= 0:
                return None
            await self.clock.advance(min([left, *self.clock.timers]))
            await self.settle()
        return round(self.clock.monotonic() - began, 6)

    async def run_for(self, seconds):
        await self.time_until(lambda: False, seconds)

    def lease(self, name="demo"):
        try:
            return self.plane.request("GET", f"{self.path}/{name}")
        except NotFound:
            return None

    def holders(self):
        leases = self.plane.request("GET", self.path)["items"]
        return {lease["metadata"]["name"]: lease["spec"].get("holderIdentity") for lease in leases}

    def write(self, method, name, body):
        lease = self.plane.request(method, f"{self.path}/{name}".rstrip("/"), body)
        self.traffic.wrote(lease)
        return lease

    def delete(self, name):
        self.plane.request("DELETE", f"{self.path}/{name}")
        self.traffic.deleted(name)
