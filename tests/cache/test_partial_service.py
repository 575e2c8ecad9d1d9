"""A kind or a namespace that cannot be read is not an empty one, and stops nothing else."""

import subprocess
import sys
from contextlib import suppress

import pytest
import trustme
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt.api.core.v1 import ConfigMap, Namespace
from ctrlrt.testing import eventually
from ctrlrt_gardener.managed_resource import target
from tests.calling import ANY_PORT, is_ready, probe
from tests.clocks import FastClock
from tests.kinds import Spy, config_map, names

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Things:
    """A CRD with two versions, and one object."""

    def __init__(self, plane, namespace):
        class Thing(ctrlrt.Resource, api_version=f"{namespace}.example.com/v1"):
            pass

        crd = ctrlrt.crd_for(Thing)
        crd["spec"]["versions"].append(crd["spec"]["versions"][0] | {"name": "v2", "storage": False})
        plane.install_crds([crd])
        self.kind, self._plane, self._namespace, self._path = (
            Thing,
            plane,
            namespace,
            f"{CRDS}/{crd['metadata']['name']}",
        )
        self.create("old", "v1")

    def create(self, name, version):
        api_version = f"{self.kind.gvk.group}/{version}"
        body = {"apiVersion": api_version, "kind": "Thing", "metadata": {"name": name}}
        self._plane.request("POST", f"/apis/{api_version}/namespaces/{self._namespace}/things", body)

    async def serve(self, *versions):
        crd = self._plane.request("GET", self._path)
        for version in crd["spec"]["versions"]:
            version["served"] = version["name"] in versions
        self._plane.request("PUT", self._path, crd)
        await eventually(lambda: {each for each in ("v1", "v2") if self._is_served(each)} == set(versions))

    async def uninstall(self):
        self._plane.request("DELETE", self._path)
        await eventually(lambda: not self._is_served("v1"))

    def _is_served(self, version):
        with suppress(ctrlrt.NotFound):
            return self._plane.request("GET", f"/apis/{self.kind.gvk.group}/{version}")


@pytest.fixture
def things(control_plane, namespace):
    return Things(control_plane, namespace)


async def until_readiness_says(manager, words):
    async def says():
        return words in (await probe(manager))[1]

    await eventually(says)


@pytest.mark.parametrize(("still_served", "reads_crds"), [(["v2"], True), ([], True), ([], False)])
async def test_a_version_that_is_switched_off_deletes_nothing(observed, proxy, things, still_served, reads_crds):
    if not reads_crds:
        proxy.when(path=f"{CRDS}*").answer(403)
    manager, spy = observed(clock=FastClock(10)), Spy()
    spy.watch(manager, things.kind, optional=True)
    async with manager:
        await eventually(lambda: spy.names)
        await things.serve(*still_served)
        await until_readiness_says(manager, f"{things.kind.gvk} is not served")
        with pytest.raises(ctrlrt.ServerError, match="may still exist"):
            await manager.client.list(things.kind)
        await things.serve("v1", "v2")
        things.create("new", "v2")
        await eventually(lambda: "new" in spy.names)
        assert spy.history == [("create", "old"), ("create", "new")]
        await eventually(lambda: is_ready(manager))


@pytest.mark.parametrize("still_served", [["v2"], []])
async def test_a_start_while_an_optional_kind_is_switched_off_does_not_find_it_empty(observed, things, still_served):
    await things.serve(*still_served)
    manager, spy = observed(clock=FastClock(10)), Spy()
    spy.watch(manager, things.kind, optional=True)
    async with manager:
        with pytest.raises(ctrlrt.ServerError, match="may still exist"):
            await manager.client.list(things.kind)
        await until_readiness_says(manager, "[+]started ok\n[-]watches failed")
        await things.serve("v1")
        await eventually(lambda: spy.names == ["old"])


async def test_an_optional_api_that_is_down_at_the_start_holds_nothing_up(observed, proxy, things):
    manager, spy = observed(clock=FastClock(10)), Spy()
    spy.watch(manager, things.kind, optional=True)
    rule = proxy.when(path=f"/apis/{things.kind.gvk.group}*").answer(503)
    async with manager:
        with rule:
            await until_readiness_says(manager, "[+]started ok\n[-]watches failed")
            with pytest.raises(ctrlrt.ServerError):
                await manager.client.list(things.kind)
        await eventually(lambda: spy.names == ["old"])


async def test_a_crd_that_is_deleted_behind_the_watchs_back_takes_its_objects_along(observed, proxy, things):
    manager, spy = observed(clock=FastClock(10)), Spy()
    spy.watch(manager, things.kind, optional=True)
    proxy.when(watch=True).answer(404)
    async with manager:
        await eventually(lambda: spy.names)
        with proxy.when(path="*/things").delay():
            await things.uninstall()
        await eventually(lambda: ("delete", "old") in spy.history)
        assert await manager.client.list(things.kind) == []


async def test_a_built_in_group_that_one_server_lacks_deletes_nothing(observed, proxy, client, namespace):
    lease, spy = ctrlrt.GroupVersionKind("coordination.k8s.io", "v1", "Lease"), Spy()
    body = {"apiVersion": lease.api_version, "kind": "Lease", "metadata": {"name": "a", "namespace": namespace}}
    await client.create(ctrlrt.Unstructured.from_dict(body))
    manager = observed(clock=FastClock(10))
    spy.watch(manager, lease, optional=True)
    proxy.when(watch=True).answer(404)
    async with manager:
        await eventually(lambda: spy.names)
        proxy.when(path="/apis/coordination.k8s.io*").answer(404)
        await until_readiness_says(manager, f"{lease} is not served")
        assert spy.history == [("create", "a")]


async def test_a_managed_object_is_missing_only_once_its_kind_is_uninstalled(observed, things, namespace):
    ref = target.Ref(api_version=things.kind.gvk.api_version, kind="Thing", namespace=namespace, name="old")
    async with observed() as manager:
        await things.serve("v2")
        assert (await target.read_if_served(manager.cluster, ref)).gvk.version == "v2"
        await things.serve()
        with pytest.raises(ctrlrt.NoKindMatch):
            await target.read_if_served(manager.cluster, ref)
        await things.serve("v1")
        await things.uninstall()
        assert await target.read_if_served(manager.cluster, ref) is None


async def test_one_forbidden_namespace_stops_only_itself(proxy, client, namespace):
    closed, spy = f"{namespace}-closed", Spy()
    await client.create(Namespace(metadata={"name": closed}))
    await client.create(config_map(namespace, "open"))
    await client.create(config_map(closed, "shut"))
    manager = ctrlrt.Manager(
        ctrlrt.Config.load(proxy.kubeconfig),
        namespaces=[namespace, closed],
        health_probe_bind_address=ANY_PORT,
        clock=FastClock(10),
    )
    spy.watch(manager, ConfigMap)
    rule = proxy.when(path=f"*/{closed}/configmaps").answer(403)
    async with manager:
        with rule:
            await eventually(lambda: spy.names == ["open"])
            assert names(await manager.client.list(ConfigMap, namespace=namespace)) == ["open"]
            assert await manager.client.find(ConfigMap, "open", namespace=namespace)
            with pytest.raises(ctrlrt.Forbidden):
                await manager.client.list(ConfigMap)
            with pytest.raises(ctrlrt.Forbidden):
                await manager.client.find(ConfigMap, "shut", namespace=closed)
            assert f"ConfigMap is forbidden in {closed} " in (await probe(manager))[1]
        await eventually(lambda: spy.names == ["open", "shut"])
        assert names(await manager.client.list(ConfigMap)) == ["open", "shut"]
        await eventually(lambda: is_ready(manager))


async def test_a_missing_crd_takes_no_webhook_down(observed, tmp_path):
    leaf = trustme.CA().issue_cert("localhost")
    leaf.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    leaf.private_key_pem.write_to_path(tmp_path / "tls.key")
    manager = observed(webhook_bind_address=ANY_PORT, webhook_cert_dir=tmp_path, cache_sync_timeout=1)
    Spy().watch(manager, ctrlrt.GroupVersionKind("absent.example.com", "v1", "Absent"))

    async def admit(request):
        pass

    manager.webhooks.validating(ConfigMap, admit)
    with capture_logs() as lines:
        async with manager:
            await eventually(lambda: any("could not sync" in line.get("error", "") for line in lines))
            assert not await is_ready(manager)
            status, text = await probe(manager, "/readyz?exclude=started&exclude=watches&verbose")
            assert status == 200 and "[+]serving ok" in text


def test_a_program_raises_its_limit_on_open_files():
    program = """
import resource, ctrlrt
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 512))
def setup(manager):
    raise SystemExit(print(*resource.getrlimit(resource.RLIMIT_NOFILE)))
ctrlrt.run(setup, argv=[])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "512 512\n"


async def test_the_generated_role_tells_a_kind_that_is_switched_off_from_a_missing_one(start, things):
    absent = ctrlrt.GroupVersionKind("absent.example.com", "v1", "Absent")

    def setup(manager):
        manager.cache.configure(things.kind, optional=True)
        manager.cache.configure(absent, optional=True)

    await things.serve()
    manager = await start(setup, under_role=True)
    assert await manager.client.list(absent) == []
    with pytest.raises(ctrlrt.ServerError, match="may still exist"):
        await manager.client.list(things.kind)


async def test_the_loss_and_return_of_a_version_are_told_once_and_truly(observed, things):
    manager = observed(clock=FastClock(10))
    manager.cache.configure(things.kind, labels="mine")

    async def nothing(obj):
        pass

    def logged(words):
        return sum(words in each["event"] for each in logs)

    manager.controller(things.kind).complete_with_object(nothing, finalizer=ctrlrt.Finalizer("a.io/b", nothing))
    with capture_logs() as logs:
        async with manager:
            informers = list(cluster_internals(manager.cluster).informers)
            await things.serve("v2")
            await eventually(
                lambda: [each.staleness() > 35 and not each.reflectors for each in informers] == [True] * 2
            )
            assert (await probe(manager))[1].count("is not served") == 1
            with pytest.raises(ctrlrt.NoKindMatch, match=r"no longer serves .* switched off"):
                await manager.api_reader.list(things.kind)
            await things.serve("v1")
            await eventually(lambda: all(each.synced for each in informers))
    assert (logged("no longer served"), logged("served again")) == (1, 1)
