"""Objects with a finalizer that leave the cache's selector."""

from datetime import UTC, datetime

import pytest

import ctrlrt
from ctrlrt import predicates
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt.api.core.v1 import ConfigMap, Event, Pod
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import ManualClock, eventually, settled
from tests.kinds import config_map

OURS = "example.com/ours"
CLAIMS = "finalizer.ctrlrt.dev/706159131f31d6c2eaa4c899f2f3578e"


class Operator:
    def __init__(self, config, namespace, kind=ConfigMap, clock=None, **selectors):
        self.worked, self.cleaned, self.blocked = [], [], False
        self.manager = ctrlrt.Manager(config, namespaces=[namespace], **({"clock": clock} if clock else {}))
        builder = self.manager.controller(kind, predicates=[predicates.generation_changed])
        self.controller = builder.complete_with_object(self.reconcile, finalizer=ctrlrt.Finalizer(OURS, self.cleanup))
        self.manager.cache.configure(kind, **selectors)

    async def reconcile(self, obj):
        self.worked.append(obj)

    async def cleanup(self, obj):
        if self.blocked:
            return ctrlrt.Result(requeue_after=0.05)
        self.cleaned.append(obj)
        return None


@pytest.fixture
def operator(config, namespace):
    return lambda **options: Operator(config, namespace, **options)


@pytest.fixture
async def obj(client, namespace):
    return await client.create(config_map(namespace, labels={"part": "a"}, bucket="b-1"))


async def move(client, obj, part):
    return await client.patch(obj, {"metadata": {"labels": {"part": part}}}, guarded=False)


async def live(client, obj):
    return await client.find(type(obj), obj.metadata.name, namespace=obj.metadata.namespace)


async def until_gone(client, obj):
    async def gone():
        return await live(client, obj) is None

    await eventually(gone)


def without_annotations(document):
    document["metadata"].pop("annotations", None)


@pytest.mark.parametrize("transform", [None, without_annotations])
async def test_leaving_runs_no_cleanup_and_a_later_deletion_does(operator, client, obj, transform):
    a = operator(labels="part=a", transform=transform)
    async with a.manager:
        await settled(a.manager)
        left = await move(client, obj, None)
        await settled(a.manager)
        assert (a.cleaned, left.metadata.finalizers) == ([], [OURS])
        assert left.metadata.annotations == {CLAIMS: '[{"labels":"part=a"}]'}
        assert await a.manager.client.list(ConfigMap) == []
        (whole,) = await a.manager.client.list(ConfigMap, metadata_only=True)
        assert whole.metadata.creation_timestamp
        await client.delete(obj)
        await until_gone(client, obj)
    assert [each.data for each in a.cleaned] == [{"bucket": "b-1"}]


@pytest.mark.parametrize("deleted_while_down", [False, True])
async def test_it_may_leave_while_the_operator_is_down(operator, client, obj, deleted_while_down):
    async with (first := operator(labels="part=a")).manager:
        await settled(first.manager)
    await move(client, obj, None)
    if deleted_while_down:
        await client.delete(obj)
    async with (second := operator(labels="part=a")).manager:
        if not deleted_while_down:
            await settled(second.manager)
            assert second.cleaned == []
            await client.delete(obj)
        await until_gone(client, obj)
    assert (len(second.cleaned), second.worked) == (1, [])


async def test_it_may_come_back_and_leave_again_while_terminating(operator, client, obj):
    async with (a := operator(labels="part=a")).manager:
        for part in (None, "a"):
            await settled(a.manager)
            await move(client, obj, part)
        await settled(a.manager)
        assert (len(a.worked), a.cleaned) == (2, [])
        a.blocked = True
        await client.delete(obj)
        await move(client, obj, None)
        await until_gone(a.manager.client, obj)
        assert await live(client, obj)
        a.blocked = False
        await until_gone(client, obj)
    assert len(a.cleaned) == 1


async def test_only_the_instance_that_last_held_it_cleans_up(operator, client, obj):
    async with (a := operator(labels="part=a")).manager:
        await settled(a.manager)
        async with (b := operator(labels="part=b")).manager:
            await move(client, obj, "b")
            await settled(b.manager)
        await move(client, obj, None)
        await client.delete(obj)
        await settled(a.manager)
        assert (await live(client, obj)).metadata.finalizers == [OURS]
        async with (b := operator(labels="part=b")).manager:
            await until_gone(client, obj)
    assert (len(a.cleaned), len(b.cleaned)) == (0, 1)


async def test_overlapping_selectors_do_not_fight_over_the_annotation(operator, client, obj):
    a, b = operator(labels="part=a"), operator(labels="part")
    async with a.manager, b.manager:
        await settled(a.manager)
        await settled(b.manager)
        before = await live(client, obj)
        for each in (a, b):
            each.controller.enqueue(ctrlrt.Request(namespace=obj.metadata.namespace, name="c"))
            await settled(each.manager)
    assert (await live(client, obj)).metadata.resource_version == before.metadata.resource_version


@pytest.mark.parametrize("annotations", [{}, {CLAIMS: "{"}, {CLAIMS: '[{"labels":"((("}]'}])
async def test_an_unclaimed_object_is_kept_and_told_why(operator, client, obj, annotations, namespace):
    change = {"finalizers": [OURS], "labels": None, "annotations": annotations}
    await client.patch(obj, {"metadata": change})
    await client.delete(obj)
    clock = ManualClock()
    clock.now = lambda: datetime(2999, 1, 1, tzinfo=UTC)
    async with (a := operator(labels="part=a", clock=clock)).manager:
        (event,) = await eventually(lambda: client.list(Event, namespace=namespace))
        assert (event.reason, a.cleaned) == ("CleanupUnclaimed", [])
        await move(client, obj, "a")
        await until_gone(client, obj)
    assert len(a.cleaned) == 1


async def test_a_finalizer_from_before_claims_existed_is_claimed_at_the_start(operator, client, obj):
    await client.patch(obj, {"metadata": {"finalizers": [OURS]}})
    async with (a := operator(labels="part=a")).manager:
        await settled(a.manager)
        await move(client, obj, None)
        await client.delete(obj)
        await until_gone(client, obj)


async def test_it_may_leave_a_field_selector(operator, client, namespace):
    spec = {"containers": [{"name": "c", "image": "c"}]}
    pod = await client.create(Pod(metadata=ObjectMeta(name="p", namespace=namespace), spec=spec))
    async with (a := operator(kind=Pod, fields="status.phase=Pending")).manager:
        await settled(a.manager)
        await client.patch_status(pod, {"status": {"phase": "Succeeded"}}, guarded=False)
        await settled(a.manager)
        assert a.cleaned == []
        await client.delete(pod)
        await until_gone(client, pod)
    assert [each.status.phase for each in a.cleaned] == ["Succeeded"]


@pytest.mark.parametrize("selectors", [{}, {"fields": "metadata.name=c"}])
async def test_a_selector_that_cannot_be_left_costs_nothing(operator, client, obj, selectors):
    async with (a := operator(**selectors)).manager:
        await settled(a.manager)
        assert len(list(cluster_internals(a.manager.cluster).informers)) == 1
    saved = (await live(client, obj)).metadata
    assert (saved.finalizers, saved.annotations) == ([OURS], {})


async def test_a_refused_claim_does_not_hold_up_a_deletion(operator, client, control_plane, obj, namespace):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
            "validations": [{"expression": "!has(object.metadata.annotations)"}],
        },
        "validatingadmissionpolicybindings": {"policyName": namespace, "validationActions": ["Deny"]},
    }
    for plural, spec in specs.items():
        body = {"metadata": {"name": namespace}, "spec": spec}
        control_plane.request("POST", f"/apis/admissionregistration.k8s.io/v1/{plural}", body)

    async def refused():
        try:
            await client.patch(obj, {"metadata": {"annotations": {"a": "b"}}}, dry_run=True)
        except ctrlrt.Invalid:
            return True
        return False

    await eventually(refused)
    await client.patch(obj, {"metadata": {"finalizers": [OURS]}})
    await client.delete(obj)
    async with (a := operator(labels="part=a")).manager:
        await until_gone(client, obj)
    assert len(a.cleaned) == 1


async def test_an_agent_on_each_node_follows_only_its_own_nodes_pods(operator, client, namespace):
    pods = {}
    for node in ("here", "there"):
        spec = {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}]}
        metadata = ObjectMeta(name=node, namespace=namespace, labels={"part": "a"})
        pods[node] = await client.create(Pod(metadata=metadata, spec=spec))
    async with (a := operator(kind=Pod, labels="part=a", fields="spec.nodeName=here")).manager:
        await settled(a.manager)
        held = [informer.partitions[0].store.entries() for informer in cluster_internals(a.manager.cluster).informers]
        assert [[entry.name for entry in entries] for entries in held] == [["here"], ["here"]]
        await client.delete(await move(client, pods["here"], None))
        await until_gone(client, pods["here"])
    assert [each.metadata.name for each in a.cleaned] == ["here"]
