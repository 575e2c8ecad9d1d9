"""`ctrlrt dev`, as a process."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import ctrlrt
from ctrlrt._cli.tool import main
from ctrlrt.api.core.v1 import Node
from ctrlrt.testing import eventually

VERSIONS = Path(__file__).parents[2] / "examples" / "versions.py"
OLD, NEW = (ctrlrt.GroupVersionKind("example.com", version, "Schedule") for version in ("v1", "v2"))
RENAMED = """
import ctrlrt

class Schedule(ctrlrt.Resource, api_version="example.com/v3"): ...

def setup(manager):
    manager.crds(Schedule)
"""


def schedule(name, minute_of_day):
    body = {"metadata": {"name": name, "namespace": "default"}, "spec": {"minuteOfDay": minute_of_day}}
    return ctrlrt.Unstructured.from_dict({"apiVersion": "example.com/v1", "kind": "Schedule"} | body)


@pytest.mark.control_plane
async def test_it_serves_converters_and_follows_each_save(tmp_path):
    file, source = tmp_path / "operator.py", VERSIONS.read_text()
    file.write_text(source)
    command = [sys.executable, "-c", "from ctrlrt._cli.tool import main; main()", "dev", f"{file}:setup"]
    command.append("--namespace-selector=kubernetes.io/metadata.name=default")
    ambient = {"KUBECONFIG": str(tmp_path / "none"), "CTRLRT_KUBECONFIG": str(tmp_path / "none"), "CTRLRT_CONTEXT": "x"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | ambient, **pipes) as dev:

        def says(text):
            assert any(text in line for line in dev.stderr)

        try:
            async with ctrlrt.Client(ctrlrt.Config.load(dev.stdout.readline().strip())) as client:
                says("A namespace has joined")
                says("manager started")
                assert [node.metadata.name for node in await client.list(Node)] == ["simulated"]
                await client.create(schedule("first", 61))
                with pytest.raises(ctrlrt.Forbidden, match="23:59"):
                    await client.create(schedule("late", 2000))

                file.write_text("def setup(")
                says("SyntaxError")
                says("Save a file")
                with pytest.raises(ctrlrt.ServerError):
                    await client.create(schedule("unconverted", 1))

                file.write_text(source.replace("manager.webhooks.validating(Schedule, validate)", ""))
                says("manager started")
                await eventually(lambda: client.create(schedule("late", 2000)))
                assert (await client.get(NEW, "first", namespace="default")).to_dict()["spec"]["hour"] == 1
                assert len(await client.list(OLD)) == 2

                file.write_text(RENAMED)
                says("manager started")
                assert len(await client.list(NEW._replace(version="v3"))) == 2
            started = psutil.Process(dev.pid).children(recursive=True)
        finally:
            dev.kill()
    await eventually(lambda: not any(each.is_running() and each.status() != "zombie" for each in started))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([f"{VERSIONS}:setup", "--kubeconfig=elsewhere"], "--kubeconfig cannot be given"),
        (["missing.py:setup"], "there is no file missing.py"),
        (["missing.module:setup"], "there is no module missing"),
        ([str(VERSIONS)], "versions.py:setup"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(arguments, complaint, capsys):
    assert main(["dev", *arguments]) == 1
    assert complaint in capsys.readouterr().err
