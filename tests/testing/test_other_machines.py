"""The fixtures with envtest's three programs, in an existing cluster, and on a simulated Windows."""

import json
import os
import subprocess
import sys

import pytest

from ctrlrt.testing import ControlPlane, program_path

OPERATOR = """
import ctrlrt, pytest
from ctrlrt.api.core.v1 import ConfigMap, Namespace
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import FakeClient, FaultProxy, eventually, settled

class Note(ctrlrt.Resource, api_version="machines.example.com/v1"):
    text: str = ""

def setup(manager):
    async def reconcile(note):
        await manager.client.ensure(ConfigMap(metadata=ObjectMeta(name=note.metadata.name)), owner=note)

    manager.crds(Note)
    manager.controller(Note).owns(ConfigMap).complete_with_object(reconcile)

async def test_operator(start, client, namespace):
    manager = await start(setup, under_role=True)
    await client.create(Note(metadata=ObjectMeta(name="a", namespace=namespace, finalizers=["example.com/hold"])))
    await settled(manager)
    assert await client.get(ConfigMap, "a", namespace=namespace)

async def test_exploring_the_operator(explore, client, pytestconfig):
    async def create(client, namespace):
        await client.create(Note(metadata=ObjectMeta(name="b", namespace=namespace)))

    await explore(setup, create)
    if pytestconfig.getoption("--throwaway-cluster"):
        used = [each.metadata for each in await client.list(Namespace) if each.metadata.name.startswith("explore-")]
        assert all(each.deletion_timestamp for each in used)
"""

# Python's own modules choose their ways on import, so those that matter are loaded before the pretence begins.
WINDOWS = """
import asyncio, os, signal, socket, subprocess, sys, aiohttp, anyio, pytest, pytest_asyncio, trustme
for name in ("fcntl", "resource", "pwd", "grp", "termios", "uvloop"):
    sys.modules[name] = None
for module, names in {
    os: "fork killpg setsid getpgid getuid geteuid",
    signal: "SIGKILL SIGHUP SIGUSR1 SIGUSR2 SIGSTOP SIGCONT SIGQUIT SIGPIPE SIGALRM SIGCHLD",
    socket: "SO_REUSEPORT",
}.items():
    for name in names.split():
        delattr(module, name)
"""


def run_pytest(folder, source, *options, prelude="", **environment):
    (folder / "test_it.py").write_text(source)
    script = f"{prelude}\nimport pytest\nraise SystemExit(pytest.main())"
    command = [sys.executable, "-c", script, "-q", "-rfEs", "--asyncio-mode=auto", *options]
    environment = os.environ | {"COLUMNS": "300", "XDG_CACHE_HOME": str(folder / "cache")} | environment
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240)
    return ended.stdout + ended.stderr


@pytest.fixture
def assets(tmp_path):
    (assets := tmp_path / "assets").mkdir()
    for name in ("etcd", "kube-apiserver", "kubectl"):
        (assets / name).symlink_to(program_path(name))
    return assets


@pytest.mark.control_plane
def test_ctrlrt_env_runs_with_envtests_programs_and_says_what_it_lacks(tmp_path, assets):
    command = [sys.executable, "-c", "from ctrlrt._cli.tool import main; raise SystemExit(main())", "env"]
    environment = os.environ | {"KUBEBUILDER_ASSETS": assets, "PATH": assets, "XDG_CACHE_HOME": tmp_path / "cache"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as env:
        kubeconfig = env.stdout.readline()
        env.terminate()
        errors = env.communicate(timeout=60)[1]
    assert "kubeconfig" in kubeconfig, errors
    assert "Running without the garbage collector: kube-controller-manager is missing" in errors


@pytest.mark.control_plane
def test_envtests_three_programs_are_enough_but_for_a_test_that_needs_another(tmp_path, assets):
    source = """
async def test_collection(client, namespace):
    owner = await client.create(ConfigMap(metadata=ObjectMeta(name="owner", namespace=namespace)))
    await client.ensure(ConfigMap(metadata=ObjectMeta(name="child")), owner=owner)
    await client.delete(owner)

    async def gone():
        return not await client.find(ConfigMap, "child", namespace=namespace)

    await eventually(gone, timeout=0.2)

def test_helm():
    ctrlrt.testing.program_path("helm")
"""
    output = run_pytest(tmp_path, OPERATOR + source, "--workloads", KUBEBUILDER_ASSETS=str(assets), PATH=str(assets))
    assert "2 failed, 2 passed" in output, output
    assert "namespaces stay, and workloads make no Pods, because kube-controller-manager is missing" in output
    assert "Error: helm is missing" in output
    assert not (tmp_path / "cache").exists()


@pytest.mark.control_plane
def test_a_throwaway_cluster_is_used_and_left_as_it_was(tmp_path):
    source = """
import subprocess, sys

async def test_outside_the_namespace(control_plane, client):
    assert control_plane.request("GET", "/readyz") == "ok"
    await client.apply(Namespace(metadata=ObjectMeta(name="own")))
    await client.create(ConfigMap(metadata=ObjectMeta(name="ours", namespace="default", finalizers=["a.example/b"])))
    await client.apply(ConfigMap(metadata=ObjectMeta(name="before", namespace="default"), data={"a": "b"}))
    await client.create(ConfigMap(metadata=ObjectMeta(name="meanwhile", namespace="default")), dry_run=True)
    await FakeClient().create(Namespace(metadata=ObjectMeta(name="default")))
    control_plane.request("POST", "/api/v1/namespaces/default/serviceaccounts/before/token", {"spec": {}})
    subprocess.run([KUBECTL, f"--kubeconfig={control_plane.kubeconfig}", "create", "cm", "meanwhile"], check=True)

async def test_proxy(control_plane):
    async with FaultProxy(control_plane) as proxy, ctrlrt.Client(ctrlrt.Config.load(proxy.kubeconfig)) as client:
        await client.create(Namespace(metadata=ObjectMeta(name="proxied")))
    assert len(proxy.writes()) == 1

def test_outage(control_plane):
    control_plane.restart_api_server()

async def test_webhook(start):
    async def accept(admission):
        pass

    await start(lambda manager: manager.webhooks.validating(ConfigMap, accept))
"""
    lists = ["/api/v1/namespaces", "/api/v1/configmaps", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"]
    lists += [f"/apis/rbac.authorization.k8s.io/v1/{plural}" for plural in ("clusterroles", "clusterrolebindings")]
    with ControlPlane(garbage_collector=True) as plane:

        def contents():
            return {(path, item["metadata"]["name"]) for path in lists for item in plane.request("GET", path)["items"]}

        for plural in ("configmaps", "serviceaccounts"):
            plane.request("POST", f"/api/v1/namespaces/default/{plural}", {"metadata": {"name": "before"}})
        before, like_kinds = contents(), plane.kubeconfig_for(certificate=plane.client_certificate())
        option = f"--throwaway-cluster={like_kinds}"
        source = f"KUBECTL = {str(program_path('kubectl'))!r}\n{OPERATOR}{source}"
        output = run_pytest(tmp_path, source, option, "-k", "not exploring")
        assert "3 passed, 2 skipped, 1 deselected in" in output, output
        assert "restart_api_server() needs a local control plane" in output
        assert "loopback needs a local control plane" in output
        output = run_pytest(tmp_path, source, option, "-k", "exploring", "-pno:timeout", prelude=WINDOWS)
        assert "1 passed" in output and "error" not in output, output
        assert contents() ^ before == {("/api/v1/configmaps", "meanwhile")}
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--throwaway-cluster="], "is empty"),
        (["--throwaway-cluster=absent"], "absent"),
        (["--throwaway-cluster=two"], "has 2 contexts"),
        (["--throwaway-cluster=two", "-n2"], "cannot be used with -n"),
    ],
)
def test_a_cluster_that_is_not_clearly_named_is_refused(tmp_path, options, message):
    (tmp_path / "two").write_text(json.dumps({"contexts": [{"name": "kind"}, {"name": "production"}]}))
    output = run_pytest(tmp_path, "", *options)
    assert output.startswith("ERROR: --throwaway-cluster") and message in output, output


def test_on_windows_everything_imports_and_the_control_plane_says_what_to_use(tmp_path):
    source = """
import sys, ctrlrt.testing

def test_imports():
    assert all(getattr(ctrlrt.testing, name) for name in ctrlrt.testing.__all__)

async def test_fake():
    assert await FakeClient(Note(metadata=ObjectMeta(name="a", namespace="b"))).get(Note, "a", namespace="b")

def test_control_plane(request, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ctrlrt.Error, match="not run on Windows.*--throwaway-cluster"):
        patch.setattr(sys, "platform", "win32")
        request.getfixturevalue("control_plane")
"""
    output = run_pytest(tmp_path, OPERATOR + source, "-k", "not operator", "-pno:timeout", prelude=WINDOWS)
    assert "3 passed" in output, output
