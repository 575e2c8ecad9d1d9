"""What works, and what is said, when ctrlrt is installed without its extra `karmada`."""

import subprocess
import sys

import pytest

from ctrlrt_karmada.interpreter.lua.extra import pip_arguments


def without_lupa(program, *arguments):
    script = f"import sys; sys.modules['lupa'] = None; from ctrlrt._cli.{program} import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("name", ["binding-status", "dependencies-distributor"])
def test_a_controller_that_runs_lua_stops_with_the_install_command(name, control_plane, namespace):
    flags = [f"--kubeconfig={control_plane.kubeconfig}", f"--namespace={namespace}", "--install-crds"]
    ended = without_lupa("manager", f"--controllers={name}", *flags)
    assert ended.returncode == 1
    assert "-m pip install " in ended.stderr.splitlines()[-1]
    assert "[karmada]" in ended.stderr.splitlines()[-1]
    assert "Traceback" not in ended.stderr


def test_help_and_manifests_need_no_lupa():
    assert "flags of binding-status" in without_lupa("manager", "--controllers=all", "--help").stdout
    assert (
        "resourceinterpretercustomizations" in without_lupa("tool", "manifests", "binding-status", "--only=rbac").stdout
    )


@pytest.mark.parametrize(
    ("record", "arguments"),
    [
        ({"url": "file:///my%20src", "dir_info": {"editable": True}}, ["--editable", "/my src[karmada]"]),
        ({"url": "file:///my%20src", "dir_info": {}}, ["ctrlrt[karmada] @ file:///my%20src"]),
        ({"url": "file:///dist/a.whl", "archive_info": {}}, ["ctrlrt[karmada] @ file:///dist/a.whl"]),
        (
            {"url": "https://example.com/a", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "b"},
            ["ctrlrt[karmada] @ git+https://example.com/a@abc#subdirectory=b"],
        ),
    ],
)
def test_the_command_names_where_ctrlrt_came_from(record, arguments):
    assert pip_arguments(record) == arguments
