"""A ctrlrt replica shares its Lease with an imitation of client-go's elector."""

from ctrlrt._objects.times import format_micro_time


class GoReplica:
    """Polls, replaces the whole spec, sees times only to the second, and counts the Lease's own duration locally."""

    def __init__(self, group):
        self.group, self.leading = group, False
        self._record, self._changed = None, 0

    def attempt(self):
        lease, now = self.group.lease(), self.group.clock.monotonic()
        if lease is None:
            self._write({"metadata": {"name": "demo"}}, "go", 15, None, 0)
            return
        spec = lease["spec"]
        record = {key: value[:19] if key.endswith("Time") else value for key, value in spec.items()}
        if record != self._record:
            self._record, self._changed = record, now
        if spec["holderIdentity"] == "go":
            self._write(lease, "go", 15, spec["acquireTime"], spec["leaseTransitions"])
        elif not spec["holderIdentity"] or now >= self._changed + spec["leaseDurationSeconds"]:
            self._write(lease, "go", 15, None, spec["leaseTransitions"] + 1)

    def release(self):
        lease = self.group.lease()
        self._write(lease, "", 1, None, lease["spec"]["leaseTransitions"])

    def _write(self, lease, holder, seconds, acquired, transitions):
        now = format_micro_time(self.group.clock.now())
        spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "leaseTransitions": transitions}
        body = {**lease, "spec": {**spec, "acquireTime": acquired or now, "renewTime": now}}
        self.group.write(*(("PUT", "demo") if "spec" in lease else ("POST", "")), body)
        self.leading = bool(holder)

    async def run_for(self, seconds):
        for _ in range(seconds // 2):
            await self.group.run_for(2)
            self.attempt()
            assert not (self.leading and any(replica.shards for replica in self.group.replicas))


async def test_the_lease_goes_from_go_to_ctrlrt_and_back_on_release(group):
    go = GoReplica(group)
    go.attempt()
    ours = await group.start()
    await go.run_for(20)
    assert ours.history == []

    go.release()
    left_by_go = group.lease()["spec"]
    assert await group.time_until(ours.may_write) == 0
    await ours.terminate()
    assert group.lease()["spec"] == {**left_by_go, "leaseTransitions": 1}
    go.attempt()
    assert go.leading


async def test_each_waits_for_the_other_to_expire(group):
    GoReplica(group).attempt()
    ours = await group.start()
    assert await group.time_until(ours.may_write) == 15

    go = GoReplica(group)
    await go.run_for(20)
    await ours.kill()
    await go.run_for(14)
    assert not go.leading
    await go.run_for(2)
    assert go.leading
    assert group.lease()["spec"]["leaseTransitions"] == 2


async def test_a_sharded_replica_waits_beside_a_go_leader(group):
    go = GoReplica(group)
    go.attempt()
    sharded = await group.start(shards=4)
    await go.run_for(4)

    assert not sharded.task.done()
    assert (sharded.history, group.holders()) == ([], {"demo": "go"})
