"""Scripts that misbehave, in real worker processes."""

from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import pytest

from ctrlrt_karmada.interpreter import InterpreterError, scripts
from ctrlrt_karmada.interpreter.lua import Sandbox

ECHO = "function f(value) return {value} end"
LONG = "local s = 'a' for i = 1, 19 do s = s .. s end "
TIME, MEMORY = "ran for more than 1 s", "needs more than 64 MiB"


def workers():
    children = psutil.Process().children()
    return [each for each in children if each.status() != "zombie" and "lua.worker" in " ".join(each.cmdline())]


@pytest.fixture
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox
    assert not workers()


async def test_each_runaway_is_an_error_and_the_next_script_runs(sandbox):
    runaways = {
        "while true do end": TIME,
        "function f() while true do pcall(function() while true do end end) end end": TIME,
        "function f()" + LONG + "return {s:find('.-.-.-.-.-b')} end": TIME,
        "function f() return 1 + f() end": "stack overflow",
        "function f() local s = 'a' while true do s = s .. s end end": MEMORY,
        "function f()" + LONG + "local t = {} for i = 1, 1e9 do t[i] = s .. i end end": MEMORY,
        # This overflows the C stack of Lua's pattern matcher.
        "function f()" + LONG + "local p = 'a?' for i = 1, 18 do p = p .. p end s:find(p) error('!') end": ".",
    }

    async def fails(script, message):
        with pytest.raises(InterpreterError, match=message):
            await sandbox.call(script, "f")
        assert await sandbox.call(ECHO, "f", "still here") == ["still here"]

    async with anyio.create_task_group() as tasks:
        for script, message in runaways.items():
            tasks.start_soon(fails, script, message)


async def test_cancelling_a_call_ends_its_worker(sandbox):
    await sandbox.call(ECHO, "f", 1)
    async with anyio.create_task_group() as tasks:
        spinning = anyio.Event()

        async def spin():
            spinning.set()
            await sandbox.call("while true do end", "f")

        tasks.start_soon(spin)
        await spinning.wait()
        tasks.cancel_scope.cancel()
    assert not workers()


async def test_a_worker_is_reused_has_no_secrets_and_is_replaced_if_killed(sandbox, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    assert await sandbox.call(ECHO, "f", "line\nbreak") == ["line\nbreak"]
    assert await sandbox.call(ECHO, "f", 2) == [2]
    [worker] = workers()
    assert b"hunter2" not in Path(f"/proc/{worker.pid}/environ").read_bytes()
    assert worker.rlimit(psutil.RLIMIT_NOFILE) == (0, 0)

    worker.kill()
    with suppress(InterpreterError):  # It may die only once it has been asked.
        await sandbox.call(ECHO, "f", 3)
    assert await sandbox.call("function f() return {require('kube').resourceAdd('1', '1')} end", "f") == ["2"]


async def test_more_dependencies_than_an_annotation_can_hold_are_refused():
    script = """function GetDependencies(object)
        local found = {}
        for i = 1, object.count do found[i] = {apiVersion = "v1", kind = "Secret", name = "s" .. i} end
        return found
    end"""
    customizations = [scripts.Customization("many", script)]
    async with Sandbox() as sandbox:
        assert len(await scripts.dependencies(sandbox, customizations, {"count": 5000})) == 5000
        with pytest.raises(InterpreterError, match="customization many: dependencies is larger than 256 KiB"):
            await scripts.dependencies(sandbox, customizations, {"count": 5500})
