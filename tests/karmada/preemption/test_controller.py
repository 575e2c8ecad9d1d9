"""The controller against a real API server, for what scenarios cannot arrange or see: flags, faults, lag, metrics."""

import random
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import Event
from ctrlrt.testing import FaultProxy, eventually, settled
from ctrlrt_karmada.api.policy import ClusterPropagationPolicy, PropagationPolicy
from ctrlrt_karmada.preemption import Settings, kinds, setup
from ctrlrt_karmada.preemption.templates import Templates
from tests.karmada.preemption.objects import PP, by_pp, pp, selector

FINALIZER = "karmada.io/propagation-policy-controller"
POLICIES = "*/propagationpolicies"
ALWAYS = {"preemption": "Always"}


class OverridePolicy(ctrlrt.Resource, api_version="policy.karmada.io/v1alpha1"):
    pass


@pytest.fixture(scope="module", autouse=True)
def crds(control_plane):
    control_plane.install_crds(map(ctrlrt.crd_for, (PropagationPolicy, ClusterPropagationPolicy, OverridePolicy)))


class World:
    def __init__(self, client, proxy, namespace):
        self.client, self.proxy, self.namespace = client, proxy, namespace

    @asynccontextmanager
    async def running(self, **settings):
        manager = ctrlrt.Manager(ctrlrt.Config.load(self.proxy.kubeconfig), namespaces=[self.namespace])
        setup(manager, Settings(**settings))
        async with manager:
            yield manager

    async def policy(self, name, *selectors, **spec):
        metadata = {"finalizers": [FINALIZER]}
        return await self.client.create(pp(name, *selectors, namespace=self.namespace, metadata=metadata, **spec))

    async def template(self, name="a", holder=None, **fields):
        metadata = {"namespace": self.namespace, "name": name, **(by_pp(holder, self.namespace) if holder else {})}
        return await self.client.create(ctrlrt.Unstructured.from_dict({**selector(**fields), "metadata": metadata}))

    async def holder(self, template):
        current = await self.client.get(template.gvk, template.metadata.name, namespace=self.namespace)
        return current.metadata.annotations.get(PP + "name")

    async def until_held(self, template, policy):
        async def check():
            assert await self.holder(template) == policy
            return True

        await eventually(check)

    async def exists(self, policy):
        return bool(await self.client.find(PropagationPolicy, policy.metadata.name, namespace=self.namespace))

    async def until_gone(self, policy):
        async def check():
            return not await self.exists(policy)

        await eventually(check)

    async def reasons(self):
        return sorted(event.reason for event in await self.client.list(Event, namespace=self.namespace))


@pytest.fixture
async def world(client, control_plane, namespace):
    async with FaultProxy(control_plane) as proxy:
        yield World(client, proxy, namespace)


def counted(manager):
    return [manager.metrics.get_sample_value("policy_preemption_total", {"result": r}) for r in ("success", "error")]


async def test_each_failed_attempt_counts_but_a_conflict_does_not(world):
    await world.policy("low")
    await world.policy("high", priority=1, **ALWAYS)
    template = await world.template(holder="low")
    world.proxy.when("PATCH", "*/configmaps/a", times=2).answer(403)
    paused = world.proxy.when("PATCH", "*/configmaps/a", times=1).delay()
    async with world.running() as manager:
        await eventually(lambda: paused.hits)
        await world.client.patch(template, {"data": {"k": "v"}})
        paused.end()
        await world.until_held(template, "high")
        await settled(manager)
    assert [request.status for request in world.proxy.writes("*/configmaps/a")] == [403, 403, 409, 200]
    assert counted(manager) == [1, 2]
    assert await world.reasons() == ["PreemptPolicyFailed", "PreemptPolicySucceed"]


async def test_a_preemption_whose_reply_is_lost_still_gets_its_event(world):
    await world.policy("low")
    await world.policy("high", priority=1, **ALWAYS)
    template = await world.template(holder="low")
    world.proxy.when("PATCH", "*/configmaps/a", times=1).drop_reply()
    async with world.running() as manager:
        await world.until_held(template, "high")
        await settled(manager)
    assert counted(manager)[0] == 1
    assert "PreemptPolicySucceed" in await world.reasons()


async def test_a_claim_is_not_dropped_because_the_cache_lacks_its_policy(world):
    await world.policy("other", selector())
    async with world.running():
        await world.until_held(await world.template("first"), "other")
        world.proxy.when("GET", POLICIES, watch=True).hold()
        await world.policy("unseen")
        template = await world.template(holder="unseen")
        await eventually(lambda: world.proxy.seen("GET", POLICIES + "/unseen"))
        await world.until_held(await world.template("last"), "other")
    assert await world.holder(template) == "unseen"


async def test_claims_on_a_kind_that_no_policy_names_are_released_before_the_finalizer(world):
    edited = await world.policy("edited")
    orphan, held = [await world.template(name, name, kind="Secret") for name in ("gone", "edited")]
    await world.client.delete(edited)
    refused = world.proxy.when("PATCH", "*/secrets/edited").answer(403)
    async with world.running():
        await world.until_held(orphan, None)
        await world.client.delete(control := await world.policy("control"))
        await world.until_gone(control)
        assert await world.exists(edited)
        refused.end()
        await world.until_gone(edited)
        assert await world.holder(held) is None


async def test_a_kind_that_cannot_be_read_holds_up_only_its_own_policies(world, monkeypatch):
    monkeypatch.setattr(kinds, "PATIENCE", 0.2)
    secret = await world.template(holder="secrets", kind="Secret")
    blocked = await world.policy("secrets", selector(kind="Secret"))
    unknown = selector(apiVersion="unknown.example.com/v1"), selector(apiVersion="a/b/c"), selector(apiVersion="")
    free = await world.policy("free", selector(), *unknown)
    refused = world.proxy.when("GET", "*/secrets").answer(403)
    world.proxy.when("GET", "*/services").answer(403)
    async with world.running():
        await world.until_held(template := await world.template(), "free")
        for policy in (blocked, free):
            await world.client.delete(policy)
        await world.until_gone(free)
        assert await world.holder(template) is None
        assert await world.exists(blocked)
        refused.end()
        await world.until_gone(blocked)
    assert await world.holder(secret) is None


async def test_a_late_kind_is_seen_in_its_preferred_version_only(world, control_plane, monkeypatch):
    monkeypatch.setattr(kinds, "_WHILE_MISSING", 0.1)
    monkeypatch.setattr(kinds, "_WHILE_SERVED", 0.1)
    group = f"{world.namespace}.example.com"

    class Late(ctrlrt.Resource, api_version=f"{group}/v1"):
        pass

    for version in ("v1", "v2"):
        await world.policy(version, selector(apiVersion=f"{group}/{version}", kind="Late"))
    async with world.running():
        await eventually(lambda: world.proxy.seen("GET", f"/apis/{group}"))
        control_plane.install_crds([definition := ctrlrt.crd_for(Late)])
        template = await world.template(apiVersion=f"{group}/v1", kind="Late")
        await world.until_held(template, "v1")
        [first] = definition["spec"]["versions"]
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/lates.{group}"
        control_plane.request("PATCH", path, {"spec": {"versions": [first, {**first, "name": "v2", "storage": False}]}})
        await world.until_held(template, "v2")
    control_plane.request("DELETE", path)


@pytest.fixture
async def parked(world, control_plane):
    """A claimed template, its policy, and a function that turns the template's only version on or off."""
    group = f"{world.namespace}.example.com"
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{group}"

    class Widget(ctrlrt.Resource, api_version=f"{group}/v1"):
        pass

    control_plane.install_crds([definition := ctrlrt.crd_for(Widget)])
    [version] = definition["spec"]["versions"]

    async def serve(served):
        async def check():
            resources = await world.client.discovery.resources()
            return any(each.gvk.group == group for each in resources) == served

        control_plane.request("PATCH", path, {"spec": {"versions": [{**version, "served": served}]}})
        await eventually(check)

    kind = {"apiVersion": f"{group}/v1", "kind": "Widget"}
    yield await world.template(holder="widgets", **kind), await world.policy("widgets", selector(**kind)), serve
    control_plane.request("DELETE", path)


async def test_a_policy_waits_for_its_claims_on_a_kind_that_is_installed_but_not_served(world, parked):
    template, policy, serve = parked
    await serve(False)
    await world.client.delete(policy)
    async with world.running():
        for name in ("first", "second"):
            await world.client.delete(control := await world.policy(name))
            await world.until_gone(control)
        assert await world.exists(policy)
        await serve(True)
        await world.until_gone(policy)
    assert await world.holder(template) is None


async def test_a_version_that_is_withdrawn_after_its_look_up_does_not_read_as_empty(world, parked):
    template, _, serve = parked
    resource = await world.client.discovery.resource(template.gvk)
    templates = Templates(SimpleNamespace(api_reader=world.client, namespaces=[world.namespace]), [])
    assert len(await templates.read_live(resource, PP + "permanent-id")) == 1
    await serve(False)
    with pytest.raises(ctrlrt.NoKindMatch):
        await templates.read_live(resource, PP + "permanent-id")
    await serve(True)


async def test_a_first_claim_follows_the_creation_of_its_override(world):
    await world.policy("patient", priority=1, dependentOverrides=["tweak"])
    await world.policy("next", selector())
    template = await world.template()
    async with world.running() as manager:
        await world.until_held(await world.template("control"), "next")
        await settled(manager)
        assert await world.holder(template) is None
        await world.client.create(
            OverridePolicy.from_dict({"metadata": {"namespace": world.namespace, "name": "tweak"}})
        )
        await world.until_held(template, "patient")


async def test_a_policy_in_a_skipped_namespace_goes_and_its_claims_stay(world):
    policy = await world.policy("p")
    template = await world.template(holder="p")
    await world.client.delete(policy)
    async with world.running(skipped_propagating_namespaces=["other", "test-.*"]):
        await world.until_gone(policy)
    assert await world.holder(template) == "p"


async def test_preemption_only(world):
    await world.policy("low", selector())
    await world.policy("high", *(selector(name=name) for name in ("held", "orphan", "free")), priority=1, **ALWAYS)
    await world.client.delete(deleted := await world.policy("deleted"))
    claims = {"free": None, "stale": "gone", "held": "low", "orphan": "gone"}
    templates = [await world.template(name, holder) for name, holder in claims.items()]
    async with world.running(preemption_only=True) as manager:
        await world.until_held(templates[-1], "high")
        await settled(manager)
    assert [await world.holder(each) for each in templates] == [None, "gone", "high", "high"]
    assert await world.reasons() == ["PreemptPolicySucceed"]
    assert await world.exists(deleted)


async def test_any_order_of_arrival_ends_with_the_top_challenger_and_a_restart_writes_nothing(world):
    names = [f"t{number}" for number in range(6)]
    steps = [(name, priority) for name in names for priority in (None, 0, 1, 2)]
    random.Random(7).shuffle(steps)
    templates = []
    async with world.running() as manager:
        for name, priority in steps:
            if priority is None:
                templates.append(await world.template(name))
            else:
                await world.policy(f"{name}-{priority}", selector(name=name), priority=priority, **ALWAYS)
        for template in templates:
            await world.until_held(template, f"{template.metadata.name}-2")

    world.proxy.requests.clear()
    async with world.running() as manager:
        await eventually(lambda: world.proxy.seen("GET", "*/configmaps", watch=True))
        await settled(manager)
    assert not world.proxy.writes()


def test_a_namespace_selector_is_refused():
    with pytest.raises(ctrlrt.ConfigError, match="policy-preemption cannot run with --namespace-selector"):
        setup(ctrlrt.Manager(namespace_selector="team"), Settings())
