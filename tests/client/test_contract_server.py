"""The part of the client's contract that the fake refuses to imitate."""

import anyio
import pytest

import ctrlrt
from ctrlrt._client import listing
from ctrlrt.api.authentication.v1 import TokenRequest
from ctrlrt.api.autoscaling.v1 import Scale
from ctrlrt.api.core.v1 import ConfigMap, Pod, Secret, Service, ServiceAccount
from ctrlrt.api.policy.v1 import Eviction
from ctrlrt.testing import eventually
from tests.client.contract import *  # noqa: F403 (the fixtures)
from tests.client.contract import Gadget, deployment, exists, meddle, read


def pod(new, **spec):
    return new(Pod, spec={"containers": [{"name": "web", "image": "web:1"}], **spec})


async def test_a_strategic_patch_merges_lists_by_key(real, new):
    obj = await real.create(deployment(new))
    patch = {"spec": {"template": {"spec": {"containers": [{"name": "side", "image": "side:1"}]}}}}
    patched = await real.patch(obj, patch, strategic=True)
    assert {container.name for container in patched.spec.template.spec.containers} == {"web", "side"}
    with pytest.raises(ctrlrt.ApiError) as caught:
        await real.patch(await real.create(new(Gadget)), patch, strategic=True)
    assert caught.value.code == 415


async def test_scale(real, new):
    for obj in (deployment(new), new(Gadget, spec={"replicas": 1})):
        await real.create(obj)
        scale = await real.get_subresource(obj, "scale", Scale)
        scale.spec.replicas += 1
        assert (await real.update_subresource(obj, "scale", scale)).spec.replicas == 2
        with pytest.raises(ctrlrt.Conflict):
            await real.update_subresource(obj, "scale", scale)
        await real.patch_subresource(obj, "scale", Scale, [{"op": "replace", "path": "/spec/replicas", "value": 3}])
        dry = await real.patch_subresource(obj, "scale", Scale, {"spec": {"replicas": 4}}, dry_run=True)
        assert (dry.spec.replicas, (await read(real, obj)).spec.replicas) == (4, 3)
    with pytest.raises(ctrlrt.WiringError, match="no subresource 'scale'"):
        await real.get_subresource(new(), "scale", Scale)


async def test_eviction(real, new):
    obj = await real.create(pod(new))
    await real.create_subresource(obj, "eviction", Eviction(), dry_run=True)
    assert await exists(real, obj)
    await real.create_subresource(obj, "eviction", Eviction())
    assert not await exists(real, obj)


async def test_a_token_without_rights_is_forbidden_and_a_wrong_one_unauthorized(real, control_plane, new):
    account = await real.create(new(ServiceAccount))
    issued = await real.create_subresource(account, "token", TokenRequest())
    for token, error in [(issued.status.token, ctrlrt.Forbidden), ("wrong", ctrlrt.Unauthorized)]:
        async with ctrlrt.Client(ctrlrt.Config.load(control_plane.kubeconfig_for(token=token))) as client:
            with pytest.raises(error):
                await exists(client, new())


async def test_a_grace_period(real, new):
    obj = await real.create(pod(new, node_name="node"))
    await real.delete(obj, grace_period=77)
    assert (await read(real, obj)).metadata.deletion_grace_period_seconds == 77
    await real.delete(obj, grace_period=0)
    assert not await exists(real, obj)


async def test_foreground_deletion_waits_for_dependents(real, new):
    owner = await real.create(new(name="owner"))
    await real.ensure(new(metadata={"finalizers": ["example.com/hold"]}), owner=owner)
    await real.delete(owner, propagation="Foreground")
    assert (await read(real, owner)).metadata.finalizers == ["foregroundDeletion"]


async def test_a_list_is_whole_across_pages_even_if_its_token_expires(real, proxy, new, namespace, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    created = [await real.create(new(name=name)) for name in "abcde"]
    assert await real.list(ConfigMap, namespace=namespace) == created
    assert len(proxy.seen("GET", "*/configmaps")) == 3
    with proxy.when("GET").expire() as fault:
        assert await real.list(ConfigMap, namespace=namespace) == created
    assert fault.hits == 1


async def test_a_watch_gives_what_exists_and_then_each_change(real, new, namespace):
    obj = await real.create(new(metadata={"labels": {"seen": "yes"}}))
    async with real.watch(ConfigMap, namespace=namespace, labels="seen") as changes:
        await real.create(new(name="unseen"))
        await real.patch(obj, {"data": {"k": "v"}})
        await real.delete(obj)
        with anyio.fail_after(60):
            seen = [await anext(changes) for _ in range(3)]
    assert [(change, obj.data) for change, obj in seen] == [
        ("ADDED", {}),
        ("MODIFIED", {"k": "v"}),
        ("DELETED", {"k": "v"}),
    ]


@pytest.mark.parametrize(
    ("code", "error"),
    [(403, ctrlrt.Forbidden), (410, ctrlrt.Gone), (429, ctrlrt.TooManyRequests), (503, ctrlrt.ServerError)],
)
async def test_a_failure_is_never_taken_for_a_missing_object(real, proxy, new, namespace, code, error):
    obj = await real.create(new(metadata={"finalizers": ["example.com/hold"]}))
    proxy.when().answer(code)
    for call in (
        exists(real, obj),
        real.list(ConfigMap, namespace=namespace),
        real.delete(obj, missing_ok=True),
        real.remove_finalizer(obj, "example.com/hold"),
    ):
        with pytest.raises(error):
            await call


async def test_a_gateways_404_is_no_missing_object(real, proxy, new):
    obj = await real.create(new())
    proxy.when(path="*/configmaps/a").answer(404, "<html>no such site</html>")
    with pytest.raises(ctrlrt.ApiError, match="not the API server's"):
        await exists(real, obj)


async def test_a_write_whose_reply_is_lost_is_not_repeated(real, proxy, new):
    proxy.when("POST", times=1).drop_reply()
    with pytest.raises(ctrlrt.TransportError):
        await real.create(new())
    assert len(proxy.writes()) == 1 and await exists(real, new())


async def test_a_kind_whose_crd_is_deleted_is_no_longer_served(real, control_plane, new, namespace):
    class Fleeting(ctrlrt.Resource, api_version=f"{namespace}.example.com/v1"):
        pass

    control_plane.install_crds([ctrlrt.crd_for(Fleeting)])
    assert not await exists(real, new(Fleeting))
    control_plane.request(
        "DELETE", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/fleetings.{Fleeting.gvk.group}"
    )

    async def unserved():
        try:
            await exists(real, new(Fleeting))
        except ctrlrt.NoKindMatch:
            return True

    await eventually(unserved)


async def test_a_secrets_values_reach_no_error(real, new):
    with pytest.raises(ctrlrt.ApiError) as caught:
        await real.patch(await real.create(new(Secret)), {"data": {"k": "hunter2!"}})
    assert "hunter2" not in repr((caught.value, caught.value.causes))


async def test_field_managers_are_named_by_the_call_the_client_or_the_default(real, new):
    named = real.with_options(field_manager="client's")
    written = [
        await real.ensure(new()),
        await named.create(new(name="b", data={"k": "v"})),
        await named.apply(new(name="c", data={"k": "v"}), field_manager="a&b"),
    ]
    assert [obj.metadata.managed_fields[0].manager for obj in written] == ["ctrlrt", "client's", "a&b"]


async def test_ensure_repairs_a_services_selector_and_ignores_what_is_allocated(real, proxy, new):
    wanted = new(Service, spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    for _ in range(2):
        assert (await real.ensure(wanted)).spec.cluster_ip
    assert len(proxy.writes()) == 1
    await meddle(real, wanted, {"spec": {"selector": {"extra": "key"}}})
    assert (await real.ensure(wanted)).spec.selector == {"app": "web"}


async def test_ensure_reports_a_controller_that_came_after_its_read(real, proxy, new):
    first, second = await real.create(new(Gadget, "first")), await real.create(new(Gadget, "second"))
    for kind in (ConfigMap, Secret):
        await real.ensure(new(kind), owner=first, field_manager="another")
        proxy.when("GET", "*/a", times=1).answer(404)
        with pytest.raises(ctrlrt.AlreadyOwned):
            await real.ensure(new(kind), owner=second)
