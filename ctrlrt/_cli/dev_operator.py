"""The process that `ctrlrt dev` restarts. Its arguments are a pipe from that command, the target and its flags."""

import os
import sys
import threading

from ctrlrt._program.plugins import load_plugins
from ctrlrt._program.program import Program
from ctrlrt._program.running import exit_on_error, serve
from ctrlrt.testing._webhooks import register_lastingly


def _exit_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def main() -> None:
    pipe, target, *flags = sys.argv[1:]
    sys.argv[0] = "ctrlrt dev"
    threading.Thread(target=_exit_when_closed, args=[int(pipe)], daemon=True).start()
    with exit_on_error():
        serve(Program(load_plugins(target), flags, os.environ), register_lastingly)


if __name__ == "__main__":
    main()
