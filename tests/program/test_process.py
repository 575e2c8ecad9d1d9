"""The manager as a process: signals, exit codes and what it prints."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

PROGRAM = """
import sys, anyio, structlog, ctrlrt

def setup(manager):
    async def reconcile(request):
        structlog.get_logger().debug("began", key=request.name)
        await anyio.to_thread.run_sync(sys.stdin.readline)
        structlog.get_logger().info("ended", key=request.name)

    controller = manager.controller(None, name="c").watches(ctrlrt.Channel()).complete(reconcile)
    for name in "ab":
        controller.enqueue(ctrlrt.Request(name=name))

ctrlrt.run(setup)
"""


@contextmanager
def running(*flags, stderr=subprocess.PIPE, first=""):
    command = [sys.executable, "-c", first + PROGRAM, *map(str, flags)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, event):
    assert any(json.loads(line)["event"] == event for line in process.stderr)


def test_sigterm_lets_the_running_reconcile_finish_starts_no_other_and_exits_0(control_plane):
    with running("--kubeconfig", control_plane.kubeconfig, "--log-level=debug") as process:
        read_until(process, "began")
        process.terminate()
        read_until(process, "manager stopping")
        process.stdin.close()
        assert [json.loads(line)["event"] for line in process.stderr] == ["ended", "manager stopped"]
        assert process.wait() == 0


def test_install_crds_says_so_when_no_kind_is_declared(control_plane):
    with running("--kubeconfig", control_plane.kubeconfig, "--install-crds") as process:
        assert "manager.crds(Kind)" in process.stderr.readline()


def test_a_second_signal_exits_1_at_once(control_plane):
    with running("--kubeconfig", control_plane.kubeconfig, "--log-level=debug") as process:
        read_until(process, "began")
        process.send_signal(signal.SIGINT)
        read_until(process, "manager stopping")
        process.terminate()
        assert process.wait() == 1


def test_a_thread_that_never_returns_cannot_keep_the_process_alive(control_plane):
    flags = "--kubeconfig", control_plane.kubeconfig, "--log-level=debug", "--graceful-shutdown-timeout=0"
    with running(*flags, first="from ctrlrt._program import running; running._WIND_UP_SECONDS = 0.1") as process:
        read_until(process, "began")
        process.terminate()
        assert process.wait(timeout=20) == 1
        assert "cannot be cancelled" in process.stderr.read().splitlines()[-1]


def test_structlog_that_is_set_to_write_through_logging_is_left_alone(control_plane):
    first = "import structlog; structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())"
    first += "\nimport atexit; atexit.register(structlog.get_logger().warning, 'leaving')"
    with running("--kubeconfig", control_plane.kubeconfig.parent / "missing", first=first) as process:
        assert [line.count("[warning") for line in process.stderr if "leaving" in line] == [1]


FAILING = """
import structlog, ctrlrt
from structlog.dev import ConsoleRenderer, RichTracebackFormatter

structlog.configure({})

def setup(manager):
    async def reconcile(request):
        password = "hunter2"[::-1]
        manager.stop()
        raise ValueError("no luck")

    manager.controller(None, name="c").watches(ctrlrt.Channel()).complete(reconcile).enqueue(ctrlrt.Request(name="a"))

ctrlrt.run(setup)
"""


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ("wrapper_class=structlog.make_filtering_bound_logger(20)", False),
        ("processors=[ConsoleRenderer(colors=True)]", False),
        ("processors=[ConsoleRenderer(colors=False)]", False),
        ("processors=[ConsoleRenderer(exception_formatter=RichTracebackFormatter(show_locals=True))]", True),
    ],
)
def test_a_programs_own_structlog_shows_local_variables_only_if_it_asks_to(control_plane, settings, shown):
    command = [sys.executable, "-c", FAILING.format(settings), "--kubeconfig", control_plane.kubeconfig]
    output = subprocess.check_output(command, text=True)
    assert "Traceback" in output
    assert ("2retnuh" in output) == shown


@pytest.mark.parametrize(("flags", "is_json"), [([], False), (["--log-format=json"], True)])
def test_a_terminal_gets_the_console_format_unless_told_otherwise(control_plane, flags, is_json):
    reader, terminal = pty.openpty()
    with running("--kubeconfig", control_plane.kubeconfig, *flags, stderr=terminal), os.fdopen(reader) as lines:
        os.close(terminal)
        line = lines.readline()
    assert ("manager started" in line, line.startswith("{")) == (True, is_json)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("missing", "No such file"),
        ("malformed", "YAML"),
        ("context", "nowhere"),
        ("unreachable", "check the address"),
        ("credentials", "refuses the credentials"),
    ],
)
def test_a_cluster_that_cannot_be_used_gets_one_line_and_a_failure(control_plane, tmp_path, case, message):
    file, flags = tmp_path / "config", []
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        usable = control_plane.kubeconfig.read_text().replace(control_plane.token, "hunter2")
        if case == "malformed":
            file.write_text("users: [{token: hunter2")
        elif case == "unreachable":
            file.write_text(usable.replace(control_plane.server, f"https://127.0.0.1:{closed.getsockname()[1]}"))
        elif case != "missing":
            file.write_text(usable)
            flags = ["--context=nowhere"] if case == "context" else []
        with running("--kubeconfig", file, *flags) as process:
            (line,) = process.stderr
            assert (process.wait(), message in line, "hunter2" in line) == (1, True, False), line
