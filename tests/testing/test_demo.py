import os
import re
import shlex
import signal
import subprocess
import sys
from importlib.metadata import distribution
from itertools import takewhile
from pathlib import Path

import psutil
import pytest

CHECKOUT = Path(__file__).parents[2]
CONTROLLERS = distribution("ctrlrt").entry_points.select(group="ctrlrt.controllers").names


@pytest.mark.control_plane
def test_make_demo_shows_every_controller_and_keeps_running_until_interrupted():
    # This environment counts as installed.
    command = ["make", f"--assume-old={sys.prefix}/.demo", "demo", "KEEP=1", f"VENV={sys.prefix}"]
    # `make test` hands down its own flags and variables, and those are meant for pytest.
    environment = os.environ | {"MAKEFLAGS": "", "ARGS": ""}
    with subprocess.Popen(command, cwd=CHECKOUT, env=environment, stdout=subprocess.PIPE, text=True) as make:
        shown = "".join(takewhile(lambda line: "tail -f" not in line, make.stdout))
        try:
            sections = re.findall(r"^([\w-]+): .*\n(?:  .*\n)*?    -> ", shown, re.M)
            assert sorted(sections) == sorted(CONTROLLERS), shown
            export, kubectl = shown.splitlines()[-2:]
            listed = subprocess.check_output(["sh", "-c", f"{export}; {kubectl} --cache-dir="], text=True)
            assert "demo-managed-resource" in listed
        finally:
            for demo in psutil.Process(make.pid).children():
                demo.send_signal(signal.SIGINT)
        assert "Everything is stopped" in make.stdout.read()
    assert make.returncode == 0
    assert not Path(shlex.split(export)[1].removeprefix("KUBECONFIG=")).exists()
