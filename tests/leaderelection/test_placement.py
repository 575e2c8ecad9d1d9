"""Replicas in a pod whose kubeconfig names another namespace.

One that is given the kubeconfig's namespace makes the requests of an earlier release, and one that is given the pod's
makes those of a Go replica. `Replica.gained` fails the test if two ever hold a shard.
"""

import asyncio
import dataclasses
from contextlib import AsyncExitStack

import pytest

import ctrlrt
from ctrlrt._http.rest import Rest
from ctrlrt._leaderelection import coordinator_for
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.testing import eventually
from tests.leaderelection.group import Replica

RBAC = "/apis/rbac.authorization.k8s.io/v1"
TIMINGS = {"lease_duration": 4, "renew_deadline": 3, "retry_period": 0.2}
either_mode = pytest.mark.parametrize("shards", [None, 2])


class PodReplica(Replica):
    """On the real clock, with no proxy."""

    def __init__(self, pods, options):
        self.group, self.guards, self.history = pods, {}, []
        self.rest = Rest(pods.config, clock=Clock())
        self.coordinator = coordinator_for(options, self.rest, Clock(), Metrics(), self)
        self.work_ends = asyncio.Event()
        self.work_ends.set()


class Pods:
    def __init__(self, plane, namespace, stack):
        self.plane, self.context, self.home, self.stack, self.replicas = plane, namespace, f"{namespace}-pod", stack, []
        admin = ctrlrt.Config.load(plane.kubeconfig)
        self.config = dataclasses.replace(admin, namespace=namespace, impersonate_user=namespace)

    def create_home(self):
        self.plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.home}})

    async def allow(self, *namespaces):
        for namespace in namespaces:
            rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}
            metadata, path = (
                {"name": self.context},
                f"{RBAC}/namespaces/{namespace}/" if namespace else f"{RBAC}/cluster",
            )
            self.plane.request("POST", f"{path}roles", {"metadata": metadata, "rules": [rule]})
            role = {"kind": "Role" if namespace else "ClusterRole", "name": self.context}
            binding = {"metadata": metadata, "roleRef": role, "subjects": [{"kind": "User", "name": self.context}]}
            self.plane.request("POST", f"{path}rolebindings", binding)
            await eventually(lambda namespace=namespace: self._allowed(namespace))

    def _allowed(self, namespace):
        what = {"namespace": namespace, "group": "coordination.k8s.io", "resource": "leases", "verb": "create"}
        review = {"spec": {"user": self.context, "resourceAttributes": what}}
        return self.plane.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"][
            "allowed"
        ]

    def start(self, shards, namespace=""):
        replica = PodReplica(self, ctrlrt.LeaderElection(id="demo", namespace=namespace, shards=shards, **TIMINGS))
        self.replicas.append(replica)
        self.stack.push_async_callback(replica.rest.aclose)
        self.stack.push_async_callback(replica.kill)
        return replica.start()

    def held_in(self, namespace):
        leases = self.plane.request("GET", f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")["items"]
        return sum(
            bool(each["spec"].get("holderIdentity")) for each in leases if "replica" not in each["metadata"]["name"]
        )


@pytest.fixture
async def pods(control_plane, namespace, tmp_path, monkeypatch):
    async with AsyncExitStack() as stack:
        pods = Pods(control_plane, namespace, stack)
        (tmp_path / "namespace").write_text(pods.home + "\n")
        monkeypatch.setattr("ctrlrt._config.config.SERVICE_ACCOUNT", tmp_path)
        yield pods
    for replica in pods.replicas:
        assert replica.task.cancelled() or replica.task.result()


async def hand_over(first, start_second, shards):
    """The second runs beside the first for several retry periods, and then takes over."""
    everything = set(range(shards or 1))
    await eventually(lambda: first.shards == everything)
    second = start_second()
    await asyncio.sleep(5 * TIMINGS["retry_period"])
    assert not first.task.done()
    await first.terminate()
    await eventually(lambda: second.shards == everything)


@either_mode
@pytest.mark.parametrize("other", ["context", "home"])
@pytest.mark.parametrize("other_first", [True, False])
async def test_it_keeps_out_replicas_that_use_either_namespace(pods, shards, other, other_first):
    pods.create_home()
    await pods.allow("")
    first, second = [getattr(pods, other), ""][:: 1 if other_first else -1]
    await hand_over(pods.start(shards, first), lambda: pods.start(shards, second), shards)
    if other_first:
        assert pods.held_in(pods.home) == pods.held_in(pods.context) == (shards or 1)


@either_mode
@pytest.mark.parametrize("home", ["missing", "forbidden"])
async def test_it_shares_the_kubeconfigs_namespace_if_it_cannot_use_the_pods(pods, shards, home):
    if home == "forbidden":
        pods.create_home()
    await pods.allow(pods.context if home == "forbidden" else "")
    await hand_over(pods.start(shards), lambda: pods.start(shards, pods.context), shards)


@either_mode
async def test_when_the_role_moves_to_the_pods_namespace_it_outwaits_the_last_holder(pods, shards):
    pods.create_home()
    await pods.allow(pods.context, pods.home)
    old = pods.start(shards, pods.context)
    await eventually(lambda: old.shards)
    pods.plane.request("DELETE", f"{RBAC}/namespaces/{pods.context}/rolebindings/{pods.context}")
    await eventually(lambda: not pods._allowed(pods.context))
    new = pods.start(shards)
    await eventually(lambda: len(new.shards) == pods.held_in(pods.home) == (shards or 1))
    await asyncio.sleep(5 * TIMINGS["retry_period"])
    assert new.shards
    await old.kill()
    pods.replicas.remove(old)
    assert old.task.cancelled() or isinstance(old.task.exception(), ctrlrt.LeaseLost)


async def test_two_sharded_replicas_share_the_leases_of_both_namespaces(pods):
    pods.create_home()
    await pods.allow("")
    first = pods.start(2)
    await eventually(lambda: first.shards == {0, 1})
    second = pods.start(2)
    await eventually(lambda: (first.shards, second.shards) == ({0}, {1}))


@pytest.mark.parametrize("change", ["the pod's Lease is taken", "the pod's namespace appears"])
async def test_a_leader_stops_when_it_no_longer_keeps_out_a_go_replica(pods, change):
    if change == "the pod's Lease is taken":
        pods.create_home()
    await pods.allow("")
    leader = pods.start(None)
    await eventually(lambda: leader.shards)
    if change == "the pod's Lease is taken":
        lease = f"/apis/coordination.k8s.io/v1/namespaces/{pods.home}/leases/demo"
        pods.plane.request("PATCH", lease, {"spec": {"holderIdentity": "usurper"}})
    else:
        pods.create_home()
    pods.replicas.remove(leader)
    with pytest.raises(ctrlrt.LeaseLost, match=f"{pods.home}/demo"):
        await leader.task
    assert not leader.shards
