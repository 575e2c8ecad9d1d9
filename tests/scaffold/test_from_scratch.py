"""From an empty folder to an operator that runs with nothing but its ServiceAccount's token."""

import http.client
import socket
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import anyio
import pytest
import yaml

from ctrlrt import NotFound
from ctrlrt.testing import eventually, program_path
from e2e.manager import ManagerProcess

CTRLRT = Path(sysconfig.get_path("scripts"), "ctrlrt")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def until(check):
    return anyio.run(eventually, check)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    parent = tmp_path_factory.mktemp("scratch")
    run(CTRLRT, "new", "guestbook", "--group=scratch.example.com", cwd=parent)
    return parent / "guestbook"


@pytest.fixture
def installed(project, tmp_path, monkeypatch):
    """What `pip install --editable` would leave, which itself needs a package index."""
    metadata = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    (info := tmp_path / "guestbook_operator-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {metadata['name']}\n")
    [(group, entries)] = metadata["entry-points"].items()
    (info / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    monkeypatch.setenv("PYTHONPATH", f"{project}:{tmp_path}")


@pytest.mark.control_plane
def test_its_own_tests_pass(project):
    assert "5 passed" in run(sys.executable, "-m", "pytest", "-q", cwd=project)


def test_it_and_generated_models_pass_mypy_strict(project, tmp_path):
    (tmp_path / "gadgets.py").write_text(run(CTRLRT, "models", Path(__file__).with_name("gadgets.yaml")))

    run(sys.executable, "-m", "mypy", "--strict", "guestbook_operator", tmp_path / "gadgets.py", cwd=project)


def test_it_installs_reconciles_and_cleans_up(project, installed, control_plane, namespace, tmp_path):
    api, home = control_plane.request, "/api/v1/namespaces/guestbook-system"
    kubectl = [program_path("kubectl"), f"--kubeconfig={control_plane.kubeconfig}", f"--cache-dir={tmp_path}/cache"]
    manifests = run(CTRLRT, "manifests", "guestbook", "--image=example.com/guestbook:1")
    run(*kubectl, "apply", "--validate=strict", "--warnings-as-errors", "--filename=-", input=manifests)
    run(*kubectl, "wait", "--for=condition=Established", "crd/guestbooks.scratch.example.com")
    control_plane.restart_garbage_collector()

    # The namespace enforces the restricted level on Pods, which nothing here makes from the Deployment.
    pod = list(yaml.safe_load_all(manifests))[-1]["spec"]["template"]["spec"]
    assert api("GET", home)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    api("POST", f"{home}/pods?dryRun=All", {"metadata": {"name": "manager"}, "spec": pod})

    [container] = pod["containers"]
    token = api("POST", f"{home}/serviceaccounts/{pod['serviceAccountName']}/token", {"spec": {}})["status"]["token"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    outside_a_pod = [f"--health-probe-bind-address=127.0.0.1:{port}", "--leader-election-namespace=guestbook-system"]
    command = [CTRLRT.with_name(name) for name in container["command"]]
    kubeconfig = control_plane.kubeconfig_for(token=token)
    config_maps = f"/api/v1/namespaces/{namespace}/configmaps"
    sample = f"/apis/scratch.example.com/v1/namespaces/{namespace}/guestbooks/sample"

    def probe(name):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("GET", container[name]["httpGet"]["path"])
        with connection.getresponse() as response:
            connection.close()
            return response.status == 200

    with ManagerProcess(kubeconfig, *container["args"], *outside_a_pod, command=command) as manager:
        until(lambda: all(map(probe, ("startupProbe", "livenessProbe", "readinessProbe"))))
        run(*kubectl, "apply", f"--namespace={namespace}", "--validate=strict", f"--filename={project}/sample.yaml")
        run(*kubectl, "wait", f"--namespace={namespace}", "--for=condition=Ready", "guestbook/sample")
        assert api("GET", f"{config_maps}/sample")["data"] == {"message": "Hello"}
        lease = api("GET", "/apis/coordination.k8s.io/v1/namespaces/guestbook-system/leases/guestbook")
        assert lease["spec"]["holderIdentity"]

        api("DELETE", sample)
        until(lambda: not api("GET", config_maps)["items"])
        with pytest.raises(NotFound):
            api("GET", sample)
        assert "forbidden" not in manager.log.read_text()
