import asyncio
import json

import pytest

from ctrlrt import ApiError, Discovery, GroupVersionKind, NoKindMatch, ServerError

DEPLOYMENT = GroupVersionKind("apps", "v1", "Deployment")


@pytest.fixture
def discovery(proxied_rest):
    return Discovery(proxied_rest)


def crd(group, kind, *versions):
    schema = {"openAPIV3Schema": {"type": "object"}}
    served = [{"name": name, "served": True, "storage": name == versions[0], "schema": schema} for name in versions]
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": group, "scope": "Cluster", "names": names, "versions": served}
    return {"metadata": {"name": f"{names['plural']}.{group}"}, "spec": spec}


async def test_many_look_ups_in_a_group_cost_one_request(discovery, proxy):
    kinds = [DEPLOYMENT, DEPLOYMENT._replace(kind="DaemonSet")] * 5
    deployment, *_ = await asyncio.gather(*map(discovery.resource, kinds))
    assert (deployment.plural, deployment.namespaced) == ("deployments", True)
    assert (deployment.subresources, "patch" in deployment.verbs) == ({"scale", "status"}, True)
    assert [request.path for request in proxy.requests] == ["/apis/apps/v1"]


async def test_a_missing_kind_is_asked_for_once_a_second_and_found_when_installed(
    discovery, proxy, clock, control_plane, namespace
):
    group = f"{namespace}.example.com"
    for _ in range(3):
        with pytest.raises(NoKindMatch, match=f"no kind Late in {group}/v1; install its CRD"):
            await discovery.resource(GroupVersionKind(group, "v1", "Late"))
    assert len(proxy.requests) == 1
    control_plane.install_crds([crd(group, "Late", "v1alpha1", "v1"), crd(group, "Old", "v1alpha1")])
    await clock.advance(1)
    assert not (await discovery.resource(GroupVersionKind(group, "v1", "Late"))).namespaced
    assert [(await discovery.preferred(group, kind)).gvk.version for kind in ("Late", "Old")] == ["v1", "v1alpha1"]
    with pytest.raises(NoKindMatch):
        await discovery.preferred(group, "Other")


@pytest.mark.parametrize(("group", "version"), [("apps/v1/..", "v1"), ("apps", "v1?x"), ("", ".."), ("a b", "v1")])
async def test_odd_names_lead_to_no_request(discovery, proxy, group, version):
    with pytest.raises(NoKindMatch):
        await discovery.resource(GroupVersionKind(group, version, "Deployment"))
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("code", "body"), [(503, None), (403, None), (404, "default backend"), (200, {}), (200, "<html>log in</html>")]
)
async def test_a_broken_group_fails_only_its_own_kinds_and_never_looks_absent(discovery, proxy, code, body):
    with proxy.when(path="/apis/apps*").answer(code, body):
        with pytest.raises(ApiError):
            await discovery.resource(DEPLOYMENT)
        with pytest.raises(ApiError):
            await discovery.preferred("apps", "Deployment")
        assert (await discovery.preferred("", "Pod")).plural == "pods"
    assert (await discovery.resource(DEPLOYMENT)).plural == "deployments"


async def test_all_kinds_cost_two_requests_and_agree_with_single_look_ups(discovery, proxy):
    resources = await discovery.resources()
    assert len(proxy.requests) == 2
    by_kind = {(each.gvk.group, each.gvk.kind): each for each in resources}
    assert len(by_kind) == len(resources)
    for key in [("", "Pod"), ("", "Node"), ("apps", "Deployment"), ("autoscaling", "HorizontalPodAutoscaler")]:
        assert by_kind[key] == await discovery.preferred(*key)


async def assert_failing(discovery, api_version):
    with pytest.raises(ServerError, match=f"cannot tell which kinds {api_version} has"):
        await discovery.resources()
    failures = {}
    resources = await discovery.resources(on_failure=failures.__setitem__)
    assert {name: error.code for name, error in failures.items()} == {api_version: 503}
    served = {each.gvk.api_version for each in resources}
    assert "apps/v1" in served
    assert api_version not in served


async def test_a_group_that_the_server_cannot_reach_is_never_silently_left_out(discovery, proxy, proxied_rest):
    # A real dead APIService would stall the shared control plane's garbage collector.
    accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
    root = json.loads((await proxied_rest.request("GET", "/apis", accept=accept)).body)
    root["items"].append(
        {"metadata": {"name": "metrics.k8s.io"}, "versions": [{"version": "v1", "freshness": "Stale"}]}
    )
    proxy.when(path="/apis").answer(200, root)
    await assert_failing(discovery, "metrics.k8s.io/v1")


async def test_without_the_aggregated_form_each_group_is_asked(discovery, proxy, control_plane):
    def built_in(resources):
        return {each for each in resources if "." not in each.gvk.group}

    aggregated = await discovery.resources()
    for path in ("/api", "/apis"):
        proxy.when(path=path).answer(200, control_plane.request("GET", path))
    assert built_in(await discovery.resources()) == built_in(aggregated)
    proxy.when(path="/apis/batch/v1").answer(503)
    await assert_failing(discovery, "batch/v1")


async def test_the_servers_version(discovery, control_plane):
    assert await discovery.server_version() == control_plane.request("GET", "/version")["gitVersion"]
