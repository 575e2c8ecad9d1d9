"""`make e2e-kind`, with a stand-in for kind that hands out a client certificate for a local control plane."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ctrlrt.testing import ControlPlane
from e2e.manager import ManagerProcess

CHECKOUT = Path(__file__).parents[2]
ONE_SCENARIO = "test_scenario and applies-and-records-every-object"

STAND_IN = """#!{python}
import json, os, shutil, sys
verb, flags = sys.argv[1], dict(flag.split("=", 1) for flag in sys.argv[3:])
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps([verb, flags]), file=calls)
if verb == "create":
    shutil.copy(os.environ["STAND_IN_KUBECONFIG"], flags["--kubeconfig"])
"""


@pytest.fixture
def make_e2e_kind(tmp_path):
    kind = tmp_path / "kind"
    kind.write_text(STAND_IN.format(python=sys.executable))
    kind.chmod(0o755)

    def run(kubeconfig, arguments):
        env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "PYTEST_"))}
        env |= {"PATH": f"{tmp_path}{os.pathsep}{env['PATH']}", "STAND_IN_KUBECONFIG": str(kubeconfig)}
        # This environment counts as installed.
        command = ["make", "--assume-old=venv", "e2e-kind", f"VENV={sys.prefix}", f"ARGS={arguments}"]
        ended = subprocess.run(command, cwd=CHECKOUT, env=env, capture_output=True, text=True)
        (created, made), (deleted, removed) = map(json.loads, kind.with_suffix(".calls").read_text().splitlines())
        assert (created, deleted) == ("create", "delete")
        assert Path(made.pop("--config")).is_file() and made == removed
        return ended

    return run


@pytest.mark.control_plane
def test_scenarios_run_in_the_cluster_that_kind_made(make_e2e_kind):
    with ControlPlane(garbage_collector=True) as plane:
        # With its CRDs in place, the runner need not wait for the garbage collector to find them.
        with ManagerProcess(plane.kubeconfig, "--controllers=managed-resource", "--install-crds"):
            plane.restart_garbage_collector()
        kubeconfig = plane.kubeconfig_for(certificate=plane.client_certificate())
        ended = make_e2e_kind(kubeconfig, f"-k '{ONE_SCENARIO}' --patience=60")
        assert ended.returncode == 0, ended.stdout + ended.stderr
        assert plane.request("GET", "/apis/resources.gardener.cloud/v1alpha1/managedresources")["items"]


def test_the_cluster_is_deleted_when_the_tests_fail(make_e2e_kind, tmp_path):
    (tmp_path / "broken").write_text("clusters: [")
    ended = make_e2e_kind(tmp_path / "broken", f"-k '{ONE_SCENARIO}'")
    assert ended.returncode != 0 and "cannot use the kubeconfig" in ended.stdout


def test_the_cluster_is_deleted_when_kind_fails_half_way(make_e2e_kind, tmp_path):
    ended = make_e2e_kind(tmp_path / "missing", f"-k '{ONE_SCENARIO}'")
    assert ended.returncode != 0 and "test session starts" not in ended.stdout
