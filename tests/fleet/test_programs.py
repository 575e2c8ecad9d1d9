"""The sandbox, with a shell standing in for helm where the test needs a program that waits."""

import subprocess
import sys

import anyio
import psutil
import pytest

import ctrlrt
from ctrlrt.testing import ManualClock, eventually
from ctrlrt_fleet.bundle.errors import BundleError, RenderError
from ctrlrt_fleet.bundle.render.programs import Program

SHELL = Program("sh", "/bin/sh", 10, ctrlrt.Clock())
WAIT = ["-c", "echo $$ > pid; exec /bin/sleep 600"]


async def started(scratch):
    return int(await eventually(lambda: "".join(file.read_text() for file in scratch.glob("*/work/pid"))))


async def test_a_program_sees_its_files_and_nothing_of_our_environment(scratch, monkeypatch):
    monkeypatch.setenv("CLOUD_TOKEN", "secret")
    output = await SHELL.run(["-c", "/bin/cat a/b; /usr/bin/env"], {"a/b": b"content\n"})
    first, *variables = output.decode().splitlines()
    environment = dict(line.split("=", 1) for line in variables)
    assert first == "content"
    assert environment.keys() <= {"HOME", "PATH", "TMPDIR", "GOMAXPROCS", "GOMEMLIMIT", "PWD", "SHLVL", "_"}
    assert environment["HOME"] == environment["PATH"]
    assert environment["HOME"].startswith(str(scratch))


async def test_a_file_that_is_also_a_folder_is_the_bundles_fault(scratch):
    with pytest.raises(RenderError, match="cannot write the file 'a/b'"):
        await SHELL.run(["-c", "true"], {"a": b"", "a/b": b""})


async def test_cancelling_ends_the_program_and_removes_its_folder(scratch):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(SHELL.run, WAIT, {})
        pid = await started(scratch)
        tasks.cancel_scope.cancel()
    assert not psutil.pid_exists(pid)
    assert not list(scratch.iterdir())


async def test_a_run_that_only_waits_is_tried_again(scratch):
    clock = ManualClock()

    async def run():
        with pytest.raises(BundleError, match="did not finish within 120 s") as raised:
            await Program("sh", "/bin/sh", 10, clock).run(WAIT, {})
        assert not isinstance(raised.value, RenderError)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        await started(scratch)
        await clock.advance(120)


async def test_a_killed_manager_leaves_nothing_behind(scratch):
    script = (
        "import anyio, ctrlrt; from ctrlrt_fleet.bundle.render.programs import Program;"
        f"anyio.run(Program('sh', '/bin/sh', 10, ctrlrt.Clock()).run, {WAIT}, {{}})"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as manager:
        try:
            pid = await started(scratch)
        finally:
            manager.kill()
    await eventually(lambda: not psutil.pid_exists(pid) and not list(scratch.iterdir()))
