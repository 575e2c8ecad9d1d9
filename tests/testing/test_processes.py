"""Nothing that the test kit starts outlives the process that started it."""

import contextlib
import json
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from ctrlrt.testing import eventually, program_path

CTRLRT = Path(sysconfig.get_path("scripts"), "ctrlrt")

PARENT = """
import sys, threading, time
from ctrlrt.testing._processes import ProcessGroup
with ProcessGroup() as group:
    log = group.folder / "log"
    stubborn = ["sh", "-c", "trap '' TERM HUP INT; sleep 600 & echo started; wait"]
    thread = threading.Thread(target=group.start, args=(stubborn, log))
    thread.start()
    thread.join()
    while not log.read_text():
        time.sleep(0.01)
    print(group.folder, flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def running(*command):
    """Gives the process, and the path that it prints first."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield process, Path(line.strip())
        finally:
            process.kill()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def all_gone(processes, folder):
    await eventually(lambda: not any(map(alive, processes)) and not folder.exists())


@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_children_and_grandchildren_end_with_the_parent_and_not_with_its_thread(number):
    with running(sys.executable, "-c", PARENT) as (parent, folder):
        started = descendants(parent)
        assert len([process for process in started if alive(process)]) == 3  # With the janitor.
        if number:
            parent.send_signal(number)
        parent.communicate(timeout=60)
        await all_gone(started, folder)


@pytest.mark.control_plane
async def test_a_control_plane_does_not_survive_the_sigkill_of_ctrlrt_env():
    with running(CTRLRT, "env", "--workloads") as (env, kubeconfig):
        started = descendants(env)
        programs = {Path(process.cmdline()[0]).name for process in started}
        assert programs >= {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}
        listening = [each for process in started for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        env.kill()
        await all_gone(started, kubeconfig.parent)


@pytest.mark.control_plane
async def test_ctrlrt_env_prints_only_a_private_working_kubeconfig_and_stops_cleanly():
    with running(CTRLRT, "env", "--no-garbage-collector") as (env, kubeconfig):
        started = descendants(env)
        assert "kube-controller-manager" not in {Path(process.cmdline()[0]).name for process in started}
        assert kubeconfig.stat().st_mode & 0o077 == 0
        kubectl = [program_path("kubectl"), f"--kubeconfig={kubeconfig}", "--cache-dir=", "get", "namespace/default"]
        assert json.loads(subprocess.check_output([*kubectl, "-o", "json"]))["metadata"]["name"] == "default"
        env.terminate()
        output, errors = env.communicate(timeout=60)
        assert (env.returncode, output, "Traceback" in errors) == (0, "", False)
        await all_gone(started, kubeconfig.parent)


def test_ctrlrt_env_refuses_workloads_without_the_garbage_collector():
    ended = subprocess.run([CTRLRT, "env", "--workloads", "--no-garbage-collector"], capture_output=True, text=True)
    assert (ended.returncode, "workloads need the garbage collector" in ended.stderr) == (1, True)


def test_ctrlrt_env_says_why_a_program_did_not_start(tmp_path, monkeypatch):
    (tmp_path / "etcd").write_text("#!/bin/sh\necho the disk is full\nexit 3\n")
    (tmp_path / "etcd").chmod(0o755)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    ended = subprocess.run([CTRLRT, "env"], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr.endswith("ctrlrt env: etcd exited with 3:\nthe disk is full\n")


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["env", "--nonsense"]])
def test_ctrlrt_shows_its_usage_for_a_wrong_command(arguments):
    ended = subprocess.run([CTRLRT, *arguments], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.startswith("usage: ctrlrt")) == (2, True)
