"""Run an operator on a new local control plane, and restart it when one of its Python files is saved.

Its CRDs are installed, the API server calls its webhooks and converters, and Pods become ready on a simulated node.
The path of the kubeconfig goes to standard output. Other flags go to the manager.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ctrlrt._cli.env import announce, can_have, until_interrupted
from ctrlrt._program.plugins import expanded, installed
from ctrlrt.errors import ConfigError
from ctrlrt.testing._controlplane import ControlPlane
from ctrlrt.testing._programs import require_extra

# Each would lead the operator, or the API server's calls, somewhere else.
_OUR_FLAGS = ("--kubeconfig", "--context", "--webhook-bind-address", "--webhook-cert-dir")
_GRACE = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="what ctrlrt-manager's --controllers takes")
    parser.set_defaults(other_flags=[])


def run(options: argparse.Namespace) -> int:
    for flag in options.other_flags:
        if (name := flag.partition("=")[0]) in _OUR_FLAGS:
            raise ConfigError(f"{name} cannot be given, since the operator runs on a control plane of its own")
    require_extra("watchfiles")
    import watchfiles

    sources = sorted({_source_of(name) for name in expanded(options.target)})
    collects = can_have("kube-controller-manager", "the garbage collector and workloads")
    workloads = collects and can_have("kube-scheduler", "workloads")
    with until_interrupted(), ControlPlane(garbage_collector=collects, workloads=workloads) as plane:
        announce(plane)
        # Each timeout yields no change, so that we notice a process that has ended.
        saves = watchfiles.watch(
            *sources,
            watch_filter=watchfiles.PythonFilter(),
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        next(saves)  # It is watching from now on.
        while True:
            with _operator(plane, options.target, options.other_flags) as process:
                running = True
                while not (changes := next(saves)):
                    plane.check_running()
                    if running and process.poll() is not None:
                        running = False
                        _say(f"The operator exited with {process.returncode}. Save a file to start it again.")
                _say(f"{min(path for _, path in changes)} has changed. Restarting the operator.")
    return 0


def _source_of(name: str) -> Path:
    """The folder to watch: that of the target's file or top package. Nothing is imported, as it may be broken."""
    location = name.rpartition(":")[0] or installed()[name].module
    if location.endswith(".py"):
        if not Path(location).is_file():
            raise ConfigError(f"there is no file {location}")
        return Path(location).resolve().parent
    top = location.partition(".")[0]
    if (spec := importlib.util.find_spec(top)) is not None:
        return Path(next(iter(spec.submodule_search_locations or ()), None) or Path(spec.origin or "").parent)
    if not (Path(top).is_dir() or Path(f"{top}.py").is_file()):
        raise ConfigError(f"there is no module {top}")
    return Path.cwd()


@contextlib.contextmanager
def _operator(plane: ControlPlane, target: str, flags: Sequence[str]) -> Iterator["subprocess.Popen[bytes]"]:
    """It shares our terminal, so `breakpoint()` works. The pipe ends it if we are killed."""
    variables = {f"CTRLRT_{flag[2:].upper().replace('-', '_')}" for flag in _OUR_FLAGS}
    environment = {name: value for name, value in os.environ.items() if name not in variables}
    # Cached bytecode would hide a second save within one second.
    environment |= {"KUBECONFIG": str(plane.kubeconfig), "PYTHONDONTWRITEBYTECODE": "1"}
    theirs, ours = os.pipe()
    command = [sys.executable, "-P", "-m", "ctrlrt._cli.dev_operator", str(theirs), target, *flags]
    process = subprocess.Popen(command, env=environment, pass_fds=[theirs])
    os.close(theirs)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        process.kill()
        process.wait()
        os.close(ours)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
